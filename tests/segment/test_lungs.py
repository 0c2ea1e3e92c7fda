import numpy as np

from pneumoct import Geometry
from pneumoct.segment.lungs import find_lungs_and_lesions
from pneumoct.segment.segmenter import Segmenter
from pneumoct.segment.slices import predict_logits
from pneumoct.segment.working_grid import WorkingGrid, to_network_range


def by_threshold(batch):
    """Stands in for the network: lung is under -300 HU, and a lesion is lung over -700."""
    centre, (low, high) = batch[:, 1], to_network_range(np.array([-700, -300]))
    return 8 * np.stack([centre < high, (centre < high) & (centre > low)], axis=1) - 4.0


def test_stray_air_and_blur_on_the_diaphragm_are_dropped_but_a_basal_focus_is_kept():
    hu = np.zeros((16, 64, 64), np.float32)
    hu[5:14, 8:56, 8:56] = -850
    hu[1, 10:14, 10:14] = -900
    hu[5, 12:22, 12:22] = hu[5:8, 40:48, 40:48] = -500
    geometry = Geometry.from_spacing(hu.shape, (3, 1.5, 1.5))
    grid = WorkingGrid(geometry, tuple(slice(0, size) for size in hu.shape), hu.shape)
    lungs, lesions = find_lungs_and_lesions(Segmenter(by_threshold, False, ""), grid, hu)
    assert lungs.sum() == lungs[5:14, 8:56, 8:56].size
    assert lesions.sum() == lesions[5:8, 40:48, 40:48].sum() == 3 * 64


def test_slices_far_from_any_lung_are_not_computed():
    hu, shown = np.zeros((200, 16, 16), np.float32), []
    hu[90:120] = hu[121:123] = -900

    def predict(batch):
        shown.append(len(batch))
        return -batch[:, [1, 1]]

    lung, _ = predict_logits(predict, hu)
    np.testing.assert_array_equal(lung > 0, hu < 0)
    assert sum(shown) < 85


def test_contour_filling_closes_holes_only_where_it_is_asked_for():
    hu = np.zeros((4, 32, 32), np.float32)
    hu[:, 4:28, 4:28] = -850
    hu[:, 12:18, 12:18] = 40
    geometry = Geometry.from_spacing(hu.shape, (3, 1.5, 1.5))
    grid = WorkingGrid(geometry, tuple(slice(0, size) for size in hu.shape), hu.shape)
    for fills in (False, True):
        lungs, _ = find_lungs_and_lesions(Segmenter(by_threshold, fills, ""), grid, hu)
        assert lungs[:, 12:18, 12:18].all() == fills
