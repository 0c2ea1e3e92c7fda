"""Bringing one case up to date. A result is replaced only by a newer one, and never deleted."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pneumoct.analysis.result import Analysis
from pneumoct.batch.discovery import is_unread_archive
from pneumoct.batch.jobs import Job, key_of
from pneumoct.batch.records import MISSING, CaseRecord, CohortFolder, ResultKeys, Status
from pneumoct.batch.row import Row, row_of
from pneumoct.batch.settings import CaseSettings
from pneumoct.drawing.pictures import encoded, thumbnail
from pneumoct.errors import InputError, PneumoctError
from pneumoct.io.naming import paths_withheld, shown
from pneumoct.io.output import file_sha256, publish_file
from pneumoct.notes import Code, Note
from pneumoct.results.folder import ReaderWorkError, ResultFolder
from pneumoct.results.reader_work import Protected, protected
from pneumoct.results.scans import is_same_scan, remember_scan
from pneumoct.results.stored import read_result
from pneumoct.volume.feature_regions import EACH_LABEL
from pneumoct.volume.images import CTVolume

_CHANGED = "Its input has changed."
_INTERRUPTED = Note(
    Code.TRANSFER_INTERRUPTED,
    "The transfer of this study was broken off. Slices at one end may be missing.",
)
_PARTS_LACKING = {Code.LUNGS_CLIPPED, Code.LUNGS_INCOMPLETE, Code.SLICES_INTERPOLATED}


def run_case(
    job: Job, settings: CaseSettings, folder: CohortFolder, quick_key: str = ""
) -> CaseRecord:
    """The case's new record, which is for the caller to store.

    It holds `quick_key` if another attempt with the same files and settings would end alike.
    """
    earlier, digests, remark = folder.read(job.case), None, ""
    with nullcontext() if settings.keep_paths else paths_withheld():
        try:
            with _as_input_error():
                digests = {file: file_sha256(file) for file in job.files()}
            if earlier.keys.files not in ("", key_of(*digests.values())):
                remark = _CHANGED
            record = _updated(earlier, job, settings, folder, digests)
            return record.after(Status.OK, quick_key=quick_key)
        except Exception as error:  # whatever goes wrong, it must cost this case alone
            outcome = Status.REFUSED if isinstance(error, InputError) else Status.FAILED
            reason = described(error, folder)
            # A file may become readable, and a reader may take their work back.
            if digests is None or isinstance(error, ReaderWorkError):
                quick_key = ""
            return folder.read(job.case).after(outcome, f"{remark} {reason}", quick_key)


def write_thumbnail(result: Analysis, folder: CohortFolder, case: str) -> None:
    publish_file(
        folder.thumbnail(case), encoded(thumbnail(result.ct, result.segmentation)), overwrite=True
    )


def _updated(
    earlier: CaseRecord,
    job: Job,
    settings: CaseSettings,
    folder: CohortFolder,
    digests: dict[Path, str],
) -> CaseRecord:
    settings_key, files_key = job.settings_key(settings), key_of(*digests.values())
    # A result of a whole transfer is not redone for a later one that was broken off.
    unbroken_key = replace(job, interrupted=False).settings_key(settings)
    same_settings = earlier.keys.settings in (settings_key, unbroken_key)
    stored = folder.result(job.case)
    if same_settings and earlier.keys.files == files_key:
        # The files may have moved.
        remember_scan(read_result(stored), job.scan)
        return earlier

    if is_unread_archive(job.scan.path):
        raise InputError(
            f"{shown(job.scan.path.name)} is an archive of a kind that pneumoct does not read. "
            "Unpack it, or pack each study as a .zip."
        )
    options = replace(settings.read_options, age_years=job.age_years, sex=job.sex)
    ct = job.scan.read(options, job.mask_paths)
    chosen = {ct.dicom.path / name for name, _, _ in ct.dicom.frames} if ct.dicom else set()
    # The slices of an archive are no files of their own.
    series = chosen & digests.keys() or job.scan_files()
    keys = ResultKeys(
        settings=settings_key,
        files=files_key,
        series=key_of(sorted(digests[file] for file in series)),
        masks=key_of([digests[file] for file in job.mask_files()], *job.selections),
        regions=key_of([digests[file] for file in job.region_files()]),
        corrections=protected(stored) is Protected.SCAN_AND_MASKS,
    )
    if same_settings and _measured(earlier.keys) == _measured(keys):
        # Other series have come or gone, but the one to measure is the same.
        remember_scan(read_result(stored), job.scan)
        keys = earlier.keys.model_copy(update={"files": files_key})
        return earlier.model_copy(update={"keys": keys})

    output = ResultFolder(
        stored, settings.overwrite, settings.pdf, settings.dicom, job.case, folder.index_link
    )
    result = _analysed(ct, job, settings, output, same_masks=earlier.keys.masks == keys.masks)
    if earlier.row:
        # A series that is half copied or half sent can still be measured. On the same scan, a new
        # warning comes from new models, masks or settings, and must not be held back.
        if _shows_less(result, earlier, stored) and not is_same_scan(read_result(stored), ct):
            raise InputError(result.severity.withheld or "It now shows less of the lungs.")
        # After a kill from here on, the record must not vouch for whichever result is there.
        folder.write(job.case, earlier.model_copy(update={"keys": ResultKeys(), "quick_key": ""}))
    remember_scan(result, job.scan)
    result = output.write(result)
    write_thumbnail(result, folder, job.case)
    return CaseRecord(row=row_of(result), keys=keys, identity=earlier.identity)


def _measured(keys: ResultKeys) -> tuple[str, ...]:
    return keys.series, keys.masks, keys.regions


def _analysed(
    ct: CTVolume, job: Job, settings: CaseSettings, output: ResultFolder, *, same_masks: bool
) -> Analysis:
    if job.interrupted:
        ct = replace(ct, notes=(_INTERRUPTED, *ct.notes))
    blanks = {kind: ct.to_input_grid(np.zeros(ct.hu.shape, np.uint8)) for kind in job.blank_masks}
    masks: dict[str, Any] = {**job.masks, **blanks}
    radiomics = settings.extraction
    if radiomics and job.region_mask is None:
        # An empty cell in the manifest costs the case those features alone.
        regions = [name for name in radiomics.regions if name != EACH_LABEL]
        radiomics = replace(radiomics, regions=regions) if regions else None
    return output.analyze(
        ct,
        segmenter=settings.loaded_segmenter(),
        radiomics=radiomics or False,
        region_mask=job.region_mask,
        model=settings.loaded_model(),
        covariates=job.covariates,
        removed=job.removed,
        unchanged=job.masks if same_masks else (),
        **masks,
    )


@contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        lack = MISSING if isinstance(error, FileNotFoundError) else ""
        file = shown(error.filename or "A file", "A file")
        raise InputError(f"{lack} {file} cannot be read: {error.strerror}.") from error


def described(error: Exception, folder: CohortFolder) -> str:
    """Another library's words may hold a path, unless they are about the installation."""
    if isinstance(error, PneumoctError):
        return str(error).replace(f"{folder.path}{os.sep}", "")
    if isinstance(error, ImportError):
        return f"{type(error).__name__}: {error}"
    cause = getattr(error, "strerror", None) or "`keep_paths` shows its message."
    return f"{type(error).__name__}: {shown(str(error), cause)}"


def _shows_less(result: Analysis, earlier: CaseRecord, stored: Path) -> bool:
    def completeness(row: Row) -> tuple[bool, bool]:
        return row["score"] is not None, _PARTS_LACKING.isdisjoint(str(row["notes"]).split())

    now, before = completeness(row_of(result)), completeness(earlier.row)
    if now != before or all(now) or not result.ct.dicom:
        return now < before
    # Both lack something, so the one series is judged by its length.
    new, old = result.document.provenance, read_result(stored).document.provenance
    return new.series_number == old.series_number and math.prod(new.size) < math.prod(old.size)
