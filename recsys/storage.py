"""Files on a disk, HDFS or an object store, through fsspec."""

import errno
import json
import logging
import mmap
import os
import re
import secrets
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from fsspec import AbstractFileSystem
from upath import UPath

from recsys.errors import CrossloopError, StorageError

# Imported where it is used: it brings pandas, which would double the time of `recsys --help`.
if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.dataset as ds

Place: TypeAlias = Path | UPath
_SHARED = stat.S_ISGID | stat.S_IRWXG
_TRANSFER_BYTES = 1 << 24
_ARRAY_TYPES = {"BOOL": np.dtype(bool)} | {
    f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}")
    for kind, sizes in {"f": (2, 4, 8), "i": (1, 2, 4, 8), "u": (1, 2, 4, 8)}.items()
    for size in sizes
}


# The clients of object stores raise errors of their own, beside OSError.
_CLIENTS = re.compile(r"((aio)?botocore|aiohttp|azure|gcsfs|google\.(auth|api_core))\b")
# botocore's own default gives up within a fraction of a second. This waits about 15 in all.
S3_RETRIES = {"mode": "legacy", "total_max_attempts": 6}


class Store(NamedTuple):
    """What Python and Spark each need to reach a kind of store."""

    package: str
    extra: str
    jar: str


_S3 = Store("s3fs", "s3", "hadoop-aws")
_AZURE = Store("adlfs", "azure", "hadoop-azure")
STORES = {
    "s3": _S3,
    "s3a": _S3,
    "gs": Store("gcsfs", "gcs", "gcs-connector"),
    "abfs": _AZURE,
    "abfss": _AZURE,
    "hdfs": Store("pyarrow", "", "hadoop-hdfs-client"),
}


class DamagedArraysError(ValueError):
    """A file of arrays is cut short, or is no such file."""


def remote_place(uri: str) -> UPath:
    """For a scheme among `STORES`. Raises ValueError with what the URI or this Python lacks."""
    scheme, _, rest = uri.rstrip("/").partition("://")
    store = STORES[scheme]
    if store is _AZURE and not re.fullmatch(r"[^/@]+@[^/.]+\.dfs\.core\.windows\.net[^?]*", rest):
        raise ValueError(f"write it as {scheme}://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH")
    if not find_spec(store.package):
        raise ValueError(
            f"{scheme}:// needs the package {store.package}, which is not installed. "
            f"Install Crossloop's extra [{store.extra}]"
        )
    # Spark writes behind this process's back, so a listing may never be cached.
    options: dict[str, Any] = {"use_listings_cache": False}
    if store is _S3:
        scheme = "s3"
        if not os.environ.keys() & {"AWS_RETRY_MODE", "AWS_MAX_ATTEMPTS"}:
            options["config_kwargs"] = {"retries": dict(S3_RETRIES)}
    return UPath(f"{scheme}://{rest}", **options)


def is_bad_input(error: BaseException) -> bool:
    """Whether the path is wrong, so that trying again cannot help.

    An object store's refusal has no errno, and does not count: tokens expire, and clocks drift.
    """
    wrong_kind = isinstance(error, FileNotFoundError | IsADirectoryError | NotADirectoryError)
    return wrong_kind or getattr(error, "errno", 0) in (
        errno.EACCES,
        errno.ELOOP,
        errno.ENAMETOOLONG,
    )


@contextmanager
def explaining_storage(what: str = "") -> Iterator[None]:
    """A failure of a disk or a store becomes a StorageError of one line: `what`, and the cause."""
    try:
        yield
    except Exception as error:
        is_remote = any(_CLIENTS.match(type(each).__module__) for each in (error, error.__cause__))
        if isinstance(error, CrossloopError) or not (is_remote or isinstance(error, OSError)):
            raise
        what = what or ("The object store failed" if is_remote else "")
        cause = " ".join(str(error).split()) or repr(error)
        raise StorageError(f"{what}: {cause}" if what else cause) from error


def is_local(place: Place) -> bool:
    return isinstance(place, Path)


def located(place: Place) -> tuple[AbstractFileSystem, str]:
    found = place if isinstance(place, UPath) else UPath(place)
    return found.fs, found.path


def url_of(place: Place) -> str:
    # Not Path.as_uri(): Spark and Petastorm would take its %20 literally.
    return f"file://{place}" if is_local(place) else str(place)


def uri_of(place: Place) -> str:
    """As a config names it. fsspec keeps an Azure account apart from the path."""
    if isinstance(place, UPath) and STORES.get(place.protocol) is _AZURE:
        container, _, path = place.path.partition("/")
        account = place.storage_options["account_name"]
        return f"{place.protocol}://{container}@{account}.dfs.core.windows.net/{path}"
    return str(place)


def spark_url(place: Place) -> str:
    return url_of(place) if is_local(place) else uri_of(place).replace("s3://", "s3a://", 1)


def make_folder(folder: Place) -> None:
    """Other file systems need none, and S3 would take it as a wish for a new bucket.

    Inside a folder that a group writes to, the group can write to the new one too.
    """
    if isinstance(folder, Path) and not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        if folder.parent.stat().st_mode & _SHARED == _SHARED:
            with suppress(PermissionError):  # another account made it at the same moment
                folder.chmod(folder.stat().st_mode | _SHARED)


def remove_file(file: Place) -> None:
    """If it is there. On S3 and GCS `unlink` is a bulk delete, which may hide a failure."""
    if isinstance(file, UPath) and _puts_whole(file):
        with suppress(FileNotFoundError):
            file.fs.rm_file(file.path)
    else:
        file.unlink(missing_ok=True)


def remove_tree(folder: Place) -> None:
    """Raises StorageError if any of it stays. A link to a folder is left alone."""
    with explaining_storage(f"{folder} could not be deleted"):
        if isinstance(folder, Path):
            shutil.rmtree(folder, ignore_errors=True)
            # NFS keeps a deleted file under such a name until it is closed.
            if folder.is_dir() and not folder.is_symlink() and not any(folder.rglob(".nfs*")):
                shutil.rmtree(folder)
        elif folder.exists():
            folder.fs.rm(folder.path, recursive=True)
            for path in folder.fs.find(folder.path):  # singly, each is retried or says why
                with suppress(FileNotFoundError):
                    folder.fs.rm_file(path)


@contextmanager
def tidying() -> Iterator[None]:
    """For deleting what nothing will read again. A failure is reported, and the work goes on."""
    try:
        with explaining_storage("A file could not be deleted"):
            yield
    except StorageError as error:
        logging.getLogger("recsys").warning("Warning: %s", error)


def children(folder: Place) -> list[Place]:
    """By name; none if there is no such folder."""
    names = sorted(child.name for child in folder.iterdir()) if folder.exists() else []
    return [folder / name for name in names]


def file_sizes(folder: Place) -> dict[str, int]:
    """Every file under the folder, by relative path, without checksums and writers' markers."""
    filesystem, root = located(folder)
    found = filesystem.find(root, detail=True)
    sizes = {path.removeprefix(f"{root}/"): info["size"] for path, info in sorted(found.items())}
    return {path: size for path, size in sizes.items() if not _is_bookkeeping(path)}


def copy_tree(source: Place, destination: Place) -> None:
    """Copies what `file_sizes` lists."""
    for name in file_sizes(source):
        copy_file(source / name, destination / name)


def copy_file(source: Place, destination: Place) -> None:
    make_folder(destination.parent)
    with source.open("rb") as read, destination.open("wb") as write:
        shutil.copyfileobj(read, write)


def share_file(source: Place, destination: Place) -> None:
    """A hard link where there can be one, or else a copy. Nothing may then write over either."""
    make_folder(destination.parent)
    if not is_local(source):
        filesystem, path = located(source)
        filesystem.cp_file(path, located(destination)[1])
        return
    try:
        os.link(str(source), str(destination))
    except OSError:  # some mounts have no links, and another account's file may not get one
        copy_file(source, destination)


def write_atomically(
    file: Place, content: bytes, confirm: Callable[[], None] = lambda: None
) -> None:
    """`read_whole` gets the old content or the new, whenever the writer dies.

    `confirm` can raise to call it off. Once it has passed, `cancel_writes` still can.
    """
    partial = file.with_name(f".{file.name}.{secrets.token_hex(8)}.partial")
    make_folder(file.parent)
    try:
        if isinstance(file, Path) and file.exists():
            _make_like(Path(str(partial)), file.stat())
        with partial.open("wb") as stream:
            stream.write(content)
            if is_local(file):
                stream.flush()
                os.fsync(stream.fileno())
        confirm()
        if spare := _spare(file):
            _settle(file, spare)
            _move(partial, spare)
        _move(spare or partial, file)
    except BaseException:
        with suppress(StorageError), explaining_storage():
            remove_file(partial)
        raise


def read_whole(file: Place) -> bytes | None:
    """What `write_atomically` last wrote, if anything."""
    spare = _spare(file)
    # A writer can move the spare into place between any two looks.
    for each in [file, spare, file, spare, file] if spare else [file]:
        with suppress(FileNotFoundError, NotADirectoryError):
            return each.read_bytes()
    return None


def remove_whole(file: Place) -> None:
    for each in filter(None, [_spare(file), file]):
        remove_file(each)


def cancel_writes(file: Place) -> None:
    """Make any `write_atomically` that stalled half way fail, and tidy up after killed ones."""
    for each in children(file.parent):
        if each.name.startswith(f".{file.name}.") and each.suffix == ".partial":
            remove_file(each)
    if spare := _spare(file):
        _settle(file, spare)


def _make_like(file: Path, replaced: os.stat_result) -> None:
    """An empty file for the same readers as the one that it will replace."""
    file.touch(0o600)
    with suppress(PermissionError):  # only root gives files away, and some mounts have no modes
        file.chmod(stat.S_IMODE(replaced.st_mode))
        os.chown(file, -1, replaced.st_gid)
        os.chown(file, replaced.st_uid, -1)


def _puts_whole(file: Place) -> bool:
    """On S3 and GCS an object appears whole, or not at all."""
    return isinstance(file, UPath) and file.protocol in ("s3", "gs")


def _spare(file: Place) -> Place | None:
    """On HDFS a move deletes the old file first, so the new one waits where readers can find it."""
    replaces = not isinstance(file, UPath) or _puts_whole(file)
    return None if replaces else file.with_name(f".{file.name}.next")


def _settle(file: Place, spare: Place) -> None:
    if spare.exists():
        if file.exists():
            remove_file(spare)
        else:
            _move(spare, file)


def _move(source: Place, destination: Place) -> None:
    if isinstance(source, Path):
        source.replace(str(destination))
    else:
        source.fs.mv(source.path, located(destination)[1])


def parquet_dataset(place: Place) -> "ds.Dataset":
    import pyarrow.dataset as ds

    filesystem, path = located(place)
    return ds.dataset(path, filesystem=None if is_local(place) else filesystem)


def read_table(file: Place, columns: list[str] | None = None) -> "pa.Table":
    import pyarrow.parquet as pq

    with file.open("rb") as stream:
        # A thread that frees Python's buffers while the interpreter exits aborts the process.
        return pq.ParquetFile(stream).read(columns, use_threads=False)


def write_table(table: "pa.Table", file: Place) -> None:
    import pyarrow.parquet as pq

    with file.open("wb") as stream:
        pq.write_table(table, stream)


def write_from_task(table: "pa.Table", file: Place, **options: Any) -> None:
    """As Parquet, and whole, since Spark may run two tries of a task at once."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    content = pa.BufferOutputStream()
    pq.write_table(table, content, **options)
    if _puts_whole(file):
        file.write_bytes(content.getvalue().to_pybytes())
    else:
        write_atomically(file, content.getvalue())


def read_arrays(file: Place, mapped: bool = True) -> dict[str, np.ndarray]:
    """A safetensors file, as views of one buffer. The library would copy each array.

    Processes share the pages of a `mapped` local file. The map is copy-on-write, since Numba
    compiles again for a read-only array and torch warns of one.
    """
    try:
        content = _mapped(file) if mapped and is_local(file) else _downloaded(file)
        start = 8 + int.from_bytes(content[:8].tobytes(), "little")
        header, data = json.loads(content[8:start].tobytes()), content[start:]
        header.pop("__metadata__", None)
        return {
            name: data[slice(*each["data_offsets"])]
            .view(_ARRAY_TYPES[each["dtype"]])
            .reshape(each["shape"])
            for name, each in header.items()
        }
    except (ValueError, KeyError) as error:
        raise DamagedArraysError(f"{file} is cut short or damaged.") from error


def write_arrays(arrays: dict[str, np.ndarray], file: Place) -> None:
    """As safetensors, from the arrays' own memory."""
    type_names = {dtype: name for name, dtype in _ARRAY_TYPES.items()}
    # The widest types come first, so that every array is aligned without gaps.
    named = [(name, np.asarray(array)) for name, array in arrays.items()]
    named.sort(key=lambda each: (-each[1].itemsize, each[0]))
    header, end = {}, 0
    for name, array in named:
        offsets = [end, end := end + array.nbytes]
        kind = type_names[array.dtype]
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    if is_local(file):
        file.unlink(missing_ok=True)  # writing over it would change or crash whoever has it mapped
    with file.open("wb") as stream:
        stream.write(len(text).to_bytes(8, "little") + text)
        for _, array in named:
            for piece in _pieces(np.ascontiguousarray(array).reshape(-1).view(np.uint8)):
                stream.write(piece)


def _mapped(file: Place) -> np.ndarray:
    with file.open("rb") as stream:
        return np.frombuffer(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY), np.uint8)


def _downloaded(file: Place) -> np.ndarray:
    content = np.empty(file.stat().st_size, np.uint8)
    with file.open("rb") as stream:
        for piece in _pieces(content):
            piece[:] = stream.read(len(piece))
    return content


def _pieces(content: np.ndarray) -> list[memoryview]:
    """A remote stream copies whatever it is handed at once."""
    starts = range(0, len(content), _TRANSFER_BYTES)
    return [content.data[start : start + _TRANSFER_BYTES] for start in starts]


def _is_bookkeeping(path: str) -> bool:
    return path.endswith("/") or any(part.startswith((".", "_")) for part in path.split("/"))
