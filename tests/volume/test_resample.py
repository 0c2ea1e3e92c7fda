import numpy as np
import pytest
import SimpleITK
from phantom import rearranged
from scipy.spatial.transform import Rotation

from pneumoct import CTVolume, Geometry, LabelMap
from pneumoct.volume.resample import OUTSIDE_HU, resample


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
