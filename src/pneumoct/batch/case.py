"""One case of a cohort: where its input is, and bringing it up to date.

A result is replaced only by a newer one, and never deleted.
"""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from pneumoct.analysis.result import Analysis
from pneumoct.batch.discovery import is_unread_archive
from pneumoct.batch.records import (
    MISSING,
    CaseRecord,
    CohortFolder,
    ResultKeys,
    Row,
    Status,
    row_of,
)
from pneumoct.batch.settings import CaseSettings
from pneumoct.classify.covariates import Value
from pneumoct.drawing import encoded, thumbnail
from pneumoct.errors import InputError, PneumoctError
from pneumoct.io.dicom.files import FileSet
from pneumoct.io.naming import paths_withheld, shown, split_selection
from pneumoct.io.output import file_sha256, publish_file, text_sha256
from pneumoct.io.reading import files_of
from pneumoct.io.secrets import Secret
from pneumoct.notes import Code, Note
from pneumoct.results.folder import ReaderWorkError, ResultFolder
from pneumoct.results.reader_work import Protected, protected
from pneumoct.results.scans import ScanLocation, is_same_scan, remember_scan
from pneumoct.results.stored import read_result
from pneumoct.volume.feature_regions import EACH_LABEL
from pneumoct.volume.images import CTVolume


@dataclass(frozen=True)
class Job:
    """`blank_masks` are the structures that the scan is known to lack, and `removed` the lungs or
    lobes that a surgeon has removed. `interrupted` is set if a node's transfer was broken off."""

    case: str
    scan: ScanLocation
    masks: dict[str, Path] = field(default_factory=dict)
    blank_masks: tuple[str, ...] = ()
    region_mask: Path | None = None
    removed: tuple[str, ...] = ()
    age_years: float | None = None
    sex: str | None = None
    covariates: dict[str, Value] = field(default_factory=dict)
    interrupted: bool = False

    @property
    def location(self) -> Path:
        return self.scan.path / self.scan.parts[0] if self.scan.parts else self.scan.path

    @property
    def mask_paths(self) -> list[Path]:
        return [*self.masks.values(), *filter(None, [self.region_mask])]

    @property
    def selections(self) -> list[str]:
        """The segments that the masks' paths name. Empty if none does."""
        named = [split_selection(path)[1] for path in self.mask_paths]
        return named if any(named) else []

    def scan_files(self) -> list[Path]:
        source = self.scan.source()
        if isinstance(source, FileSet):
            return [source.root / name for name in source.names]
        return files_of(source)

    def mask_files(self) -> list[Path]:
        return [file for mask in self.masks.values() for file in files_of(mask)]

    def region_files(self) -> list[Path]:
        return files_of(self.region_mask) if self.region_mask else []

    def files(self) -> list[Path]:
        return [*self.scan_files(), *self.mask_files(), *self.region_files()]

    def settings_key(self, settings: CaseSettings) -> str:
        stated = self.scan.series, self.age_years, self.sex, self.covariates, self.removed
        masks = [*self.masks, *self.selections]
        return key_of(settings.effects(), stated, masks, self.blank_masks, self.interrupted)

    def quick_key(self, settings: CaseSettings, secret: Secret) -> str:
        """Changes with the settings and with the files' times, sizes and paths."""
        states = [
            (str(file), (stat := file.stat()).st_size, stat.st_mtime_ns) for file in self.files()
        ]
        return secret.keyed(json.dumps([self.settings_key(settings), settings.keep_paths, states]))


def key_of(*parts: object) -> str:
    return text_sha256(json.dumps(parts))


def case_name(*origin: object) -> str:
    """Safe as a folder name. It confirms a guess of `origin`, so new cases give no path or id."""
    return f"case-{key_of(*origin)[:12]}"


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
    output = ResultFolder(
        stored,
        overwrite=settings.overwrite,
        pdf=settings.pdf,
        dicom=settings.dicom,
        label=job.case,
        index=folder.index_link,
        save_bands=settings.save_bands,
    )
    options = replace(settings.read_options, age_years=job.age_years, sex=job.sex)
    ct = output.read_scan(
        lambda series: replace(job.scan, series=series).read(options, job.mask_paths),
        job.scan.series,
    )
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
    masks: dict[str, Any] = {**dict.fromkeys(settings.trees, True), **job.masks, **blanks}
    radiomics = settings.extraction
    if radiomics and job.region_mask is None:
        # An empty cell in the manifest costs the case those features alone.
        regions = [name for name in radiomics.regions if name != EACH_LABEL]
        radiomics = replace(radiomics, regions=regions) if regions else None
    return output.analyze(
        ct,
        segmenter=settings.loaded_segmenter(),
        lobe_model=None if "lobes" in masks else settings.lobe_model,
        airway_model=settings.airway_model if masks.get("airways") is True else None,
        bands=settings.bands,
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
    if now != before or not result.ct.dicom:
        return now < before
    if all(now) and not result.segmentation.lungs[[0, -1]].any():
        return False
    # Some lung is cut off, so the one series is judged by its length.
    new, old = result.document.provenance, read_result(stored).document.provenance
    return new.series_number == old.series_number and math.prod(new.size) < math.prod(old.size)
