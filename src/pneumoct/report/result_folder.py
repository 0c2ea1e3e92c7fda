"""The folder that `analyze` writes."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pneumoct.analysis import Analysis
from pneumoct.io.nifti import write_labels
from pneumoct.io.output import OutputFolder
from pneumoct.io.table_writer import csv_text
from pneumoct.report.scan_page import scan_page
from pneumoct.threads import thread_count

RESULT = "result.json"
REPORT = "report.html"
FEATURES = "features.csv"
_FILES = (REPORT, "lungs.nii.gz", "lobes.nii.gz", "lesions.nii.gz")


def result_folder(
    folder: str | os.PathLike[str], *, overwrite: bool = False, radiomics: bool = False
) -> OutputFolder:
    return OutputFolder(Path(folder), RESULT, (*_FILES, *[FEATURES] * radiomics), overwrite)


def write_result(
    analysis: Analysis, folder: str | os.PathLike[str], *, overwrite: bool = False
) -> None:
    """Write the masks, result.json and report.html, all together or not at all.

    An untouched earlier result is replaced. Any other file of the same name needs `overwrite`.
    """
    document = analysis.to_dict()

    def write(staging: Path) -> None:
        with ThreadPoolExecutor(max(1, thread_count() - 1)) as pool:
            masks = analysis.masks.items()
            jobs = [
                pool.submit(write_labels, staging / f"{name}.nii.gz", mask) for name, mask in masks
            ]
            (staging / REPORT).write_text(scan_page(analysis, document), "utf-8")
            if analysis.radiomics:
                (staging / FEATURES).write_text(csv_text([analysis.radiomics.to_row()]), "utf-8")
            for job in jobs:
                job.result()

    result_folder(folder, overwrite=overwrite, radiomics=bool(analysis.radiomics)).publish(
        document, write
    )
