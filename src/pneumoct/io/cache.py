"""The one disk cache, for what takes long to compute from a cohort's files."""

import json
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import TypeVar

from pneumoct.io.output import text_sha256
from pneumoct.version import __version__

MOST_BYTES = 4 * 10**9
LONGEST_UNUSED = timedelta(days=30)

Value = TypeVar("Value")


def cache_folder(given: Path | None, output: Path) -> Path:
    """Where a run that writes `output` keeps its cache. What earlier runs left is trimmed."""
    folder = given or output.resolve().parent / "pneumoct-features"
    trim(folder)
    trim(feature_map_folder(folder))
    return folder


def feature_map_folder(cache: Path) -> Path:
    """Feature maps have a size limit of their own, or they would crowd out all other entries."""
    return cache / "feature-maps"


def cached(folder: Path | None, key: object, compute: Callable[[], Value]) -> Value:
    """What `compute` gave before for this key."""
    if folder is None:
        return compute()
    from joblib import Memory

    memory = Memory(folder, compress=True, verbose=0)
    # Only a digest is passed, since joblib writes arguments down and paths may name patients.
    digest = text_sha256(json.dumps([__version__, _birthmark(folder), key]))
    return memory.cache(_computed, ignore=["compute"])(digest, compute)


def trim(folder: Path) -> None:
    """Evict entries that have long been unused, then the least recently used over the limit."""
    # joblib takes every folder with a digest for a name as its own, so it is shown ours alone.
    entries = folder.joinpath(*__name__.split("."))
    if entries.is_dir():
        from joblib import Memory

        Memory(entries, verbose=0).reduce_size(bytes_limit=MOST_BYTES, age_limit=LONGEST_UNUSED)


def _computed(digest: str, compute: Callable[[], Value]) -> Value:
    return compute()


def _birthmark(folder: Path) -> tuple[int, int]:
    """Entries are pickles, which can run code. A copied or unpacked cache must never be read."""
    marker = folder / "made-here"
    if not marker.exists():
        marker.open("a").close()
    return (stat := marker.stat()).st_ino, stat.st_ctime_ns
