"""Files on a disk, HDFS or an object store, through fsspec."""

import os
import shutil
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import safetensors.numpy
from fsspec import AbstractFileSystem
from upath import UPath

Place: TypeAlias = Path | UPath


def remote_place(uri: str) -> UPath:
    # Spark writes behind this process's back, so a listing may never be cached.
    return UPath(uri.replace("s3a://", "s3://", 1).rstrip("/"), use_listings_cache=False)


def is_local(place: Place) -> bool:
    return isinstance(place, Path)


def located(place: Place) -> tuple[AbstractFileSystem, str]:
    found = place if isinstance(place, UPath) else UPath(place)
    return found.fs, found.path


def url_of(place: Place) -> str:
    # Not Path.as_uri(): Spark and Petastorm would take its %20 literally.
    return f"file://{place}" if is_local(place) else str(place)


def spark_url(place: Place) -> str:
    return url_of(place).replace("s3://", "s3a://", 1)


def make_folder(folder: Place) -> None:
    """Other file systems need none, and S3 would take it as a wish for a new bucket."""
    if is_local(folder):
        folder.mkdir(parents=True, exist_ok=True)


def remove_tree(folder: Place) -> None:
    if isinstance(folder, Path):
        shutil.rmtree(folder, ignore_errors=True)
    elif folder.exists():
        folder.fs.rm(folder.path, recursive=True)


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
        make_folder((destination / name).parent)
        with (source / name).open("rb") as read, (destination / name).open("wb") as write:
            shutil.copyfileobj(read, write)


def write_atomically(file: Place, content: bytes) -> None:
    """A reader gets the old content or the new, whenever the writer dies."""
    partial = file.with_suffix(".partial")
    make_folder(file.parent)
    with partial.open("wb") as stream:
        stream.write(content)
        if is_local(file):
            stream.flush()
            os.fsync(stream.fileno())
    filesystem, path = located(partial)
    filesystem.mv(path, located(file)[1])


def version_of(file: Place) -> Any:
    """Changes whenever the content does."""
    if isinstance(file, Path):
        stat = file.stat()
        return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    return file.fs.ukey(file.path)


def parquet_dataset(place: Place) -> ds.Dataset:
    filesystem, path = located(place)
    return ds.dataset(path, filesystem=None if is_local(place) else filesystem)


def read_table(file: Place, columns: list[str] | None = None) -> pa.Table:
    with file.open("rb") as stream:
        return pq.ParquetFile(stream).read(columns)


def write_table(table: pa.Table, file: Place) -> None:
    with file.open("wb") as stream:
        pq.write_table(table, stream)


def read_arrays(file: Place) -> dict[str, np.ndarray]:
    return safetensors.numpy.load(file.read_bytes())


def write_arrays(arrays: dict[str, np.ndarray], file: Place) -> None:
    # safetensors writes the raw buffer, which would scramble a transposed array.
    plain = {key: np.asarray(array, order="C") for key, array in arrays.items()}
    file.write_bytes(safetensors.numpy.save(plain))


def _is_bookkeeping(path: str) -> bool:
    return path.endswith("/") or any(part.startswith((".", "_")) for part in path.split("/"))
