"""Five lobes, in three steps.

One network guesses the fissures from the shape of each lung. A second moves them to where the
vessels, and any bronchi, put them. They are then fitted to the fissures that can be seen.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from pneumoct.notes import Note
from pneumoct.segment.lobes.fissures import Fissure, SagittalLung, fit_fissure
from pneumoct.segment.lobes.vessel_pattern import PATTERN_GRID, pattern_input, vessels_and_haze
from pneumoct.segment.models import shipped_network
from pneumoct.segment.slices import Predictor
from pneumoct.threads import in_threads
from pneumoct.volume.anatomy import Lobe, Side
from pneumoct.volume.geometry import Array, Box, blank_labels, box_of_label
from pneumoct.volume.resample import interpolated, interpolated_planes, resized

if TYPE_CHECKING:
    from pneumoct.segment.lobes.bronchi import BronchialTree

# Each lung's bounding box is stretched to this grid, the left one mirrored to look like a right.
LUNG_GRID = (40, 40, 32)
INPUT_CHANNELS = 7
_NO_FISSURE_LOGIT = 20.0
_TYPICAL_EXTENT_MM = np.array([240.0, 190.0, 135.0])


def to_lung_grid(boxed: Array, side: Side, grid: tuple[int, ...]) -> Array:
    return _mirrored(resized(boxed, grid).clip(0, 1), side)


def _mirrored(volume: Array, side: Side) -> Array:
    return volume[..., ::-1] if side is Side.LEFT else volume


def network_input(shares: Array, side: Side, extent_mm: Array) -> Array:
    """The lung's shape, three coordinates, its side, and the proportions that stretching hid."""
    coordinates = np.meshgrid(*(np.linspace(-1, 1, size) for size in LUNG_GRID), indexing="ij")
    stretch = np.log(extent_mm / _TYPICAL_EXTENT_MM)
    constants = (
        1.0 if side is Side.LEFT else -1.0,
        *(3 * (stretch[:2] - stretch[2]).clip(-0.5, 0.5)),
    )
    channels = [2 * shares - 1, *coordinates, *(np.full(LUNG_GRID, value) for value in constants)]
    return np.stack(channels).astype(np.float32)


def guess_by_shape(network: Predictor, shares: Array, side: Side, extent_mm: Array) -> Array:
    """Logits of lying below the oblique and the horizontal fissure, on the grid of `shares`."""
    logits = network(network_input(resized(shares, LUNG_GRID).clip(0, 1), side, extent_mm)[None])[0]
    if side is Side.LEFT:
        logits[1] = -_NO_FISSURE_LOGIT
    return np.stack([interpolated(field, shares.shape) for field in logits])


@dataclass(frozen=True, eq=False)
class FoundLobes:
    """Every lung voxel in one lobe of its own side, and how much of each fissure showed."""

    labels: Array
    seen_percent: dict[str, float]
    notes: tuple[Note, ...] = ()


def find_lobes(
    shape_network: Predictor,
    lungs: Array,
    spacing_mm: tuple[float, ...],
    hu: Array | None = None,
    tree: "BronchialTree | None" = None,
) -> FoundLobes:
    """Without `hu`, the shape alone decides."""
    lobes = blank_labels(lungs.shape)

    def divide(side: Side) -> _Lung | None:
        if not (box := box_of_label(lungs, side)):
            return None
        lung = _Lung(side, box, lungs[box] == side.value, spacing_mm, shape_network)
        if hu is not None:
            lung.fit(hu[box], tree)
        lung.paint(lobes[box])
        return lung

    # The matrices are small, and the two lungs already take a core each.
    with threadpool_limits(1, "blas"):
        found = [lung for lung in in_threads(divide, Side) if lung]
    seen_percent = {
        f"{lung.side.name.lower()}_{name}": round(100 * fissure.seen_share, 1)
        for lung in found
        for name, fissure in zip(("oblique", "horizontal"), lung.fissures, strict=False)
    }
    lengths_mm = {lobe: mm for lung in found for lobe, mm in lung.bronchi_mm.items()}
    return FoundLobes(lobes, seen_percent, tree.notes(lengths_mm) if tree else ())


class _Lung:
    """One lung's box, and its fissures as they are known so far."""

    def __init__(
        self, side: Side, box: Box, mask: Array, spacing_mm: tuple[float, ...], network: Predictor
    ) -> None:
        self.side, self.box, self.mask = side, box, mask
        self.extent_mm = np.multiply(mask.shape, spacing_mm)
        self.shares = to_lung_grid(mask, side, PATTERN_GRID)
        self.guess = guess_by_shape(network, self.shares, side, self.extent_mm)
        self.fissures = [Fissure(field, 0.0) for field in self._fields(self.guess)]
        self.bronchi_mm: dict[Lobe, float] = {}

    def _fields(self, logits: Array) -> Array:
        return _mirrored(logits, self.side)[: 2 if self.side is Side.RIGHT else 1]

    def fit(self, hu: Array, tree: "BronchialTree | None") -> None:
        image = SagittalLung(hu, self.mask, self.extent_mm)
        vessels, haze = vessels_and_haze(_mirrored(image.planes, self.side), self.shares)

        def by_trees(bronchi: Array) -> Array:
            pattern = pattern_input(self.shares, vessels, haze, self.guess, bronchi)
            return self._fields(shipped_network("fissures")(pattern[None])[0])

        fields = by_trees(np.zeros_like(self.guess))
        if tree:
            bronchi, self.bronchi_mm = tree.by_lobe(self.side, self.box, fields)
            fields = by_trees(_mirrored(bronchi, self.side))
        region = _mirrored(self.shares, self.side) > 0.3
        oblique = fit_fissure(fields[0], region, image, None)
        region &= oblique.field < 0
        self.fissures = [
            oblique,
            *(fit_fissure(field, region, image, oblique) for field in fields[1:]),
        ]

    def paint(self, lobes: Array) -> None:
        fields = [interpolated_planes(fissure.field, self.mask.shape) for fissure in self.fissures]
        upper = np.uint8(Lobe.LEFT_UPPER if self.side is Side.LEFT else Lobe.RIGHT_UPPER)
        for plane, inside, oblique, *horizontal in zip(lobes, self.mask, *fields, strict=True):
            # A lung's lobes are numbered downwards, and sums are much quicker than choices.
            lower = (oblique > 0).view(np.uint8)
            below_upper = sum(lower | (field > 0) for field in horizontal)
            np.copyto(plane, upper + lower + below_upper, where=inside)
