"""Mass, gas, tissue and emphysema, on two box-shaped lungs whose values are known."""

import cv2
import numpy as np
import pytest

from pneumoct import Geometry
from pneumoct.measure import noise
from pneumoct.measure.density import DensityCounts, MakeUp
from pneumoct.measure.distribution import Periphery
from pneumoct.measure.emphysema import FilteredCounts
from pneumoct.measure.regions import BOTH, Region
from pneumoct.measure.severity import OpacityCounts
from pneumoct.volume.anatomy import SIDE_OF_LOBE, Lobe

GEOMETRY = Geometry.from_spacing((8, 160, 280), (5.0, 0.8, 0.8))
LOBES = np.zeros(GEOMETRY.shape, np.uint8)
LOBES[:, 5:155, 5:130], LOBES[:, 5:80, 150:275], LOBES[:, 80:155, 150:275] = 3, 1, 2
ROWS, COLUMNS = np.ogrid[:160, :280]


def disc(row, column, radius):
    return np.hypot(ROWS - row, COLUMNS - column) < radius


def chest():
    """Lung at -860 HU, and in the left upper lobe holes 13 mm across. The rest is healthy."""
    hu = np.where(LOBES > 0, -860.0, 40.0)
    for row in (25, 55):
        for column in range(165, 270, 24):
            hu[:, disc(row, column, 8)] = -985
    return hu


def measured(hu, *lobes, mask=LOBES):
    region, periphery = Region(lobes=lobes), Periphery(SIDE_OF_LOBE[mask], GEOMETRY.spacing_mm)
    opacities = OpacityCounts.of(hu, mask, 0 * mask, GEOMETRY)
    return MakeUp(
        **DensityCounts.of(hu, mask, GEOMETRY.voxel_ml).make_up(region, opacities),
        **FilteredCounts.of(hu, mask, periphery, GEOMETRY.spacing_mm).figures(region),
    )


@pytest.mark.parametrize("kind", ["i2", "f4"])
def test_a_scan_without_noise_gives_plain_arithmetic(kind):
    hu = chest().astype(kind)
    hu[:, 100:120, 200:240] = 60
    left, left_hu = measured(hu, Lobe.LEFT_UPPER, Lobe.LEFT_LOWER), hu[SIDE_OF_LOBE[LOBES] == 2]
    assert left.mass_g == pytest.approx((left_hu / 1000 + 1).sum() * GEOMETRY.voxel_ml)
    assert left.gas_ml == pytest.approx((-left_hu[left_hu < 0] / 1000).sum() * GEOMETRY.voxel_ml)
    assert left.gas_ml + left.tissue_ml == pytest.approx(len(left_hu) * GEOMETRY.voxel_ml)
    assert left.emphysema_percent == pytest.approx(100 * np.mean(left_hu < -950))
    assert (left.perc15_hu, measured(hu, Lobe.LEFT_UPPER).perc15_hu) == (-860, -985)


def test_a_large_scan_is_sampled_for_the_filtered_figures(monkeypatch):
    thin_mm = (1.0, 0.8, 0.8)
    hu, periphery = chest(), Periphery(SIDE_OF_LOBE[LOBES], thin_mm)
    whole = FilteredCounts.of(hu, LOBES, periphery, thin_mm)
    monkeypatch.setattr("pneumoct.measure.emphysema._MOST_VOXELS", hu.size // 4)
    sampled = FilteredCounts.of(hu, LOBES, periphery, thin_mm)
    np.testing.assert_array_equal(4 * BOTH.total(sampled.histograms), BOTH.total(whole.histograms))


def test_blur_from_the_chest_wall_adds_mass_but_not_once_the_rim_is_corrected():
    hu = np.where(LOBES > 0, -860.0, 40.0)
    blurred = np.stack([cv2.GaussianBlur(plane, (0, 0), 2) for plane in hu])
    sharp, smooth = (measured(each, *Lobe) for each in (hu, blurred))
    assert smooth.mass_g > 1.1 * sharp.mass_g
    assert sharp.rim_corrected_mass_g == pytest.approx(sharp.mass_g)
    assert smooth.rim_corrected_mass_g == pytest.approx(sharp.mass_g, rel=0.01)


def test_a_solid_lobe_holds_no_gas_and_an_absent_one_nothing():
    solid = measured(np.full(GEOMETRY.shape, 45, "i2"), Lobe.RIGHT_UPPER)
    assert (solid.gas_ml, solid.emphysema_percent) == pytest.approx((0, 0), abs=1e-9)
    assert solid.mass_g == pytest.approx(1.045 * solid.tissue_ml)
    absent = measured(chest(), Lobe.RIGHT_MIDDLE)
    assert (absent.mass_g, absent.gas_ml, absent.perc15_hu) == (0, 0, None)


@pytest.mark.parametrize(("noise_hu", "grain_pixels"), [(30, 0), (60, 0), (100, 0), (60, 0.7)])
def test_noise_neither_makes_emphysema_nor_hides_it(noise_hu, grain_pixels):
    grain = np.random.default_rng(0).standard_normal(GEOMETRY.shape)
    if grain_pixels:
        grain = np.stack([cv2.GaussianBlur(plane, (0, 0), grain_pixels) for plane in grain])
    hu = np.rint(chest() + grain * noise_hu / grain.std()).clip(-1024).astype("i2")
    healthy, ill = measured(hu, Lobe.RIGHT_UPPER), measured(hu, Lobe.LEFT_UPPER)
    assert healthy.emphysema_percent < 0.1
    # Unfiltered, it would fall by the whole of the noise.
    assert healthy.perc15_hu == pytest.approx(-860, abs=25)
    # The filter takes a rim off each hole, and a wider one the more noise there is.
    kept = ill.emphysema_percent / (100 * np.mean(chest()[LOBES == 1] < -950))
    assert (0.9 if noise_hu == 30 else 0.65) < kept < 1.02
    assert noise.noise_hu(hu, LOBES, GEOMETRY.spacing_mm[2]) == pytest.approx(noise_hu, rel=0.15)


def test_a_trachea_in_the_lung_mask_is_no_emphysema():
    hu, mask = chest(), LOBES.copy()
    trachea = disc(20, 140, 8)
    hu[:, trachea], mask[:, trachea] = -1000, Lobe.RIGHT_UPPER
    assert measured(hu, Lobe.RIGHT_UPPER, mask=mask).emphysema_percent == 0


def test_airways_are_left_out_and_bullae_are_not():
    hu = chest()
    for column, radius in ((80, 9), (110, 4)):
        hu[:, disc(80, column, radius + 2)] = -300
        hu[:, disc(80, column, radius)] = -1000
    assert measured(hu, Lobe.RIGHT_UPPER).emphysema_percent == 0
    hu[:, disc(80, 17, 12)] = -300
    hu[:, bulla := disc(80, 17, 10)] = -1000
    assert measured(hu, Lobe.RIGHT_UPPER).emphysema_percent == pytest.approx(
        100 * bulla.sum() / (LOBES[0] == 3).sum(), rel=0.03
    )
