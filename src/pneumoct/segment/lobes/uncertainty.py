"""How the lobes' volumes and opacities would change if a fissure lay a little higher or lower."""

from collections.abc import Mapping
from itertools import product

import numpy as np

from pneumoct.segment.lobes.fissure_clicks import FISSURES
from pneumoct.volume.anatomy import SIDE_OF_LOBE, Lobe, Side
from pneumoct.volume.geometry import Array

# The standard error of a boundary where the fissure was seen, and where it was not.
SEEN_ERROR_MM, UNSEEN_ERROR_MM = 1.5, 6.0
_SAMPLE_MM, _MOST_LESION_VOXELS = 5.0, 30_000


def shifted_counts(
    lobes: Array, lesions: Array, spacing_mm: tuple[float, ...], seen_percent: Mapping[str, float]
) -> list[Array]:
    """For each lung, how its lobes' voxels and lesion voxels change as the fissures move.

    The axes are (shift, lobe, those two counts). A fissure that `seen_percent` lacks stays put.
    """
    strides = np.maximum(np.rint(np.divide(_SAMPLE_MM, spacing_mm)), 1).astype(int)
    sample = np.ascontiguousarray(lobes[tuple(np.s_[::stride] for stride in strides)])
    opaque = np.flatnonzero(lesions.astype(bool, copy=False))
    every = len(opaque) // _MOST_LESION_VOXELS + 1
    samples = (
        (np.argwhere(sample) * strides, int(strides.prod())),
        (np.column_stack(np.unravel_index(opaque[::every], lobes.shape)), every),
    )
    shifts = []
    for side in Side:
        steps = []
        for name, fissure in FISSURES.items():
            if fissure.side is side and name in seen_percent:
                above, below = fissure.above, fissure.below
                seen_mm = max(SEEN_ERROR_MM, spacing_mm[0] / 2)
                error_mm = np.interp(seen_percent[name], (0, 100), (UNSEEN_ERROR_MM, seen_mm))
                normal = _normal(sample, strides * spacing_mm, above, below)
                steps.append(((*above, below), below, error_mm * normal / spacing_mm))
        counts = [weight * _counts(lobes, voxels, side, steps) for voxels, weight in samples]
        shifts.append(np.stack(counts, axis=-1))
    return shifts


def _normal(sample: Array, spacing_mm: Array, above: tuple[Lobe, ...], below: Lobe) -> Array:
    """A fissure's mean direction upwards. It is zero where the lobes do not meet."""
    signs = np.zeros(len(Lobe) + 1, np.int8)
    signs[list(above)], signs[below] = 1, -1
    sides = signs[sample]
    rises = (np.diff(sides, axis=axis) for axis in range(3))
    areas = np.array([np.sum(rise == 2) - np.sum(rise == -2) for rise in rises]) / spacing_mm
    return areas / max(float(np.linalg.norm(areas)), 1e-9)


def _counts(
    lobes: Array, voxels: Array, side: Side, steps: list[tuple[tuple[Lobe, ...], Lobe, Array]]
) -> Array:
    """The change in each lobe's count, for every way of moving the fissures by their steps."""
    voxels = voxels[SIDE_OF_LOBE[lobes[tuple(voxels.T)]] == side]
    first = lobes[tuple(voxels.T)]
    # A step is seldom a whole number of slices, so each voxel rounds it in its own way.
    places = voxels + np.random.default_rng(0).random((len(voxels), 1))

    def labels_at(step: Array) -> Array:
        return lobes[tuple((places + step).astype(int).clip(0, np.subtract(lobes.shape, 1)).T)]

    beyond = [(first, labels_at(step), labels_at(-step)) for _, _, step in steps]
    counts = []
    for reached in product(*beyond):
        labels = first
        for (divided, below, _), there in zip(steps, reached, strict=True):
            crossed = (first == below) != (there == below)
            labels = np.where(
                crossed & np.isin(first, divided) & np.isin(there, divided), there, labels
            )
        counts.append(np.bincount(labels, minlength=len(Lobe) + 1))
    return np.array(counts) - counts[0]
