"""The demonstration: what was painted into the sample chest, against what is measured."""

import os
from dataclasses import dataclass
from pathlib import Path

from pneumoct.analysis import Analysis, analyze
from pneumoct.demo.simulation import PAINTED, SAMPLE_LOBES, painted_sample
from pneumoct.io.nifti import write_volume
from pneumoct.io.output import OutputFolder
from pneumoct.io.table_writer import csv_text
from pneumoct.progress import Progress, silent
from pneumoct.results.folder import ResultFolder
from pneumoct.volume.anatomy import Lobe

_MANIFEST, _RECORD = "manifest.csv", "samples.json"
# A week later the right upper lobe has partly cleared, and the left lower one is worse.
_LATER = PAINTED | {Lobe.RIGHT_UPPER: (0.07, 0.0), Lobe.LEFT_LOWER: (0.6, 0.3)}
_VISITS = {"simulated-1": ("2020-03-02", PAINTED), "simulated-2": ("2020-03-09", _LATER)}


@dataclass(frozen=True)
class Demo:
    """The same scan, measured with the painted mask and with the network's.

    Both find the lobes in the same way, so the two differ in their opacities.
    """

    painted: Analysis
    measured: Analysis


def run_demo(
    output: str | os.PathLike[str],
    *,
    scans: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Demo:
    """Paint opacities into the bundled chest, analyse it, and write the network's result.

    Args:
        output: The folder to write. A reader's corrections in it are kept.
        scans: Another folder, for two simulated scans of one patient and their manifest.
        overwrite: As for `write_result`.
        progress: Called before the work and after it.

    >>> demo = run_demo("out")
    >>> for result in (demo.painted, demo.measured):
    ...     print(max(result.lobes, key=lambda name: result.lobes[name].opacity_percent))
    right_lower
    right_lower
    """
    (folder := ResultFolder(Path(output), overwrite)).check()
    names = (_MANIFEST, *(f"{case}.nii.gz" for case in _VISITS))
    samples = OutputFolder(Path(scans), _RECORD, names, overwrite) if scans else None
    if samples:
        samples.check()
    progress(0, 1, "Painting simulated opacities into the sample chest, and analysing it")
    ct, lesions = painted_sample()
    painted = analyze(ct, lungs=SAMPLE_LOBES, lesions=ct.to_input_grid(lesions))
    demo = Demo(painted, folder.write(folder.analyze(ct)))
    if samples:
        samples.publish({"format": "pneumoct-samples", "format_version": 1}, _write_visits)
    progress(1, 1)
    return demo


def _write_visits(folder: Path) -> None:
    """Two simulated visits of one patient, as files to try the other commands on."""
    rows = []
    for case, (date, shares) in _VISITS.items():
        ct, _ = painted_sample(shares)
        write_volume(folder / f"{case}.nii.gz", ct.hu, ct.geometry)
        rows.append({"case": case, "patient": "demo", "path": f"{case}.nii.gz", "date": date})
    (folder / _MANIFEST).write_text(csv_text(rows), "utf-8")
