"""A comparison of two scans: opening each scan or result, and the folder that `change` writes."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np

from pneumoct.analysis.change import days_between, differing_identities
from pneumoct.analysis.result import Analysis
from pneumoct.analysis.steps import analyze
from pneumoct.errors import InputError, OutputError
from pneumoct.followup.compare import Change, compare_analyses
from pneumoct.followup.document import CHANGE, CHANGE_MAP
from pneumoct.followup.qc import header_notes
from pneumoct.io.nifti import write_labels
from pneumoct.io.output import OutputFolder
from pneumoct.io.reading import ScanSource, as_ct
from pneumoct.io.result_files import REPORT, RESULT
from pneumoct.notes import Code, Note
from pneumoct.progress import Progress, silent
from pneumoct.report.change_page import change_page
from pneumoct.results.reader_work import original_result
from pneumoct.results.remeasure import remeasure, with_rating
from pneumoct.results.scans import as_scan_of, find_scan
from pneumoct.results.stored import StoredResult, read_result
from pneumoct.threads import together
from pneumoct.volume.geometry import Array
from pneumoct.volume.images import CTVolume
from pneumoct.volume.structures import LESIONS

ScanOrResult: TypeAlias = ScanSource | CTVolume | Analysis | StoredResult

_STEPS = 4


def measure_change(
    before: ScanOrResult,
    after: ScanOrResult,
    *,
    before_scan: ScanSource | CTVolume | None = None,
    after_scan: ScanSource | CTVolume | None = None,
    days: float | None = None,
    same_patient: bool = False,
    progress: Progress = silent,
) -> Change:
    """Compare two chest CTs of one patient: what is new, resolved and persistent, and is it worse?

    Args:
        before, after: Each an `Analysis`, a stored result or its folder, or a scan, which is then
            analysed. Where the headers of both have dates, these decide which came first.
        before_scan, after_scan: The scan of a stored result, if it is no longer where it was.
        days: The time from `before` to `after`. It overrules the headers' interval, and is
            refused if their dates give the other order.
        same_patient: Go on even if the headers or the chests speak for two patients.
        progress: Called before each of the four steps, and after the last.

    Raises `TwoPatientsError`, an `InputError`, for the scans of two patients.

    >>> import pneumoct
    >>> from pneumoct.demo.simulation import small_sample
    >>> result = pneumoct.analyze(small_sample())
    >>> change = measure_change(result, result, days=7)
    >>> change.verdict, change.lungs.new_ml
    ('unchanged', 0.0)
    """
    if days is not None and not (math.isfinite(days) and days >= 0):
        raise InputError(f"`days` must be 0 or more, not {days}.")
    progress(0, _STEPS, "Reading the scans")
    sources = [
        _ComparedScan.open(before, before_scan, "before"),
        _ComparedScan.open(after, after_scan, "after"),
    ]
    scans = [source.ct for source in sources]
    notes = header_notes(differing_identities(*scans), overruled=same_patient)
    dated_days = days_between(*scans)
    if dated_days is not None and dated_days < 0:
        if days is not None:
            raise InputError(
                "By the headers' dates AFTER was made before BEFORE, so `days` would turn worse "
                "into better. Exchange the two, or leave `days` out. If the dates are not real, "
                "list the scans in a batch's manifest with the column 'order'."
            )
        sources.reverse()
        message = "The headers put the scans in the other order, which was followed."
        notes.append(Note(Code.ORDER_SWAPPED, message))
    if days is None and dated_days is not None:
        days = abs(dated_days)
    analyses = []
    for step, (source, which) in enumerate(zip(sources, ("earlier", "later"), strict=True), 1):
        progress(step, _STEPS, f"Measuring the {which} scan")
        analyses.append(source.analysis())
    progress(3, _STEPS, "Aligning and comparing the lungs")
    drawn = [source.drawn(analysis) for source, analysis in zip(sources, analyses, strict=True)]
    change = compare_analyses(analyses, drawn, days, notes, same_patient=same_patient)
    progress(_STEPS, _STEPS)
    return change


def compare_scans(
    before: ScanOrResult,
    after: ScanOrResult,
    output: str | os.PathLike[str],
    *,
    before_scan: ScanSource | CTVolume | None = None,
    after_scan: ScanSource | CTVolume | None = None,
    days: float | None = None,
    same_patient: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Change:
    """Measure what changed between two scans and write it, as `pneumoct change` does.

    Args:
        before, after, before_scan, after_scan, days, same_patient: As for `measure_change`.
        output: The folder to write. It is checked before any work is done.
        overwrite: As for `write_change`.
        progress: Called before each of the five steps, and after the last.

    >>> import pneumoct
    >>> from pneumoct.demo.simulation import small_sample
    >>> result = pneumoct.analyze(small_sample())
    >>> compare_scans(result, result, "out").verdict, pneumoct.read_change("out").lungs.resolved_ml
    ('unchanged', 0.0)
    """
    _change_folder(output, overwrite=overwrite).check()

    def measuring(done: int, total: int, remark: str = "", /) -> None:
        progress(done, total + 1, remark or "Writing the result")

    change = measure_change(
        before,
        after,
        before_scan=before_scan,
        after_scan=after_scan,
        days=days,
        same_patient=same_patient,
        progress=measuring,
    )
    write_change(change, output, overwrite=overwrite)
    progress(_STEPS + 1, _STEPS + 1)
    return change


def write_change(
    change: Change,
    folder: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    label: str | None = None,
    index: str | None = None,
) -> None:
    """Write change.json, report.html and, unless it is withheld, change.nii.gz: all or none.

    Args:
        change: What `measure_change` returned.
        folder: An untouched earlier comparison in it is replaced.
        overwrite: Replace any other file of the same name too.
        label: What the report's heading calls the two scans. Without it, it has their scan codes.
        index: A relative link from the report back to a list of comparisons.

    >>> import pneumoct
    >>> from pneumoct.demo.simulation import small_sample
    >>> result = pneumoct.analyze(small_sample())
    >>> write_change(pneumoct.measure_change(result, result), "out")
    >>> sorted(path.name for path in Path("out").iterdir())
    ['change.json', 'change.nii.gz', 'report.html']
    """

    def write(staging: Path) -> None:
        jobs: list[Callable[[], object]] = [
            lambda: (staging / REPORT).write_text(
                change_page(change, label=label, index=index), "utf-8"
            )
        ]
        if labels := change.map:
            jobs.append(lambda: write_labels(staging / CHANGE_MAP, labels))
        together(*jobs)

    _change_folder(folder, overwrite=overwrite).publish(change.to_dict(), write)


def _change_folder(folder: str | os.PathLike[str], *, overwrite: bool) -> OutputFolder:
    if (Path(folder) / RESULT).exists():
        raise OutputError(
            f"{folder} holds the result of a scan, whose report would be lost. Give another folder."
        )
    return OutputFolder(Path(folder), CHANGE, (REPORT, CHANGE_MAP), overwrite)


@dataclass(frozen=True, eq=False)
class _ComparedScan:
    """Opened first and measured later, so that a fault in either side is found at once."""

    name: str
    ct: CTVolume
    result: Analysis | StoredResult | None

    @classmethod
    def open(
        cls, given: ScanOrResult, scan: ScanSource | CTVolume | None, name: str
    ) -> _ComparedScan:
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
                return with_rating(remeasure(self.ct, self.result), self.result.folder)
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
