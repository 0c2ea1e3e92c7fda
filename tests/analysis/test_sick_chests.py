"""White lungs, effusions and diffuse disease, made from the bundled chest. No network saw it."""

import numpy as np
import pytest
from phantom import codes, save_nifti
from scipy import ndimage
from sick_chests import SickChest

from pneumoct import InputError, analyze, read_ct, read_result
from pneumoct.demo.simulation import SAMPLE_CT
from pneumoct.measure.overlap import dice
from pneumoct.segment.qc.mass import LungWeight, diffuse_density_notes

# The most by which the affected share may fall, in points, when part of a lung is made denser.
DENSER_TOLERANCE = 1.0


@pytest.fixture(scope="module")
def healthy(chest):
    hu = read_ct(SAMPLE_CT).hu[::3].astype(np.float32)
    return SickChest(hu, chest.lungs, chest.geometry.spacing_mm)


def points(result, side):
    return sum(lobe.score for key, lobe in result.lobes.items() if key.startswith(side))


@pytest.mark.parametrize(("side", "name", "most"), [(1, "right", 15), (2, "left", 10)])
def test_white_lung_gets_all_its_points(healthy, side, name, most):
    result = analyze(healthy.white_lung(side))
    assert (points(result, name), result.severity.maximum) == (most, 25)
    assert dice(result.segmentation.lungs == side, healthy.lungs == side) > 0.8
    assert result.sides[name].consolidation_percent > 90


def test_two_white_lungs_score_near_the_maximum(healthy):
    assert analyze(healthy.white_lungs()).severity.score >= 24


def test_ground_glass_everywhere_is_told_from_expiration(healthy):
    assert analyze(healthy.ground_glass()).severity.score >= 24
    expired = analyze(healthy.breathed_out(0.7))
    assert expired.lungs.opacity_percent < 2
    assert expired.severity.score is not None


@pytest.mark.parametrize(
    ("hu", "litres", "opaque_share", "withheld"),
    [(-850, 6, 0, False), (-750, 3.5, 0, False), (-720, 4.5, 0, True), (-660, 1.8, 0.6, True)],
    ids=["inspiration", "expiration", "heavy but called clear", "light but called opaque"],
)
def test_weight_that_contradicts_the_opacity_withholds_the_score(
    hu, litres, opaque_share, withheld
):
    lungs = np.ones((10, 10, 10), bool)
    lesions = np.indices(lungs.shape)[0] < 10 * opaque_share
    lung_weight = LungWeight.of(np.full(lungs.shape, hu), lungs, lesions, litres)
    assert bool(diffuse_density_notes(lung_weight)) == withheld


def test_effusion_is_measured_and_is_neither_lung_nor_opacity(healthy):
    ct, fluid = healthy.effusion(2)
    result = analyze(ct)
    assert result.sides["left"].effusion_ml == pytest.approx(healthy.ml(fluid), rel=0.2)
    assert result.sides["right"].effusion_ml == 0
    assert np.mean(result.segmentation.lesions[fluid] > 0) < 0.05


def test_pneumothorax_is_measured_and_a_bulla_stays_lung(healthy):
    ct, air = healthy.pneumothorax(1)
    result = analyze(ct)
    assert result.sides["right"].pneumothorax_ml == pytest.approx(healthy.ml(air), rel=0.25)
    assert result.severity.score is not None
    assert "pneumothorax_suspected" in codes(result)
    assert any("A suspected pneumothorax measures" in line for line in result.findings)
    confirmed = analyze(ct, earlier=result, pleura=result.masks["pleura"])
    assert not any("suspected" in text for text in (*codes(confirmed), *confirmed.findings))
    depth_mm = ndimage.distance_transform_edt(healthy.lungs == 2, healthy.spacing_mm)
    bulla = ndimage.distance_transform_edt(depth_mm < depth_mm.max(), healthy.spacing_mm) < 25
    found = analyze(healthy.scan(np.where(bulla, -995, healthy.hu))).segmentation
    assert found.lungs[bulla].all()
    assert not found.pleura.any()


def test_patient_on_one_side_gets_the_supine_result(chest, chest_result, tmp_path):
    ct = SickChest.of(chest_result).rolled(90)
    result = analyze(ct)
    assert "turned_upright" in codes(result)
    assert result.severity == chest_result.severity
    turned_lobes = np.rot90(chest_result.segmentation.lobes, 1, (1, 2))
    np.testing.assert_array_equal(result.masks["lobes"].labels, turned_lobes)
    assert result.aeration.ratios == pytest.approx(chest_result.aeration.ratios)
    again = analyze(ct, earlier=result, lesions=result.masks["lesions"])
    assert again.aeration.ratios == pytest.approx(result.aeration.ratios)


def test_oblique_patient_gets_nearly_the_supine_result(chest_result):
    result = analyze(SickChest.of(chest_result).rolled(-50))
    for key, lobe in chest_result.lobes.items():
        assert result.lobes[key].volume_ml == pytest.approx(lobe.volume_ml, rel=0.2)
    assert result.lungs.opacity_percent == pytest.approx(
        chest_result.lungs.opacity_percent, abs=1.5
    )


def test_side_full_of_fluid_is_not_taken_for_a_removed_lung(healthy):
    ct = healthy.white_lung(2, hu=5)
    result = analyze(ct)
    # Either what is left of the lung is opaque, or none was found and there is no score.
    assert "lung_not_found" in codes(result) or points(result, "left") == 10
    stated = analyze(ct, earlier=result, removed="left_lung")
    assert (stated.severity.maximum, stated.lobes["left_upper"].score) == (15, None)
    assert stated.severity.score == points(stated, "right")
    with pytest.raises(InputError, match="right lung, but that side holds"):
        analyze(ct, earlier=result, removed="right_lung")


def test_stated_lobectomy_is_scored_on_four_lobes(chest, chest_result, run, tmp_path):
    scan = save_nifti(tmp_path / "scan.nii", chest.hu, chest.geometry)
    run("analyze", scan, "--removed", "Right upper", "-o", tmp_path / "out")
    result = read_result(tmp_path / "out")
    assert (result.severity.maximum, result.lobes["right_upper"].volume_ml) == (20, 0)
    assert result.lungs.volume_ml == pytest.approx(chest_result.lungs.volume_ml)
    assert analyze(chest.ct, earlier=result).severity.maximum == 20


@pytest.mark.parametrize("seed", range(5))
def test_denser_lung_never_lowers_the_affected_share(chest, chest_result, seed):
    """From a haze to solid tissue, in a ball of any size from a nodule to the whole chest."""
    rng, sick = np.random.default_rng(seed), SickChest.of(chest_result)
    inside = np.argwhere(sick.lungs)
    offsets = np.indices(sick.hu.shape, sparse=True)
    axes = zip(offsets, inside[rng.integers(len(inside))], sick.spacing_mm, strict=True)
    ball = sum(((axis - at) * mm) ** 2 for axis, at, mm in axes) < np.exp(rng.uniform(3, 5.6)) ** 2
    share = (0.08, 0.2, 0.5, 0.9, 1.0)[seed] * (ball & (sick.lungs > 0))
    result = analyze(sick.scan(sick.hu + share * np.maximum(40 - sick.hu, 0)))
    assert result.lungs.opacity_percent > chest_result.lungs.opacity_percent - DENSER_TOLERANCE
