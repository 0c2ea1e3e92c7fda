"""The demonstration: what was painted into the sample chest, against what is measured."""

import os
from dataclasses import dataclass
from pathlib import Path

from pneumoct.analysis import Analysis, analyze
from pneumoct.demo.sample_scans import sample_folder, write_sample_scans
from pneumoct.demo.simulation import SAMPLE_LOBES, painted_sample
from pneumoct.io.result_files import result_folder
from pneumoct.progress import Progress, silent
from pneumoct.results.remeasure import kept_corrections
from pneumoct.results.result_folder import write_result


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

    >>> run_demo("out").measured.severity.maximum
    25
    """
    result_folder(output, overwrite=overwrite).check()
    samples = scans and sample_folder(Path(scans), overwrite=overwrite)
    if samples:
        samples.check()
    progress(0, 1, "Painting simulated opacities into the sample chest, and analysing it")
    ct, lesions = painted_sample()
    painted = analyze(ct, lungs=SAMPLE_LOBES, lesions=ct.to_input_grid(lesions))
    demo = Demo(painted, kept_corrections(ct, Path(output)) or analyze(ct))
    write_result(demo.measured, output, overwrite=overwrite)
    if samples:
        write_sample_scans(samples)
    progress(1, 1)
    return demo
