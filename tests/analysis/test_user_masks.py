from dataclasses import replace

import nibabel
import numpy as np
import pytest
from phantom import as_nifti, codes, rearranged, save_nifti
from scipy import ndimage

from pneumoct import Geometry, InputError, LabelMap, analyze, read_result, write_result
from pneumoct.segment.lungs import CavityContents
from pneumoct.volume.geometry import bounding_box


@pytest.fixture(scope="module")
def expected(phantom):
    return analyze(phantom.ct, **phantom.masks)


def test_own_masks_are_measured_as_given_and_no_network_runs(phantom, expected):
    share = 100 * phantom.lesions[phantom.lobes == 5].mean()
    assert expected.lobes["right_lower"].ground_glass_percent == pytest.approx(share)
    assert (expected.severity.score, expected.severity.maximum) == (3, 25)
    assert expected.to_dict()["provenance"]["models"] == {}
    assert codes(expected) == {"user_mask", "thick_slices"}


def test_mask_flipped_with_its_affine_and_shifted_by_a_hair(phantom, expected):
    labels, geometry = rearranged(phantom.lobes, phantom.geometry, (2, 0, 1), (0, 1))
    moved = Geometry.from_steps(geometry.shape, geometry.steps_mm, geometry.origin_mm + 1e-5)
    result = analyze(phantom.ct, **phantom.masks | {"lobes": as_nifti(labels.astype("f4"), moved)})
    assert result.lobes == expected.lobes


@pytest.mark.parametrize("first", [10, 13])
def test_totalsegmentator_numbering_among_other_organs(phantom, expected, first):
    labels = np.where(phantom.lobes > 0, phantom.lobes + first - 1, 0)
    labels[0, :3], labels[1, :3], labels[2, :3] = 1, 5, 51
    assert (
        analyze(phantom.ct, **phantom.masks | {"lobes": phantom.mask(labels)}).lobes
        == expected.lobes
    )


@pytest.mark.parametrize("numbers", [[0, 1, 1], [0, 255, 255], [0, 1, 2], [0, 2, 1], [0, 3, 4]])
def test_lung_masks_in_any_numbering(phantom, numbers):
    result = analyze(
        phantom.ct,
        lungs=phantom.mask(np.take(numbers, phantom.lungs)),
        lesions=phantom.masks["lesions"],
    )
    np.testing.assert_array_equal(result.segmentation.lungs, phantom.lungs)
    assert "lobes_estimated" in codes(result)


@pytest.mark.parametrize(
    "numbers",
    [
        [0, 7, 8, 4, 5, 6],
        [0, 4, 5, 1, 2, 3],
        [0, 2, 2, 1, 1, 1],
        [0, 1, 1, 2, 2, 2],
        [0, 1, 1, 1, 1, 1],
    ],
)
def test_lobe_masks_in_an_unknown_numbering_are_refused(phantom, numbers):
    with pytest.raises(InputError, match="do not lie as lobes do"):
        analyze(phantom.ct, lobes=phantom.mask(np.take(numbers, phantom.lobes)))


def test_two_lobes_of_one_lung_are_not_taken_for_two_lungs(phantom):
    left = phantom.mask(phantom.lobes * (phantom.lobes < 3))
    result = analyze(phantom.ct, lungs=left, lesions=phantom.mask(0 * phantom.lesions))
    assert result.severity.maximum == 10


def test_lung_mask_that_lies_on_tissue_gives_no_score(phantom):
    solid = np.where(phantom.lobes > 0, 30, phantom.hu)
    assert (
        "lies on tissue"
        in analyze(as_nifti(solid, phantom.geometry), **phantom.masks).severity.withheld
    )


def test_lobes_are_completed_to_the_lung_mask(phantom):
    partial = phantom.lobes * (np.arange(36) < 29)[:, None, None]
    result = analyze(
        phantom.ct,
        **phantom.masks | {"lobes": phantom.mask(partial), "lungs": phantom.mask(phantom.lungs)},
    )
    np.testing.assert_array_equal(result.segmentation.lobes, phantom.lobes)
    assert "lobes_completed" in codes(result)


def test_missing_lobe_lowers_the_maximum(phantom):
    result = analyze(
        phantom.ct, **phantom.masks | {"lobes": phantom.mask(phantom.lobes * (phantom.lobes != 4))}
    )
    assert (result.severity.maximum, result.lobes["right_middle"].score) == (20, None)
    assert "lobe_missing" in codes(result)


def test_lesion_kinds_are_kept_and_strays_are_reported(phantom):
    lesions = 2 * phantom.lesions
    lesions[0, 0, :5] = 1
    given = phantom.mask(lesions.copy())
    result = analyze(phantom.ct, **phantom.masks | {"lesions": given})
    assert result.lungs.ground_glass_percent == 0 < result.lungs.consolidation_percent
    assert "lesions_outside_lungs" in codes(result)
    np.testing.assert_array_equal(given.labels, lesions)


def test_binary_lesion_mask_passed_in_is_not_altered(phantom):
    given = LabelMap(np.ones(phantom.hu.shape, bool), phantom.geometry)
    with pytest.raises(InputError, match="outside the lungs"):
        analyze(phantom.ct, **phantom.masks | {"lesions": given})
    assert given.labels.all()


@pytest.mark.parametrize("fault", ["shifted", "no geometry"])
def test_mask_on_another_grid_is_refused_with_both_grids(
    phantom, phantom_files, tmp_path, run, fault
):
    shifted = Geometry.from_steps(
        phantom.hu.shape, phantom.geometry.steps_mm, phantom.geometry.origin_mm + 2
    )
    path = save_nifti(
        tmp_path / "mask.nii",
        phantom.lungs,
        shifted if fault == "shifted" else phantom.geometry,
    )
    if fault == "no geometry":
        nibabel.Nifti1Image(phantom.lungs.T, None).to_filename(path)
    said = run("analyze", phantom_files[0], "--lungs", path, "-o", tmp_path / "out", status=1).err
    assert "scan: 64 x 52 x 36 voxels of 5.4 x 4.2 x 7 mm" in said
    assert "mask: 64 x 52 x 3" in said
    assert not (tmp_path / "out").exists()


def named(phantom, labels, *names):
    return replace(phantom.mask(labels), names=dict(enumerate(names, 1)))


def test_lungs_with_a_trachea_cropped_as_slicer_saves_them(phantom):
    labels = np.take([0, 4, 3], phantom.lungs)
    labels[25:, 20:24, 31:34] = 5
    box = bounding_box(labels)
    lungs = LabelMap(labels[box], phantom.geometry.cropped(box))
    result = analyze(phantom.ct, lungs=lungs, lesions=phantom.masks["lesions"])
    np.testing.assert_array_equal(result.segmentation.lungs, phantom.lungs)


@pytest.mark.parametrize("stray", [3, 7, 11, 255])
@pytest.mark.parametrize("name", ["lungs", "lobes", "lesions"])
def test_a_few_stray_labels_change_nothing(phantom, expected, name, stray):
    labels = getattr(phantom, name).copy()
    inner = np.argwhere(ndimage.binary_erosion(phantom.lesions, np.ones((1, 5, 5))))[::40][:3]
    labels[tuple(inner.T)] = stray + 3 * (name == "lobes" and stray == 3)
    assert (
        analyze(phantom.ct, **phantom.masks | {name: phantom.mask(labels)}).lobes == expected.lobes
    )


def test_segment_of_unknown_name_among_lesions_is_neither_counted_nor_dropped(phantom):
    halves = phantom.lesions * (1 + np.arange(64) % 2)
    masks = phantom.masks | {"lesions": named(phantom, halves, "GGO", "Trachea")}
    np.testing.assert_array_equal(analyze(phantom.ct, **masks).segmentation.lesions, halves == 1)
    with pytest.raises(InputError, match=r"2 'Mixed'.*1 'GGO'.*FILE#NAME"):
        analyze(phantom.ct, **masks | {"lesions": named(phantom, halves, "GGO", "Mixed")})


def test_names_rule_over_numbers(phantom, expected):
    lobes = named(
        phantom, np.take([0, 4, 5, 1, 2, 3], phantom.lobes), "RUL", "RML", "RLL", "LUL", "LLL"
    )
    lesions = named(phantom, phantom.lesions, "Consolidation", "Ground glass")
    result = analyze(phantom.ct, lobes=lobes, lesions=lesions)
    np.testing.assert_array_equal(result.segmentation.lobes, phantom.lobes)
    assert result.lungs.consolidation_percent == expected.lungs.opacity_percent
    assert result.lungs.high_opacity_percent == 0
    with pytest.raises(InputError, match="none as pleura"):
        analyze(phantom.ct, lobes=lobes, pleura=lesions)
    with pytest.raises(InputError, match="do not lie as the lobes of their names"):
        analyze(phantom.ct, lobes=replace(lobes, labels=phantom.lobes))


def test_one_layer_serves_for_lobes_and_lesions(phantom, expected):
    labels = np.where(phantom.lesions, 6, phantom.lobes)
    both = named(phantom, labels, "LUL", "LLL", "RUL", "RML", "RLL", "Infection")
    result = analyze(phantom.ct, lobes=both, lesions=both)
    assert result.lungs == expected.lungs
    # The file does not say in which lobe a lesion lies, so it is given the nearest.
    np.testing.assert_array_equal(result.segmentation.lobes[labels < 6], labels[labels < 6])
    assert "lobes_completed" in codes(result)


def test_header_of_one_of_our_masks_does_not_rename_another(phantom, expected):
    lesions = replace(expected.masks["lungs"], labels=phantom.lesions)
    assert analyze(phantom.ct, **phantom.masks | {"lesions": lesions}).lobes == expected.lobes


def test_lung_and_lesion_in_one_mask_are_lungs_and_no_lesions(phantom):
    mask = phantom.mask((phantom.lobes > 0) + phantom.lesions)
    with pytest.raises(InputError, match="1 is lung and 2 is lesion"):
        analyze(phantom.ct, **phantom.masks | {"lesions": mask})
    result = analyze(phantom.ct, lungs=mask, lesions=phantom.masks["lesions"])
    np.testing.assert_array_equal(result.segmentation.lungs, phantom.lungs)


def test_mask_of_ones_is_split_by_density_unless_it_is_ours_relabelled(phantom, tmp_path):
    ct = replace(phantom.ct, hu=phantom.hu + 500 * phantom.lesions.astype("i2"))

    def consolidation(lesions, lobes=phantom.masks["lobes"], **options):
        lungs = analyze(ct, lobes=lobes, lesions=lesions, **options).lungs
        assert lungs.high_opacity_percent == lungs.opacity_percent > 0
        return lungs.consolidation_percent / lungs.opacity_percent

    first = analyze(ct, **phantom.masks)
    write_result(first, out := tmp_path / "out")
    ones = phantom.masks["lesions"]
    ours = nibabel.load(out / "lesions.nii.gz")
    with_header = nibabel.Nifti1Image(phantom.lesions.T, ours.affine, ours.header)
    another = phantom.mask(ndimage.binary_erosion(phantom.lesions, np.ones((1, 3, 3))))
    assert consolidation(ones) == consolidation(another, out / "lobes.nii.gz") == 1
    assert consolidation(with_header, lesion_kinds="density") == 1
    assert consolidation(with_header) == consolidation(ones, lesion_kinds="drawn") == 0
    assert consolidation(ones, out / "lobes.nii.gz") == consolidation(ones, earlier=first) == 0


def test_networks_outline_relabelled_is_kept_as_drawn(chest, chest_result):
    assert chest_result.lungs.consolidation_percent > 0
    ones = chest.mask(chest_result.segmentation.lesions > 0)
    assert analyze(chest.ct, lesions=ones).lungs.consolidation_percent == 0


@pytest.fixture
def mass(chest, monkeypatch):
    """A ball of tissue against the chest wall, which the network leaves out of the lungs."""
    index = len(chest.hu) // 2
    rows, columns = np.nonzero(chest.lungs[index] == 1)
    centre = (index, rows[columns.argmin()], columns.min() + 8)
    away_mm = (np.indices(chest.hu.shape).T - centre) * chest.geometry.spacing_mm
    ball = (np.linalg.norm(away_mm, axis=-1).T < 25) & (chest.lungs > 0)
    found = CavityContents(chest.lungs * ~ball, np.zeros(ball.shape, bool), 0 * chest.lungs)
    monkeypatch.setattr("pneumoct.segment.inference.find_contents", lambda *_: found)
    return replace(chest.ct, hu=np.where(ball, 40, chest.hu)), ball


@pytest.mark.parametrize("name", ["lesions", "lungs", "lobes"])
def test_mass_added_by_one_mask_alone_is_opacity(chest, mass, name):
    ct, ball = mass
    mask = chest.mask(ball if name == "lesions" else getattr(chest, name))
    lesions = analyze(ct, **{name: mask}).segmentation.lesions
    assert np.mean(lesions[ball] == 2) > 0.95
    assert np.count_nonzero(lesions) < 1.1 * ball.sum()


def test_lesions_far_outside_the_chest_are_refused(chest, mass):
    arm = np.zeros(chest.hu.shape, bool)
    arm[:4, :12, :12] = True
    with pytest.raises(InputError, match="outside the lungs"):
        analyze(mass[0], lesions=chest.mask(arm))


def test_pleura_is_neither_lung_nor_opacity(phantom, phantom_files, run, tmp_path):
    rows = np.arange(52)[:, None]
    pleura = ((phantom.lungs == 1) & (rows > 36)) + 2 * ((phantom.lungs == 2) & (rows < 16))
    path = save_nifti(tmp_path / "pleura.nii", pleura.astype("u1"), phantom.geometry)
    shown = run("analyze", *phantom_files[:-2], "--pleura", path, "-o", tmp_path / "out").out
    result = read_result(tmp_path / "out")
    fluid_ml, air_ml = (np.sum(pleura == n) * phantom.geometry.voxel_ml for n in (1, 2))
    figures = [(side.effusion_ml, side.pneumothorax_ml) for side in result.sides.values()]
    assert figures == [pytest.approx((fluid_ml, 0)), pytest.approx((0, air_ml))]
    for name in ("lungs", "lobes", "lesions"):
        np.testing.assert_array_equal(
            result.masks[name].labels, getattr(phantom, name) * (pleura == 0)
        )
    assert f"{fluid_ml:.0f}" in shown
    assert "Pleural effusion, axial" in (tmp_path / "out/report.html").read_text()

    # A later correction takes its voxels back from the pleura.
    corrected = analyze(phantom.ct, earlier=result, lesions=phantom.masks["lesions"])
    np.testing.assert_array_equal(corrected.segmentation.pleura, pleura * (phantom.lesions == 0))
    np.testing.assert_array_equal(corrected.segmentation.lesions, phantom.lesions)
