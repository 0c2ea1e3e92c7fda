"""The vessels within the lungs, arteries and veins alike.

A Hessian filter at three scales finds their axes. A threshold would then make each vessel as wide
as the scanner's blur. But blur only spreads a vessel's density, so the density around the axes
gives the volume of blood, and the mask takes as many of the brightest voxels as that fills.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from pneumoct.measure.trees.grid import millimetre_shape, nearest_regridded, regridded, voxels_of
from pneumoct.measure.trees.vessels import TOO_DENSE_HU, too_dense
from pneumoct.segment.tubes import tube_axes
from pneumoct.threads import in_threads
from pneumoct.volume.anatomy import VESSEL, Side
from pneumoct.volume.components import large_pieces
from pneumoct.volume.filters import blurred, box_maximum, box_mean, box_minimum, grown
from pneumoct.volume.geometry import Array, blank_labels, box_of_label, widened
from pneumoct.volume.images import CTVolume
from pneumoct.volume.resample import halved, interpolated

# The filter's SD in mm. Each scale has voxels of its own size.
SCALES_MM = (1, 2, 4)
# With the blur of the finer scale and of halving, this makes an SD of one voxel.
_HALVED_BLUR_VOXELS = 0.8
# In HU per voxel squared. A vessel of about 1 mm across reaches the first in aerated lung.
_THIN_CURVATURE, _WIDE_CURVATURE = 25.0, 60.0
# The axis of a wider vessel is at least this dense. Bundles of thin ones, and haze, are not.
_WIDE_VESSEL_HU = -300
# Noise makes specks, and a vessel a line.
_SHORTEST_AXIS_VOXELS = 5
# A bronchus is a dark tube whose wall curves the image more than the gaps between vessels do.
_LUMEN_CURVATURE, _LUMEN_BELOW_HU = 40.0, -600
_RIM_MM, _WIDEST_HOLE_MM = 2, 7
# The variance in mm² of a usual scanner's blur within slices, with that of resampling.
_IN_PLANE_BLUR_MM2 = 0.35
# That of a thin vessel's profile after the first scale's blur. Those of this relief tell it.
_USUAL_BLUR_MM2, _SHARPNESS_RANGE = 1.8, (0.7, 1.25)
_PLAIN_RELIEF_HU, _FEWEST_PLAIN_VOXELS = (90, 200), 500

_UNENHANCED_BLOOD_HU = 40.0
_SOLID_HU, _FEWEST_SOLID_VOXELS = -200, 10
_AERATED_LUNG_HU = -850
# The lung around the vessels is averaged over this, in cells of 2 mm.
_BACKGROUND_CELLS = 1.5
# Vessels are thresholded in this many classes of their peak density, so thin ones apart from wide.
_CLASSES, _RANKS = 12, 256
_CALMING_MM, _PEAK_MM = 0.4, 1.6
# Calcium and metal hold no more blood than this. Noise does, as often as it holds less.
_HIGHEST_SHARE = 1.3


def find_vessels(scan: CTVolume, lungs: Array, lesions: Array) -> Array:
    """1 in the vessels. Dense opacity and the walls of the bronchi are left out."""
    found = list(filter(None, in_threads(partial(_Candidates.of, scan, lungs, lesions), Side)))
    solid_hu = np.concatenate([lung.solid_hu for lung in found])
    blood_hu = _UNENHANCED_BLOOD_HU
    if len(solid_hu) >= _FEWEST_SOLID_VOXELS:
        # With contrast it is denser.
        blood_hu = max(blood_hu, float(np.median(solid_hu)))
    labels = blank_labels(lungs.shape, mostly_blank=True)
    for lung in found:
        labels.flat[lung.vessels(blood_hu)] = VESSEL
    return labels


@dataclass(frozen=True, eq=False)
class _Candidates:
    """The voxels around one lung's axes, as flat indices of the scan, and four densities of each.

    `calm_hu` has less noise than `hu`, `peak_hu` is the highest near by, and `lung_hu` that of the
    lung around. `solid_hu` is a sample from the inside of wide vessels.
    """

    voxels: Array
    hu: Array
    calm_hu: Array
    peak_hu: Array
    lung_hu: Array
    solid_hu: Array

    @classmethod
    def of(cls, scan: CTVolume, lungs: Array, lesions: Array, side: Side) -> _Candidates | None:
        if not (box := box_of_label(lungs, side)):
            return None
        spacing_mm = scan.geometry.spacing_mm
        box = widened(box, np.ceil(np.divide(SCALES_MM[-1], spacing_mm)), lungs.shape)[0]
        hu = scan.hu[box]
        seen = (lungs[box] == side.value) & ~too_dense(hu, lesions[box], spacing_mm)
        shape = tuple(n + -n % SCALES_MM[-1] for n in millimetre_shape(hu.shape, spacing_mm))
        cubic = regridded(hu, shape)
        smooth = blurred(cubic, (_blur_across_mm(scan), SCALES_MM[0]))
        relief = smooth - box_mean(smooth, 3)
        inside = _interior(nearest_regridded(seen, shape)) & ~_bronchi(smooth, relief)
        near = _around_axes(smooth, relief, inside) & inside
        voxels = voxels_of(nearest_regridded(near, hu.shape) & seen)
        lung_hu = _local_mean(cubic, inside & ~near)
        lung_hu = lung_hu[tuple(((voxels + 0.5) * lung_hu.shape / hu.shape).astype(int).T)]
        # Dense lung is not always marked as opacity.
        voxels, lung_hu = voxels[lung_hu < TOO_DENSE_HU], lung_hu[lung_hu < TOO_DENSE_HU]
        calm_hu = blurred(hu, [_CALMING_MM / mm for mm in spacing_mm])
        peak_hu = box_maximum(calm_hu, [2 * max(round(_PEAK_MM / mm), 1) + 1 for mm in spacing_mm])
        chosen = tuple(voxels.T)
        # Its darker half is still partly lung.
        solid = box_minimum(near & (smooth > _SOLID_HU), 3)
        return cls(
            np.ravel_multi_index(tuple((voxels + [side.start for side in box]).T), lungs.shape),
            hu[chosen],
            calm_hu[chosen],
            peak_hu[chosen],
            lung_hu,
            cubic[solid][smooth[solid].argsort()[np.count_nonzero(solid) // 2 :]],
        )

    def vessels(self, blood_hu: float) -> Array:
        """In each class, the voxels nearest to their peak, as many as the class's blood fills."""
        contrast_hu = blood_hu - self.lung_hu
        blood, calm, peak = (
            (hu - self.lung_hu) / contrast_hu for hu in (self.hu, self.calm_hu, self.peak_hu)
        )
        peak = peak.clip(1e-3, 1)
        classes = np.minimum((peak * _CLASSES).astype(int), _CLASSES - 1)
        ranks = ((1 - calm / peak).clip(0, 1) * (_RANKS - 1)).astype(int)
        counts = np.bincount(classes * _RANKS + ranks, None, _CLASSES * _RANKS).reshape(-1, _RANKS)
        volumes = np.bincount(classes, blood.clip(max=_HIGHEST_SHARE), _CLASSES)
        taken = counts.cumsum(axis=1) - counts / 2 <= volumes[:, None]
        return self.voxels[taken[classes, ranks]]


def _blur_across_mm(scan: CTVolume) -> float:
    """What thick slices have not yet blurred, so that a tube stays round."""
    done_mm2 = scan.slice_thickness_mm**2 / 12 + scan.geometry.spacing_mm[0] ** 2 / 6
    return float(np.sqrt(np.clip(SCALES_MM[0] ** 2 + _IN_PLANE_BLUR_MM2 - done_mm2, 0.2, 1.3)))


def _local_mean(hu: Array, known: Array) -> Array:
    """The mean of the known voxels near each cell of 2 mm, or of those farther off if none is."""
    sums, weights = halved(hu * known), halved(known.view(np.uint8))
    wide_sums, wide_weights = (
        blurred(halved(each), 2 * _BACKGROUND_CELLS) for each in (sums, weights)
    )
    far = interpolated((wide_sums + 1e-4 * _AERATED_LUNG_HU) / (wide_weights + 1e-4), sums.shape)
    sums, weights = (blurred(each, _BACKGROUND_CELLS) for each in (sums, weights))
    return (sums + 0.02 * far) / (weights + 0.02)


def _axes(smooth: Array, relief: Array, least_curvature: float) -> Array:
    axes = np.zeros(smooth.shape, bool)
    axes.flat[tube_axes(smooth, relief, least_curvature)] = True
    return axes


def _around_lines(axes: Array) -> Array:
    """Within about two voxels of the axes that are no specks."""
    return grown(box_maximum(large_pieces(axes, voxels=_SHORTEST_AXIS_VOXELS, corners=True), 3))


def _around_axes(smooth: Array, relief: Array, inside: Array) -> Array:
    # A tube's curvature falls with the square of the blur. This finds the same ones at any kernel.
    sharpness = np.clip(_USUAL_BLUR_MM2 / _blur_mm2(smooth, relief, inside), *_SHARPNESS_RANGE)
    near = _around_lines(_axes(smooth, relief, _THIN_CURVATURE * sharpness**2) & inside)
    coarse, dense = smooth, inside & (smooth > _WIDE_VESSEL_HU)
    for _ in SCALES_MM[1:]:
        coarse = blurred(halved(coarse), _HALVED_BLUR_VOXELS)
        axes = _axes(coarse, coarse - box_mean(coarse, 3), _WIDE_CURVATURE)
        axes &= nearest_regridded(dense, coarse.shape)
        near |= nearest_regridded(grown(axes, 2), smooth.shape)
    return near


def _blur_mm2(smooth: Array, relief: Array, inside: Array) -> float:
    """The variance of the profile of thin but plain vessels, which is mostly blur.

    A box of variance v lowers the crest of such a profile by v / (v + that) of its height, so two
    boxes tell it.
    """
    axes = _axes(smooth, relief, _THIN_CURVATURE) & inside
    narrow, wide = relief[axes], smooth[axes] - box_mean(smooth, 7)[axes]
    plain = (wide > _PLAIN_RELIEF_HU[0]) & (wide < _PLAIN_RELIEF_HU[1])
    if np.count_nonzero(plain) < _FEWEST_PLAIN_VOXELS:
        return _USUAL_BLUR_MM2
    narrow_mm2, wide_mm2 = ((width**2 - 1) / 12 for width in (3, 7))
    ratio = np.median(narrow[plain] / wide[plain]) * wide_mm2 / narrow_mm2
    return float(max(wide_mm2 - ratio * narrow_mm2, 1e-3) / max(ratio - 1, 1e-3))


def _bronchi(smooth: Array, relief: Array) -> Array:
    """Their lumens and walls."""
    return _around_lines(_axes(smooth, relief, -_LUMEN_CURVATURE) & (smooth < _LUMEN_BELOW_HU))


def _interior(lung: Array) -> Array:
    """Without the rim, which is partly chest wall. A narrow hole in the mask is a wide vessel."""
    return ~grown(~box_minimum(box_maximum(lung, _WIDEST_HOLE_MM), _WIDEST_HOLE_MM), _RIM_MM)
