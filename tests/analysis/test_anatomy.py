"""Masses, collapse, bullae, airways, fills and crops, in chests that no network was trained on."""

import numpy as np
import pytest
from phantom import codes
from scipy import ndimage
from sick_chests import SickChest

from pneumoct import analyze, read_ct
from pneumoct.demo.simulation import SAMPLE_CT
from pneumoct.segment.fill import without_zero_fill


@pytest.fixture(scope="module", params=["bundled", "normal_md002"])
def healthy_result(request):
    if request.param == "bundled":
        return analyze(SAMPLE_CT)
    return analyze(request.getfixturevalue("data") / f"unlabelled/{request.param}.nii.gz")


@pytest.fixture(scope="module")
def healthy(healthy_result):
    return SickChest.of(healthy_result)


def test_healthy_chest_is_clear(healthy_result):
    assert healthy_result.lungs.opacity_percent < 0.3
    assert not healthy_result.segmentation.pleura.any()
    assert "central_opacity" not in codes(healthy_result)


@pytest.mark.parametrize(
    ("paint", "least_found"),
    [
        (lambda chest: chest.hilar_mass(1), 0.85),
        (lambda chest: chest.hilar_mass(2, collapse=True), 0.75),
        (lambda chest: chest.collapsed_lobe(1, upper=True), 0.7),
        (lambda chest: chest.collapsed_lobe(2, upper=False), 0.6),
    ],
    ids=["hilar mass", "with collapse", "upper lobe", "lower lobe"],
)
def test_solid_lung_on_the_mediastinum_is_opacity_with_a_warning(healthy, paint, least_found):
    ct, solid = paint(healthy)
    result = analyze(ct)
    opaque = result.segmentation.lesions > 0
    assert opaque[solid].mean() > least_found
    assert healthy.ml(opaque & ~solid) < 0.3 * healthy.ml(solid)
    assert "central_opacity" in codes(result)


@pytest.mark.parametrize(("radius_mm", "wall_mm"), [(38, 1.5), (72, 0)], ids=["large", "giant"])
def test_bulla_at_the_base_is_lung(healthy, radius_mm, wall_mm):
    ct, bulla = healthy.bulla(2, radius_mm, wall_mm=wall_mm)
    found = analyze(ct).segmentation
    assert (found.lungs[bulla] > 0).mean() > 0.95
    assert not found.pleura.any()


def test_wide_thin_walled_trachea_is_no_lung(healthy):
    ct, lumen = healthy.wide_trachea()
    assert (analyze(ct).segmentation.lungs[lumen] > 0).mean() < 0.02


@pytest.mark.parametrize("side", [1, 2])
def test_effusion_adds_nothing_to_the_score_or_the_lungs(healthy, healthy_result, side):
    result = analyze(healthy.crescent_of_fluid(side)[0])
    assert result.severity.score <= healthy_result.severity.score
    near_lungs = ndimage.maximum_filter(healthy.lungs > 0, (7, 15, 15))
    assert not result.segmentation.lungs[~near_lungs].any()


def test_pneumothorax_is_followed_into_the_recesses(healthy):
    ct, air = healthy.pneumothorax(1)
    assert analyze(ct).sides["right"].pneumothorax_ml > 0.85 * healthy.ml(air)


def test_fill_of_zero_is_as_a_fill_of_air(healthy):
    zero, air = (analyze(healthy.registered(fill_hu)) for fill_hu in (0, -1024))
    assert not zero.segmentation.pleura.any()
    assert zero.lungs.volume_ml == pytest.approx(air.lungs.volume_ml, rel=0.002)
    assert (zero.severity, codes(zero)) == (air.severity, codes(air))


@pytest.mark.parametrize(("side", "margin_mm"), [(1, 0), (2, 25)])
def test_scan_of_one_lung_is_neither_turned_nor_a_child_nor_scored(healthy, side, margin_mm):
    result = analyze(healthy.one_lung(side, margin_mm))
    assert not {"turned_upright", "child"} & set(codes(result))
    assert result.severity.score is None


@pytest.mark.parametrize("seed", range(5))
def test_only_zeros_that_reach_the_edge_are_a_fill(seed):
    rng = np.random.default_rng(seed)
    hu = rng.normal(0, 6, (4, 60, 70)).round().astype(np.int16)
    hu[:, 25:35, 25:40] = 0
    assert without_zero_fill(hu) is hu
    hu[2, : (rows := rng.integers(1, 15))] = 0
    changed = without_zero_fill(hu) != hu
    assert changed[2, :rows].all()
    assert not changed[:, 20:].any()


@pytest.mark.parametrize(
    ("scan", "centre", "radii"),
    [
        ("unlabelled/lidc_0008.nii.gz", (42.5, 129, 190), (2, 7, 12)),
        ("labelled/lctsc_103/ct.nii.gz", (25.5, 145, 194), (1.2, 6, 5)),
    ],
    ids=["at the hilum", "on the diaphragm"],
)
def test_real_tumour_is_opacity(data, scan, centre, radii):
    ct = read_ct(data / scan)
    axes = zip(np.indices(ct.hu.shape, sparse=True), centre, radii, strict=True)
    tumour = (sum(((axis - at) / radius) ** 2 for axis, at, radius in axes) < 1) & (ct.hu > -150)
    result = analyze(ct)
    assert (result.segmentation.lesions[tumour] > 0).mean() > 0.8
    assert ("central_opacity" in codes(result)) == ("lidc" in scan)


@pytest.fixture(scope="module")
def normal(data):
    return SickChest.of(analyze(data / "unlabelled/normal_md002.nii.gz"))


def test_heavy_hazy_lungs_are_opaque_throughout(normal):
    result = analyze(normal.ground_glass(0.22))
    assert result.lungs.opacity_percent > 95
    assert "central_opacity" not in codes(result)


def test_sliver_of_the_other_lung_is_not_measured(healthy):
    assert analyze(healthy.one_lung(1, margin_mm=0)).sides["left"].volume_ml == 0


def test_airless_lung_beside_fluid_is_never_clear_lung(data):
    result = analyze(data / "unlabelled/covid_radiopaedia_75249.nii.gz")
    found = result.segmentation
    solid = ndimage.binary_opening((found.lungs > 0) & (result.ct.hu > -100), np.ones((1, 13, 13)))
    assert (found.lesions[solid] > 0).mean() > 0.98


def test_unfolded_aorta_is_no_mass(data):
    found = analyze(data / "unlabelled/covid_ricord_001012.nii.gz")
    solid = ndimage.binary_opening(found.ct.hu > -100, np.ones((1, 9, 9)))
    assert (solid & (found.segmentation.lungs == 2)).sum() * found.ct.geometry.voxel_ml < 25


def test_specks_are_no_effusion(data):
    assert not analyze(data / "unlabelled/lidc_0008.nii.gz").segmentation.pleura.any()
