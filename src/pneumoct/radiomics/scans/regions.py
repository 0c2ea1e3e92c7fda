"""The row of features of an analysed scan: radiomics by region, and the aeration of the lungs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pneumoct.errors import InputError, LimitError
from pneumoct.io.itk import itk_header
from pneumoct.io.masks import MaskSource, read_mask_layers
from pneumoct.io.segments import labels_present
from pneumoct.notes import Code, Note
from pneumoct.radiomics.names import FeatureName
from pneumoct.radiomics.preparation import TooSmallError
from pneumoct.radiomics.raster import Raster
from pneumoct.radiomics.row import Features, feature_values
from pneumoct.radiomics.settings import Settings
from pneumoct.volume.feature_regions import EACH_LABEL, WHOLE_LUNGS, found_regions
from pneumoct.volume.geometry import Array, Box, Geometry, reorient
from pneumoct.volume.images import CTVolume, LabelMap

if TYPE_CHECKING:
    from pneumoct.measure.aeration import Aeration
    from pneumoct.segment.segmentation import Segmentation

AERATION = "aeration"
MAXIMUM_LABELS = 200
_LABEL_PREFIX = "label_"
# Segments are also named after patients and dates, so only these words reach a column's name.
_SEGMENT_WORD = re.compile(
    r"([gcpi]|ig)tv[pn]?\d?|(roi|voi|segment|lesion|nodule|tumou?r|node|lung|lobe)s?\d{0,2}"
    r"|boost|primary|recurrence|metastasis|met|mass|lymph|nodal|core|rim|ring|margin|necrosis"
    r"|(peri|intra)tumou?ral|opacity|opacities|ground|glass|ggo|consolidation|infection|fibrosis"
    r"|atelectasis|emphysema|solid|subsolid|part|cavity|effusion|pneumothorax|pleura|pleural"
    r"|heart|aorta|artery|vein|vessels?|airways?|trachea|bronchus|o?esophagus|mediastinum|thymus"
    r"|liver|spleen|kidney|adrenal|pancreas|prostate|breast|brain|muscle|fat|bone|rib|vertebra"
    r"|spinal|cord|chest|wall|body|external|normal|background|left|right|[lr]|[lr][uml]l|upper"
    r"|middle|lower|anterior|posterior|ipsi|contra|total|both|no[nt]|without|minus|pre|post"
)


def region_features(
    ct: CTVolume,
    found: Segmentation,
    settings: Settings,
    aeration: Aeration,
    notes: Iterable[Note],
    *,
    region_mask: MaskSource | None = None,
    earlier: Features | None = None,
) -> Features:
    """One row for all of `settings.regions`, whose notes are `notes` and its own.

    Without `region_mask`, the features of its labels are kept from the `earlier` row.
    """
    settings = settings.for_analysis()
    wants_labels = EACH_LABEL in settings.regions
    if region_mask is not None and not wants_labels:
        raise InputError(f"`region_mask` has no effect unless `region` includes {EACH_LABEL}.")
    image = scan_raster(ct, as_stored=bool(settings.params))
    row = Features(demographics(ct), settings.to_dict(), list(notes))
    add_regions(row, ct, image, _found_masks(found, settings.regions), settings)
    if region_mask is not None:
        add_regions(row, ct, image, label_masks(ct, read_mask_layers(region_mask, ct)), settings)
    elif wants_labels:
        row |= _kept_labels(earlier, settings)
    if WHOLE_LUNGS in settings.regions and not settings.params:
        row |= aeration_features(aeration)
    return row


def feature_name(heading: str) -> FeatureName | None:
    """The feature that a column holds, or None for a column of anything else."""
    if isinstance(heading, FeatureName):
        return heading
    if found := re.fullmatch(rf"{AERATION}_(\w+)", heading, re.IGNORECASE):
        return FeatureName(AERATION, found[1])
    return FeatureName.of_heading(heading)


def demographics(ct: CTVolume) -> dict[str, Any]:
    return {"age": ct.acquisition.age_years, "sex": ct.acquisition.sex}


def aeration_features(aeration: Aeration) -> dict[str, Any]:
    return {feature_name(name) or name: value for name, value in aeration.to_features().items()}


def scan_raster(ct: CTVolume, *, as_stored: bool) -> Raster:
    """In the file's own axis order, since a new grid starts at the file's first voxel."""
    values = ct.as_stored() if as_stored else reorient(ct.hu, ct.geometry, ct.input_grid.true)
    return file_raster(values, ct.input_grid.header, ct.file)


def file_raster(values: Array, grid: Geometry, source: object) -> Raster:
    """An oblique grid is taken as ITK reads it from `source`, to the last digit."""
    ours = Raster.on(values, grid)
    if np.count_nonzero(ours.direction) == 3 or (header := itk_header(source)) is None:
        return ours
    theirs = Raster.like_itk(values, header)
    same = Geometry.from_steps(grid.shape, theirs.steps.T[::-1], theirs.origin).matches(grid)
    return theirs if same else ours


def mask_raster(ct: CTVolume, image: Raster, inside: Array, box: Box | None = None) -> Raster:
    """A mask that is voxel for voxel with `ct.hu`, on the grid of the scan's raster."""
    grid = ct.input_grid.true
    in_file_order = reorient(inside, ct.geometry, grid)
    return image.holding(in_file_order, box if grid.equals(ct.geometry) else None)


def require_measured(ct: CTVolume, inside: Array) -> None:
    """Refuse a region whose voxels were made up to fill a hole in the input."""
    if (ct.unknown is not None or ct.bridged_mm is not None) and inside.any():
        from pneumoct.segment.qc.scan import require_real_voxels

        require_real_voxels(ct, inside)


def add_regions(
    row: Features,
    ct: CTVolume,
    image: Raster,
    masks: Iterable[tuple[str, Array]],
    settings: Settings,
) -> None:
    """Columns are named after their region unless the row is of one region alone."""
    for region, inside in masks:
        prefix = None if settings.regions == (region,) else region
        require_measured(ct, inside)
        try:
            values, notes = feature_values(image, mask_raster(ct, image, inside), settings)
        except TooSmallError as error:
            if region == WHOLE_LUNGS:
                raise
            values = dict.fromkeys(settings.feature_names())
            notes = [Note(Code.FEATURES_LEFT_OUT, f"{error} Its features are left empty.")]
        row |= {name.in_region(prefix): value for name, value in values.items()}
        where = f"{region}: " if prefix else ""
        row.notes += [Note(note.code, where + note.message) for note in notes]


def label_masks(ct: CTVolume, layers: Sequence[LabelMap]) -> Iterator[tuple[str, Array]]:
    """Each segment, called by the known words of its name, or else by its number."""
    segments = [
        (layer, number, _known_words(layer.names.get(number, "")))
        for layer in layers
        for number in sorted({*labels_present(layer.labels), *layer.names})
    ]
    if not segments:
        raise InputError("The mask of the regions is empty.")
    if len(segments) > MAXIMUM_LABELS:
        raise LimitError(f"The mask has {len(segments):,} labels; the limit is {MAXIMUM_LABELS}.")
    taken: set[str] = set()
    for layer, number, words in segments:
        name = first = f"{_LABEL_PREFIX}{words or number}"
        repeat = 1
        while name in taken:
            repeat += 1
            name = f"{first}_{repeat}"
        taken.add(name)
        yield name, ct.aligned(layer, "The mask of the regions") == number


def _known_words(name: str) -> str:
    """Such as "gtv_2" for "GTV 2 (Jane Doe)". Other numbers may be a date or an id."""
    words = re.findall(r"[^\W_]+", name.lower())
    numbers = [word for word in words if word.isdecimal()]
    count = numbers[0] if len(numbers) == 1 and len(numbers[0]) <= 2 else None
    known = [word for word in words if _SEGMENT_WORD.fullmatch(word) or word == count]
    return "" if known == [count] else "_".join(known)


def _found_masks(found: Segmentation, names: Sequence[str]) -> Iterator[tuple[str, Array]]:
    for name, region in found_regions(names).items():
        labels = found.masks[region.structure].labels
        yield name, labels > 0 if region.label is None else labels == region.label


def _kept_labels(earlier: Features | None, settings: Settings) -> dict[str, Any]:
    if earlier is None or earlier.settings != settings.to_dict():
        raise InputError(f"The region {EACH_LABEL} needs `region_mask`.")
    return {
        feature_name(name) or name: value
        for name, value in earlier.items()
        if name.startswith(_LABEL_PREFIX)
    }
