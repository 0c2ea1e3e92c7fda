"""Five lobes, estimated from the shape of each lung."""

import numpy as np

from pneumoct.segment.slices import Predictor
from pneumoct.volume.anatomy import Lobe, Side
from pneumoct.volume.geometry import Array, bounding_box
from pneumoct.volume.resample import average_slices, interpolated_planes, resize_planes

# Each lung's bounding box is stretched to this grid, the left one mirrored to look like a right.
LUNG_GRID = (40, 40, 32)
INPUT_CHANNELS = 7
_TYPICAL_EXTENT_MM = np.array([240.0, 190.0, 135.0])


def to_lung_grid(boxed: Array, side: Side) -> Array:
    shares = average_slices(resize_planes(boxed, LUNG_GRID[1:]), LUNG_GRID[0]).clip(0, 1)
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


def find_lobes(network: Predictor, lungs: Array, spacing_mm: tuple[float, ...]) -> Array:
    """Every lung voxel in one lobe of its own side.

    The network gives two logits: below the oblique fissure, and below the horizontal one.
    """
    lobes = np.zeros(lungs.shape, np.uint8)
    for side in Side:
        lung = lungs == side.value
        if not lung.any():
            continue
        box = bounding_box(lung)
        lung = lung[box]
        shape = network_input(to_lung_grid(lung, side), side, np.multiply(lung.shape, spacing_mm))
        logits = network(shape[None])[0]
        if side is Side.LEFT:
            logits = logits[..., ::-1]
            upper = middle = np.uint8(Lobe.LEFT_UPPER)
            lower = np.uint8(Lobe.LEFT_LOWER)
        else:
            upper, middle, lower = np.arange(Lobe.RIGHT_UPPER, Lobe.RIGHT_LOWER + 1, dtype=np.uint8)
        fissures = (interpolated_planes(field, lung.shape) for field in logits)
        for plane, inside, oblique, horizontal in zip(lobes[box], lung, *fissures, strict=True):
            labels = np.where(oblique > 0, lower, np.where(horizontal > 0, middle, upper))
            np.copyto(plane, labels, where=inside)
    return lobes
