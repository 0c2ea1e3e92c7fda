"""Edits that are not saved yet. Each is on the disk before the editor shows it as done.

A draft is a numbered file for each edit, undo and redo, with the new codes of the voxels that it
changed. Replaying it twice does no harm, so a kill during a save leaves nothing to repair.
"""

import hashlib
import io
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast, get_args

import numpy as np

from pneumoct.errors import InputError
from pneumoct.io.output import publish_file
from pneumoct.io.stored_json import refuse_later_format
from pneumoct.results.stored import REVIEW
from pneumoct.volume.geometry import Array

FORMAT_VERSION = 1
# A voxel's code holds all of its labels, in seven bits.
CODE_COUNT = 128
Move = Literal["edit", "undo", "redo"]

_DRAFT = "draft"
# Not the copies that a file manager or a syncing service may put beside them.
_STEPS = "[0-9]" * 6 + ".npz"


@dataclass(frozen=True, eq=False)
class VoxelChange:
    """New codes for some voxels, by their flat indices."""

    indices: Array
    codes: Array

    @classmethod
    def between(cls, before: Array, after: Array) -> "VoxelChange":
        indices = np.flatnonzero(before != after)
        return cls(indices, after.take(indices))

    def where_it_alters(self, codes: Array) -> "VoxelChange":
        alters = codes.take(self.indices) != self.codes
        return VoxelChange(self.indices[alters].astype(np.uint32), self.codes[alters])


def has_draft(result_folder: Path) -> bool:
    return any((result_folder / REVIEW / _DRAFT).glob(f"*/{_STEPS}"))


class Draft:
    """The draft of a result, in a folder that is named after the scan's voxels."""

    def __init__(self, result_folder: Path, hu: Array) -> None:
        sample = np.ascontiguousarray(hu[::4, ::8, ::8], "<f4")
        scan = hashlib.sha256(f"{hu.shape}".encode() + sample.tobytes()).hexdigest()[:16]
        self._folder, self._voxels = result_folder / REVIEW / _DRAFT / scan, hu.size

    def files(self) -> list[Path]:
        return sorted(self._folder.glob(_STEPS))

    def append(self, change: VoxelChange, move: Move) -> None:
        content, files = io.BytesIO(), self.files()
        np.savez(content, format_version=FORMAT_VERSION, move=move, **vars(change))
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
        # Version 0.4 put new scans over drafts. Those are kept, but are no edits of these masks.
        for other in {step.parent for step in self._folder.parent.glob(f"*/{_STEPS}")}:
            other.rename(other.parent.with_name(f"{_DRAFT}-of-scan-{other.name}"))

    def _read(self, path: Path) -> tuple[VoxelChange, Move]:
        with np.load(path, allow_pickle=False) as stored:
            refuse_later_format(path, int(stored["format_version"]), FORMAT_VERSION)
            indices, codes, move = stored["indices"], stored["codes"], str(stored["move"])
            if (
                move not in get_args(Move)
                or (indices.dtype, codes.dtype, indices.shape) != (np.uint32, np.uint8, codes.shape)
                or indices.max(initial=0) >= self._voxels
                or codes.max(initial=0) >= CODE_COUNT
            ):
                raise ValueError("not a change of this scan")
        return VoxelChange(indices, codes), cast(Move, move)
