"""The steps around the slice network, with thresholds standing in for both networks."""

import numpy as np
import pytest

from pneumoct import Geometry
from pneumoct.segment.cavities import Cavities
from pneumoct.segment.lungs import find_contents
from pneumoct.segment.segmenter import Segmenter
from pneumoct.segment.working_grid import WorkingGrid, to_network_range


def by_threshold(batch):
    """Lung is under -300 HU, and a lesion is lung over -700."""
    centre, (low, high) = batch[:, 1], to_network_range(np.array([-700, -300]))
    return 8 * np.stack([centre < high, (centre < high) & (centre > low)], axis=1) - 4.0


def contents(hu, cavity, predict=by_threshold, *, fills=False):
    geometry = Geometry.from_spacing(hu.shape, (3, 1.5, 1.5))
    grid = WorkingGrid(geometry, tuple(slice(0, size) for size in hu.shape), hu.shape)
    never = np.full(hu.shape, -8, np.float32)
    leftness = np.indices(hu.shape, np.float32)[2] - hu.shape[2] / 2 + 0.5
    cavities = Cavities(cavity.astype(np.float32), leftness, never, never)
    return find_contents(Segmenter(predict, predict, fills, ""), cavities, lambda: never, grid, hu)


@pytest.fixture
def box():
    hu = np.zeros((16, 64, 64), np.float32)
    hu[5:14, 8:56, 8:56] = -850
    return hu, np.where(hu < 0, 2, -8)


def test_stray_air_and_blur_on_the_diaphragm_are_dropped_but_a_basal_focus_is_kept(box):
    hu, cavity = box
    hu[1, 10:14, 10:14] = -900
    hu[5, 12:22, 12:22] = hu[5:8, 40:48, 40:48] = -500
    found = contents(hu, cavity)
    assert np.bincount(found.lungs.ravel())[1:].tolist() == [9 * 48 * 24] * 2
    assert found.lesions.sum() == found.lesions[5:8, 40:48, 40:48].sum() == 3 * 64


def test_tissue_outside_the_cavities_is_never_lung(box):
    hu, cavity = box
    found = contents(hu, cavity, lambda batch: np.full_like(batch[:, :2], 4))
    np.testing.assert_array_equal(found.lungs > 0, cavity > 0)


def test_solid_tissue_in_the_lung_is_opacity_but_a_vessel_is_not(box):
    hu, cavity = box
    hu[6:12, 12:30, 12:30] = hu[6:12, 40:44, 34:54] = 40
    found = contents(hu, cavity, lambda batch: 0 * batch[:, :2] + [[[4]], [[-4]]])
    assert found.lungs[6:12, 40:44, 34:54].all()
    assert found.lesions[6:12, 12:30, 12:30].mean() > 0.85
    assert not found.lesions[:, 32:].any()


def test_mass_that_both_networks_miss_is_opacity_but_the_diaphragms_dome_is_not(box):
    hu, cavity = box
    hu[7:11, 12:30, 12:30] = hu[5:8, 34:52, 34:52] = 40
    found = contents(hu, cavity)
    assert found.lungs[7:11, 12:30, 12:30].all()
    assert found.lesions[7:11, 12:30, 12:30].mean() > 0.85
    assert not found.lungs[5:8, 34:52, 34:52].any()


def test_slices_far_from_the_cavities_are_not_computed():
    hu, shown = np.zeros((200, 16, 16), np.float32), []
    hu[90:123] = -900

    def predict(batch):
        shown.append(len(batch))
        return by_threshold(batch)

    found = contents(hu, np.where(hu < 0, 2, -8), predict)
    np.testing.assert_array_equal(found.lungs > 0, hu < 0)
    assert sum(shown) < 2 * 50


def test_contour_filling_closes_holes_only_where_it_is_asked_for(box):
    hu, cavity = box
    hu[:, 12:18, 12:18] = 40
    for fills in (False, True):
        assert contents(hu, cavity, fills=fills).lungs[5:14, 12:18, 12:18].all() == fills
