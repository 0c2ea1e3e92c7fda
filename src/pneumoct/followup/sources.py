"""One side of a comparison: a scan to analyse, or a result with its scan."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pneumoct.analysis.result import Analysis
from pneumoct.analysis.steps import analyze
from pneumoct.errors import InputError
from pneumoct.io.reading import as_ct
from pneumoct.io.result_files import RESULT
from pneumoct.results.corrections import original_result
from pneumoct.results.remeasure import remeasure
from pneumoct.results.scans import as_scan_of, find_scan
from pneumoct.results.stored import StoredResult, read_result
from pneumoct.volume.geometry import Array
from pneumoct.volume.images import CTVolume
from pneumoct.volume.structures import LESIONS


@dataclass(frozen=True, eq=False)
class ComparedScan:
    """Opened first and measured later, so that a fault in either side is found at once."""

    name: str
    ct: CTVolume
    result: Analysis | StoredResult | None

    @classmethod
    def open(cls, given: Any, scan: Any, name: str) -> ComparedScan:
        """`name` is "before" or "after"."""
        keyword = f"{name}_scan"
        with _naming(name):
            if isinstance(given, str | os.PathLike) and _is_result(Path(given)):
                given = read_result(given)
            if isinstance(given, StoredResult):
                if scan is None or isinstance(scan, str | os.PathLike):
                    return cls(name, find_scan(given, scan, keyword=keyword), given)
                return cls(name, as_scan_of(given, as_ct(scan)), given)
            if scan is not None:
                raise InputError(f"`{keyword}` has no effect, since this is no stored result.")
            if isinstance(given, Analysis):
                return cls(name, given.ct, given)
            return cls(name, as_ct(given), None)

    def analysis(self) -> Analysis:
        with _naming(self.name):
            if isinstance(self.result, StoredResult):
                return remeasure(self.ct, self.result)
            return self.result or analyze(self.ct)

    def drawn(self, analysis: Analysis) -> Array | None:
        """Where the lesion mask is a user's word: what a reader corrected, or else all or none."""
        lesions = analysis.segmentation.masks[LESIONS.name]
        if lesions.made_by != "user":
            return None
        if isinstance(self.result, StoredResult):
            first = original_result(self.result).masks.get(LESIONS.name)
            if first and first.made_by == "network":
                return (self.ct.aligned(first) > 0) != (lesions.labels > 0)
        return np.broadcast_to(True, lesions.labels.shape)


def _is_result(path: Path) -> bool:
    return path.name == RESULT or (path / RESULT).is_file()


@contextmanager
def _naming(name: str) -> Iterator[None]:
    """Say which of the two is at fault."""
    try:
        yield
    except InputError as error:
        message = f"{name.upper()}: {error}"
        if "`" in message.replace(f"`{name}_scan`", ""):
            message += " That is an option of analyze: run it first, and give its result here."
        raise type(error)(message) from error
