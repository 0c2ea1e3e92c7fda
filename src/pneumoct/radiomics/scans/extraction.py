"""The row of features under a user's mask, of any image."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from pneumoct.errors import InputError
from pneumoct.io.hounsfield import is_hounsfield, refuse_lost_intercept
from pneumoct.io.masks import MaskSource, read_mask_layers
from pneumoct.io.reading import ScanSource, read_image
from pneumoct.io.segments import MaskLayer, segment_notes
from pneumoct.io.volume_files import is_volume_file
from pneumoct.notes import Code, Note
from pneumoct.radiomics.raster import Raster
from pneumoct.radiomics.row import LOADING, Features, feature_values, loaded_engine
from pneumoct.radiomics.scans import regions
from pneumoct.radiomics.scans.masks import mask_region, no_label, one_segment, unnamed_region
from pneumoct.radiomics.settings import PAPER_RANGE_HU, Settings
from pneumoct.volume.anatomy import MINIMUM_LUNG_ML
from pneumoct.volume.feature_regions import EACH_LABEL, WHOLE_LUNGS
from pneumoct.volume.geometry import Array
from pneumoct.volume.images import CTVolume, LabelMap
from pneumoct.volume.structures import STRUCTURES


def extract(
    ct: ScanSource | CTVolume,
    mask: MaskSource,
    settings: Settings | None = None,
    *,
    label: int | str | None = None,
    region: str | None = None,
    resample: bool = True,
) -> Features:
    """The features of the voxels under a mask.

    Age and sex are None where the headers lack them. With the paper's settings and no `label`, a
    mask of both whole lungs also gets the aeration metrics.

    Args:
        ct: A CT, MR or PET image: a path, or a SimpleITK, nibabel or pneumoct image.
        mask: Anything that `read_mask_layers` takes. Where its segments' names show lungs or
            lesions, those are used; otherwise every voxel that is not 0.
        settings: The default is the radiomics paper's. A parameter file takes its own label,
            which is 1 by default.
        label: Use this one segment, by its number or name.
        region: What the mask shows, such as "lesions". It is stored with the settings, and picks
            that structure from named segments. By default, whole lungs are recognised. "labels"
            takes each label by itself.
        resample: False keeps the scan's own voxels.

    >>> from pneumoct.demo.simulation import SAMPLE_CT, SAMPLE_LOBES
    >>> quick = Settings(voxel_mm=None, families=["firstorder"])
    >>> extract(SAMPLE_CT, SAMPLE_LOBES, quick, label=4).settings["region"]
    'label 4'
    """
    settings = settings or Settings()
    if not resample:
        if settings.params:
            raise InputError("`resample` has no effect with `params`.")
        settings = replace(settings, voxel_mm=None)
    return features_under(ct, mask, settings, label, region, {})


def features_under(
    source: ScanSource | CTVolume,
    mask: MaskSource,
    settings: Settings,
    label: int | str | None,
    region: str | None,
    reading: dict[str, Any],
) -> Features:
    """As `extract`, with the options of `read_ct`."""
    region = _region_name(region, settings)
    try:
        ct = source if isinstance(source, CTVolume) else read_image(source, masks=[mask], **reading)
    except InputError:
        if (row := _of_2d_image(source, mask, settings, label, region, reading)) is None:
            raise
        return row
    layers = read_mask_layers(mask, ct)
    in_hu = is_hounsfield(ct)
    settings, notes = _for_scale(ct, settings, in_hu)
    as_stored = bool(settings.params) or not in_hu
    notes += [note for note in ct.notes if not (as_stored and note.code == Code.PADDING_REPLACED)]
    image = regions.scan_raster(ct, as_stored=as_stored)
    row = Features(regions.demographics(ct), {}, notes)
    if region == EACH_LABEL:
        if label is not None:
            raise InputError(f"`label` has no effect with the region {EACH_LABEL}.")
        settings = replace(settings, regions=[region]).for_analysis()
        regions.add_regions(row, ct, image, regions.label_masks(ct, layers), settings)
        row.notes += segment_notes((layer, n) for layer in layers for n in layer.names)
        row.settings = settings.to_dict()
        return row

    by_default = label is None and "label" not in (settings.params or {}).get("setting", ())
    if settings.params and label is None:
        label, layers = _label_of_file(settings.params["setting"], mask, layers, region)
    if settings.params and label is not None:
        inside, under = _on_mask_grid(ct, image, mask, *one_segment(layers, label), settings)
        if not under.bounds:
            raise no_label(layers, label)
        name = unnamed_region(label)
        row.notes += _other_labels_notes(layers, under) if by_default else []
    else:
        chosen = mask_region(ct, layers, label, region)
        inside, name = chosen.inside, chosen.name
        under = regions.mask_raster(ct, image, inside, chosen.box)
        row.notes += chosen.notes
    if label is not None:
        row.notes += segment_notes([one_segment(layers, label)])
    if inside is not None:
        regions.require_measured(ct, inside)

    lungs = None
    if inside is not None and in_hu and region in (None, WHOLE_LUNGS) and _is_large(under):
        with ThreadPoolExecutor(1) as beside:
            checking = beside.submit(_as_lungs, ct, inside, bool(region), measure=label is None)
            values, feature_notes = feature_values(image, under, settings)
        lungs = checking.result()
    else:
        values, feature_notes = feature_values(image, under, settings)
    aeration, lung_notes = lungs or ({}, [])
    row |= values if settings.params else values | aeration
    row.notes = lung_notes + row.notes + feature_notes
    row.settings = settings.to_dict(WHOLE_LUNGS if lungs else region or name) | {"label": label}
    return row


def _of_2d_image(
    source: ScanSource | CTVolume,
    mask: MaskSource,
    settings: Settings,
    label: int | str | None,
    region: str | None,
    reading: dict[str, Any],
) -> Features | None:
    """A parameter file also takes a single picture, which is no scan. None for anything else."""
    parameters = settings.parameters
    if not parameters or isinstance(label, str) or region == EACH_LABEL or any(reading.values()):
        return None
    from pneumoct.radiomics.itk_inputs import ItkInputs, is_2d

    if not is_2d(source):
        return None
    label = parameters.options.label if label is None else label
    given = ItkInputs.of(source, mask, label, parameters.options.label_channel)
    values, notes = feature_values(given.image, given.mask, settings)
    stored = settings.to_dict(region or unnamed_region(label)) | {"label": label}
    return Features({"age": None, "sex": None} | values, stored, notes)


def _is_large(mask: Raster) -> bool:
    volume_ml = np.count_nonzero(mask.values[mask.box()]) * mask.spacing.prod() / 1000
    return bool(volume_ml >= MINIMUM_LUNG_ML)


def load_libraries(*, for_lungs: bool) -> None:
    """What `extract` would load on its way. A command has it done while the scan is read."""
    if for_lungs:
        _lung_checks()
    loaded_engine()


def _lung_checks() -> ModuleType:
    with LOADING:
        from pneumoct.radiomics.scans import lungs
    return lungs


def _as_lungs(
    ct: CTVolume, inside: Array, is_stated: bool, *, measure: bool
) -> tuple[dict[str, Any], list[Note]] | None:
    """The aeration and the warnings, or None unless the mask is of both whole lungs."""
    if not (is_stated or _lung_checks().is_whole_lungs(ct, inside)):
        return None
    if not measure:
        return {}, []
    aeration, lung_notes = _lung_checks().measured_lungs(ct, inside)
    return regions.aeration_features(aeration) if aeration else {}, lung_notes


def _region_name(given: str | None, settings: Settings) -> str | None:
    if settings.regions == (WHOLE_LUNGS,):
        return given and given.strip().casefold()
    if given or settings.regions != (EACH_LABEL,):
        raise InputError("The settings' `regions` have no effect with a mask. Use `region`.")
    return EACH_LABEL


def _for_scale(ct: CTVolume, settings: Settings, in_hu: bool) -> tuple[Settings, list[Note]]:
    """The paper's range is in HU, and would cut into any other image at random."""
    if in_hu or settings.params or tuple(settings.range_hu or ()) != PAPER_RANGE_HU:
        return settings, []
    if ct.acquisition.modality is None:
        refuse_lost_intercept(ct.hu, ct.geometry, "The image", " For MR, pass `no_range`.")
    message = "The image is not in Hounsfield units, so no voxel was left out for its value."
    return replace(settings, range_hu=None), [Note(Code.NOT_HOUNSFIELD, message)]


def _label_of_file(
    setting: dict[str, Any], source: MaskSource, layers: list[MaskLayer], region: str | None
) -> tuple[int | None, list[MaskLayer]]:
    """The label and layer that PyRadiomics takes, unless the mask's names are to decide."""
    by_names = isinstance(source, str | os.PathLike) and not is_volume_file(Path(source))
    if not setting.keys() & {"label", "label_channel"} and (by_names or region in STRUCTURES):
        return None, layers
    channel = setting.get("label_channel", 0)
    if channel >= len(layers):
        raise InputError(f"label_channel is {channel}, but the mask has {len(layers)} layer(s).")
    return setting.get("label", 1), layers if by_names and not channel else [layers[channel]]


def _other_labels_notes(layers: list[MaskLayer], measured: Raster) -> list[Note]:
    voxels = np.count_nonzero(measured.values[measured.box()])
    if not (others := sum(np.count_nonzero(layer.labels) for layer in layers) - voxels):
        return []
    message = (
        f"As in PyRadiomics, only label 1 was measured: {voxels / (voxels + others):.0%} of the "
        "mask. Choose with `label`, or take a whole structure with `region` lungs or lesions."
    )
    return [Note(Code.ONE_LABEL_MEASURED, message)]


def _on_mask_grid(
    ct: CTVolume,
    image: Raster,
    source: MaskSource,
    layer: LabelMap,
    number: int,
    settings: Settings,
) -> tuple[Array | None, Raster]:
    """The segment voxel for voxel with the scan, if it can be; and as the engine is to see it.

    PyRadiomics lays a new grid on the mask's own, and can correct a mask that has another.
    """
    drawn = regions.file_raster(layer.labels == number, layer.geometry, source)
    try:
        inside = ct.aligned(replace(layer, labels=drawn.values)).view(bool)
    except InputError:
        if not layer.oriented:
            raise
        return None, drawn
    resamples = settings.parameters and settings.parameters.options.resamples
    return inside, drawn if resamples else regions.mask_raster(ct, image, inside)
