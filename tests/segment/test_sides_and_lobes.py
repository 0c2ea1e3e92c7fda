import numpy as np
import pytest
from scipy import ndimage

from pneumoct import Geometry
from pneumoct.measure.overlap import dice
from pneumoct.segment.lobes.placement import find_lobes
from pneumoct.segment.models import shipped_network
from pneumoct.segment.user_masks.sides import label_sides
from pneumoct.segment.working_grid import WorkingGrid
from pneumoct.volume.anatomy import SIDE_OF_LOBE


def sides_of(mask, hu, geometry):
    grid = WorkingGrid.around_body(hu, geometry)
    return label_sides(mask, grid, grid.from_source(hu))


def test_real_lungs_are_numbered_by_side(chest):
    assert (
        np.mean(
            (sides_of(chest.lungs > 0, chest.hu, chest.geometry) == chest.lungs)[chest.lungs > 0]
        )
        > 0.998
    )


@pytest.mark.parametrize("junction", [88, 100, 112])
def test_touching_lungs_are_parted_along_their_junction_line(junction):
    hu = np.full((20, 140, 200), 30)
    hu[:, 20:120, 20:180] = -880
    hu[:, 45:120, 82:118] = 30
    mask = hu < 0
    hu[:, 20:45, junction] = -600
    sides = sides_of(mask, hu, Geometry.from_spacing(hu.shape, (8, 1.5, 1.5)))
    assert (sides[:, 22:43, 20:junction] == 1).all()
    assert (sides[:, 22:43, junction + 1 : 180] == 2).all()


@pytest.mark.parametrize("side", [1, 2])
def test_single_lung_that_crosses_the_midline_stays_whole(chest, side):
    lung = np.roll(chest.lungs == side, 30 if side == 1 else -30, axis=2)
    hu = np.where(lung, -850, np.where(chest.lungs > 0, 30, chest.hu))
    assert np.unique(sides_of(lung, hu, chest.geometry)[lung]).tolist() == [side]


def test_lobes_resemble_those_of_a_scan_never_trained_on(chest):
    lobes = find_lobes(shipped_network("lobes"), chest.lungs, chest.geometry.spacing_mm).labels
    assert np.mean([dice(lobes == label, chest.lobes == label) for label in range(1, 6)]) > 0.8


@pytest.mark.parametrize("seed", range(4))
def test_every_lung_voxel_is_in_one_lobe_of_its_own_side(seed):
    rng = np.random.default_rng(seed)
    lungs = (ndimage.gaussian_filter(rng.normal(size=rng.integers(3, 50, 3)), 2) > 0).astype(
        np.uint8
    )
    lungs[..., : lungs.shape[2] * (seed % 3) // 2] *= 2
    lobes = find_lobes(shipped_network("lobes"), lungs, rng.uniform(0.5, 6, 3)).labels
    np.testing.assert_array_equal(SIDE_OF_LOBE[lobes], lungs)
