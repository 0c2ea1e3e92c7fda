"""The shipped networks and the checks, on the bundled chest, which no network was trained on."""

from dataclasses import replace

import numpy as np
import pytest
from phantom import as_nifti, codes, rearranged
from scan_changes import filled
from scipy import ndimage

from pneumoct import CTVolume, Geometry, InputError, analyze, read_ct
from pneumoct.analysis.rows import measurements
from pneumoct.demo.simulation import SAMPLE_CT
from pneumoct.errors import NoLungsError
from pneumoct.measure.overlap import dice
from pneumoct.segment.lungs import CavityContents
from pneumoct.volume.anatomy import SIDE_OF_LOBE
from pneumoct.volume.images import Acquisition


def scan(chest, hu, scale=1.0):
    return CTVolume.from_array(
        hu, Geometry.from_spacing(hu.shape, np.multiply(chest.geometry.spacing_mm, scale))
    )


def test_masks_are_found_and_nest(chest, chest_result):
    found = chest_result.segmentation
    assert min(dice(found.lungs == side, chest.lungs == side) for side in (1, 2)) > 0.95
    assert dice(found.lesions > 0, chest.lesions > 0) > 0.75
    np.testing.assert_array_equal(SIDE_OF_LOBE[found.lobes], found.lungs)
    assert not found.lesions[found.lungs == 0].any()
    assert codes(chest_result) == {"contrast", "thick_slices", "lobes_estimated"}


def test_trachea_stays_outside_the_lungs(chest, chest_result):
    upper = slice(len(chest.hu) * 3 // 4, -2)
    far = ~ndimage.binary_dilation(chest.lungs[upper] > 0, np.ones((1, 3, 3)), 3)
    air = (chest.hu[upper] < -900) & far
    assert (trachea := air[:, 60:-60, 100:-100].sum()) > 500
    # A threshold would take all of it. A few voxels leak where its wall is thinner than a pixel.
    assert np.count_nonzero(chest_result.segmentation.lungs[upper][air]) < 0.1 * trachea


def test_slab_of_a_supine_chest_is_not_turned():
    ct = read_ct(SAMPLE_CT)
    result = analyze(scan(ct, ct.hu[45:70]))
    assert result.segmentation.turn_degrees == 0


def test_measurements_do_not_depend_on_axis_order(chest, chest_result):
    result = analyze(as_nifti(*rearranged(chest.hu, chest.geometry, (2, 0, 1), (0, 2))))
    assert result.severity == chest_result.severity
    found, expected = (
        {name: value for name, value in measurements(each.document).items() if value is not None}
        for each in (result, chest_result)
    )
    assert found == pytest.approx(expected, rel=1e-5)
    assert result.aeration.to_features() == pytest.approx(
        chest_result.aeration.to_features(), rel=1e-5
    )


@pytest.mark.parametrize(
    ("axis", "fault", "true"), [(0, "upside down", "LPI"), (1, "back to front", "LAS")]
)
def test_header_that_contradicts_the_anatomy_is_refused(chest, chest_result, axis, fault, true):
    image = as_nifti(np.flip(chest.hu, axis), chest.geometry)
    with pytest.raises(InputError, match=f"{fault}.*`orientation` {true}"):
        analyze(image)
    result = analyze(read_ct(image, orientation=true))
    np.testing.assert_array_equal(
        result.masks["lobes"].labels, np.flip(chest_result.segmentation.lobes, axis)
    )
    assert result.masks["lobes"].geometry.matches(chest.geometry)


def test_confirmed_orientation_is_measured_with_a_warning(chest):
    ct = read_ct(as_nifti(chest.hu[::-1], chest.geometry), orientation="LPS")
    result = analyze(
        ct, lungs=chest.mask(chest.lungs[::-1]), lesions=chest.mask(chest.lesions[::-1])
    )
    assert "orientation_doubtful" in codes(result)


def test_header_that_calls_coronal_slices_axial_is_refused(chest):
    geometry = Geometry.from_spacing(
        chest.hu.swapaxes(0, 1).shape, np.take(chest.geometry.spacing_mm, (1, 0, 2))
    )
    with pytest.raises(InputError, match="coronal or sagittal"):
        analyze(CTVolume.from_array(chest.hu.swapaxes(0, 1), geometry))


@pytest.mark.parametrize("fill_hu", [0, -1024])
def test_scan_that_was_multiplied_by_its_lung_mask_is_refused(chest, fill_hu):
    masked = scan(chest, np.where(chest.lungs > 0, chest.hu, fill_hu))
    with pytest.raises(InputError, match="masked"):
        analyze(masked)


def test_masked_scan_is_measured_under_the_users_own_masks(chest):
    masked = CTVolume.from_array(chest.hu * (chest.lungs > 0), chest.geometry)
    result = analyze(masked, lobes=chest.mask(chest.lobes), lesions=chest.mask(chest.lesions))
    assert result.lungs.opacity_ml == pytest.approx(chest.lesions.sum() * chest.geometry.voxel_ml)
    assert not result.segmentation.pleura.any()


def test_mirrored_scan_is_not_silent(chest):
    assert "heart_on_right" in codes(analyze(scan(chest, chest.hu[..., ::-1])))


@pytest.mark.parametrize(
    "kind", ["noise", "air", "water", "no air spaces", "head", "soft-tissue window"]
)
def test_no_lungs_is_an_error_and_never_a_score(chest, kind):
    rng, shape = np.random.default_rng(0), (20, 160, 160)
    radius = np.linalg.norm(np.indices(shape).T * (7.5, 1.2, 1.2) - (75, 96, 96), axis=-1).T
    head = np.select([radius < 70, radius < 77, radius < 82], [35, 900, 40], -1000)
    head[6:10, 35:55, 62:98] = -1000
    ct = {
        "noise": lambda: scan(chest, rng.integers(-1024, 600, shape)),
        "air": lambda: scan(chest, np.full(shape, -1000)),
        "water": lambda: scan(chest, rng.normal(0, 20, shape)),
        "no air spaces": lambda: scan(chest, np.where(radius < 80, 40, -1000)),
        "head": lambda: scan(chest, head + rng.normal(0, 8, shape)),
        "soft-tissue window": lambda: scan(chest, chest.hu.clip(-160, 240)),
    }[kind]()
    with pytest.raises(NoLungsError, match="No lungs found"):
        analyze(ct)


def test_a_base_that_is_cut_off_is_noted(chest):
    result = analyze(scan(chest, chest.hu[8:]))
    assert "lungs_clipped" in codes(result)
    assert result.severity.score is not None


@pytest.mark.parametrize(
    "part", [np.s_[16:], np.s_[:22], np.s_[:, :, 95:-95]], ids=["base", "apex", "sides"]
)
def test_lungs_cut_off_give_no_score(chest, part):
    result = analyze(scan(chest, chest.hu[part]))
    assert result.severity.score is None
    assert "margin" in result.severity.withheld
    assert all(lobe.score is None for lobe in result.lobes.values())


def test_blank_slices_do_not_hide_that_the_lungs_are_cut_off(chest):
    padded = chest.hu.copy()
    padded[:16] = -1000
    assert analyze(scan(chest, padded)).severity.score is None


@pytest.mark.parametrize("lobe", [2, 3])
def test_wholly_consolidated_lobe_stays_in_the_mask(chest, lobe):
    found = analyze(filled(chest.ct, chest.lobes == lobe, chest.lungs, 40)).segmentation
    assert np.mean(found.lesions[chest.lobes == lobe] == 2) > 0.75


def test_failed_lung_mask_cannot_pass_as_a_measurement(chest, monkeypatch):
    nothing = np.zeros(chest.hu.shape, np.uint8)
    right_only = CavityContents(chest.lungs * (chest.lungs == 1), nothing > 0, nothing)
    monkeypatch.setattr("pneumoct.segment.inference.find_contents", lambda *_: right_only)
    result = analyze(chest.ct)
    assert result.severity.score is None
    assert "segmentation_implausible" in codes(result)


@pytest.mark.parametrize(
    ("code", "change"),
    [
        ("child", lambda ct: replace(ct, acquisition=Acquisition(age_years=9))),
        # The header counts where the blood's density leaves it open.
        ("contrast", lambda ct: replace(ct, hu=ct.hu + 42, acquisition=Acquisition(contrast=True))),
        ("metal", lambda ct: replace(ct, hu=np.where(ct.hu > 400, 3000, ct.hu))),
        ("expiration", lambda ct: replace(ct, acquisition=Acquisition(description="HRCT exp"))),
        (
            "expiration",
            lambda ct: replace(ct, hu=np.where(np.abs(ct.hu + 860) < 90, ct.hu + 150, ct.hu)),
        ),
        (
            "low_aeration_peak",
            lambda ct: replace(ct, hu=np.where(np.abs(ct.hu + 860) < 90, ct.hu - 110, ct.hu)),
        ),
    ],
)
def test_biasing_acquisitions_are_noted(phantom, code, change):
    assert code in codes(analyze(change(phantom.ct), **phantom.masks))


def test_small_chest_is_taken_for_a_child_unless_the_age_is_known(chest):
    small = scan(chest, chest.hu, 0.6)
    assert "child" in codes(analyze(small))
    masks = {
        "lobes": small.to_input_grid(chest.lobes),
        "lesions": small.to_input_grid(chest.lesions),
    }
    assert "lung_volume_unusual" in codes(
        analyze(replace(small, acquisition=Acquisition(age_years=50)), **masks)
    )


def test_odd_proportions_are_noted(phantom):
    lobes = phantom.lobes * ((phantom.lobes != 1) | (np.arange(36) > 27)[:, None, None])
    result = analyze(phantom.ct, **phantom.masks | {"lobes": phantom.mask(lobes)})
    assert {"lungs_asymmetric", "lobe_share_unusual"} <= codes(result)
