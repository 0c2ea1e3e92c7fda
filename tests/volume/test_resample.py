import numpy as np
import pytest
import SimpleITK
from phantom import rearranged
from scipy import ndimage
from scipy.spatial.transform import Rotation

from pneumoct import CTVolume, Geometry, LabelMap
from pneumoct.volume.resample import (
    OUTSIDE_HU,
    halved,
    interpolated,
    resample,
    resized,
    sampled,
    transformed_indices,
)


def random_grid(rng):
    steps = Rotation.from_rotvec(rng.normal(size=3)).as_matrix() * rng.uniform(1, 3, (3, 1))
    shape = rng.integers(8, 14, 3)
    return Geometry.from_steps(shape, steps, rng.normal(size=3) - shape @ steps / 2)


def as_itk(array, geometry):
    image = SimpleITK.GetImageFromArray(array)
    image.SetSpacing(np.linalg.norm(geometry.steps_mm, axis=1)[::-1].tolist())
    image.SetDirection(geometry.directions[::-1].T.ravel().tolist())
    image.SetOrigin(geometry.origin_mm.tolist())
    return image


@pytest.mark.parametrize("seed", range(5))
def test_oblique_grids_agree_with_itk(seed):
    rng = np.random.default_rng(seed)
    source, target = random_grid(rng), random_grid(rng).to_canonical()

    def by_itk(array, method, outside):
        images = as_itk(array, source), as_itk(np.zeros(target.shape), target)
        moved = SimpleITK.Resample(*images, SimpleITK.Transform(), method, outside)
        return SimpleITK.GetArrayFromImage(moved)

    hu, labels = rng.normal(0, 300, source.shape), rng.integers(1, 6, source.shape, np.uint8)
    np.testing.assert_allclose(
        resample(CTVolume.from_array(hu, source), target).hu,
        by_itk(hu, SimpleITK.sitkLinear, OUTSIDE_HU),
        atol=0.01,
    )
    moved = resample(LabelMap(labels, source), target).labels
    np.testing.assert_array_equal(moved, by_itk(labels, SimpleITK.sitkNearestNeighbor, 0))
    assert 0 < np.count_nonzero(moved) < moved.size


def test_another_axis_order_loses_nothing(phantom):
    expected, grid = rearranged(phantom.lobes, phantom.geometry, (1, 2, 0), (1,))
    moved = resample(LabelMap(phantom.lobes, phantom.geometry, names={1: "LUL"}), grid)
    np.testing.assert_array_equal(moved.labels, expected)
    assert moved.names == {1: "LUL"}


@pytest.mark.parametrize("seed", range(3))
def test_sampling_agrees_with_scipy(seed):
    """The volume has more rows in all than OpenCV takes at once."""
    rng = np.random.default_rng(seed)
    volume = rng.random((90, 400, 5), np.float32)
    positions = (rng.uniform(-0.1, 1.1, (2, 6, 7, 3)) * volume.shape).astype(np.float32)
    positions = np.moveaxis(positions, -1, 0)
    expected = ndimage.map_coordinates(volume, positions, order=1, mode="nearest")
    np.testing.assert_allclose(sampled(volume, positions), expected, atol=0.03)


@pytest.mark.parametrize("seed", range(5))
def test_all_ways_of_resampling_put_a_voxel_at_the_same_place(seed):
    """A ramp in the patient's space, which linear interpolation and averaging both keep."""
    rng = np.random.default_rng(seed)
    grid = Geometry.from_spacing(tuple(2 * rng.integers(4, 9, 3)), tuple(rng.uniform(0.5, 3, 3)))
    slope = rng.uniform(-1, 1, 3)

    def ramp(on):
        return (on.to_patient(np.moveaxis(np.indices(on.shape), 0, -1)) @ slope).astype("f4")

    half = grid.resized(tuple(size // 2 for size in grid.shape))
    positions = transformed_indices(half.index_map(grid), *map(np.arange, half.shape))
    for found in (
        resample(CTVolume.from_array(ramp(grid), grid), half).hu,
        resized(ramp(grid), half.shape),
        interpolated(ramp(grid), half.shape),
        halved(ramp(grid)),
        sampled(ramp(grid), positions),
    ):
        np.testing.assert_allclose(found, ramp(half), atol=1e-3)
