"""The folder that `change` writes."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pneumoct.errors import OutputError
from pneumoct.followup import Change, measure_change
from pneumoct.followup.document import CHANGE, CHANGE_MAP
from pneumoct.followup.steps import STEPS
from pneumoct.io.nifti import write_labels
from pneumoct.io.output import OutputFolder
from pneumoct.io.result_files import REPORT, RESULT
from pneumoct.progress import Progress, silent
from pneumoct.report.change_page import change_page
from pneumoct.threads import in_threads


def compare_scans(
    before: Any,
    after: Any,
    output: str | os.PathLike[str],
    *,
    before_scan: Any = None,
    after_scan: Any = None,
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
    progress(STEPS + 1, STEPS + 1)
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
        in_threads(lambda job: job(), jobs)

    _change_folder(folder, overwrite=overwrite).publish(change.to_dict(), write)


def _change_folder(folder: str | os.PathLike[str], *, overwrite: bool) -> OutputFolder:
    if (Path(folder) / RESULT).exists():
        raise OutputError(
            f"{folder} holds the result of a scan, whose report would be lost. Give another folder."
        )
    return OutputFolder(Path(folder), CHANGE, (REPORT, CHANGE_MAP), overwrite)
