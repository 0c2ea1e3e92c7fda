"""Growing a finding from one click, in 3D.

Each voxel costs more to cross the less it is like the clicked one. A reach takes all that the
cheapest path from the click arrives at within that cost: a geodesic distance, as in GeoS
(Criminisi et al., 2008). No network takes part, so this finds what the networks have missed.
recipes/grow_clicks.py measures it, and says on which patients these settings were chosen.
"""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
from scipy import ndimage

from pneumoct.errors import InputError
from pneumoct.review.codes import LOBE, PLEURA, SIDE
from pneumoct.review.selections import Selection, box_around, box_of_members
from pneumoct.segment.user_masks.numbering import relabelled
from pneumoct.volume.filters import blurred, box_maximum, box_minimum
from pneumoct.volume.geometry import Array, Box, bounding_box
from pneumoct.volume.images import CTVolume
from pneumoct.volume.resample import interpolated, resized

Finding = Literal["opacity", "effusion", "pneumothorax"]

# In millimetres through voxels that are just like the clicked one.
REACHES = np.geomspace(3, 1200, 32)
_BEYOND = 3000.0
# Below this a voxel holds air. Fluid lies near 0 HU, and its edge with the lung is blurred.
AERATED_BELOW_HU = -300
_FREE_AIR_BELOW_HU = -800

# Within the lung, what counts is the density above that of clear lung, and in part above that of
# the wider surroundings, since lung is denser where it lies lower.
_LUNG_CELL_MM, _OPACITY_SMOOTHING_MM = 2.5, 2.5
_CLEAR_PERCENTILES, _LEAST_EXCESS_HU = (10, 25), 60
_SURROUNDINGS_MM, _SURROUNDINGS_SHARE, _OPACITY_POWER = 20.0, 0.4, 3
# Within the cavity. Fluid is even, while the chest wall has fat and muscle that average alike.
_CAVITY_CELL_MM, _FLUID_SMOOTHING_MM, _AROUND_CLICK_MM = 2.0, 3.0, (200, 130, 120)
_TOLERANCE_HU, _AIR_TOLERANCE_HU, _FOREIGN_HU = 15, 30, 80
# The cavity is what a ball fills that fits between no two ribs.
_BONE_FROM_HU, _BALL_MM, _WALL_COST, _SOFT_TISSUE_HU = 130, 28.0, 20, (-30, 80)
_OUTLINE_SMOOTHING_CELLS = 0.4
# A finding ends where its volume rises by less than this power of the reach.
_STALLED_POWER, _SHORTEST_GUESS, _LONGEST_GUESS = 0.45, 20, 300

_CROSS, _SQUARE = (cv2.getStructuringElement(s, (3, 3)) for s in (cv2.MORPH_CROSS, cv2.MORPH_RECT))


@dataclass(frozen=True, eq=False)
class Growth:
    """`log_cost` is that of the way to each cell of a coarse grid over `allowed`'s box."""

    allowed: Selection
    log_cost: Array
    voxel: tuple[int, ...]

    @classmethod
    def of(cls, ct: CTVolume, codes: Array, voxel: tuple[int, ...], finding: Finding) -> "Growth":
        spacing_mm, in_lung = np.array(ct.geometry.spacing_mm), bool(LOBE[codes[voxel]])
        if within_lung := finding == "opacity" and in_lung:
            members, cell_mm = np.equal(SIDE, SIDE[codes[voxel]]), _LUNG_CELL_MM
            box = box_of_members(codes, members)
        else:
            members, cell_mm = LOBE > 0, _CAVITY_CELL_MM
            box = box_around(np.array([voxel]), _AROUND_CLICK_MM / spacing_mm, codes.shape)
        lung = relabelled(codes[box], members).view(bool)
        place = np.subtract(voxel, [side.start for side in box])
        if within_lung:
            allowed = lung
        elif finding == "pneumothorax":
            allowed = ct.hu[box] < _FREE_AIR_BELOW_HU
        else:
            # A click on what is marked as lung says that the lung's outline is wrong there.
            allowed = (ct.hu[box] >= AERATED_BELOW_HU) & (in_lung | ~lung)
            if finding == "opacity" and not PLEURA[codes[voxel]]:
                allowed &= relabelled(codes[box], PLEURA) == 0
        if not allowed[tuple(place)]:
            raise InputError(_NOT_THERE[finding])

        shape = tuple(np.ceil(spacing_mm * lung.shape / cell_mm).astype(int).tolist())
        cell = tuple(((place + 0.5) / lung.shape * shape).astype(int))
        hu, passable = resized(ct.hu[box], shape), resized(allowed, shape) > 0.5
        passable[cell] = True
        if within_lung:
            cost = _opacity_cost(hu, passable, cell)
        elif finding == "pneumothorax":
            cost = _unlikeness_cost(hu, passable, passable, cell, _AIR_TOLERANCE_HU)
        else:
            cost = _unlikeness_cost(hu, passable, ~box_maximum(hu < -500, 3), cell, _TOLERANCE_HU)
            beyond_mm = _beyond_cavity_mm(hu, resized(lung, shape) > 0.5)
            cost[beyond_mm > beyond_mm[cell]] *= _WALL_COST
        cost = np.where(passable, cost * np.float32(cell_mm), np.float32(_BEYOND))
        log_cost = np.log(_geodesic_distance(cost, cell).clip(cell_mm / 2, _BEYOND))
        smoothed = _mean_near(log_cost, passable, _OUTLINE_SMOOTHING_CELLS, np.log(_BEYOND))
        return cls(Selection(box, allowed), smoothed, tuple(place))

    @property
    def likeliest_reach(self) -> int:
        """The first at which the growth stalls, or else the one at which it is slowest."""
        limits = np.log(REACHES[REACHES <= _LONGEST_GUESS])
        cells = np.histogram(self.log_cost, [-np.inf, *limits])[0].cumsum()
        powers = np.gradient(np.log(cells + 1), limits)
        powers[limits < np.log(_SHORTEST_GUESS)] = np.inf
        stalled = np.flatnonzero(powers < _STALLED_POWER)
        return int(stalled[0] if len(stalled) else powers.argmin())

    def within(self, reach: int) -> Selection:
        """The voxels within one of `REACHES`. The clicked one always is."""
        limit, shape = np.log(REACHES[reach]), self.allowed.inside.shape
        reached = self.log_cost <= max(limit, self.log_cost.min())
        ends = np.transpose([(side.start - 1, side.stop + 1) for side in bounding_box(reached)])
        corners = np.vstack([ends * shape / reached.shape, self.voxel])
        part: Box = box_around(corners, np.zeros(3), shape)
        inside = (interpolated(self.log_cost, shape, part) <= limit) & self.allowed.inside[part]
        inside[tuple(np.subtract(self.voxel, [side.start for side in part]))] = True
        sides = zip(self.allowed.box, part, strict=True)
        box = tuple(slice(a.start + b.start, a.start + b.stop) for a, b in sides)
        return Selection(box, inside)


_NOT_THERE = {
    "opacity": "Click inside the lung, or on a solid mass. Brush in aerated lung that is missing.",
    "effusion": "There is air at that point. Click in the middle of the fluid.",
    "pneumothorax": "There is no air at that point. Click in the middle of the free air.",
}


def _mean_near(values: Array, weights: Array, sigma: float, otherwise: float = 0) -> Array:
    """A blur that takes values only where they have weight."""
    trace = np.float32(1e-5)
    total = blurred(values * weights, sigma) + trace * np.float32(otherwise)
    return total / (blurred(weights, sigma) + trace)


def _around(cell: tuple[int, ...]) -> Box:
    return tuple(slice(max(index - 1, 0), index + 2) for index in cell)


def _opacity_cost(hu: Array, lung: Array, cell: tuple[int, ...]) -> Array:
    # The lung's outermost cells are partly chest wall, and would lead along it.
    core, hu = box_minimum(lung, 3), np.minimum(hu, AERATED_BELOW_HU)
    weights = core + np.float32(0.01) * lung
    hu = np.where(core, hu, _mean_near(hu, weights, 1))
    without_vessels = box_maximum(box_minimum(hu, 3), 3)
    density = _mean_near(without_vessels, weights, _OPACITY_SMOOTHING_MM / _LUNG_CELL_MM)
    clear, usual = np.percentile(density[lung], _CLEAR_PERCENTILES).tolist()
    surroundings = _mean_near(density, lung, _SURROUNDINGS_MM / _LUNG_CELL_MM)
    excess = density - clear - _SURROUNDINGS_SHARE * (surroundings - usual)
    clicked = max(float(excess[_around(cell)].mean()), _LEAST_EXCESS_HU)
    return (excess / clicked).clip(0.05, 1) ** -_OPACITY_POWER * (np.float32(2) - core)


def _unlikeness_cost(
    hu: Array, passable: Array, telling: Array, cell: tuple[int, ...], tolerance_hu: float
) -> Array:
    """By the spread about the clicked density, beyond its noise. Only `telling` cells count."""
    clicked = np.median(hu[_around(cell)][passable[_around(cell)]])
    weights = passable * (telling + np.float32(0.001))
    squares = np.minimum(np.abs(hu - clicked), _FOREIGN_HU * tolerance_hu / _TOLERANCE_HU) ** 2
    spread = np.sqrt(_mean_near(squares, weights, _FLUID_SMOOTHING_MM / _CAVITY_CELL_MM))
    return 1 + ((spread - spread[cell] / 2).clip(0) / tolerance_hu) ** 2


def _beyond_cavity_mm(hu: Array, lung: Array) -> Array:
    """How far each cell lies outside the rib cage."""
    every, step_mm = np.s_[::2, ::2, ::2], 2 * _CAVITY_CELL_MM
    bone = box_maximum((hu > _BONE_FROM_HU) & ~lung, 2)[every]
    low, high = _SOFT_TISSUE_HU
    centres = lung[every] | ((low < hu[every]) & (hu[every] < high))
    if bone.any():
        centres &= ndimage.distance_transform_edt(~bone, step_mm) > _BALL_MM
    if not centres.any():
        return np.zeros_like(hu)
    from_centres_mm = ndimage.distance_transform_edt(~centres, step_mm).astype(np.float32)
    return (interpolated(from_centres_mm, hu.shape) - _BALL_MM).clip(0)


def _geodesic_distance(cost: Array, start: tuple[int, ...]) -> Array:
    """By sweeping to and fro along each axis, twice, which follows all but very winding paths."""
    distance = np.full(cost.shape, np.float32(1e9))
    distance[start] = 0
    for _ in range(2 * cost.ndim):
        for way in (np.s_[:], np.s_[::-1]):
            planes = distance[way]
            for last, plane, step in zip(planes, planes[1:], cost[way][1:], strict=False):
                for nearest, length in (
                    (last, 1),
                    (cv2.erode(last, _CROSS), 2**0.5),
                    (cv2.erode(last, _SQUARE), 3**0.5),
                ):
                    np.minimum(plane, cv2.scaleAdd(step, length, nearest), out=plane)
        distance, cost = (np.ascontiguousarray(np.moveaxis(a, 0, -1)) for a in (distance, cost))
    return distance
