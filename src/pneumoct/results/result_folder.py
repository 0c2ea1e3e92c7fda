"""The folder that `analyze` writes."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from pneumoct.analysis import Analysis, segment
from pneumoct.analysis.result import stored_notes
from pneumoct.errors import InputError, OutputError
from pneumoct.io.nifti import write_labels
from pneumoct.io.result_files import DICOM_OBJECTS, FEATURES, PDF, REPORT, result_folder
from pneumoct.io.table_writer import csv_text
from pneumoct.notes import Note
from pneumoct.report.pictures import DisplayVolume
from pneumoct.report.scan_page import scan_page
from pneumoct.results import corrections
from pneumoct.results.remeasure import stored_masks
from pneumoct.results.stored import read_result
from pneumoct.threads import thread_count
from pneumoct.volume.images import CTVolume
from pneumoct.volume.structures import STRUCTURES


def require_first_masks(ct: CTVolume, folder: Path, stated: dict[str, Any]) -> None:
    """The command that made a result may be repeated, but other masks would be passed over."""
    original = corrections.original_result(read_result(folder))
    first, now = segment(ct, earlier=original), segment(ct, earlier=original, **stated)
    if not all(np.array_equal(now.masks[n].labels, first.masks[n].labels) for n in STRUCTURES):
        raise _holds_corrections(folder)


def _holds_corrections(folder: Path) -> OutputError:
    return OutputError(
        f"{folder} holds masks that a reader has corrected, which are never replaced. Give "
        "another folder, or restore the first masks in `pneumoct review`."
    )


def write_result(
    analysis: Analysis,
    folder: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    pdf: bool = False,
    dicom: bool = False,
    label: str | None = None,
    index: str | None = None,
) -> tuple[Note, ...]:
    """Write the masks, result.json and report.html, all together or not at all.

    Args:
        analysis: What `analyze` returned.
        folder: An untouched earlier result in it is replaced. Masks that a reader has corrected
            in `review_results` are never replaced by others.
        overwrite: Replace any other file of the same name too.
        pdf: Add report.pdf.
        dicom: Add a SEG, an SR and the PDF, filed in the source's study.
        label: The case's name, for the report's heading. Without it, the heading has a code that
            is made from the voxels.
        index: A relative link from the report back to a list of cases.

    Returns the notes as written, which tell what the DICOM objects could not be linked to.

    >>> from pneumoct import analyze
    >>> from pneumoct.demo.simulation import small_sample
    >>> notes = write_result(analyze(small_sample()), "out")
    >>> Path("out/report.html").exists()
    True
    """
    folder = Path(folder)
    if label:
        analysis = analysis.revised(label=label)
    with ExitStack() as held:
        if corrections.is_reviewed(folder):
            held.enter_context(corrections.locked(folder))
        if corrected := corrections.is_corrected(folder):
            analysis = _with_stored_edits(analysis, folder)

        def check_again() -> None:
            """A reader may have opened the result, and saved, while the files were written."""
            if corrections.is_reviewed(folder):
                held.enter_context(corrections.locked(folder))
            if corrections.is_corrected(folder) and not corrected:
                raise _holds_corrections(folder)

        return publish_result(
            analysis,
            folder,
            overwrite=overwrite,
            pdf=pdf,
            dicom=dicom,
            index=index,
            last_check=check_again,
        )


def _with_stored_edits(analysis: Analysis, folder: Path) -> Analysis:
    """The analysis, if its masks are the corrected ones, with the record of those corrections."""
    stored = read_result(folder)
    try:
        masks = stored_masks(analysis.ct, stored)
    except InputError as error:
        raise _holds_corrections(folder) from error
    if not all(
        np.array_equal(masks[n], own.labels) for n, own in analysis.segmentation.masks.items()
    ):
        raise _holds_corrections(folder)
    source = analysis.document.provenance
    edits = source.edits or stored.document.provenance.edits
    return analysis.revised(provenance=source.model_copy(update={"edits": edits}))


def publish_result(
    analysis: Analysis,
    folder: Path,
    *,
    overwrite: bool,
    pdf: bool,
    dicom: bool,
    index: str | None,
    last_check: Callable[[], None] = lambda: None,
) -> tuple[Note, ...]:
    """`write_result` without its care for corrections, for the code that saves them."""
    source = None
    if dicom:
        from pneumoct.report.dicom.source import SourceImages

        source = SourceImages.of(analysis.ct)
        analysis = analysis.revised(notes=stored_notes((*source.notes, *analysis.notes)))

    def write_reports(staging: Path) -> None:
        volume = DisplayVolume.of(analysis)
        (staging / REPORT).write_text(scan_page(analysis, volume, index=index), "utf-8")
        if analysis.radiomics:
            (staging / FEATURES).write_text(csv_text([analysis.radiomics.to_row()]), "utf-8")
        if pdf or source:
            from pneumoct.report.pdf import scan_pdf

            pages = scan_pdf(analysis, volume)
            if pdf:
                (staging / PDF).write_bytes(pages)
            if source:
                from pneumoct.report.dicom.objects import write_objects

                write_objects(analysis, source, pages, [staging / name for name in DICOM_OBJECTS])

    def write(staging: Path) -> None:
        with ThreadPoolExecutor(max(1, thread_count() - 1)) as pool:
            jobs = [
                pool.submit(write_labels, staging / STRUCTURES[name].file_name, mask)
                for name, mask in analysis.masks.items()
            ]
            write_reports(staging)
            for job in jobs:
                job.result()
        last_check()

    result_folder(
        folder, overwrite=overwrite, radiomics=bool(analysis.radiomics), pdf=pdf, dicom=dicom
    ).publish(analysis.to_dict(), write)
    return analysis.notes
