"""Which lobe each bronchus supplies.

A main bronchus goes on as a stem into the lowest lobe, and each branch that leaves the stem
supplies one lobe alone: first the upper, then on the right the middle, which leaves forwards. A
first division of the lung need only be roughly right for these to be named.
"""

import numpy as np
from scipy.special import expit

from pneumoct.measure.trees.airways import labels_around
from pneumoct.measure.trees.centre_lines import CentreLines
from pneumoct.notes import Code, Note
from pneumoct.segment.lobes.vessel_pattern import BRONCHUS_SIGNS, LOWER, MIDDLE, UPPER
from pneumoct.volume.anatomy import Lobe, Side
from pneumoct.volume.geometry import Array, Box, Geometry

_LOBES = {
    Side.RIGHT: {UPPER: Lobe.RIGHT_UPPER, MIDDLE: Lobe.RIGHT_MIDDLE, LOWER: Lobe.RIGHT_LOWER},
    Side.LEFT: {UPPER: Lobe.LEFT_UPPER, LOWER: Lobe.LEFT_LOWER},
}
# Less tree than this within the lung says nothing of a lobe.
_SHORTEST_MM = 12.0
# A branch can be a lobe's if the first division gives that lobe this share of it.
_PLAUSIBLE, _FORWARDS_MM = 0.15, 4.0
# An upper lobe may have two bronchi, but the second leaves the stem soon after the first.
_UPPER_WITHIN_MM = 12.0
# A lobe without bronchi stands out only where the usual lobe has this much, on thin slices.
_WELL_SEEN_MM, _THIN_UP_TO_MM = 150.0, 3.0


class BronchialTree:
    """The centre lines of the airways, on the grid of a supine patient's `lungs`."""

    def __init__(self, lines: CentreLines, lungs: Array, geometry: Geometry) -> None:
        self._lines, self._spacing_mm = lines, geometry.spacing_mm
        self._voxels = geometry.to_index(lines.places_mm)
        self._sides = labels_around(self._lines, lungs, geometry)

    def by_lobe(self, side: Side, box: Box, fields: Array) -> tuple[Array, dict[Lobe, float]]:
        """The signs of one lung's bronchi on the grid of `fields`, and each lobe's length of them.

        `fields` are the logits of a first division of the lung's `box`.
        """
        first, last = np.array([(along.start, along.stop) for along in box]).T
        grid = np.array(fields.shape[1:])
        cells = tuple(
            ((self._voxels + 0.5 - first) * grid // (last - first)).clip(0, grid - 1).astype(int).T
        )
        lower, *horizontal = (expit(field[cells]) for field in fields)
        middle = (1 - lower) * sum(horizontal)
        inside_mm = self._lines.steps_mm * self._lines.joins_trachea * (self._sides == side)
        votes_mm = np.array([0 * lower, 1 - lower - middle, middle, lower]) * inside_mm
        backs_mm = self._voxels[:, 1] * self._spacing_mm[1]
        lobes = _lobes_of_points(self._lines, votes_mm, backs_mm, has_middle=side is Side.RIGHT)
        lengths_mm = np.bincount(lobes, self._lines.steps_mm, LOWER + 1)
        lobes *= inside_mm > 0
        signs = np.zeros((2, *grid), np.float32)
        for field, of_lobe in zip(signs[: len(fields)], BRONCHUS_SIGNS, strict=False):
            field[tuple(along[lobes > 0] for along in cells)] = of_lobe[lobes[lobes > 0]]
        return signs, {lobe: float(lengths_mm[kind]) for kind, lobe in _LOBES[side].items()}

    def notes(self, lengths_mm: dict[Lobe, float]) -> tuple[Note, ...]:
        missing = [lobe.title_text.lower() for lobe, mm in lengths_mm.items() if not mm]
        well_seen = np.median(list(lengths_mm.values())) > _WELL_SEEN_MM
        if not (missing and well_seen and self._spacing_mm[0] <= _THIN_UP_TO_MM):
            return ()
        message = (
            f"No bronchus was found for the {' or the '.join(missing)}. It may be blocked. If a "
            "lobe was removed, say which with --removed, since the lung is now divided as if whole."
        )
        return (Note(Code.LOBAR_BRONCHUS_MISSING, message),)


def _lobes_of_points(
    lines: CentreLines, votes_mm: Array, backs_mm: Array, *, has_middle: bool
) -> Array:
    """`votes_mm` are by (lobe, point). A point whose lobe is in doubt gets 0."""
    beyond_mm = np.array([lines.beyond(votes) for votes in votes_mm])
    inside_mm, lobes = beyond_mm.sum(axis=0), np.zeros(len(lines), int)
    leads_mm = 2 * beyond_mm - inside_mm
    if not len(present := np.flatnonzero(leads_mm.max(axis=1, initial=0) > _SHORTEST_MM)):
        return lobes
    lowest, shares = present[-1], beyond_mm / inside_mm.clip(1e-6)
    stem = _stem(lines, int(leads_mm[lowest].argmax()), beyond_mm[lowest])
    mean_backs_mm = lines.beyond(backs_mm * lines.steps_mm) / lines.beyond(lines.steps_mm).clip(
        1e-6
    )
    upper_until_mm = np.inf
    for fork, along_mm in zip(stem, lines.steps_mm[stem].cumsum(), strict=True):
        for first in np.setdiff1d(np.flatnonzero(lines.parents == fork), stem):
            enters, after_upper = inside_mm[first] > _SHORTEST_MM, along_mm > upper_until_mm
            forwards = backs_mm[fork] - mean_backs_mm[first] > _FORWARDS_MM
            if enters and not after_upper and shares[UPPER, first] > _PLAUSIBLE:
                lobes[first] = UPPER
                upper_until_mm = min(upper_until_mm, along_mm + _UPPER_WITHIN_MM)
            elif has_middle and forwards and shares[LOWER, first] < 1 - _PLAUSIBLE:
                # Even a stub shows that the lobe is there, but another may yet be its bronchus.
                lobes[first], has_middle = MIDDLE * (enters or after_upper), not enters
            elif enters and shares[lowest, first] > _PLAUSIBLE:
                lobes[first] = lowest
    others = lines.parents[(lobes > 0) & (lobes != lowest)]
    lobes[stem[stem > others.max(initial=leads_mm[lowest].argmax())]] = lowest
    for point, parent in enumerate(lines.parents):
        if parent >= 0 and not lobes[point]:
            lobes[point] = lobes[parent]
    return lobes


def _stem(lines: CentreLines, through: int, beyond_mm: Array) -> Array:
    """The points from the trachea to a tip, by way of one point and then of the larger branches."""
    while len(children := np.flatnonzero(lines.parents == through)):
        through = int(children[beyond_mm[children].argmax()])
    return lines.path_to(through)
