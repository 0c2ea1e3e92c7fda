import numpy as np
import pytest
from scipy import ndimage
from synthetic_lungs import displaced, synthetic_image

import pneumoct
from pneumoct.demo.simulation import SAMPLE_LOBES
from pneumoct.measure.overlap import dice
from pneumoct.measure.severity import measure_opacity, total_severity, with_ranges
from pneumoct.measure.trees.centre_lines import CentreLines
from pneumoct.segment.lobes.bronchi import BronchialTree
from pneumoct.segment.lobes.placement import find_lobes
from pneumoct.segment.lobes.uncertainty import shifted_counts
from pneumoct.segment.models import shipped_network
from pneumoct.volume.anatomy import SIDE_OF_LOBE, Lobe, Side
from pneumoct.volume.geometry import bounding_box, reorient
from pneumoct.volume.resample import average_slices


@pytest.fixture(scope="module")
def true():
    """The bundled chest's lobes, and their spacing."""
    mask = pneumoct.read_mask(SAMPLE_LOBES)
    geometry = mask.geometry.to_canonical()
    labels = reorient(mask.labels, mask.geometry, geometry)
    return labels[bounding_box(labels, margin=2)], geometry.spacing_mm


def found(true, **image):
    lobes, spacing_mm = true
    hu = synthetic_image(lobes, spacing_mm, np.random.default_rng(0), **image) if image else None
    return find_lobes(shipped_network("lobes"), SIDE_OF_LOBE[lobes], spacing_mm, hu)


def test_boundaries_move_onto_visible_fissures(true):
    before, after = (
        min(dice(each.labels == lobe, true[0] == lobe) for lobe in range(1, 6))
        for each in (found(true), found(true, contrast_hu=60))
    )
    assert after > max(0.92, before + 0.03)


def test_gap_in_the_vessels_helps_but_does_not_count_as_seen(true):
    by_shape, by_gap = found(true), found(true, contrast_hu=0)
    assert set(by_gap.seen_percent.values()) == {0}
    assert np.sum(by_gap.labels != true[0]) < np.sum(by_shape.labels != true[0])


@pytest.mark.parametrize(("lung_hu", "noise_hu"), [(-860, 0), (-860, 40), (-300, 40), (20, 20)])
def test_an_image_without_any_sign_does_no_harm(true, lung_hu, noise_hu):
    lungs = SIDE_OF_LOBE[true[0]]
    hu = np.random.default_rng(0).normal(np.where(lungs > 0, lung_hu, 30), noise_hu)
    blank = find_lobes(shipped_network("lobes"), lungs, true[1], hu)
    assert set(blank.seen_percent.values()) == {0}
    assert mean_dice(blank, true[0]) > mean_dice(found(true), true[0]) - 0.02


def mean_dice(lobes, true):
    return np.mean([dice(lobes.labels == lobe, true == lobe) for lobe in range(1, 6)])


def test_a_sheet_far_from_the_guess_is_found_without_help_from_vessels(true):
    lobes, spacing_mm = true
    left = np.where(SIDE_OF_LOBE[lobes] == Side.LEFT, lobes, 0)
    # The fissure slides 65 mm towards the back.
    nearest = ndimage.distance_transform_edt(left == 0, return_distances=False, return_indices=True)
    rows = (np.arange(left.shape[1]) - round(65 / spacing_mm[1])).clip(0)
    moved = left[tuple(nearest)][:, rows] * (left > 0)
    hu = synthetic_image(moved, spacing_mm, np.random.default_rng(0), contrast_hu=80, gap=False)
    by_shape, fitted = (
        find_lobes(shipped_network("lobes"), SIDE_OF_LOBE[moved], spacing_mm, image).labels
        for image in (None, hu)
    )
    assert dice(by_shape == 2, moved == 2) < 0.75
    assert dice(fitted == 2, moved == 2) > 0.93


@pytest.fixture(scope="module")
def thin_scan(data):
    """A real scan with drawn lobes, which neither lobe network learnt from, at 5 mm."""
    ct = pneumoct.read_ct(data / "thin/lidc_0009/ct.nii.gz")
    lobes = ct.aligned(pneumoct.read_mask(data / "thin/lidc_0009/lobes.nii.gz"))
    box = bounding_box(lobes)
    hu, lobes = ct.hu[box], lobes[box][2::4]
    hu = average_slices(hu[: 4 * len(lobes)], len(lobes))
    return hu, lobes, (5.0, *ct.geometry.spacing_mm[1:])


@pytest.mark.parametrize("up_mm", [-45, 0, 45])
def test_real_vessels_lead_to_displaced_fissures_that_thick_slices_hide(thin_scan, up_mm):
    hu, lobes, spacing_mm = thin_scan
    hu, lungs, lobes = displaced(hu, SIDE_OF_LOBE[lobes], spacing_mm, up_mm, lobes)
    by_shape, fitted = (
        mean_dice(find_lobes(shipped_network("lobes"), lungs, spacing_mm, image), lobes)
        for image in (None, hu)
    )
    assert fitted > max(0.93, by_shape + 0.02)


def bronchial_tree(lobes, spacing_mm, without=None):
    """Straight tubes in the usual order, which end all over each lobe."""
    tree, rng = np.zeros(lobes.shape, bool), np.random.default_rng(0)

    def tube(start, end):
        tree[tuple(np.rint(np.linspace(start, end, 200)).astype(int).T)] = True
        return end

    middles = {lobe: np.argwhere(lobes == lobe).mean(axis=0) for lobe in Lobe}
    carina = (middles[Lobe.RIGHT_UPPER] + middles[Lobe.LEFT_UPPER]) / 2
    tube([len(lobes) - 1, *carina[1:]], carina)
    for side, order in ((Side.RIGHT, (3, 4, 5)), (Side.LEFT, (1, 2))):
        fork = carina
        for lobe in order:
            fork = tube(fork, fork + np.array([-20, 0, 14 * (2 * side - 3)]) / spacing_mm)
            if lobe != without:
                hub = tube(fork, middles[lobe])
                inner = np.argwhere(ndimage.binary_erosion(lobes == lobe, iterations=2))
                for end in rng.choice(inner, 8):
                    tube(hub, hub + 0.8 * (end - hub))
    return tree_of(ndimage.binary_dilation(tree), SIDE_OF_LOBE[lobes], spacing_mm)


def tree_of(airways, lungs, spacing_mm):
    geometry = pneumoct.Geometry.from_spacing(lungs.shape, spacing_mm)
    return BronchialTree(CentreLines.of(airways, geometry), lungs, geometry)


def test_bronchi_place_the_lobes_of_a_white_lung_and_tell_of_a_missing_one(true):
    lobes, spacing_mm = true
    hu = np.random.default_rng(0).normal(20, 20, lobes.shape)
    hu, lungs, lobes = displaced(hu, SIDE_OF_LOBE[lobes], spacing_mm, 35, lobes)
    plain, guided, without_middle = (
        find_lobes(shipped_network("lobes"), lungs, spacing_mm, hu, airways)
        for airways in (
            None,
            bronchial_tree(lobes, spacing_mm),
            bronchial_tree(lobes, spacing_mm, without=Lobe.RIGHT_MIDDLE),
        )
    )
    assert mean_dice(guided, lobes) > mean_dice(plain, lobes) + 0.005
    assert not guided.notes
    (note,) = without_middle.notes
    assert note.code == "lobar_bronchus_missing"
    assert "right middle" in note.message


def scored(lobes, lesions, spacing_mm):
    geometry = pneumoct.Geometry.from_spacing(lesions.shape, spacing_mm)
    _, by_lobe = measure_opacity(lesions, lobes.labels, lesions.view(np.uint8), geometry)
    shifts = shifted_counts(lobes.labels, lesions, spacing_mm, lobes.seen_percent)
    shifts_ml = [counts * geometry.voxel_ml for counts in shifts]
    return with_ranges(total_severity(by_lobe), by_lobe, shifts_ml)


def test_only_an_opacity_near_an_unseen_fissure_widens_the_score(true):
    by_shape, seen = found(true), found(true, contrast_hu=80, missing_share=0)

    def beside_the_fissure(lobes, from_mm, to_mm):
        away = ndimage.distance_transform_edt(lobes.labels != 1, true[1])
        return (lobes.labels == 2) & (away > from_mm) & (away < to_mm)

    total, by_lobe = scored(by_shape, beside_the_fissure(by_shape, 5, 12), true[1])
    assert by_lobe["left_upper"].score == 0 < by_lobe["left_upper"].score_range[1]
    assert total.score_range[0] <= total.score < total.score_range[1]
    for lobes, from_mm in ((by_shape, 25), (seen, 6)):
        _, by_lobe = scored(lobes, beside_the_fissure(lobes, from_mm, from_mm + 7), true[1])
        assert by_lobe["left_upper"].score_range == [0, 0]


@pytest.mark.parametrize("seed", range(6))
def test_any_lungs_get_lobes_and_a_range_that_holds_the_score(seed):
    rng = np.random.default_rng(seed)
    shape, spacing_mm = rng.integers(1 + seed * 6, 45, 3), rng.uniform(0.3, 1 + 1.5 * seed, 3)
    lungs = (ndimage.gaussian_filter(rng.normal(size=shape), 3) > -0.02).astype(np.uint8)
    lungs[..., shape[2] // 2 :] *= 2
    hu, airways = rng.normal(-800, 60, shape), rng.random(shape) < 0.02 * (seed % 3)
    tree = tree_of(airways, lungs, spacing_mm)
    lobes = find_lobes(shipped_network("lobes"), lungs, spacing_mm, hu, tree)
    np.testing.assert_array_equal(SIDE_OF_LOBE[lobes.labels], lungs)
    total, by_lobe = scored(lobes, (lungs > 0) & (rng.random(shape) < 0.05), spacing_mm)
    # The whole can move no further than its lobes do, and no lobe can leave the scale.
    ranges = np.array([each.score_range for each in by_lobe.values() if each.score is not None])
    assert ranges[:, 0].sum() <= total.score_range[0]
    assert total.score_range[1] <= ranges[:, 1].sum() <= total.maximum
    for shifts in shifted_counts(lobes.labels, 0 * lungs, spacing_mm, lobes.seen_percent):
        # Moving a boundary passes voxels from lobe to lobe, and neither makes nor loses any.
        assert not shifts.sum(axis=1).any()


def test_analyze_takes_a_users_lobe_model(chest, chest_result, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "lobes.csv").write_text(f"patient,lobes\na,{SAMPLE_LOBES}")
    settings = pneumoct.LobeSettings(steps=2, batch_size=2)
    model = pneumoct.train_lobes(tmp_path / "lobes.csv", tmp_path / "model", settings)
    found = pneumoct.analyze(chest.ct, lobe_model=tmp_path / "model").segmentation
    assert found.models["lobes"] == model.sha256 != chest_result.segmentation.models["lobes"]
    assert (found.lobes != chest_result.segmentation.lobes).any()
    np.testing.assert_array_equal(SIDE_OF_LOBE[found.lobes], chest_result.segmentation.lungs)
