"""The volume of the lungs' vessels, and how it is spread over their calibres."""

import numpy as np

from pneumoct.measure.kinds import classify_lesions
from pneumoct.measure.trees.figures import LobeVessels, VesselFigures, too_thick
from pneumoct.measure.trees.grid import millimetre_shape, regridded, voxels_of
from pneumoct.threads import in_threads
from pneumoct.volume.anatomy import Lesion, Lobe
from pneumoct.volume.filters import blurred, box_maximum
from pneumoct.volume.geometry import Array, bounding_box, bounds_of
from pneumoct.volume.images import CTVolume, LabelMap

# BV5 is the volume in vessels of under the first cross-section (Estépar et al. 2013).
CALIBRES_MM2 = (5.0, 10.0)
# In denser opacity a vessel has under half of its usual contrast, and less than the opacity's own
# texture.
TOO_DENSE_HU = -500
# A lobe's figures need at least this share of it to be measured.
_LEAST_MEASURED_PERCENT = 10.0

_BLUR_MM = 1.2
# A voxel takes the calibre of the axis that lies within this box around it.
_AXIS_WITHIN_MM = 3
_LABELS = len(Lobe) + 1


def too_dense(hu: Array, lesions: Array, spacing_mm: tuple[float, ...]) -> Array:
    """The opacities in which vessels cannot be seen."""
    dense = lesions == Lesion.CONSOLIDATION
    if box := bounds_of(lesions):
        kinds = classify_lesions(hu[box], lesions[box] > 0, spacing_mm, from_hu=TOO_DENSE_HU)
        dense[box] |= kinds == Lesion.CONSOLIDATION
    return dense


def cross_sections_mm2(mask: Array, voxels: Array, spacing_mm: tuple[float, ...]) -> Array:
    """Of the vessel to which each of the mask's `voxels` belongs.

    A blur of SD s leaves 1 - exp(-A / 2 pi s²) on the axis of a tube of cross-section A. That tells
    A to a fraction of a voxel. Above some 20 mm² the result is a lower bound.
    """
    shape = millimetre_shape(mask.shape, spacing_mm)
    on_axis = box_maximum(blurred(regridded(mask.view(np.uint8), shape), _BLUR_MM), _AXIS_WITHIN_MM)
    share = on_axis[tuple(((voxels + 0.5) * shape / mask.shape).astype(int).T)]
    variance_mm2 = _BLUR_MM**2 + np.mean(np.square(spacing_mm)) / 12
    return -2 * np.pi * variance_mm2 * np.log1p(-share.clip(max=0.999))


def measure_vessels(ct: CTVolume, vessels: LabelMap, lobes: Array, lesions: Array) -> VesselFigures:
    """The masks are voxel for voxel with the scan. Vessels count only within the lobes.

    A user's mask is measured wherever it is drawn, and on slices of any size.
    """
    spacing_mm, box = ct.geometry.spacing_mm, bounding_box(lobes)
    lobes, mask = lobes[box], vessels.labels[box] > 0
    voxels = voxels_of(mask)
    classes = np.digitize(cross_sections_mm2(mask, voxels, spacing_mm), CALIBRES_MM2)
    volumes_ml = np.zeros((_LABELS, len(CALIBRES_MM2) + 1))
    np.add.at(volumes_ml, (lobes[tuple(voxels.T)], classes), ct.geometry.voxel_ml)
    lung = np.sum(
        in_threads(lambda plane: np.bincount(plane.ravel(), None, _LABELS), lobes), axis=0
    )
    hidden = np.bincount(lobes[too_dense(ct.hu[box], lesions[box], spacing_mm)], None, _LABELS)
    withheld = too_thick(ct, vessels, "the small vessels, so their figures are withheld")

    def within(labels: list[Lobe]) -> tuple[LobeVessels, list[float | None]]:
        total = lung[labels].sum()
        unmeasured = float(100 * hidden[labels].sum() / total) if total else None
        by_calibre_ml = volumes_ml[labels].sum(axis=0)
        is_seen = 100 - (unmeasured or 0) >= _LEAST_MEASURED_PERCENT
        is_known = not withheld and (is_seen or vessels.made_by == "user")
        volume_ml = float(by_calibre_ml.sum()) if is_known else None
        shares = [float(100 * (ml / volume_ml)) if volume_ml else None for ml in by_calibre_ml]
        figures = LobeVessels(
            volume_ml=volume_ml, bv5_percent=shares[0], unmeasured_percent=unmeasured
        )
        return figures, shares

    both, shares = within(list(Lobe))
    if both.volume_ml is None and not withheld:
        withheld = "Nearly all of the lung is too dense to show its vessels."
    return VesselFigures(
        **vars(both),
        bv5_ml=None if withheld else float(volumes_ml[1:, 0].sum()),
        bv5_10_percent=shares[1],
        bv10_percent=shares[2],
        lobes={lobe.key: within([lobe])[0] for lobe in Lobe},
        withheld=withheld,
    )
