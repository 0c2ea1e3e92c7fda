"""The approved cases as a training set: a manifest, with a copy of each scan and its masks."""

import os
from pathlib import Path

from pneumoct.errors import InputError
from pneumoct.io.nifti import write_labels, write_volume
from pneumoct.io.output import OutputFolder
from pneumoct.io.table_writer import csv_text
from pneumoct.progress import Progress, silent
from pneumoct.results.reader_work import read_verdict
from pneumoct.results.remeasure import stored_masks
from pneumoct.results.stored import read_result
from pneumoct.review.workspace import Workspace
from pneumoct.segment.upright import Upright
from pneumoct.volume.images import LabelMap
from pneumoct.volume.structures import REQUIRED, STRUCTURES

MANIFEST, RECORD = "manifest.csv", "approved.json"


def export_approved(
    folder: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    scan: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Path:
    """Write the cases that were rated 4 or 5 as a manifest for `train_segmentation`.

    The scans are copied as bare NIfTI files, so the folder names no patient and no path, and can
    be taken to the machine that trains. Returns the manifest's path.

    Args:
        folder: A batch or a result that was rated in `review_results`.
        output: The folder to write.
        scan: The batch's input, or the scan, if it has moved or was analysed by someone else.
        overwrite: Replace files that are not an untouched earlier output.
        progress: Called at the start, and after each case.

    >>> import pneumoct
    >>> from pneumoct.analysis.corrections import Verdict, write_verdict
    >>> from pneumoct.demo.simulation import SAMPLE_CT
    >>> _ = pneumoct.analyze_scan(SAMPLE_CT, "out")
    >>> write_verdict(Path("out"), Verdict(rating=5))
    >>> export_approved("out", "training").read_text().splitlines()[0]
    'case,patient,source,path,lungs,lobes,lesions,pleura'
    """
    workspace = Workspace(folder, scan)
    patients = {
        name: row.get("patient") or name
        for row in workspace.rows()
        if read_verdict(workspace.result_folder(name := str(row["case"]))).approved
    }
    if not patients:
        raise InputError(
            f"No case in {folder} is approved as its masks now are. Rate some 4 or 5 in "
            "`pneumoct review`."
        )
    files = {
        name: {"path": f"{name}.ct.nii.gz"}
        | {key: f"{name}.{STRUCTURES[key].file_name}" for key in _structures(workspace, name)}
        for name in patients
    }

    def write(staging: Path) -> None:
        rows = []
        progress(0, len(patients))
        for name, patient in patients.items():
            try:
                corrected = _copy_case(
                    workspace, name, {k: staging / v for k, v in files[name].items()}
                )
            except InputError as error:
                raise InputError(f"{name}: {error}") from error
            source = "corrected" if corrected else "accepted"
            rows.append({"case": name, "patient": patient, "source": source} | files[name])
            progress(len(rows), len(patients), name)
        (staging / MANIFEST).write_text(csv_text(rows), "utf-8")

    names = [MANIFEST, *(file for of_case in files.values() for file in of_case.values())]
    record = {"format": "pneumoct-approved", "format_version": 1, "cases": len(patients)}
    OutputFolder(Path(output), RECORD, names, overwrite).publish(record, write)
    return Path(output) / MANIFEST


def _structures(workspace: Workspace, name: str) -> list[str]:
    made = read_result(workspace.result_folder(name)).document.provenance.masks
    return [key for key in STRUCTURES if key in REQUIRED or key in made]


def _copy_case(workspace: Workspace, name: str, paths: dict[str, Path]) -> bool:
    """Returns whether a reader has corrected it. It is copied with the patient supine."""
    stored = read_result(workspace.result_folder(name))
    ct = workspace.scan_of(stored)
    upright = Upright(ct.geometry, stored.document.provenance.turn_degrees)
    write_volume(paths["path"], upright.scan(ct.hu), upright.geometry)
    for key, labels in stored_masks(ct, stored).items():
        mask = LabelMap(upright.voxels(labels), upright.geometry, names=STRUCTURES[key].names)
        write_labels(paths[key], mask)
    if not read_verdict(stored.folder).approved:
        raise InputError("Its masks were changed just now. Rate it again.")
    return bool(stored.document.provenance.edits)
