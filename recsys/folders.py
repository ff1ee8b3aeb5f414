"""List and open a user's files, with few requests, and in spite of passing failures."""

import errno
import io
import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from recsys.errors import InputError, StorageError
from recsys.retries import retried
from recsys.storage import Place, explaining_storage, is_bad_input, is_local, located

T = TypeVar("T")
Entry = Mapping[str, Any]
"""As fsspec describes a file or a folder."""
_FOLDER: Entry = {"type": "directory"}
_FLAT_STORES = ("s3", "gs", "abfs", "abfss")
_VERSION_KEYS = ("ETag", "etag", "LastModified", "last_modified", "mtime", "created")
_PASSING = {errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN, errno.EBUSY, errno.ENOTCONN}
# fsspec would fetch 50 MB for a look at the first bytes.
_READ_AHEAD_BYTES = 2**22


def attempted(place: Place, action: Callable[[], T]) -> T:
    """Raises InputError if the path is wrong, and StorageError if the storage goes on failing.

    A mount is tried again here. A store's client has done that by itself.
    """
    with explaining_storage(f"{place} could not be read"):
        try:
            return retried(action, lambda e: is_local(place) and getattr(e, "errno", 0) in _PASSING)
        except OSError as error:
            if not is_bad_input(error):
                raise
            cause = error.strerror or os.strerror(errno.ENOENT)
            raise InputError(f"{error.filename or place} cannot be read: {cause}.") from None


class InputStream(io.RawIOBase):
    """Its failures are those of `attempted`, so that no reader takes them for damaged content."""

    def __init__(self, file: Place) -> None:
        self._file = file
        self._failure: StorageError | None = None
        self._stream: Any = None
        self._stream = attempted(file, self._open)

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        try:
            return self._stream.seek(offset, whence)
        except (OSError, ValueError):  # before the start, in search of a footer
            raise OSError("it is cut short") from None

    def readinto(self, buffer: Any) -> int:
        try:
            return attempted(self._file, lambda: self._stream.readinto(buffer))
        except StorageError as error:
            self._failure = error
            raise

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close()
        if self._failure and isinstance(error, OSError):  # as ORC's reader passes it on
            raise self._failure

    def close(self) -> None:
        if self._stream:
            self._stream.close()
        super().close()

    def _open(self) -> Any:
        if isinstance(self._file, Path):
            return self._file.open("rb", buffering=0)
        return self._file.fs.open(self._file.path, "rb", _READ_AHEAD_BYTES)


class Folders:
    """Lists each folder once."""

    def __init__(self) -> None:
        self.listed: dict[Place, dict[str, Entry]] = {}

    def entries(self, folder: Place) -> dict[str, Entry]:
        """By name; none if there is no such folder."""
        if folder not in self.listed:
            found: dict[str, Entry] = {}
            with suppress(FileNotFoundError, NotADirectoryError):
                found = _local_entries(folder) if isinstance(folder, Path) else _entries(folder)
            self.listed[folder] = found
        return self.listed[folder]

    def read_ahead(self, folder: Place, names: Collection[str]) -> None:
        """All that is below these folders in it, a thousand files a request where that can be."""
        names = {name for name in names if folder / name not in self.listed}
        if isinstance(folder, Path) or folder.protocol not in _FLAT_STORES or not names:
            return
        root, tree = folder.path.rstrip("/"), dict[tuple[str, ...], dict[str, Entry]]()
        start = os.path.commonprefix(list(names))  # noqa: RUF071
        found = folder.fs.find(root, prefix=start, detail=True)
        for path, entry in found.items():
            parts = tuple(path.removeprefix(f"{root}/").split("/"))
            for depth in range(1, len(parts) if parts[0] in names else 0):
                entries, name = tree.setdefault(parts[:depth], {}), parts[depth]
                _add(entries, name, entry if depth == len(parts) - 1 else _FOLDER)
        self.listed |= {folder.joinpath(*parts): entries for parts, entries in tree.items()}

    def has_folder(self, folder: Place, name: str) -> bool:
        """Without listing `folder`, which may be huge, or closed to this account."""
        if folder in self.listed:
            return is_folder(self.listed[folder].get(name))
        filesystem, path = located(folder / name)
        try:
            # Only S3's `isdir`, which is one request, tells a failure from a no.
            is_s3 = "s3" in filesystem.protocol
            return filesystem.isdir(path) if is_s3 else is_folder(entry_of(folder / name))
        except Exception as error:
            is_forbidden = getattr(error, "status_code", 0) == 403 or "Forbidden" in str(error)
            if is_forbidden or isinstance(error, PermissionError):
                return False
            raise


def entry_of(place: Place) -> Entry | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        if isinstance(place, Path):
            place.stat()
            return _FOLDER if place.is_dir() else {"type": "file"}
        entry = place.fs.info(place.path)
        # Some writers mark a folder with an empty object of its name.
        return _FOLDER if not (is_folder(entry) or entry["size"]) and place.is_dir() else entry
    return None


def is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry["type"] == "directory"


def size_and_version(file: Place, entry: Entry) -> tuple[int, Any]:
    """The version changes whenever the content does."""
    if isinstance(file, Path):
        found = file.stat()
        return found.st_size, (found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    return entry["size"], (entry["size"], *(str(entry.get(key)) for key in _VERSION_KEYS))


def _local_entries(folder: Path) -> dict[str, Entry]:
    with os.scandir(folder) as entries:
        return {each.name: _FOLDER if each.is_dir() else {"type": "file"} for each in entries}


def _entries(folder: Place) -> dict[str, Entry]:
    filesystem, root = located(folder)
    entries: dict[str, Entry] = {}
    for entry in filesystem.ls(root, detail=True):
        above, _, name = entry["name"].rstrip("/").rpartition("/")
        if above.strip("/") == root.strip("/"):  # and not the folder's own marker
            _add(entries, name, entry)
    return entries


def _add(entries: dict[str, Entry], name: str, entry: Entry) -> None:
    if name and not is_folder(entries.get(name)):
        entries[name] = entry
