from functools import cache

import cv2
import numpy as np
import pytest
from scipy import stats

from pneumoct import Geometry
from pneumoct.measure.aeration import FEATURE_NAMES, REGIONS, measure_aeration
from pneumoct.measure.histogram import Subdivisions
from pneumoct.volume.anatomy import SIDE_OF_LOBE

# About half as many voxels as real lungs have on the 3 mm grid.
SHAPE = (40, 100, 400)
LUNGS = np.broadcast_to(np.repeat(np.uint8([1, 2]), 200), SHAPE)


@cache
def draws():
    rng = np.random.default_rng(0)
    return rng.random(SHAPE, np.float32), rng.standard_normal(SHAPE, np.float32)


def mixture(healthy_share, centre=-850, width=40, ill=(-400, 150), step_hu=1):
    """Voxels, and which of them were drawn from the healthy Gaussian."""
    chance, normal = draws()
    healthy = chance < healthy_share
    hu = np.where(healthy, centre + width * normal, ill[0] + ill[1] * normal)
    return np.rint(np.rint(hu / step_hu) * step_hu), healthy


def measured(hu, slice_mm=3.0):
    """Sorted along its rows, a mixture is an image without noise, and is fitted as it is."""
    grid = Geometry.from_spacing(SHAPE, (slice_mm, 1, 1))
    return measure_aeration(np.sort(hu), LUNGS, LUNGS, grid)


def true_percent(hu, healthy):
    return 100 * healthy[(hu >= -1020) & (hu < 180)].mean()


@pytest.mark.parametrize(
    ("share", "centre", "width"),
    [
        (0.9, -880, 30),
        (0.6, -850, 45),
        (0.25, -820, 40),
        (0.7, -940, 25),
        (0.7, -965, 25),
        (0.8, -980, 20),
    ],
)
@pytest.mark.parametrize("step_hu", [1, 6, 1500 / 255, 10])
def test_known_mixtures_are_recovered_whatever_the_step(share, centre, width, step_hu):
    hu, healthy = mixture(share, centre, width, step_hu=step_hu)
    both = measured(hu).regions["both_lungs"]
    assert both.method == "fit"
    assert both.wave_f_percent == pytest.approx(true_percent(hu, healthy), abs=1)
    assert both.peak.centre_hu == pytest.approx(centre, abs=2)


@pytest.mark.parametrize(
    ("floor", "centre", "width"), [(-1000, -900, 60), (-1024, -900, 70), (-1000, -960, 30)]
)
def test_floor_spike_does_not_capture_the_fit(floor, centre, width):
    hu, healthy = mixture(0.75, centre, width)
    both = measured(clipped := hu.clip(floor)).regions["both_lungs"]
    assert both.wave_f_percent == pytest.approx(true_percent(clipped, healthy), abs=1)
    assert both.ill[:8].sum() < 0.005 * both.counts.sum()


@pytest.mark.parametrize(
    "other", [lambda rng: -1000, lambda rng: rng.normal(-985, 9, SHAPE)], ids=["spike", "bulla"]
)
def test_air_beside_the_healthy_peak_is_not_taken_for_it(other):
    rng = np.random.default_rng(1)
    hu, healthy = mixture(0.7, -840, 35)
    air = rng.random(SHAPE) < 0.04
    hu = np.where(air, other(rng), hu)
    both = measured(hu).regions["both_lungs"]
    assert both.wave_f_percent == pytest.approx(true_percent(hu, healthy & ~air), abs=1)


@pytest.mark.parametrize("emphysema_share", [0.13, 0.35])
def test_wave_f_is_withheld_where_emphysema_makes_a_second_peak(emphysema_share):
    hu, _ = mixture(1 - emphysema_share, -890, 30, ill=(-980, 12))
    found = measured(hu)
    for region in (*found.regions.values(), *found.lobes.values()):
        figures = region.to_dict()
        assert [figures[key] for key in ("method", "wave_f_percent", "ill_mean_hu")] == [None] * 3
    assert found.regions["both_lungs"].wave_th_percent > 60


def test_region_without_a_peak_borrows_from_the_others():
    shares = np.full(SHAPE, 0.7)
    shares[:20, 50:] = 0.04
    hu, healthy = mixture(shares, ill=(-600, 90))
    regions = measured(hu).regions
    assert [regions[name].method for name in REGIONS] == ["fit"] * 4 + ["borrowed"]
    assert regions["lower_dorsal"].wave_f_percent == pytest.approx(
        100 * healthy[:20, 50:].mean(), abs=1
    )


def test_lung_with_no_healthy_peak_falls_back_on_the_threshold():
    hu, _ = mixture(0, ill=(-520, 140))
    aeration = measured(hu)
    assert {region.method for region in aeration.regions.values()} == {"threshold"}
    both = aeration.regions["both_lungs"]
    assert both.wave_f_percent == both.wave_th_percent
    assert both.wave_th_percent == pytest.approx(true_percent(hu, (hu >= -950) & (hu < -700)))


@pytest.mark.parametrize(("share", "centre", "width"), [(0.6, -850, 45), (0.75, -900, 70)])
def test_the_noise_filter_keeps_ill_voxels_apart_from_healthy_ones(share, centre, width):
    hu, healthy = (each[:12] for each in mixture(share, centre, width))
    lungs, grid = LUNGS[:12], Geometry.from_spacing(hu.shape, (3, 1, 1))
    both = measure_aeration(hu := hu.clip(-1024), lungs, lungs, grid).regions["both_lungs"]
    assert both.peak.width_hu < 35
    assert both.wave_f_percent == pytest.approx(true_percent(hu, healthy), abs=3)


def textured_lung(seed, median_hu):
    """Smooth lung that is denser at the back, with vessels, and ground glass in a corner."""
    rng = np.random.default_rng(seed)
    fields = rng.standard_normal((2, 12, *SHAPE[1:]), np.float32)
    texture, vessels = (
        np.stack([cv2.GaussianBlur(plane, (0, 0), 1.5) for plane in field]) for field in fields
    )
    density = np.exp(0.15 * texture / texture.std() + np.linspace(-0.15, 0.15, SHAPE[1])[:, None])
    hu = (median_hu + 1000) * density - 1000 + 500 * (vessels / vessels.std() - 1).clip(0, 1.8)
    hu[:, 70:, 300:] += 250
    return hu


@pytest.mark.parametrize(("median_hu", "floor_hu"), [(-870, -1024), (-930, -1000)])
@pytest.mark.parametrize("noise_hu", [50, 130])
def test_wave_f_holds_between_a_smooth_kernel_and_a_sharp_one(median_hu, floor_hu, noise_hu):
    hu = textured_lung(0, median_hu)
    grain = np.random.default_rng(1).standard_normal(hu.shape)
    grid, lungs = Geometry.from_spacing(hu.shape, (2, 1, 1)), LUNGS[: len(hu)]
    smooth, sharp = (
        measure_aeration(np.rint(hu + sd * grain).clip(floor_hu), lungs, lungs, grid).regions
        for sd in (10, noise_hu)
    )
    for name in REGIONS:
        # The kernel's effect that Berta et al. (2021) found.
        assert sharp[name].method == "fit"
        assert sharp[name].wave_f_percent == pytest.approx(smooth[name].wave_f_percent, abs=14)


@pytest.mark.parametrize("seed", range(12))
def test_the_whole_is_the_mean_of_its_parts(seed):
    rng, shape = np.random.default_rng(seed), (8, 60, 100)
    lobes = rng.integers(1, 6, (2, 3, 4), np.uint8).repeat(4, 0).repeat(20, 1).repeat(25, 2)
    centres, shares = rng.uniform(-960, -740, 6)[lobes], rng.uniform(0, 1, 6)[lobes]
    healthy = rng.normal(centres, rng.uniform(15, 120), shape)
    hu = np.where(rng.random(shape) < shares, healthy, rng.normal(-450, 150, shape))
    hu = np.rint(hu).clip(rng.choice([-1000, -1024]))
    found = measure_aeration(
        hu, SIDE_OF_LOBE[lobes], lobes, Geometry.from_spacing(shape, (2, 1, 1))
    )
    whole, *subdivisions = found.regions.values()
    for parts in (subdivisions, [lobe for lobe in found.lobes.values() if lobe.volume_ml]):
        np.testing.assert_allclose(sum(part.aerated for part in parts), whole.aerated)
        for name in ("wave_f_percent", "wave_th_percent"):
            values = [getattr(part, name) for part in parts]
            assert min(values) <= getattr(whole, name) <= max(values)


def test_statistics_and_bands_match_the_voxels():
    hu, healthy = mixture(0.6)
    found = measured(hu).to_dict()["both_lungs"]
    values = hu[(hu >= -1020) & (hu < 180)].astype(float)
    assert (found["mean_hu"], found["sd_hu"]) == pytest.approx(
        (values.mean(), values.std()), abs=0.1
    )
    assert (found["skewness"], found["kurtosis"]) == pytest.approx(
        (stats.skew(values), stats.kurtosis(values) + 3), abs=0.01
    )
    assert [found[f"p{p}_hu"] for p in (25, 50, 75, 90)] == pytest.approx(
        np.percentile(values, (25, 50, 75, 90)), abs=1
    )
    assert found["poorly_aerated_percent"] == pytest.approx(
        100 * np.mean((values >= -500) & (values < -100))
    )
    assert found["ill_p50_hu"] == pytest.approx(np.median(hu[~healthy]), abs=5)


def test_ratios_compare_well_aerated_volumes():
    hu = np.full(SHAPE, -850.0)
    hu[:20, 50:] = 0
    hu[20:, :25] = 0
    aeration = measured(hu)
    assert aeration.ratios == pytest.approx({"upper_lower_ratio": 1.5, "front_dorsal_ratio": 1.5})
    assert list(aeration.to_features()) == list(FEATURE_NAMES)
    assert len(FEATURE_NAMES) == 102


@pytest.mark.parametrize("slice_mm", [0.75, 2, 6])
def test_reslicing_keeps_volumes_and_smooth_densities(slice_mm):
    hu = np.broadcast_to(
        np.linspace(-940, -480, 40)[:, None, None] + np.linspace(-6, 6, 400), SHAPE
    )
    regions = measured(hu, slice_mm).to_dict()
    assert sum(regions[name]["volume_ml"] for name in REGIONS[1:]) == pytest.approx(1600 * slice_mm)
    assert regions["both_lungs"]["mean_hu"] == pytest.approx(-710, abs=1)
    assert regions["upper_front"]["mean_hu"] == pytest.approx(-592, abs=7)


def test_subdivisions_follow_the_volume_and_the_line_through_both_centroids():
    lungs = np.zeros((12, 60, 60), np.uint8)
    lungs[:, 10:21, 5:16], lungs[:4, 30:41, 45:56] = 1, 2
    lungs[4:, 35, 50] = 2
    parts = Subdivisions.of(lungs)
    assert parts.first_upper == 4
    for column, row in ((10, 15), (30, 25), (50, 35)):
        assert parts.dorsal[:, column].argmax() == row + 1
