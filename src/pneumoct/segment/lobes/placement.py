"""Five lobes, placed by the shape of each lung and fitted to the fissures that can be seen."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from pneumoct.segment.lobes.fissures import Fissure, SagittalLung, fit_fissure
from pneumoct.segment.slices import Predictor
from pneumoct.threads import in_threads
from pneumoct.volume.anatomy import SIDE_OF_LOBE, Lobe, Side
from pneumoct.volume.geometry import Array, Box, blank_labels, box_of_label
from pneumoct.volume.resample import interpolated_planes, resized

# Each lung's bounding box is stretched to this grid, the left one mirrored to look like a right.
LUNG_GRID = (40, 40, 32)
INPUT_CHANNELS = 7
_TYPICAL_EXTENT_MM = np.array([240.0, 190.0, 135.0])
# Of a lung's box, of which about a third is lung.
_SAMPLED_VOXELS, _SPARSE = 30_000, 3


def to_lung_grid(boxed: Array, side: Side) -> Array:
    shares = resized(boxed, LUNG_GRID).clip(0, 1)
    return shares[..., ::-1] if side is Side.LEFT else shares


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


@dataclass(frozen=True, eq=False)
class _DividedLung:
    side: Side
    box: Box
    oblique: Fissure
    horizontal: Fissure | None

    def labels(self, oblique: Array, horizontal: Array | None) -> Array:
        """From the two fields, or from the first alone on the left."""
        # A lung's lobes are numbered downwards, and sums are much quicker than choices.
        lower = (oblique > 0).view(np.uint8)
        if horizontal is None:
            return lower + np.uint8(Lobe.LEFT_UPPER)
        return lower + (lower | (horizontal > 0)) + np.uint8(Lobe.RIGHT_UPPER)

    def shifted_counts(self, lobes: Array, lesions: Array) -> Array:
        lobes, lesions = lobes[self.box], lesions[self.box]
        counts = []
        for counted, size in ((lobes, lobes.size), (lesions, _SPARSE * np.count_nonzero(lesions))):
            # Every voxel of a small lesion, and an even sample of anything larger.
            stride = max(1, round((size / _SAMPLED_VOXELS) ** (1 / 3)))
            sample = (np.s_[::stride],) * 3
            voxels = np.argwhere((counted[sample] > 0) & (SIDE_OF_LOBE[lobes[sample]] == self.side))
            cells = ((stride * voxels + 0.5) / lobes.shape * LUNG_GRID - 0.5).T
            horizontals = self.horizontal.fields_at(cells) if self.horizontal else [None]
            shifts = [
                np.bincount(self.labels(oblique, horizontal), minlength=len(Lobe) + 1)
                for oblique in self.oblique.fields_at(cells)
                for horizontal in horizontals
            ]
            counts.append(stride**3 * (shifts - shifts[0]))
        return np.stack(counts, axis=-1)


@dataclass(frozen=True, eq=False)
class FoundLobes:
    """Every lung voxel in one lobe of its own side."""

    labels: Array
    _lungs: list[_DividedLung]

    @property
    def seen_percent(self) -> dict[str, float]:
        """How much of each fissure showed in the image."""
        return {
            f"{lung.side.name.lower()}_{name}": round(100 * fissure.seen_share, 1)
            for lung in self._lungs
            for name, fissure in (("oblique", lung.oblique), ("horizontal", lung.horizontal))
            if fissure
        }

    def shifted_counts(self, lesions: Array) -> list[Array]:
        """For each lung, how its lobes' voxels and lesion voxels change as the fissures move.

        The axes are (shift, lobe, those two counts).
        """
        return in_threads(lambda lung: lung.shifted_counts(self.labels, lesions), self._lungs)


def find_lobes(
    network: Predictor, lungs: Array, spacing_mm: tuple[float, ...], hu: Array | None = None
) -> FoundLobes:
    """The network places the fissures by shape; with `hu`, they move to where they are seen."""
    lobes = blank_labels(lungs.shape)
    # The matrices are small, and the two lungs already take a core each.
    with threadpool_limits(1, "blas"):
        found = in_threads(partial(_divide_lung, network, lungs, spacing_mm, hu, lobes), Side)
    return FoundLobes(lobes, [lung for lung in found if lung])


def _divide_lung(
    network: Predictor,
    lungs: Array,
    spacing_mm: tuple[float, ...],
    hu: Array | None,
    lobes: Array,
    side: Side,
) -> _DividedLung | None:
    if not (box := box_of_label(lungs, side)):
        return None
    mask = lungs[box] == side.value
    extent_mm = np.multiply(mask.shape, spacing_mm)
    shares = to_lung_grid(mask, side)
    # Below the oblique fissure, and below the horizontal one.
    logits = network(network_input(shares, side, extent_mm)[None])[0]
    if side is Side.LEFT:
        logits, shares = logits[..., ::-1], shares[..., ::-1]
    image = None if hu is None else SagittalLung(hu[box], mask, extent_mm)
    oblique, horizontal = fit_fissure(logits[0], shares > 0.3, extent_mm, image, None), None
    if side is Side.RIGHT:
        region = (shares > 0.3) & (logits[0] < 0)
        horizontal = fit_fissure(logits[1], region, extent_mm, image, oblique)
    lung = _DividedLung(side, box, oblique, horizontal)
    fields = [
        interpolated_planes(fissure.field, mask.shape) if fissure else [None] * len(mask)
        for fissure in (oblique, horizontal)
    ]
    for plane, inside, *field_planes in zip(lobes[box], mask, *fields, strict=True):
        np.copyto(plane, lung.labels(*field_planes), where=inside)
    return lung
