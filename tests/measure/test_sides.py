import numpy as np
import pytest

from pneumoct import Geometry
from pneumoct.measure.kinds import high_opacity
from pneumoct.measure.severity import combined, measure_opacity
from pneumoct.measure.sides import pleural_volumes_ml
from pneumoct.volume.anatomy import SIDE_OF_LOBE


@pytest.mark.parametrize("seed", range(4))
def test_figures_of_a_lung_equal_plain_arithmetic(seed):
    rng = np.random.default_rng(seed)
    geometry = Geometry.from_spacing(shape := (6, 20, 30), rng.uniform(0.5, 3, 3))
    hu, lobes = rng.uniform(-1024, 300, shape), rng.integers(0, 6, shape, np.uint8)
    hu = np.rint(hu).astype("i2") if seed % 2 else hu
    lungs, lesions = SIDE_OF_LOBE[lobes], (lobes > 0) & (rng.random(shape) < 0.3)
    _, by_lobe = measure_opacity(hu, lobes, lesions.astype("u1"), geometry)
    figures = combined([by_lobe["left_upper"], by_lobe["left_lower"]])
    assert figures.mean_hu == pytest.approx(hu[lungs == 2].mean())
    dense = np.stack(
        [high_opacity(*planes, geometry.spacing_mm) for planes in zip(hu, lesions, strict=True)]
    )
    assert figures.high_opacity_percent == pytest.approx(100 * dense[lungs == 2].mean())
    assert figures.high_opacity_percent > figures.consolidation_percent == 0


@pytest.mark.parametrize("left_lung", ["whole", "collapsed", "gone"])
def test_fluid_counts_on_its_own_side_however_little_lung_is_left(left_lung):
    geometry = Geometry.from_spacing((40, 60, 100), (5.0, 3.0, 2.5))
    lungs, pleura = np.zeros((2, *geometry.shape), np.uint8)
    lungs[2:38, 10:50, 5:43], pleura[2:38, 7:10, 5:43], pleura[2:38, 7:53, 55:95] = 1, 2, 1
    kept = {"whole": np.s_[2:38, 7:45, 55:95], "collapsed": np.s_[22:28, 25:35, 55:63]}
    if left_lung in kept:
        lungs[kept[left_lung]], pleura[kept[left_lung]] = 2, 0
    fluid_ml, air_ml = (np.sum(pleura == kind) * geometry.voxel_ml for kind in (1, 2))
    np.testing.assert_allclose(
        pleural_volumes_ml(pleura, lungs, geometry)[1:, 1:], [[0, air_ml], [fluid_ml, 0]]
    )
