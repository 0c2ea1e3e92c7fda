import numpy as np

from pneumoct import Geometry
from pneumoct.segment.lungs import find_lungs_and_lesions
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
    lungs, lesions = find_lungs_and_lesions(by_threshold, grid, hu)
    assert lungs.sum() == lungs[5:14, 8:56, 8:56].size
    assert lesions.sum() == lesions[5:8, 40:48, 40:48].sum() == 3 * 64
