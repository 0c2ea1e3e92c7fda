"""Edits that are not saved yet. Each is on the disk before the browser shows it as done.

A draft is a numbered file for each edit, undo and redo, with the new codes of the voxels that it
changed. Replaying it twice does no harm, so a kill during a save leaves nothing to repair.
"""

import hashlib
import io
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import cast, get_args

import numpy as np

from pneumoct.errors import InputError
from pneumoct.io.output import publish_file
from pneumoct.io.stored_json import refuse_later_format
from pneumoct.results.corrections import REVIEW
from pneumoct.review.codes import COUNT
from pneumoct.review.history import Move, VoxelChange
from pneumoct.volume.geometry import Array

FORMAT_VERSION = 1
_DRAFT = "draft"
# Not the copies that a file manager or a syncing service may put beside them.
_STEPS = "[0-9]" * 6 + ".npz"


def has_draft(result_folder: Path) -> bool:
    return any((result_folder / REVIEW / _DRAFT).glob(f"*/{_STEPS}"))


class Draft:
    """The draft of one scan. If the folder is given another scan's result, it does not apply."""

    def __init__(self, result_folder: Path, hu: Array) -> None:
        sample = np.ascontiguousarray(hu[::4, ::8, ::8], "<f4")
        scan = hashlib.sha256(f"{hu.shape}".encode() + sample.tobytes()).hexdigest()[:16]
        self._folder, self._voxels = result_folder / REVIEW / _DRAFT / scan, hu.size

    def files(self) -> list[Path]:
        return sorted(self._folder.glob(_STEPS))

    def append(self, change: VoxelChange, move: Move) -> None:
        content, files = io.BytesIO(), self.files()
        np.savez(
            content,
            format_version=FORMAT_VERSION,
            move=move,
            indices=change.indices,
            codes=change.codes,
        )
        number = int(files[-1].stem) + 1 if files else 1
        publish_file(self._folder / f"{number:06}.npz", content.getvalue(), overwrite=False)

    def steps(self) -> Iterator[tuple[VoxelChange, Move]]:
        for path in self.files():
            try:
                yield self._read(path)
            except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
                raise InputError(
                    f"The unsaved edit {path} is damaged. Remove it to go on without it."
                ) from error

    def clear(self) -> None:
        """The oldest go first: what a kill then leaves still ends as the saved masks do."""
        for path in self.files():
            path.unlink()

    def _read(self, path: Path) -> tuple[VoxelChange, Move]:
        with np.load(path, allow_pickle=False) as stored:
            refuse_later_format(path, int(stored["format_version"]), FORMAT_VERSION)
            indices, codes, move = stored["indices"], stored["codes"], str(stored["move"])
            if (
                move not in get_args(Move)
                or (indices.dtype, codes.dtype, indices.shape) != (np.uint32, np.uint8, codes.shape)
                or indices.max(initial=0) >= self._voxels
                or codes.max(initial=0) >= COUNT
            ):
                raise ValueError("not a change of this scan")
        return VoxelChange(indices, codes), cast(Move, move)
