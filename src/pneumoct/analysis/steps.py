"""The steps of an analysis: segment, measure and classify."""

import hashlib
import math
import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from pneumoct.analysis.document import (
    AerationFigures,
    Inputs,
    MeasurementSettings,
    Provenance,
    ResultDocument,
)
from pneumoct.analysis.figures import ScanFigures
from pneumoct.analysis.findings import findings
from pneumoct.analysis.quality_control import QualityControl
from pneumoct.analysis.result import Analysis, Result, stored_notes
from pneumoct.analysis.rows import measurements
from pneumoct.classify.classifier import Classifier, open_classifier
from pneumoct.classify.covariates import Value
from pneumoct.errors import InputError
from pneumoct.io.masks import MaskSource, read_mask_layers
from pneumoct.io.reading import ScanSource, as_ct, read_mask
from pneumoct.io.result_files import RESULT
from pneumoct.measure import kinds, severity
from pneumoct.measure.bands import Band, BandSource, user_bands
from pneumoct.measure.noise import NoiseFilter
from pneumoct.models.cards import AirwaysCard, LobesCard
from pneumoct.models.folder import ModelFolder
from pneumoct.radiomics.row import Features
from pneumoct.radiomics.scans.regions import region_features
from pneumoct.radiomics.settings import Settings
from pneumoct.segment import pipeline
from pneumoct.segment.qc.scan import require_air_and_tissue, require_real_voxels
from pneumoct.segment.segmentation import Segmentation
from pneumoct.segment.segmenter import Segmenter
from pneumoct.segment.user_masks.given import GivenMask, given_mask
from pneumoct.segment.user_masks.numbering import UNNUMBERED, renumbered
from pneumoct.segment.user_masks.reconcile import same_outline
from pneumoct.segment.user_masks.removed import removed_lobes, removed_side
from pneumoct.threads import in_background
from pneumoct.version import __version__
from pneumoct.volume.anatomy import Lesion
from pneumoct.volume.images import CTVolume
from pneumoct.volume.structures import LESIONS, OPTIONAL, STRUCTURES

# A model's folder, or the model once it is loaded.
ClassifierSource = str | os.PathLike[str] | Classifier
SegmenterSource = str | os.PathLike[str] | Segmenter
LobeModelSource = str | os.PathLike[str] | ModelFolder[LobesCard]
AirwayModelSource = str | os.PathLike[str] | ModelFolder[AirwaysCard]
LesionKinds = Literal["drawn", "density"]


def analyze(
    ct: CTVolume | ScanSource,
    *,
    airways: MaskSource | bool | None = False,
    vessels: MaskSource | bool | None = False,
    bands: BandSource | None = None,
    radiomics: Settings | bool = False,
    region_mask: MaskSource | None = None,
    model: ClassifierSource | None = None,
    covariates: Mapping[str, Value] | None = None,
    segmenter: SegmenterSource | None = None,
    lobe_model: LobeModelSource | None = None,
    airway_model: AirwayModelSource | None = None,
    lesion_kinds: LesionKinds | None = None,
    earlier: Result | None = None,
    removed: str | Iterable[str] = (),
    **masks: MaskSource | None,
) -> Analysis:
    """Segment and measure a chest CT and, if a model is named, classify it.

    Args:
        ct: A `CTVolume`, or anything that `read_ct` takes.
        bands, radiomics, region_mask: As for `measure`.
        model, covariates: As for `classify`.
        airways, vessels, segmenter, lobe_model, airway_model: As for `segment`.
        lesion_kinds, earlier, removed: As for `segment`.
        masks: Your own `lungs`, `lobes`, `lesions` or `pleura`, as for `segment`.

    >>> from pneumoct.demo.simulation import small_sample
    >>> result = analyze(small_sample())
    >>> print(f"{result.lungs.volume_ml / 1000:.0f} litres")
    4 litres
    >>> min(result.lobes, key=lambda name: result.lobes[name].volume_ml)
    'right_middle'
    """
    # Opened first, so that a faulty model does not cost the wait for the scan.
    if model is None and covariates:
        raise InputError("`covariates` has no effect without `model`.")
    classifier = None if model is None else _classifier(model, covariates)
    bands = None if bands is None else user_bands(bands)
    ct = as_ct(ct, mask_sources(*masks.values(), airways, vessels, region_mask))
    found = segment(
        ct,
        airways=airways,
        vessels=vessels,
        segmenter=segmenter,
        lobe_model=lobe_model,
        airway_model=airway_model,
        lesion_kinds=lesion_kinds,
        earlier=earlier,
        removed=removed,
        **masks,
    )
    result = measure(
        ct, found, bands=bands, radiomics=radiomics, region_mask=region_mask, earlier=earlier
    )
    return classify(result, classifier, covariates=covariates) if classifier else result


def segment(
    ct: CTVolume | ScanSource,
    *,
    airways: MaskSource | bool | None = False,
    vessels: MaskSource | bool | None = False,
    segmenter: SegmenterSource | None = None,
    lobe_model: LobeModelSource | None = None,
    airway_model: AirwayModelSource | None = None,
    lesion_kinds: LesionKinds | None = None,
    earlier: Result | None = None,
    removed: str | Iterable[str] = (),
    **masks: MaskSource | None,
) -> Segmentation:
    """Find the mask of each structure that the user does not give.

    Args:
        ct: A `CTVolume`, or anything that `read_ct` takes.
        airways, vessels: True also finds that tree, to be measured. Or give your own mask of it.
        segmenter: The folder of a lung and lesion network to use in place of the shipped one.
        lobe_model, airway_model: Likewise, of one that places the lobes or finds the airways.
        lesion_kinds: "drawn" takes 1 in `lesions` as ground glass and 2 as consolidation;
            "density" splits them anew. By default the mask itself tells.
        earlier: A result of this scan, fresh or stored. Its masks stand in for the networks'.
        removed: What a surgeon has removed, such as "left_lung" or ["right_upper"].
        masks: Your own `lungs`, `lobes`, `lesions` or `pleura`: each a `LabelMap`, a path, or a
            SimpleITK or nibabel image on the scan's grid.

    >>> from pneumoct.demo.simulation import small_sample
    >>> segment(small_sample()).masks["lobes"].made_by
    'network'
    """
    if unknown := sorted(masks.keys() - STRUCTURES.keys()):
        raise TypeError(
            f"Unexpected keyword {unknown[0]!r}. The masks are {', '.join(STRUCTURES)}."
        )
    sources: dict[str, MaskSource] = (
        {n: earlier.masks[n] for n in earlier.edited} if earlier else {}
    )
    stated = {**masks, "airways": airways, "vessels": vessels}
    sources |= {name: mask for name, value in stated.items() for mask in mask_sources(value)}
    wanted = [name for name in OPTIONAL if stated[name] is True]
    if lesion_kinds and (lesion_kinds not in get_args(LesionKinds) or "lesions" not in sources):
        raise InputError("`lesion_kinds` is drawn or density, and needs `lesions`.")
    gone = removed_lobes(removed)
    if gone and ("lobes" in sources or ("lungs" in sources and removed_side(gone))):
        raise InputError("`removed` has no effect, since your own mask says what is there.")
    if segmenter is not None and not isinstance(segmenter, Segmenter):
        segmenter = Segmenter.open(segmenter)
    if lobe_model is not None and "lobes" in sources:
        raise InputError("`lobe_model` has no effect, since the lobes are given.")
    if isinstance(lobe_model, str | os.PathLike):
        lobe_model = ModelFolder.open(Path(lobe_model), LobesCard)
    if airway_model is not None and airways is not True:
        raise InputError("`airway_model` has no effect without `airways`.")
    if isinstance(airway_model, str | os.PathLike):
        airway_model = ModelFolder.open(Path(airway_model), AirwaysCard)
    ct = as_ct(ct, sources.values())
    given = _given_masks(ct, sources, lesion_kinds)
    require_air_and_tissue(ct)
    before = _earlier_segmentation(ct, earlier) if earlier else None
    return pipeline.segment(
        ct,
        given,
        segmenter=segmenter,
        earlier=before,
        removed=gone,
        wanted=wanted,
        lobe_model=lobe_model,
        airway_model=airway_model,
    )


def mask_sources(*stated: MaskSource | bool | None) -> list[MaskSource]:
    """Those that are masks. True only asks for a structure."""
    return [value for value in stated if not (value is None or isinstance(value, bool))]


def needs_segmenter(given: set[str]) -> bool:
    """Whether the masks of these structures leave the lung and lesion network anything to find."""
    return not {"lesions", "pleura"} <= given or given.isdisjoint({"lungs", "lobes"})


def measure(
    ct: CTVolume | ScanSource,
    segmentation: Segmentation,
    *,
    bands: BandSource | None = None,
    radiomics: Settings | bool = False,
    region_mask: MaskSource | None = None,
    earlier: Result | None = None,
    settled: Collection[str] = (),
) -> Analysis:
    """Measure a scan under its masks. No network runs.

    Args:
        ct: The scan that was segmented.
        segmentation: What `segment` returned.
        bands: Your own ranges of density, each as LOW <= HU < HIGH: {"ggo": (-700, -300)}, or
            ["ggo=-700:-300"]. None leaves an end open.
        radiomics: True for the paper's features of both lungs, or the settings to use.
        region_mask: A mask whose labels are regions for radiomics: anything that
            `read_mask_layers` takes.
        earlier: A result of this scan. Its bands are measured unless you give `bands`, and the
            features of its labels are kept unless you give `region_mask`.
        settled: The codes of warnings that a reader has settled. They withhold no score, and free
            air is no longer only suspected.

    >>> import numpy as np
    >>> from pneumoct.demo.simulation import small_sample
    >>> ct = small_sample()
    >>> first = measure(ct, segment(ct))
    >>> nothing = ct.to_input_grid(np.zeros(ct.hu.shape))
    >>> measure(ct, segment(ct, earlier=first, lesions=nothing)).severity.score
    0
    """
    ct, found = as_ct(ct), segmentation
    if not found.masks["lungs"].geometry.matches(ct.geometry):
        raise InputError("The segmentation is of another scan: their grids differ.")
    if bands is None:
        bands = earlier.document.provenance.settings.bands if earlier else {}
    bands = user_bands(bands)
    require_real_voxels(ct, found.lungs)
    checks = in_background(QualityControl, *found.supine(ct), settled)
    figures = ScanFigures.of(ct, found, bands, checks)
    aeration, seen = figures.aeration, found.fissures_seen_percent
    noise_hu = figures.noise_filter.noise_hu
    notes = [*checks().notes(figures.lobes, aeration, noise_hu), *ct.notes, *found.notes]
    notes.sort(key=lambda note: note.level == "info")
    features = None
    if radiomics or region_mask is not None:
        default = Settings() if region_mask is None else Settings(regions=["labels"])
        features = region_features(
            ct,
            found,
            radiomics if isinstance(radiomics, Settings) else default,
            aeration,
            notes,
            region_mask=region_mask,
            earlier=earlier.radiomics if earlier else None,
        )
        notes = features.notes
    document = ResultDocument(
        severity=figures.severity,
        lungs=figures.lungs,
        sides=figures.sides,
        lobes=figures.lobes,
        thirds=figures.thirds,
        distribution=figures.distribution,
        foci=figures.foci,
        airways=figures.airways,
        vessels=figures.vessels,
        fissures_seen_percent=None if seen is None else dict(seen),
        aeration=AerationFigures.model_validate(aeration.to_dict()),
        classification=None,
        notes=stored_notes(notes),
        provenance=_provenance(ct, found, figures.noise_filter, bands, features, settled),
    )
    return Analysis(document, ct, found, aeration, features).revised(findings=findings(document))


def classify(
    result: Analysis, model: ClassifierSource, *, covariates: Mapping[str, Value] | None = None
) -> Analysis:
    """The result with a classifier's answer as its `classification`.

    Args:
        result: What `measure` or `analyze` returned.
        model: The folder of a classifier that `pneumoct train` wrote.
        covariates: The patient's clinical values that the model takes, such as {"crp": 12}.

    >>> from pneumoct.demo.simulation import small_sample
    >>> classify(analyze(small_sample()), "no-such-model")  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    pneumoct.errors.ModelError: no-such-model is not a model folder
    """
    ct, found = result.segmentation.supine(result.ct)
    classifier = _classifier(model, covariates)
    values: dict[str, Value] = dict(measurements(result.document))
    if settings := classifier.scan_settings():
        features = result.radiomics
        if not features or features.settings != settings.to_dict():
            features = region_features(
                result.ct, result.segmentation, settings, result.aeration, ()
            )
        values |= features
    answer = classifier.classify_scan(
        ct, found.lungs, notes=result.notes, withheld=bool(result.severity.withheld), values=values
    )
    result = replace(result, classifier_folder=classifier.folder.path.resolve())
    return result.revised(classification=answer).with_provenance(inputs=_inputs(ct, covariates))


def _inputs(ct: CTVolume, covariates: Mapping[str, Value] | None = None) -> Inputs:
    stated = {"read_options": _plain(vars(ct.read_options)), "covariates": _plain(covariates or {})}
    return Inputs.model_validate({"series": ct.dicom and ct.dicom.series_key, **stated})


def _plain(stated: Mapping[str, object]) -> dict[str, object]:
    """A row of a data frame has NumPy's numbers, and NaN for a missing value."""
    values = {name: np.asarray(value).tolist() for name, value in stated.items()}
    return {n: None if isinstance(v, float) and math.isnan(v) else v for n, v in values.items()}


def _classifier(model: ClassifierSource, covariates: Mapping[str, Value] | None) -> Classifier:
    classifier = model if isinstance(model, Classifier) else open_classifier(model)
    classifier.require_scans()
    return classifier.given(covariates, strict=True) if covariates else classifier


def scan_code(ct: CTVolume) -> str:
    """The same for the same voxels in any file format, and no clue to anything else."""
    sample = np.ascontiguousarray(ct.hu[:, ::8, ::8], "<f4")
    digits = hashlib.sha256(sample.data).hexdigest().upper()
    return f"{digits[:4]}-{digits[4:8]}"


def _provenance(
    ct: CTVolume,
    found: Segmentation,
    noise_filter: NoiseFilter,
    bands: dict[str, Band],
    features: Features | None,
    settled: Collection[str],
) -> Provenance:
    facts, grid = ct.acquisition, ct.input_grid.true
    return Provenance(
        version=__version__,
        models=dict(found.models),
        masks={name: mask.made_by for name, mask in found.masks.items()},
        settled=sorted(settled),
        scan_code=scan_code(ct),
        turn_degrees=found.turn_degrees,
        removed=[lobe.key for lobe in found.removed],
        inputs=_inputs(ct),
        settings=MeasurementSettings(
            score_floor_percent=severity.FLOOR_PERCENT,
            consolidation_from_hu=kinds.CONSOLIDATION_FROM_HU,
            consolidation_smoothing_mm=kinds.CONSOLIDATION_SMOOTHING_MM,
            high_opacity_from_hu=kinds.HIGH_OPACITY_FROM_HU,
            smoothing_mm=kinds.HIGH_OPACITY_SMOOTHING_MM,
            emphysema_filter_passes=noise_filter.passes,
            bands=bands,
            radiomics=features.settings if features else None,
        ),
        series_number=facts.series_number,
        series_description=facts.description,
        scanner=facts.scanner,
        kernel=facts.kernel,
        kvp=facts.kvp,
        noise_hu=noise_filter.noise_hu,
        slice_thickness_mm=ct.slice_thickness_mm,
        size=list(grid.shape[::-1]),
        spacing_mm=list(grid.spacing_mm[::-1]),
        axes=grid.axis_codes,
    )


def _given_masks(
    ct: CTVolume, sources: Mapping[str, MaskSource], lesion_kinds: LesionKinds | None
) -> dict[str, GivenMask]:
    """`sources` has a path or an image for some structures, by name."""
    given = {
        name: given_mask(STRUCTURES[name], read_mask_layers(source, ct, trees=name in OPTIONAL), ct)
        for name, source in sources.items()
    }
    if not (lesions := given.get(LESIONS.name)):
        return given
    if lesion_kinds == "density":
        unsplit = renumbered(lesions.labels, dict.fromkeys((*Lesion, UNNUMBERED), UNNUMBERED))
        lesions = replace(lesions, labels=unsplit, stated=True)
    elif lesion_kinds == "drawn" or _corrects_our_mask(ct, lesions, sources):
        lesions = replace(lesions, stated=True)
    return given | {LESIONS.name: lesions}


def _corrects_our_mask(ct: CTVolume, lesions: GivenMask, sources: Mapping[str, MaskSource]) -> bool:
    """Whether an unnamed mask was made from the lesions of a result in which a given mask lies."""
    if lesions.stated or lesions.labels.max() not in tuple(Lesion):
        return False
    folders = {
        Path(mask).parent for mask in sources.values() if isinstance(mask, str | os.PathLike)
    }
    for folder in folders:
        if (folder / RESULT).is_file():
            try:
                ours = ct.aligned(read_mask(folder / LESIONS.file_name))
            except InputError:
                # That result is of another scan, or has lost its masks.
                continue
            if same_outline(lesions.labels, ours):
                return True
    return False


def _earlier_segmentation(ct: CTVolume, earlier: Result) -> Segmentation:
    """Its masks, but for those that were edited in its folder, which count as the user's."""
    if isinstance(earlier, Analysis) and earlier.ct.geometry.matches(ct.geometry):
        return earlier.segmentation
    masks = {
        name: replace(mask, labels=ct.aligned(mask, "The earlier result"), geometry=ct.geometry)
        for name, mask in earlier.masks.items()
        if name not in earlier.edited
    }
    stored = earlier.document
    return Segmentation(
        masks,
        stored.provenance.models,
        earlier.notes,
        stored.fissures_seen_percent,
        turn_degrees=stored.provenance.turn_degrees,
        removed=removed_lobes(stored.provenance.removed),
    )
