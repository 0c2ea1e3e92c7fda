"""The filters, pieces and nearest values against SciPy's, on random images and volumes."""

import numpy as np
import pytest
from scipy import ndimage

from pneumoct.volume import components, filters
from pneumoct.volume.resample import values_at

SEEDS = range(24)


def random_mask(seed):
    """Two or three axes, some of one voxel, from empty to full, in any memory order."""
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 5, 9, 14], 2 + seed % 2, p=[0.1, 0.1, 0.2, 0.3, 0.3])
    return (rng.random(shape) < (0, 0.2, 0.35, 0.55, 0.8, 1)[seed // 2 % 6]).T, rng


def neighbours(mask, corners=False, in_plane=False):
    structure = ndimage.generate_binary_structure(mask.ndim, mask.ndim if corners else 1)
    structure[[0, 2]] &= not in_plane
    return structure


@pytest.mark.parametrize("seed", SEEDS)
def test_pieces(seed):
    mask, _ = random_mask(seed)
    for corners in (False, True):
        for in_plane in (True, False) if mask.ndim == 3 else (False,):
            expected, count = ndimage.label(mask, neighbours(mask, corners, in_plane))
            pieces, found = components.labelled(mask, corners=corners, in_plane=in_plane)
            assert found == count
            assert np.array_equal(pieces, expected)
        assert components.piece_boxes(pieces) == ndimage.find_objects(expected)
        sizes = np.bincount(expected[mask], minlength=1)
        kept = components.large_pieces(mask, voxels=2, share_of_largest=0.3, corners=corners)
        assert np.array_equal(kept, (sizes >= max(2, 0.3 * sizes.max()))[expected])
    assert np.array_equal(components.without_holes(mask), ndimage.binary_fill_holes(mask))


@pytest.mark.parametrize("seed", SEEDS)
def test_morphology(seed):
    mask, rng = random_mask(seed)
    within, before = rng.random(mask.shape) < 0.5, mask.copy()
    for in_plane in (False, True):
        cross = neighbours(mask, in_plane=in_plane)
        wider = filters.grown(mask, 2, in_plane=in_plane, within=within)
        assert np.array_equal(wider, ndimage.binary_dilation(mask, cross, 2, within))
        narrower = filters.shrunk(mask, 2, in_plane=in_plane)
        assert np.array_equal(narrower, ndimage.binary_erosion(mask, cross, 2))
    size = rng.integers(1, 4, mask.ndim)
    opened = filters.box_opened(mask, size)
    assert np.array_equal(opened, ndimage.binary_opening(mask, np.ones(size)))
    for values in (mask, rng.normal(size=mask.shape)):
        highest, lowest = filters.box_maximum(values, size), filters.box_minimum(values, size)
        assert highest.dtype == lowest.dtype == values.dtype
        assert np.array_equal(highest, ndimage.maximum_filter(values, size))
        assert np.array_equal(lowest, ndimage.minimum_filter(values, size))
    assert np.array_equal(mask, before)


@pytest.mark.parametrize("seed", SEEDS)
def test_blurs_and_interpolation(seed):
    mask, rng = random_mask(seed)
    values, size = rng.normal(size=mask.shape), rng.integers(1, 4, mask.ndim)
    assert np.allclose(
        filters.box_mean(values, size), ndimage.uniform_filter(values, size), atol=1e-5
    )
    sigma = rng.choice([0, 0.8, 2], mask.ndim)
    expected = ndimage.gaussian_filter(values, sigma, mode="nearest", truncate=2.5)
    assert np.allclose(filters.blurred(values, sigma), expected, atol=1e-5)
    places = rng.uniform(-2, 15, (mask.ndim, 4, 3))
    expected = ndimage.map_coordinates(values, places, order=1, mode="nearest")
    assert np.allclose(values_at(values, places), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_nearest_values(seed):
    mask, rng = random_mask(seed)
    known = mask & (rng.random(mask.shape) < 0.1)
    known.flat[rng.integers(known.size)] = True
    spacing = rng.uniform(0.5, 3, mask.ndim)
    sources = components.nearest_values(np.arange(mask.size).reshape(mask.shape), known, spacing)
    offsets = np.subtract(np.unravel_index(sources, mask.shape), np.indices(mask.shape))
    distances = np.linalg.norm(np.moveaxis(offsets, 0, -1) * spacing, axis=-1)
    assert known.flat[sources].all()
    assert np.allclose(distances, ndimage.distance_transform_edt(~known, spacing))
