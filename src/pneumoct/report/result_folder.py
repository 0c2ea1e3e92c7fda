"""The folder that `analyze` writes."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from pneumoct.analysis import Analysis
from pneumoct.io.nifti import write_labels
from pneumoct.io.output import OutputFolder
from pneumoct.io.table_writer import csv_text
from pneumoct.notes import Note
from pneumoct.report.pages import REPORT
from pneumoct.report.pictures import DisplayVolume
from pneumoct.report.scan_page import scan_page
from pneumoct.threads import thread_count

RESULT = "result.json"
FEATURES = "features.csv"
PDF = "report.pdf"
DICOM_OBJECTS = ("segmentation.dcm", "measurements.dcm", "report.dcm")
_ALWAYS = (REPORT, "lungs.nii.gz", "lobes.nii.gz", "lesions.nii.gz")


def result_folder(
    folder: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    radiomics: bool = False,
    pdf: bool = False,
    dicom: bool = False,
) -> OutputFolder:
    names = (*_ALWAYS, *[FEATURES] * radiomics, *[PDF] * pdf, *DICOM_OBJECTS * dicom)
    return OutputFolder(Path(folder), RESULT, names, overwrite)


def write_result(
    analysis: Analysis,
    folder: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    pdf: bool = False,
    dicom: bool = False,
) -> tuple[Note, ...]:
    """Write the masks, result.json and report.html, all together or not at all.

    `pdf` adds report.pdf; `dicom` adds a SEG, an SR and the PDF in the source's study. An
    untouched earlier result is replaced; any other file of the same name needs `overwrite`.
    Returns the notes as written, which tell what the DICOM objects could not be linked to.
    """
    source = None
    if dicom:
        from pneumoct.report.dicom.source import Source

        source = Source.of(analysis.ct)
        analysis = replace(analysis, notes=(*source.notes, *analysis.notes))
    document = analysis.to_dict()

    def write_reports(staging: Path) -> None:
        volume = DisplayVolume.of(analysis)
        (staging / REPORT).write_text(scan_page(analysis, document, volume), "utf-8")
        if analysis.radiomics:
            (staging / FEATURES).write_text(csv_text([analysis.radiomics.to_row()]), "utf-8")
        if pdf or source:
            from pneumoct.report.pdf import scan_pdf

            pages = scan_pdf(analysis, document, volume)
            if pdf:
                (staging / PDF).write_bytes(pages)
            if source:
                from pneumoct.report.dicom.objects import write_objects

                write_objects(
                    analysis, document, source, pages, [staging / name for name in DICOM_OBJECTS]
                )

    def write(staging: Path) -> None:
        with ThreadPoolExecutor(max(1, thread_count() - 1)) as pool:
            jobs = [
                pool.submit(write_labels, staging / f"{name}.nii.gz", mask)
                for name, mask in analysis.masks.items()
            ]
            write_reports(staging)
            for job in jobs:
                job.result()

    result_folder(
        folder, overwrite=overwrite, radiomics=bool(analysis.radiomics), pdf=pdf, dicom=dicom
    ).publish(document, write)
    return analysis.notes
