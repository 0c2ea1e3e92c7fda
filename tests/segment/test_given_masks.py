"""Which segments and numbers of a user's mask count. No network runs here."""

from dataclasses import replace

import numpy as np
import pytest
from dicom_writer import STUDY_UID, save, segmentation, slices_of, structure_set
from phantom import codes, save_nifti
from pydicom import Dataset

from pneumoct import (
    Geometry,
    InputError,
    analyze,
    radiomics,
    read_ct,
    read_mask,
    read_mask_layers,
    read_result,
    run_batch,
)
from pneumoct.io.naming import paths_withheld
from pneumoct.io.table import read_table
from pneumoct.results.scans import find_scan
from pneumoct.segment.user_masks.given import given_mask, whole_mask
from pneumoct.segment.user_masks.numbering import as_lobes
from pneumoct.volume.geometry import reorient
from pneumoct.volume.structures import LESIONS, LOBES, LUNGS, PLEURA

QUICK = radiomics.Settings(voxel_mm=None, families=["firstorder"])
TUMOUR = np.s_[15:18, 20:24, 14:18]


def box(slices, top, bottom, left, right):
    corners = np.array([(top, left), (top, right), (bottom, right), (bottom, left)]) - 0.5
    return [np.c_[np.full(4, index), corners] for index in slices]


def plan(phantom, folder, tumour, *others, types=()):
    """An RTSTRUCT with a tumour of 48 voxels, and other structures that cover the right lung."""
    structures = {tumour: box(range(15, 18), 20, 24, 14, 18)}
    dataset = structure_set(
        phantom.geometry, structures | dict.fromkeys(others, box(range(5, 30), 14, 38, 10, 24))
    )
    dataset.RTROIObservationsSequence = [Dataset() for _ in types]
    for number, kind in enumerate(types):
        observation = {"ReferencedROINumber": number, "RTROIInterpretedType": kind}
        dataset.RTROIObservationsSequence[number].update(observation)
    return save(folder, [dataset], "plan #1.dcm") / "plan #1.dcm"


def given(structure, source, ct):
    return given_mask(structure, read_mask_layers(source, ct), ct).labels


@pytest.mark.parametrize("tumour", ["GTV", "non-solid nodule", "Lung_GTV"])
def test_only_the_tumour_of_a_plan_is_lesion(phantom, tmp_path, tumour):
    others = ("External", "Lungs-ITV", "Lung_Ipsi", "Ring", "Dose 20[Gy]", "GTV+5mm")
    lesions = given(LESIONS, plan(phantom, tmp_path, tumour, *others), phantom.ct)
    assert np.count_nonzero(lesions) == np.count_nonzero(lesions[TUMOUR]) == 48


def test_types_tell_what_names_do_not_unless_they_are_all_alike(phantom, tmp_path):
    typed = plan(phantom, tmp_path, "Herd", "zz1", "zz2", types=("GTV", "CONTROL", "ORGAN"))
    assert np.count_nonzero(given(LESIONS, typed, phantom.ct)) == 48
    with pytest.raises(InputError, match="2 'Herd'"):
        given(LESIONS, plan(phantom, tmp_path, "GTV", "Herd", types=["ORGAN"] * 2), phantom.ct)


def test_unknown_segments_are_listed_and_can_be_named(phantom, tmp_path):
    path = plan(phantom, tmp_path, "Herd, rechts", "Zzyzx")
    with pytest.raises(InputError, match=r"1 'Herd, rechts', 2 'Zzyzx'.*FILE#NAME"):
        given(LESIONS, path, phantom.ct)
    with pytest.raises(InputError, match="several segments"):
        whole_mask(read_mask_layers(path, phantom.ct), phantom.ct)
    with paths_withheld(), pytest.raises(InputError, match=r"type: 1, 2\."):
        given(LESIONS, path, phantom.ct)
    for selection, kind in [("herd, rechts", 255), ("1", 255), ("Herd, rechts=GGO", 1)]:
        lesions = given(LESIONS, f"{path}#{selection}", phantom.ct)
        assert np.count_nonzero(lesions) == np.count_nonzero(lesions == kind) == 48
    for selection, cause in [("Boost", "no segment 'Boost'"), ("1=x", "After '='"), (",", "Name")]:
        with pytest.raises(InputError, match=cause):
            read_mask_layers(f"{path}#{selection}", phantom.ct)
    (tmp_path / "cases.csv").write_text(f"path,lesions\nscan,{path.name}#1\n")
    (cell,) = read_table(tmp_path / "cases.csv", ("path",)).paths("lesions")
    assert np.count_nonzero(read_mask(cell, phantom.ct).labels) == 48


def test_lungs_without_the_tumour_are_no_lesion_however_they_are_spelled(phantom, tmp_path):
    with pytest.raises(InputError, match=r"'Lungs_GTV'.*plain lung"):
        given(LESIONS, plan(phantom, tmp_path, "GTV", "Lungs_GTV"), phantom.ct)


def test_an_unknown_segment_beside_lungs_matters_only_if_it_may_be_lung(phantom):
    names = {1: "Lung_R", 2: "Lung_L", 3: "Unbekannt"}
    muscle, hole = phantom.lungs.copy(), phantom.lungs.copy()
    muscle[:, 44:48, 20:44], hole[10:26, 20:30, 13:19] = 3, 3
    ct = replace(phantom.ct, hu=np.where(hole == 3, 30, phantom.hu))
    lungs = given(LUNGS, replace(phantom.mask(muscle), names=names), ct)
    np.testing.assert_array_equal(lungs, phantom.lungs)
    for labels in (hole, np.where(phantom.lobes == 1, 3, phantom.lungs)):
        with pytest.raises(InputError, match="3 'Unbekannt'"):
            given(LUNGS, replace(phantom.mask(labels), names=names), ct)


def test_an_unknown_file_in_a_folder_is_not_dropped(phantom, tmp_path):
    for name, voxels in {"ggo": phantom.lesions, "ct": phantom.hu}.items():
        save_nifti(tmp_path / f"{name}.nii", voxels, phantom.geometry)
    np.testing.assert_array_equal(given(LESIONS, tmp_path, phantom.ct), phantom.lesions)
    save_nifti(tmp_path / "reticulation.nii", np.uint8(phantom.lobes == 1), phantom.geometry)
    with pytest.raises(InputError, match="'reticulation'"):
        given(LESIONS, tmp_path, phantom.ct)
    lesions = given(LESIONS, f"{tmp_path}#ggo,reticulation", phantom.ct)
    np.testing.assert_array_equal(lesions > 0, phantom.lesions | (phantom.lobes == 1))


@pytest.mark.parametrize("first", [1, 9, 10, 12, 13])
def test_thirds_of_the_lungs_are_lungs_and_no_lobes(phantom, first):
    third = 2 - np.arange(36)[:, None, None] // 12
    thirds = phantom.mask((phantom.lungs > 0) * (first + third + 3 * (phantom.lungs == 1)))
    np.testing.assert_array_equal(given(LUNGS, thirds, phantom.ct) > 0, phantom.lungs > 0)
    with pytest.raises(InputError, match=rf"labels \[{first}, "):
        given(LOBES, thirds, phantom.ct)


def test_a_third_label_of_lesions_is_not_dropped_from_the_lungs(phantom, tmp_path):
    labels = phantom.lungs.copy()
    labels[12:22, 20:28, 13:19] = 3
    ct = replace(phantom.ct, hu=np.where(labels == 3, 30, phantom.hu))
    path = save_nifti(tmp_path / "mask.nii", labels, phantom.geometry)
    with pytest.raises(InputError, match=r"\[1, 2, 3\].*FILE#1,2,3"):
        given(LUNGS, path, ct)
    np.testing.assert_array_equal(given(LUNGS, f"{path}#1,2,3", ct) > 0, labels > 0)


def test_lobes_in_any_numbering_can_be_named(phantom, tmp_path):
    labels = np.take(np.uint8([0, 7, 8, 4, 5, 6]), phantom.lobes)
    path = save_nifti(tmp_path / "lobes.nii", labels, phantom.geometry)
    lobes = given(LOBES, f"{path}#7=LUL,8=LLL,4=RUL,5=RML,6=RLL", phantom.ct)
    np.testing.assert_array_equal(lobes, phantom.lobes)


@pytest.mark.parametrize("numbers", [[0, 1, 2, 4, 3, 5], [0, 1, 2, 3, 5, 4], [0, 2, 1, 3, 4, 5]])
def test_two_swapped_lobes_are_refused(phantom, data, numbers):
    for path in sorted((data / "lobes-3mm").iterdir())[:5]:
        mask = read_mask(path)
        lobes = np.array(reorient(mask.labels, mask.geometry, mask.geometry.to_canonical()))
        np.testing.assert_array_equal(as_lobes(lobes, "It"), lobes)
        with pytest.raises(InputError, match="do not lie as lobes do"):
            as_lobes(np.take(np.uint8(numbers), lobes), "It")


@pytest.mark.parametrize(
    ("fluid", "air"), [(2, 0), (1, 0), (0, 1), (7, 0), (2, 1), (1, 2), (1, 1), (2, 2)]
)
def test_pleura_is_fluid_or_air_by_the_image(phantom, fluid, air):
    rows = np.arange(52)[:, None]
    kinds = ((phantom.lungs == 1) & (rows > 36)) + 2 * ((phantom.lungs == 2) & (rows < 16))
    ct = replace(phantom.ct, hu=np.choose(kinds, [phantom.hu, 10, -990]))
    labels = np.take([0, fluid, air], kinds)
    np.testing.assert_array_equal(given(PLEURA, phantom.mask(labels), ct), kinds * (labels > 0))


def test_two_pleura_labels_that_are_not_fluid_and_air_are_refused(phantom):
    for first in (phantom.lungs > 0, phantom.hu > 400):
        labels = first + 2 * ((np.abs(phantom.hu - 30) < 5) & ~first)
        with pytest.raises(InputError, match="FILE#2=effusion"):
            given(PLEURA, phantom.mask(labels), phantom.ct)


def test_numbers_that_count_two_solid_lesions_are_no_kinds(phantom):
    labels = phantom.lesions * (1 + (np.arange(36) > 10))[:, None, None]
    ct = replace(phantom.ct, hu=np.where(labels, 20, phantom.hu))
    masks = phantom.masks | {"lesions": phantom.mask(labels)}
    assert analyze(ct, **masks).lungs.ground_glass_percent == 0
    assert analyze(ct, **masks, lesion_kinds="drawn").lungs.ground_glass_percent > 0


def test_one_value_is_a_binary_mask_and_several_fractions_are_named(phantom, tmp_path):
    path = save_nifti(tmp_path / "a.nii", phantom.lesions / np.float32(255), phantom.geometry)
    np.testing.assert_array_equal(read_mask(path).labels, phantom.lesions)
    save_nifti(path, phantom.lungs / np.float32(255), phantom.geometry)
    with pytest.raises(InputError, match=r"0\.00392, 0\.00784"):
        read_mask(path)


@pytest.mark.parametrize("one_series", [False, True])
def test_a_mask_chooses_the_phase_that_it_was_drawn_on(phantom, tmp_path, one_series):
    for phase in (0, 1):
        shared = {"SeriesInstanceUID": f"{STUDY_UID}.7"} if one_series else {"SeriesNumber": phase}
        images = slices_of(
            phantom.hu + 9 * phase, phantom.geometry, AcquisitionNumber=phase, **shared
        )
        save(tmp_path / f"study/{phase}", images)
    mask = save(tmp_path / "seg", [segmentation(images, phantom.lesions, ["Tumor"])])
    np.testing.assert_array_equal(read_ct(tmp_path / "study", masks=[mask]).hu, phantom.hu + 9)
    result = analyze(tmp_path / "study", **phantom.masks | {"lesions": mask})
    assert "mask_mismatch" not in codes(result)
    assert "mask_mismatch" not in codes(radiomics.extract(tmp_path / "study", mask, QUICK))
    for label in (None, "Tumor"):
        row = radiomics.extract(tmp_path / "study/0", mask, QUICK, label=label)
        assert "mask_mismatch" in codes(row)


def test_a_seg_whose_frames_each_begin_a_byte_is_refused(phantom, tmp_path):
    part = np.s_[0:36, 0:51, 0:63]
    images = slices_of(phantom.hu[part], phantom.geometry.cropped(part))
    seg = segmentation(images, phantom.lesions[part], ["Tumor"])
    frames = seg.pixel_array.reshape(seg.NumberOfFrames, -1)
    seg.PixelData = np.packbits(frames, axis=1, bitorder="little").tobytes()
    with pytest.raises(InputError, match="longer than its header allows"):
        read_mask(save(tmp_path, [seg]))


def test_a_batch_follows_the_named_segments_and_finds_the_named_series_again(phantom, tmp_path):
    for number in (1, 2):
        images = slices_of(phantom.hu + number, phantom.geometry, SeriesNumber=number)
        save(tmp_path / f"study/{number}", images)
    halves = phantom.lesions * (1 + (np.arange(36) > 10)[:, None, None]).astype("u1")
    save(tmp_path / "seg", [segmentation(images, halves, ["Herd", "Fleck"])])
    save_nifti(tmp_path / "lobes.nii", phantom.lobes, phantom.geometry)
    for label, name in enumerate(("Herd", "Fleck"), 1):
        manifest = tmp_path / "cases.csv"
        manifest.write_text(f"case,path,lobes,lesions,pleura\na,study,lobes.nii,seg#{name},none\n")
        run_batch(manifest, tmp_path / "out")
        result = read_result(tmp_path / "out/cases/a")
        np.testing.assert_array_equal(result.masks["lesions"].labels > 0, halves == label)
    np.testing.assert_array_equal(find_scan(result).hu, phantom.hu + 2)


def test_lungs_that_are_named_the_wrong_way_round_get_a_warning(phantom):
    for names, expected in [
        (("Lung_R", "Lung_L"), set()),
        (("Lung_L", "Lung_R"), {"mask_mismatch"}),
    ]:
        mask = replace(phantom.mask(phantom.lungs), names=dict(enumerate(names, 1)))
        lungs = given_mask(LUNGS, [mask], phantom.ct)
        np.testing.assert_array_equal(lungs.labels, phantom.lungs)
        assert codes(lungs) == expected


def test_one_frame_of_a_thicker_series_is_not_taken_for_one_thin_slice(phantom, tmp_path):
    ct = read_ct(save(tmp_path / "ct", slices_of(phantom.hu, phantom.geometry)))
    grid = phantom.geometry
    thick = Geometry.from_steps((12, 52, 64), grid.steps_mm * [[3], [1], [1]], grid.origin_mm)
    nodule = phantom.lesions[::3] * (np.arange(12) == 4)[:, None, None]
    seg = segmentation(slices_of(phantom.hu[::3], thick), nodule, ["Nodule"])
    with pytest.raises(InputError, match="not on the scan's grid"):
        read_mask(save(tmp_path / "seg", [seg]), ct)
