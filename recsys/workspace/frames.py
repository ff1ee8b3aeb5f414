"""Copies of a caller's DataFrames in the workspace: frames/1, frames/2 and so on.

A copy is never written over, since a lazy frame or another recommender may still read it.
Links such as frames/interactions lead to the newest.
"""

import shutil
import weakref
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import pyarrow as pa
from filelock import FileLock, Timeout
from pyspark.sql import DataFrame as SparkFrame

from recsys.columns import BASKET, ITEM, USER
from recsys.config.job import Config
from recsys.data.ids import as_id, is_missing
from recsys.errors import InputError
from recsys.spark.platforms import require_classic_spark
from recsys.storage import spark_url
from recsys.workspace.access import Access
from recsys.workspace.layout import FRAMES

Frame: TypeAlias = pd.DataFrame | SparkFrame

_MARK = ".crossloop-frames"
"""Shows that the folder is a copy of ours."""
_LOCK = ".in-use"


def next_copy(workspace: Path) -> Path:
    frames = workspace / FRAMES
    return frames / str(max(_numbered(frames), default=0) + 1)


def write_copy(folder: Path, frames: Mapping[str, Frame], owner: Config) -> None:
    """Call under the workspace's lock. The copy is kept for as long as `owner` lives."""
    require_classic_spark(owner.spark)
    for each in (folder.parent, folder):
        Access(owner).make_folder(each)
    try:
        (folder / _MARK).touch()
        in_use = FileLock(folder / _LOCK, thread_local=False)
        in_use.acquire()
        weakref.finalize(owner, in_use.release)
        for name, frame in frames.items():
            _write(frame, folder / name)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    _link(folder, frames)
    _remove_unused(folder.parent, frames.values())


def _numbered(frames: Path) -> dict[int, Path]:
    return {int(each.name): each for each in frames.glob("*") if each.name.isdecimal()}


def _link(folder: Path, names: Collection[str]) -> None:
    for each in folder.parent.iterdir():
        if each.is_symlink() and (each.resolve().parent / _MARK).exists():
            each.unlink()
    for name in names:
        with suppress(FileExistsError):  # not ours to replace
            (folder.parent / name).symlink_to(Path(folder.name, name))


def _write(frame: Frame, folder: Path) -> None:
    if isinstance(frame, SparkFrame):
        frame.write.parquet(spark_url(folder))
        return
    # One Parquet column cannot hold both 7 and "a7". A missing id is left for the input checks.
    ids = {
        name: [None if is_missing(each) else as_id(each, name) for each in frame[name]]
        for name in (USER, ITEM, BASKET)
        if name in frame and pd.api.types.infer_dtype(frame[name]).startswith("mixed")
    }
    folder.mkdir()
    try:
        frame.assign(**ids).to_parquet(folder / "rows.parquet", index=False)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        raise InputError(f"{folder.name}: {error.args[-1]}. Give each column one type.") from None


def _remove_unused(copies: Path, frames: Collection[Frame]) -> None:
    """All but the newest two, those that the frames read, and those of living recommenders."""
    ours = [each for _, each in sorted(_numbered(copies).items()) if (each / _MARK).exists()]
    lazy = [frame for frame in frames if isinstance(frame, SparkFrame)]
    for folder in ours[:-2]:
        files = (file for frame in lazy for file in frame.inputFiles())
        if not any(f"/{copies.name}/{folder.name}/" in file for file in files):
            with suppress(Timeout), FileLock(folder / _LOCK).acquire(blocking=False):
                shutil.rmtree(folder, ignore_errors=True)
