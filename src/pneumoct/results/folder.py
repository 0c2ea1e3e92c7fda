"""Writing a result folder: by a run, which never replaces a reader's work, or by the reader."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pneumoct.analysis.document import Inputs
from pneumoct.analysis.result import Analysis, stored_notes
from pneumoct.analysis.steps import (
    AirwayModelSource,
    ClassifierSource,
    LesionKinds,
    LobeModelSource,
    SegmenterSource,
    analyze,
    classify,
    mask_sources,
    needs_segmenter,
    segment,
)
from pneumoct.classify.covariates import Value
from pneumoct.drawing import DisplayVolume
from pneumoct.errors import InputError, OutputError
from pneumoct.io.masks import MaskSource
from pneumoct.io.nifti import write_labels
from pneumoct.io.output import OutputFolder
from pneumoct.io.reading import ScanSource, read_ct
from pneumoct.io.result_files import (
    AERATION_MASK,
    DICOM_OBJECTS,
    FEATURES,
    FOCI,
    PDF,
    REPORT,
    RESULT,
    band_mask_file,
)
from pneumoct.io.table_writer import csv_text
from pneumoct.measure.bands import AERATION_BANDS, ATTENUATION_BANDS, BandSource, user_bands
from pneumoct.measure.foci import FOCUS_COLUMNS
from pneumoct.notes import Note
from pneumoct.progress import Progress, silent
from pneumoct.radiomics.settings import Settings
from pneumoct.report.scan_page import scan_page
from pneumoct.results.reader_work import (
    Protected,
    keep_original,
    original_result,
    protected,
    rating_carried_over,
)
from pneumoct.results.remeasure import (
    recorded_edits,
    remeasure,
    remeasure_as_before,
    stored_masks,
    with_rating,
)
from pneumoct.results.scans import (
    ScanLocation,
    Series,
    is_same_scan,
    read_series_of,
    remember,
    remember_scan,
    with_history,
)
from pneumoct.results.stored import REVIEW, StoredResult, locked, read_result
from pneumoct.segment.segmentation import Segmentation
from pneumoct.threads import thread_count
from pneumoct.volume.geometry import Array
from pneumoct.volume.images import CTVolume
from pneumoct.volume.structures import OPTIONAL, REQUIRED, STRUCTURES


class ReaderWorkError(InputError, OutputError):
    """A run would replace a reader's work."""


@dataclass(frozen=True)
class ResultFolder:
    """A result's folder, and the files that are wanted in it. The options are `write_result`'s."""

    path: Path
    overwrite: bool = False
    pdf: bool = False
    dicom: bool = False
    label: str | None = None
    index: str | None = None
    save_bands: bool = False

    def check(
        self, *, radiomics: bool = False, masks: Iterable[str] = (), bands: Iterable[str] = ()
    ) -> None:
        """Refuse to replace a user's file. An edited mask is none: it becomes a correction.

        The arguments tell what the result will hold: features, optional masks, and user's bands.
        """
        edited = set()
        with suppress(InputError):
            edited = {STRUCTURES[name].file_name for name in read_result(self.path).edited}
        names = [name for name in self._names(radiomics, masks, bands) if name not in edited]
        OutputFolder(self.path, RESULT, names, self.overwrite).check()

    def read_scan(self, read: Callable[[Series], CTVolume], series: Series) -> CTVolume:
        """The series that the user names, or else that of a reader's work, or else the best.

        Another release's rule may have chosen another series of the same study.
        """
        ct = read(series)
        if series is None and ct.dicom and protected(self.path) is not Protected.NOTHING:
            with suppress(InputError):
                if not is_same_scan(stored := read_result(self.path), ct):
                    return read_series_of(stored, read) or ct
        return ct

    def analyze(
        self,
        ct: CTVolume,
        *,
        segmenter: SegmenterSource | None = None,
        lobe_model: LobeModelSource | None = None,
        airway_model: AirwayModelSource | None = None,
        bands: BandSource = (),
        radiomics: Settings | bool = False,
        region_mask: MaskSource | None = None,
        model: ClassifierSource | None = None,
        covariates: Mapping[str, Value] | None = None,
        unchanged: Iterable[str] = (),
        **given: Any,
    ) -> Analysis:
        """As `analyze`, except that masks which must be kept are measured in place of new ones.

        `given` has the user's masks, the trees that are wanted, `removed` and `lesion_kinds`. The
        masks that are named in `unchanged` are known to be those that the result was first made
        with.
        """
        if (kept := self._result_to_keep(ct)) is None:
            given |= {"segmenter": segmenter, "lobe_model": lobe_model}
            given |= {"airway_model": airway_model, "model": model, "covariates": covariates}
            return analyze(ct, bands=bands, radiomics=radiomics, region_mask=region_mask, **given)
        ct = with_history(kept, ct)
        # A tree that the result lacks replaces nothing, and so is added.
        added = {n: given.pop(n) for n in OPTIONAL if given.get(n) and n not in kept.masks}
        added |= {"airway_model": airway_model} if "airways" in added else {}
        self._refuse_other_masks(ct, kept, {n: given[n] for n in given.keys() - set(unchanged)})
        result = remeasure(
            ct,
            kept,
            bands=bands,
            radiomics=radiomics,
            region_mask=region_mask,
            with_trees=segment(ct, earlier=kept, **added) if added else None,
        )
        return classify(result, model, covariates=covariates) if model else result

    def write(self, analysis: Analysis) -> Analysis:
        """Returns the analysis as it was written."""
        with ExitStack() as held:

            def admit() -> StoredResult | None:
                if (self.path / REVIEW).is_dir():
                    held.enter_context(locked(self.path))
                kept = self._result_to_keep(analysis.ct)
                if kept and not _has_masks_of(analysis.segmentation, analysis.ct, kept):
                    raise self._holds_masks()
                return kept

            kept, analysis = admit(), with_rating(analysis, self.path)
            if kept is None:
                # A reader may begin on the result while the new files are written.
                return self._publish(analysis, last_check=admit)
            held.enter_context(locked(self.path))
            edits = analysis.document.provenance.edits or recorded_edits(kept)
            return self._replace(kept, analysis.with_provenance(edits=edits), same_masks=True)

    def save(
        self,
        ct: CTVolume,
        masks: Mapping[str, Array] | None,
        *,
        model: Path | None = None,
        settled: Collection[str] | None = None,
        unusable: bool | None = None,
    ) -> Analysis:
        """Measure a reader's masks, or else the folder's, and renew all that the result holds.

        `model` is its classifier, if that has moved. `settled` has the codes of the warnings that
        the reader has settled, and `unusable` tells whether they rate these masks so. By default
        both stay as they were.
        """
        with locked(self.path):
            stored = read_result(self.path)
            files, label = stored.document.files, stored.document.label or self.label
            result = remeasure_as_before(ct, stored, masks, model, settled=settled)
            alike = replace(
                self,
                pdf=PDF in files,
                dicom=DICOM_OBJECTS[0] in files,
                save_bands=AERATION_MASK in files,
                label=label,
            )
            result = with_rating(result, self.path, unusable=unusable)
            return alike._replace(stored, result, same_masks=masks is None)

    def _result_to_keep(self, ct: CTVolume) -> StoredResult | None:
        """The one decision on what a run of this scan may replace: None if that is everything."""
        if (protection := protected(self.path)) is Protected.NOTHING:
            return None
        try:
            stored = read_result(self.path)
            same_scan = is_same_scan(stored, ct)
        except InputError as error:
            raise ReaderWorkError(
                f"{self.path} holds a reader's work, and is left as it is. {error} Give another "
                "folder, or move this one away."
            ) from error
        if not same_scan:
            raise ReaderWorkError(
                f"{self.path} holds a reader's work on another scan, which is never replaced. Give "
                "another folder, or move this one away."
            )
        return stored if protection is Protected.SCAN_AND_MASKS else None

    def _refuse_other_masks(self, ct: CTVolume, kept: StoredResult, given: dict[str, Any]) -> None:
        """The first command may be repeated, but what says anything new would be passed over."""
        trees = {name: mask for name in OPTIONAL for mask in mask_sources(given.pop(name, None))}
        results = dict.fromkeys((original_result(kept), kept))
        # A tree may have been added after the first correction.
        with_trees = [result for result in results if trees.keys() <= result.masks.keys()]
        for stated, candidates in ((given, results), (trees, with_trees)):
            if (stated.get("removed") or stated.keys() & STRUCTURES) and not any(
                _has_masks_of(segment(ct, earlier=earlier, **stated), ct, earlier)
                for earlier in candidates
            ):
                raise self._holds_masks()

    def _holds_masks(self) -> ReaderWorkError:
        return ReaderWorkError(
            f"{self.path} holds masks that a reader has edited or approved, which are never "
            "replaced by others. Give another folder, or move this one away."
        )

    def _replace(self, stored: StoredResult, analysis: Analysis, *, same_masks: bool) -> Analysis:
        if analysis.document.provenance.edits:
            keep_original(stored)
        with rating_carried_over(self.path) if same_masks else nullcontext():
            return self._publish(analysis)

    def _publish(
        self, analysis: Analysis, last_check: Callable[[], object] = lambda: None
    ) -> Analysis:
        radiomics, masks = bool(analysis.radiomics), analysis.masks
        bands = analysis.document.provenance.settings.bands
        self.check(radiomics=radiomics, masks=masks, bands=bands)
        analysis = self._with_classifier_path(analysis)
        analysis = analysis.revised(label=self.label or analysis.document.label)
        source = None
        if self.dicom:
            from pneumoct.report.dicom.source import SourceImages

            source = SourceImages.of(analysis.ct)
            analysis = analysis.revised(notes=stored_notes((*source.notes, *analysis.notes)))

        def write_reports(staging: Path) -> None:
            volume = DisplayVolume.of(analysis.ct, analysis.segmentation)
            (staging / REPORT).write_text(scan_page(analysis, volume, index=self.index), "utf-8")
            foci = csv_text(analysis.foci.rows() if analysis.foci else [], list(FOCUS_COLUMNS))
            (staging / FOCI).write_text(foci, "utf-8")
            if analysis.radiomics:
                (staging / FEATURES).write_text(csv_text([analysis.radiomics.to_row()]), "utf-8")
            if self.pdf or source:
                from pneumoct.report.pdf import scan_pdf

                pages = scan_pdf(analysis, volume)
                if self.pdf:
                    (staging / PDF).write_bytes(pages)
                if source:
                    from pneumoct.report.dicom.objects import write_objects

                    write_objects(analysis, source, pages, [staging / n for n in DICOM_OBJECTS])

        def write_band_mask(path: Path, names: Iterable[str]) -> None:
            write_labels(path, analysis.band_mask(*names))

        def write(staging: Path) -> None:
            with ThreadPoolExecutor(max(1, thread_count() - 1)) as pool:
                jobs = [
                    pool.submit(write_labels, staging / STRUCTURES[name].file_name, mask)
                    for name, mask in masks.items()
                ]
                jobs += [
                    pool.submit(write_band_mask, staging / file, names)
                    for file, names in self._band_masks(bands).items()
                ]
                write_reports(staging)
                for job in jobs:
                    job.result()
            last_check()

        names = self._names(radiomics, masks, bands)
        OutputFolder(self.path, RESULT, names, overwrite=True).publish(analysis.to_dict(), write)
        return analysis

    def _names(self, radiomics: bool, masks: Iterable[str], bands: Iterable[str]) -> list[str]:
        optional = (*[FEATURES] * radiomics, *[PDF] * self.pdf, *DICOM_OBJECTS * self.dicom)
        mask_files = (STRUCTURES[name].file_name for name in dict.fromkeys((*REQUIRED, *masks)))
        return [REPORT, FOCI, *mask_files, *self._band_masks(bands), *optional]

    def _band_masks(self, bands: Iterable[str]) -> dict[str, Iterable[str]]:
        """The bands in each file. All but those of aeration may overlap, and so have one each."""
        apart = {band_mask_file(name): [name] for name in (*ATTENUATION_BANDS, *bands)}
        return {AERATION_MASK: AERATION_BANDS, **apart} if self.save_bands else {}

    def _with_classifier_path(self, analysis: Analysis) -> Analysis:
        """A relative path holds on any machine. The full one is remembered, should either move."""
        model, answer = analysis.classifier_folder, analysis.classification
        inputs = analysis.document.provenance.inputs or Inputs()
        if model and answer:
            remember(answer.model_sha256, ScanLocation(model))
            # Windows has no relative path to another drive.
            with suppress(ValueError):
                path = Path(os.path.relpath(model, self.path.resolve())).as_posix()
                return analysis.with_provenance(inputs=inputs.model_copy(update={"model": path}))
        return analysis


def _has_masks_of(found: Segmentation, ct: CTVolume, stored: StoredResult) -> bool:
    masks, removed = stored_masks(ct, stored), stored.document.provenance.removed
    return all(lobe.key in removed for lobe in found.removed) and all(
        name in found.masks and np.array_equal(found.masks[name].labels, labels)
        for name, labels in masks.items()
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
    save_bands: bool = False,
) -> tuple[Note, ...]:
    """Write the masks, result.json, foci.csv and report.html, all together or not at all.

    Args:
        analysis: What `analyze` returned.
        folder: An untouched earlier result in it is replaced. Masks that a reader has edited or
            approved are never replaced by others, nor is a reviewed scan by another.
        overwrite: Replace any other file of the same name too.
        pdf: Add report.pdf.
        dicom: Add a SEG, an SR and the PDF, filed in the source's study.
        label: The case's name, for the report's heading. Without it, the heading has a code that
            is made from the voxels.
        index: A relative link from the report back to a list of cases.
        save_bands: Add aeration.nii.gz, numbered 1 to 4 from over-inflated to non-aerated, and
            band-NAME.nii.gz for each other band of density.

    Returns the notes as written, which tell what the DICOM objects could not be linked to.

    >>> from pneumoct import analyze
    >>> from pneumoct.demo.simulation import small_sample
    >>> notes = write_result(analyze(small_sample()), "out")
    >>> Path("out/report.html").exists()
    True
    """
    output = ResultFolder(Path(folder), overwrite, pdf, dicom, label, index, save_bands)
    return output.write(analysis).notes


def analyze_scan(
    scan: CTVolume | ScanSource,
    output: str | os.PathLike[str],
    *,
    airways: MaskSource | bool = False,
    vessels: MaskSource | bool = False,
    bands: BandSource = (),
    radiomics: Settings | bool = False,
    region_mask: MaskSource | None = None,
    model: ClassifierSource | None = None,
    covariates: Mapping[str, Value] | None = None,
    segmenter: SegmenterSource | None = None,
    lobe_model: LobeModelSource | None = None,
    airway_model: AirwayModelSource | None = None,
    lesion_kinds: LesionKinds | None = None,
    removed: str | Iterable[str] = (),
    pdf: bool = False,
    dicom: bool = False,
    label: str | None = None,
    save_bands: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
    **options: Any,
) -> Analysis:
    """Read a scan, analyse it and write its result, as `pneumoct analyze` does.

    Masks in `output` that a reader has edited or approved are kept, and measured again.

    Args:
        scan: A `CTVolume`, or anything that `read_ct` takes.
        output: The folder to write. It is checked before any work is done.
        bands, radiomics, region_mask, model, covariates: As for `analyze`.
        airways, vessels, segmenter, lobe_model, airway_model: As for `segment`.
        lesion_kinds, removed: As for `analyze`.
        pdf, dicom, label, save_bands, overwrite: As for `write_result`.
        progress: Called before each of the three steps, and after the last.
        options: Your own masks, as for `analyze`, and the options of `read_ct`.

    >>> from pneumoct.demo.simulation import small_sample
    >>> result = analyze_scan(small_sample(), "out")
    >>> sorted(path.name for path in Path("out").glob("re*.*"))
    ['report.html', 'result.json']
    >>> read_result("out").severity == result.severity
    True
    """
    given = {name: value for name, value in options.items() if value is not None}
    masks = {name: given.pop(name) for name in REQUIRED if name in given}
    masks |= {name: tree for name, tree in (("airways", airways), ("vessels", vessels)) if tree}
    if segmenter and not needs_segmenter(set(masks)):
        raise InputError("`segmenter` has no effect, since all that it finds is given.")
    has_features = bool(radiomics) or region_mask is not None
    if "sex" in given and not (has_features or model):
        raise InputError("`sex` has no effect without `radiomics` or `model`.")
    if covariates and model is None:
        raise InputError("`covariates` has no effect without `model`.")
    if given and isinstance(scan, CTVolume):
        raise InputError(f"`{min(given)}` has no effect on a scan that is already read.")
    folder = ResultFolder(Path(output), overwrite, pdf, dicom, label, save_bands=save_bands)
    bands = user_bands(bands)
    folder.check(radiomics=has_features, masks=masks, bands=bands)
    if dicom:
        # Imported now, while another process may be reading the scan.
        from pneumoct.report.dicom.source import require_origin
    progress(0, 3, "Reading the scan")
    drawn = mask_sources(*masks.values(), region_mask)
    if isinstance(scan, CTVolume):
        ct = scan
    else:
        series = given.pop("series", None)
        ct = folder.read_scan(lambda one: read_ct(scan, series=one, masks=drawn, **given), series)
    if dicom:
        require_origin(ct)
    if protected(folder.path) is Protected.SCAN_AND_MASKS:
        progress(1, 3, "Measuring the masks that a reader has edited or approved, which are kept")
    else:
        progress(1, 3, "Segmenting and measuring")
    result = folder.analyze(
        ct,
        bands=bands,
        radiomics=radiomics,
        region_mask=region_mask,
        model=model,
        covariates=covariates,
        segmenter=segmenter,
        lobe_model=lobe_model,
        airway_model=airway_model,
        lesion_kinds=lesion_kinds,
        removed=removed,
        **masks,
    )
    progress(2, 3, "Writing the result")
    if isinstance(scan, str | os.PathLike):
        remember_scan(result, ScanLocation(Path(scan), series=options.get("series")))
    result = folder.write(result)
    progress(3, 3)
    return result
