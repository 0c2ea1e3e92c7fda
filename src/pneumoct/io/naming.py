"""How messages name an input's files, whose paths may hold a patient's name.

Notes never name a file. Errors do, except inside `paths_withheld()`.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_withheld = ContextVar("paths_withheld", default=False)


@contextmanager
def paths_withheld() -> Iterator[None]:
    """Errors from reading scans and masks in this context name no file or folder."""
    token = _withheld.set(True)
    try:
        yield
    finally:
        _withheld.reset(token)


def shown(path: str | os.PathLike[str], instead: str = "The file") -> str:
    return instead if _withheld.get() else os.fspath(path)


def split_selection(source: str | os.PathLike[str]) -> tuple[Path, str]:
    """A mask's path, and what follows it after "#": the segments to read, if any are named.

    Folders, files and segments may all have that sign in their names.
    """
    text = os.fspath(source)
    ends = [len(text), *(index for index in range(len(text), 0, -1) if text.startswith("#", index))]
    end = next((end for end in ends if os.path.exists(text[:end])), len(text))
    return Path(text[:end]), text[end + 1 :]


def fault_of(error: Exception) -> str:
    """The cause of an error from another library, as a short clause."""
    text = getattr(error, "strerror", None) or " ".join(str(error).split())
    return text[:200].rstrip(".") or type(error).__name__
