"""Coarse anatomical signs, read from a thinned copy of the scan and its lungs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pneumoct.segment.fill import without_zero_fill
from pneumoct.volume.anatomy import Lesion, Side
from pneumoct.volume.components import labelled
from pneumoct.volume.filters import blurred, box_mean, grown, shrunk
from pneumoct.volume.geometry import Array, filled_slices

_SAMPLE_MM = (8.0, 3.0, 3.0)
_WALL_FROM_HU = -300
_AIR_HU = -700
_BONE_HU = 130
_SOLID_HU = -100
# The hilum and the descending aorta reach this far behind the lungs' centre.
_HILUM_BEHIND_MM = 35


@dataclass(frozen=True, eq=False)
class Signs:
    """Only the slices that hold lung are kept. `sample` takes the same voxels of another mask."""

    hu: Array
    sides: Array
    spacing_mm: Array
    sample: tuple[Array, slice, slice]

    @classmethod
    def of(cls, hu: Array, lungs: Array, spacing_mm: tuple[float, ...]) -> Signs:
        strides = np.maximum(np.rint(np.divide(_SAMPLE_MM, spacing_mm)), 1).astype(int)
        kept = filled_slices(lungs)[:: strides[0]]
        if not lungs[kept, :: strides[1], :: strides[2]].any():
            strides[1:] = 1
        sample = np.s_[kept, :: strides[1], :: strides[2]]
        thinned = without_zero_fill(hu[sample]).astype(np.float32)
        return cls(thinned, lungs[sample], strides * spacing_mm, sample)

    @cached_property
    def lungs(self) -> Array:
        return self.sides > 0

    @cached_property
    def outside(self) -> Array:
        """The air around the patient, and a border of one pixel beyond the image."""
        air = np.pad(
            (self.hu < _AIR_HU) & ~self.lungs, ((0, 0), (1, 1), (1, 1)), constant_values=True
        )
        parts, _ = labelled(air, in_plane=True)
        return parts == parts[:, :1, :1]

    @cached_property
    def mediastinum(self) -> Array:
        """What lies between the lungs, row by row."""
        past_right = np.logical_or.accumulate(self.sides == Side.RIGHT, axis=2)
        before_left = np.logical_or.accumulate(self.sides[..., ::-1] == Side.LEFT, axis=2)
        return past_right & before_left[..., ::-1] & ~self.lungs

    @cached_property
    def off_midline(self) -> Array:
        """Each column's distance from the middle of both lungs or, with one lung, of the body."""
        columns = np.arange(self.hu.shape[2])
        if all((self.sides == side.value).any() for side in Side):
            return np.abs(columns - columns[self.lungs.any(axis=(0, 1))][[0, -1]].mean())
        return np.abs(columns - self.body_midline)

    @cached_property
    def body_midline(self) -> float:
        body = ((self.hu > _WALL_FROM_HU) | self.lungs).sum(axis=(0, 1))
        return float(np.average(np.arange(len(body)), weights=body))

    @property
    def share_past_midline(self) -> float:
        """Of a single lung."""
        leftwards = _share(np.arange(self.hu.shape[2]) > self.body_midline, self.lungs)
        return min(leftwards, 1 - leftwards)

    def room_beside_mm(self, side: Side) -> float:
        """How much body the scan shows beyond a lung's inner edge, where the other would lie."""
        body = np.flatnonzero((self.hu > _WALL_FROM_HU).mean(axis=(0, 1)) > 0.1)
        inward = 1 if side is Side.RIGHT else -1
        inner_edge = np.percentile(inward * np.nonzero(self.sides == side)[2], 95)
        return float(((inward * body).max(initial=inner_edge) - inner_edge) * self.spacing_mm[2])

    @property
    def exposed_share(self) -> float:
        """The share of a lung's outline that borders on no chest wall, in the worse lung."""
        outline = self.lungs & ~shrunk(self.lungs, in_plane=True)
        exposed = grown(self.outside, in_plane=True)[:, 1:-1, 1:-1]
        return max(_share(exposed, outline & (self.sides == side)) for side in Side)

    @property
    def soft_wall_share(self) -> float:
        """The share of the lungs' surroundings that has the density of a chest wall."""
        near, far = (grown(self.lungs, voxels, in_plane=True) for voxels in (1, 4))
        return _share(np.abs(self.hu) < -_WALL_FROM_HU, far & ~near)

    @property
    def missed_air_ratio(self) -> float:
        """Large pockets of air in the upper chest that are not in the mask, over the lungs."""
        enclosed = (self.hu < _AIR_HU) & ~self.lungs & ~self.outside[:, 1:-1, 1:-1]
        # Opening drops the airways; the lowest slices are left out for their bowel gas.
        pockets = grown(shrunk(enclosed[len(enclosed) // 4 :], 3, in_plane=True), 3, in_plane=True)
        return float(pockets.sum() / max(self.lungs.sum(), 1))

    @property
    def taper(self) -> float:
        """The logarithm of how much wider the chest is at the lungs' base than at their apex."""
        reach = (self.lungs.any(axis=1) * self.off_midline).max(axis=1)
        quarter = max(1, len(reach) // 4)
        return float(np.log((reach[:quarter].max() + 1) / (reach[-quarter:].max() + 1)))

    @property
    def spine_backward(self) -> float:
        """How far the spine lies behind the lungs' centre, as a share of their depth."""
        bone = (self.hu > _BONE_HU) & (self.off_midline * self.spacing_mm[2] < 25)
        # The spine runs the whole way; the sternum and an enhanced heart do not.
        levels = [part.mean(axis=(0, 2)) for part in np.array_split(bone, min(6, len(bone)))]
        rows = blurred(np.array(levels), (0, 12 / self.spacing_mm[1])).min(axis=0) ** 2
        if not rows.any():
            return 0.0
        depth = np.count_nonzero(self.lungs.any(axis=(0, 2)))
        return float((np.average(np.arange(len(rows)), weights=rows) - self.centre_row) / depth)

    @property
    def heart_leftward(self) -> float:
        """How much more right lung than left there is beside the heart, as a share of both."""
        count = len(self.sides)
        beside = self.sides[count // 4 : count * 3 // 5 + 1, : int(self.centre_row)]
        right, left = (int((beside == side.value).sum()) for side in Side)
        return (right - left) / max(right + left, 1)

    @property
    def width_mm(self) -> float:
        """Twice the wider lung's, which also holds in a scan that is cropped to one."""
        columns = max(np.count_nonzero((self.sides == side).any(axis=(0, 1))) for side in Side)
        return float(2 * columns * self.spacing_mm[2])

    @cached_property
    def centre_row(self) -> float:
        return float(np.average(np.arange(self.hu.shape[1]), weights=self.lungs.sum(axis=(0, 2))))

    def border_with_mediastinum_cm2(self, lesions: Array, side: Side) -> float:
        """Where solid opacity meets soft tissue on a lung's inner side, in front of the spine."""
        consolidated = lesions[self.sample] == Lesion.CONSOLIDATION
        solid = consolidated & (self.sides == side) & (self.hu > _SOLID_HU)
        inward = 1 if side is Side.RIGHT else -1
        # Where all the lung is opaque, the hilum's own rim is solid too, but thin.
        solid &= np.roll(solid, inward, axis=2) & np.roll(solid, 2 * inward, axis=2)
        meeting = solid & np.roll(~self.lungs & (self.hu > _SOLID_HU), -inward, axis=2)
        in_front = int(self.centre_row + _HILUM_BEHIND_MM / self.spacing_mm[1])
        central = self.off_midline * self.spacing_mm[2] < self.width_mm / 3
        faces = np.count_nonzero((meeting & central)[:, :in_front])
        return float(faces * self.spacing_mm[0] * self.spacing_mm[1] / 100)

    @property
    def blood_hu(self) -> float | None:
        """The upper quartile of the heart and great vessels."""
        count = len(self.hu)
        box = (slice(count // 4, count * 3 // 4), slice(int(self.centre_row)))
        core = shrunk(self.mediastinum, 2, in_plane=True)[box]
        values = box_mean(self.hu[box], (1, 3, 3))[core]
        return float(np.percentile(values, 75)) if len(values) > 50 else None


def _share(part: Array, whole: Array) -> float:
    return float((part & whole).sum() / max(whole.sum(), 1))
