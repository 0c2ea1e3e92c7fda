"""Reading a result back from its folder."""

from __future__ import annotations

import csv
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pneumoct.analysis.document import (
    FORMAT,
    FORMAT_VERSION,
    AerationFigures,
    ResultDocument,
)
from pneumoct.analysis.result import Result
from pneumoct.io.output import file_sha256
from pneumoct.io.reading import read_mask
from pneumoct.io.result_files import FEATURES, REPORT, RESULT
from pneumoct.io.stored_json import stored_json
from pneumoct.radiomics.row import ABOUT_COLUMNS, Features
from pneumoct.results.migration import from_format_1
from pneumoct.threads import in_threads
from pneumoct.volume.geometry import read_only
from pneumoct.volume.images import LabelMap
from pneumoct.volume.structures import STRUCTURES


@dataclass(frozen=True, eq=False, repr=False)
class StoredResult(Result):
    """A result in its folder, without the scan. Masks and features are read when first used.

    >>> import pneumoct
    >>> from pneumoct.demo.simulation import small_sample
    >>> _ = pneumoct.analyze_scan(small_sample(), "out")
    >>> Path("out/lobes.nii.gz").unlink()
    >>> stored = pneumoct.read_result("out")
    >>> len(stored.lobes), "lobes" in stored.masks, stored.edited
    (5, False, frozenset())
    """

    folder: Path

    @property
    def aeration(self) -> AerationFigures:
        return self.document.aeration

    @property
    def masks(self) -> dict[str, LabelMap]:
        """The masks that are in the folder. One that was edited since is the user's."""
        return dict(self._masks)

    @cached_property
    def edited(self) -> frozenset[str]:
        """The structures whose masks have changed since the figures were measured."""
        return frozenset(
            name
            for name, path in self._mask_paths().items()
            if file_sha256(path) != self.document.files[path.name]
        )

    @property
    def radiomics(self) -> Features | None:
        settings = self.document.provenance.settings.radiomics
        if settings is None or not (self.folder / FEATURES).is_file():
            return None
        with (self.folder / FEATURES).open(encoding="utf-8-sig", errors="replace") as file:
            row = next(csv.DictReader(file), {})
        values = {name: _cell(text) for name, text in row.items() if name not in ABOUT_COLUMNS}
        return Features(values, dict(settings), list(self.notes))

    def _repr_html_(self) -> str:
        from pneumoct.report.notebook import result_html

        return result_html(self, self.folder / REPORT)

    @cached_property
    def _masks(self) -> dict[str, LabelMap]:
        masks, paths = {}, self._mask_paths()
        for name, mask in zip(paths, in_threads(read_mask, paths.values()), strict=True):
            masks[name] = replace(
                mask,
                labels=read_only(mask.labels),
                names=STRUCTURES[name].names,
                made_by="user" if name in self.edited else self.document.provenance.masks[name],
            )
        return masks

    def _mask_paths(self) -> dict[str, Path]:
        paths = {name: self.folder / own.file_name for name, own in STRUCTURES.items()}
        return {n: p for n, p in paths.items() if p.name in self.document.files and p.is_file()}


def read_result(folder: str | os.PathLike[str]) -> StoredResult:
    """A stored result of this or any earlier release, with the attributes of a fresh one.

    Args:
        folder: The folder that `write_result` wrote, or its result.json, which alone is needed.

    >>> import pneumoct
    >>> from pneumoct.demo.simulation import small_sample
    >>> fresh = pneumoct.analyze_scan(small_sample(), "out")
    >>> pneumoct.read_result("out").lobes == fresh.lobes
    True
    """
    path = Path(folder) if Path(folder).is_file() else Path(folder) / RESULT
    with stored_json(path, FORMAT, FORMAT_VERSION, "the result of a scan") as stored:
        current = from_format_1(stored) if stored["format_version"] == 1 else stored
        return StoredResult(ResultDocument.model_validate(current), path.parent.absolute())


def _cell(text: str) -> Any:
    with suppress(ValueError, TypeError):
        return float(text)
    return text or None
