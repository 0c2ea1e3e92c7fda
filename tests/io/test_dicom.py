import copy
import random
import shutil
import zipfile

import numpy as np
import pydicom
import pytest
from dicom_writer import enhanced, save, set_pixels, slices_of, transcode
from phantom import assert_same_scan, codes, rearranged
from pydicom import uid

from pneumoct import Geometry, InputError, analyze, read_ct
from pneumoct.io.inspection import inspect_scan
from pneumoct.io.naming import paths_withheld
from pneumoct.io.reading import files_of

pytestmark = pytest.mark.filterwarnings("ignore:Invalid value for VR")


@pytest.fixture
def slices(phantom):
    return slices_of(phantom.hu, phantom.geometry)


def test_plain_series_gives_voxels_geometry_and_acquisition(phantom, slices, tmp_path):
    ct = read_ct(save(tmp_path, slices))
    assert_same_scan(ct, phantom)
    assert ct.geometry.spacing_mm == (7.0, 4.2, 5.4)
    assert (ct.acquisition.kernel, ct.acquisition.age_years, ct.acquisition.sex) == (
        "B30f",
        49,
        "female",
    )
    assert not ct.notes


@pytest.mark.parametrize(
    ("order", "flips"),
    [((0, 1, 2), (1, 2)), ((0, 1, 2), (0, 2)), ((1, 0, 2), (1,)), ((2, 0, 1), (1,))],
    ids=["prone", "feet first", "coronal", "sagittal"],
)
def test_patient_position_and_plane_do_not_matter(phantom, tmp_path, order, flips):
    stored = rearranged(phantom.hu, phantom.geometry, order, flips)
    assert_same_scan(read_ct(save(tmp_path, slices_of(*stored))), phantom)


@pytest.mark.parametrize("seed", range(3))
def test_names_numbers_folders_and_stray_files_do_not_matter(phantom, slices, tmp_path, seed):
    random.Random(seed).shuffle(slices)
    for index, dataset in enumerate(slices):
        dataset.InstanceNumber = index
        save(tmp_path / "study" / f"part {index % 3}", [dataset], f"X{index}")
    for name in ("README", "notes.txt", ".DS_Store", "viewer2.exe", "DICOMDIR"):
        (tmp_path / "study/part 1" / name).write_text("not an image")
    (tmp_path / "study/loop").symlink_to(tmp_path / "study")
    assert_same_scan(ct := read_ct(tmp_path / "study"), phantom)
    assert not ct.notes


def test_zip_and_dicomdir(phantom, slices, tmp_path):
    save(tmp_path / "study/images", slices)
    shutil.copy(
        pydicom.data.get_testdata_file("DICOMDIR", download=False), tmp_path / "study/images"
    )
    assert_same_scan(read_ct(tmp_path / "study/images/DICOMDIR"), phantom)
    assert_same_scan(
        read_ct(shutil.make_archive(tmp_path / "study", "zip", tmp_path / "study")), phantom
    )


@pytest.mark.parametrize(
    "make_uid",
    [
        lambda n: "",
        lambda n: "09bc8aea-ff9c",
        lambda n: f"1.2.{n}",
        lambda n: "1.2.3" if n % 2 else "",
    ],
    ids=["empty", "malformed", "new for each file", "partly empty"],
)
def test_anonymised_uids_and_class(phantom, slices, tmp_path, make_uid):
    for index, dataset in enumerate(slices):
        dataset.StudyInstanceUID = dataset.SeriesInstanceUID = dataset.SOPInstanceUID = make_uid(
            index
        )
        dataset.SOPClassUID, dataset.SeriesNumber = uid.SecondaryCaptureImageStorage, None
    assert_same_scan(read_ct(save(tmp_path, slices)), phantom)


def test_files_without_preamble(phantom, slices, tmp_path):
    for index, dataset in enumerate(slices):
        dataset.preamble, dataset.file_meta = None, pydicom.dataset.FileMetaDataset()
        dataset.save_as(tmp_path / str(index), implicit_vr=True, little_endian=True)
    assert_same_scan(read_ct(tmp_path), phantom)


def localizer_of(dataset):
    scout = copy.deepcopy(dataset)
    scout.ImageType = ["ORIGINAL", "PRIMARY", "LOCALIZER"]
    scout.ImageOrientationPatient, scout.ImagePositionPatient = [1, 0, 0, 0, 0, -1], [-250, 0, 900]
    return scout


@pytest.fixture
def study(phantom, tmp_path):
    """Series 7 is the best, and each other is worse in one way. Its number is added to its HU."""
    thin = Geometry.from_spacing((108, 52, 64), (7 / 3, 4.2, 5.4))
    fine = phantom.hu.repeat(3, axis=0)
    smooth = {"ConvolutionKernel": "B30f"}
    series = {
        2: (fine, thin, {"ConvolutionKernel": "B70f"}),
        3: (phantom.hu, phantom.geometry, smooth),
        4: (fine, thin, smooth | {"ContrastBolusAgent": "Iomeron"}),
        5: (fine[40:70], thin, smooth | {"SliceThickness": 1}),
        6: (*rearranged(fine, thin, (1, 0, 2)), smooth | {"SliceThickness": 1}),
        7: (fine, thin, smooth | {"SeriesDescription": "Thorax nativ"}),
        8: (fine, thin, smooth | {"SeriesDescription": "Abdomen", "SliceThickness": 1}),
        9: (fine, thin, smooth | {"SeriesDescription": "Lung MIP", "SliceThickness": 1}),
    }
    for number, (hu, geometry, attributes) in series.items():
        datasets = slices_of(hu + number, geometry, SeriesNumber=number, **attributes)
        save(tmp_path, datasets, f"{number}-{{}}.dcm")
    scout, dose = slices_of(fine[:2], thin, SeriesNumber=1)
    dose.SeriesNumber, dose.SeriesDescription = 501, "Dose report"
    del dose.ImagePositionPatient
    return save(tmp_path, [localizer_of(scout), dose])


def test_best_series_is_chosen_and_named(phantom, study):
    ct = read_ct(study)
    np.testing.assert_array_equal(ct.hu[::3], phantom.hu + 7)
    assert "series 7" in next(note.message for note in ct.notes if note.code == "series_chosen")


def test_series_can_be_picked(phantom, study):
    np.testing.assert_array_equal(read_ct(study, series=3).hu, phantom.hu + 3)
    with pytest.raises(InputError, match=r"no series 44(.|\n)*series 7"):
        read_ct(study, series="44")
    with pytest.raises(InputError, match="localizer"):
        read_ct(study, series="1")


def test_inspect_explains_the_choice_without_decoding(study, run, monkeypatch):
    monkeypatch.setattr("pneumoct.io.dicom.series.rescaled_planes", None)
    shown = run("inspect", study).out
    for expected in (
        "64x52x108",
        "5.4x4.2x2.33",
        "Series 7 would be used",
        "Series 2 is passed over: not with a smooth kernel",
        "Series 3 is passed over: not 3 mm or thinner",
        "Series 4 is passed over: not unenhanced",
        "Series 5 is passed over: not covering whole lungs",
        "Series 6 is passed over: not axial",
        "Series 8 is passed over: not of the chest",
        "Series 9 is passed over: it is a projection",
    ):
        assert expected in shown


@pytest.mark.parametrize("other", [{"PatientID": "MRN-5550123"}, {"StudyInstanceUID": "1.2.3"}])
def test_several_patients_or_studies_are_refused(phantom, slices, tmp_path, other):
    save(tmp_path / "a", slices)
    save(tmp_path / "b", slices_of(phantom.hu + 1, phantom.geometry, **other))
    with pytest.raises(
        InputError, match=r"series 2\.1(.|\n)*series 2\.2(.|\n)*`series`.*batch"
    ) as refusal:
        read_ct(tmp_path)
    assert "MRN" not in str(refusal.value)
    assert_same_scan(read_ct(tmp_path, series="2.1" if "PatientID" in other else "2.2"), phantom)


@pytest.mark.parametrize("marked", [True, False])
def test_localizer_in_the_series_is_left_out(phantom, slices, tmp_path, marked):
    scout = localizer_of(slices[0])
    scout.ImageType = scout.ImageType if marked else slices[0].ImageType
    ct = read_ct(save(tmp_path, [scout, *slices]))
    assert_same_scan(ct, phantom)
    assert codes(ct) == {"localizer_dropped"}


@pytest.mark.parametrize("renumbered", [True, False])
def test_copies_are_dropped(phantom, slices, tmp_path, renumbered):
    copies = copy.deepcopy(slices)
    for dataset in copies if renumbered else ():
        dataset.InstanceNumber += 100
        dataset.SOPInstanceUID = uid.generate_uid()
    ct = read_ct(save(tmp_path, slices + copies))
    assert_same_scan(ct, phantom)
    assert codes(ct) == {"duplicates_dropped"}


@pytest.mark.parametrize("shift_mm", [0, 3.1])
@pytest.mark.parametrize("mark", ["AcquisitionNumber", "InstanceNumber"])
def test_two_passes_are_told_apart(phantom, slices, tmp_path, mark, shift_mm):
    second = slices_of(
        phantom.hu + 50, phantom.geometry, SeriesInstanceUID=slices[0].SeriesInstanceUID
    )
    for dataset in second:
        dataset.ImagePositionPatient[2] += shift_mm
        setattr(
            dataset,
            mark,
            2 if mark == "AcquisitionNumber" else dataset.InstanceNumber + len(slices),
        )
    save(tmp_path, second + slices)
    assert_same_scan(ct := read_ct(tmp_path), phantom)
    assert "series_chosen" in codes(ct)
    np.testing.assert_array_equal(read_ct(tmp_path, series="2.2").hu, phantom.hu + 50)


def test_passes_that_nothing_tells_apart_are_refused(phantom, slices, tmp_path):
    second = slices_of(
        phantom.hu + 50, phantom.geometry, SeriesInstanceUID=slices[0].SeriesInstanceUID
    )
    with pytest.raises(InputError, match="different images at the same positions"):
        read_ct(save(tmp_path, slices + second))


def test_acquisition_numbers_along_one_pass_do_not_split_it(phantom, slices, tmp_path):
    for index, dataset in enumerate(slices):
        dataset.AcquisitionNumber = index // 12
    assert_same_scan(read_ct(save(tmp_path, slices)), phantom)


def test_missing_slice_is_interpolated_in_place(phantom, slices, tmp_path):
    ct = read_ct(save(tmp_path, slices[:17] + slices[18:]))
    assert ct.geometry.matches(phantom.geometry)
    np.testing.assert_array_equal(np.delete(ct.hu, 17, 0), np.delete(phantom.hu, 17, 0))
    np.testing.assert_allclose(ct.hu[17], phantom.hu[[16, 18]].mean(axis=0), atol=0.5)
    assert "slices_interpolated" in codes(analyze(ct, **phantom.masks))


def test_uneven_slices_are_placed_at_their_true_positions(tmp_path):
    heights = np.r_[np.arange(0, 40, 2), np.arange(40, 91, 5)]
    ramp = np.broadcast_to((10 * np.arange(91) - 900)[:, None, None], (91, 8, 9))
    datasets = slices_of(ramp, Geometry.from_spacing(ramp.shape, (1, 0.7, 0.9)))
    ct = read_ct(save(tmp_path, [datasets[height] for height in heights]))
    assert ct.geometry.spacing_mm == (2, 0.7, 0.9)
    np.testing.assert_array_equal(ct.hu, ramp[::2])


def test_large_gap_is_refused_in_the_lungs_only(phantom, tmp_path):
    hu, lobes = (np.pad(v, ((8, 0), (0, 0), (0, 0)), "edge") for v in (phantom.hu, phantom.lobes))
    geometry = Geometry.from_spacing(hu.shape, phantom.geometry.spacing_mm)
    datasets = slices_of(hu, geometry)

    def without(start):
        ct = read_ct(save(tmp_path / str(start), datasets[:start] + datasets[start + 4 :]))
        return analyze(ct, lobes=ct.to_input_grid(lobes), lesions=ct.to_input_grid(lobes * 0))

    assert without(2).severity.score == 0
    with pytest.raises(InputError, match="gap of 35 mm"):
        without(22)


def test_gantry_tilt_gives_true_volumes(phantom, tmp_path):
    tilt = np.radians(15)
    steps = phantom.geometry.steps_mm.copy()
    steps[1] = 4.2 * np.array([0, np.cos(tilt), np.sin(tilt)])
    ct = read_ct(
        save(
            tmp_path,
            slices_of(phantom.hu, Geometry.from_steps(phantom.hu.shape, steps, np.zeros(3))),
        )
    )
    result = analyze(
        ct, lobes=ct.to_input_grid(phantom.lobes), lesions=ct.to_input_grid(phantom.lesions)
    )
    true_ml = np.count_nonzero(phantom.lobes) * 7 * 4.2 * 5.4 * np.cos(tilt) / 1000
    assert result.lungs.volume_ml == pytest.approx(true_ml, rel=1e-6)
    assert "gantry_tilt" in codes(result)


def test_slice_to_one_side_is_refused(slices, tmp_path):
    slices[9].ImagePositionPatient[0] += 40
    with pytest.raises(InputError, match=r"IM0009\.dcm lies 40\.0 mm to the side"):
        read_ct(save(tmp_path, slices))


def test_rescale_that_differs_by_slice(phantom, slices, tmp_path):
    for index, dataset in enumerate(slices):
        set_pixels(
            dataset, phantom.hu[index], slope=(1, 0.5, 0.25)[index % 3], intercept=-1024 - index
        )
    assert_same_scan(read_ct(save(tmp_path / "single", slices)), phantom)
    random.Random(0).shuffle(slices)
    ct = read_ct(save(tmp_path / "enhanced", [enhanced(slices)]) / "IM0000.dcm")
    assert_same_scan(ct, phantom)
    assert ct.acquisition.kernel == "B30f"


def test_fractional_and_very_high_hu_are_not_truncated(phantom, slices, tmp_path):
    plane = phantom.hu[20] + 0.5
    plane[26, 32] = 31000.5
    set_pixels(slices[20], plane, slope=0.5)
    ct = read_ct(save(tmp_path, slices))
    np.testing.assert_array_equal(ct.hu[20], plane)
    np.testing.assert_array_equal(ct.hu[:20], phantom.hu[:20])


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize(
    "syntax",
    [
        uid.RLELossless,
        uid.JPEGLosslessSV1,
        uid.JPEGLSLossless,
        uid.JPEG2000Lossless,
        uid.HTJ2KLossless,
        uid.ExplicitVRBigEndian,
        uid.DeflatedExplicitVRLittleEndian,
    ],
    ids=lambda syntax: syntax.keyword,
)
def test_transfer_syntaxes(phantom, slices, tmp_path, syntax, signed):
    for dataset, plane in zip(slices, phantom.hu, strict=True):
        set_pixels(dataset, plane, **({"intercept": 0, "dtype": "<i2"} if signed else {}))
    transcode(save(tmp_path, slices), syntax)
    assert pydicom.dcmread(tmp_path / "IM0003.dcm").file_meta.TransferSyntaxUID == syntax
    assert_same_scan(read_ct(tmp_path), phantom)


@pytest.mark.parametrize(
    ("padding", "tagged", "dtype"),
    [
        *((p, t, "<i2") for p in (-2000, -3024, -32768) for t in (True, False)),
        (-2000, False, "<u2"),
        (0, True, "<i2"),
    ],
)
def test_padding_becomes_air(phantom, slices, tmp_path, padding, tagged, dtype):
    outside = np.zeros(phantom.hu.shape, bool)
    outside[:, :3, :3] = outside[:, -3:, -3:] = True
    for dataset, plane in zip(slices, np.where(outside, padding, phantom.hu), strict=True):
        set_pixels(dataset, plane, intercept=0 if dtype == "<i2" else -1024, dtype=dtype)
        if tagged:
            dataset.add_new("PixelPaddingValue", "SS", padding)
    del slices[1]
    ct = read_ct(save(tmp_path, slices))
    assert (ct.hu[outside] == -1000).all()
    np.testing.assert_array_equal(ct.hu[2:][~outside[2:]], phantom.hu[2:][~outside[2:]])


@pytest.mark.parametrize(("modality", "named"), [("MR", "MR, not CT"), ("DX", "X-ray, not CT")])
def test_other_modalities_are_refused(phantom, tmp_path, modality, named):
    with pytest.raises(InputError, match=named):
        read_ct(save(tmp_path, slices_of(phantom.hu, phantom.geometry, Modality=modality)))


@pytest.mark.parametrize("kept_bytes", [0, 60, 140, 300, 700, 3000, -10])
@pytest.mark.parametrize("pattern", ["IM{:04d}.dcm", "{:04d}"])
def test_truncated_file_is_named(slices, tmp_path, kept_bytes, pattern):
    last = save(tmp_path, slices, pattern) / pattern.format(35)
    last.write_bytes(last.read_bytes()[:kept_bytes])
    with pytest.raises(InputError, match=last.name):
        read_ct(tmp_path)


def test_truncated_compressed_file_is_named(slices, tmp_path):
    path = transcode(save(tmp_path, slices), uid.JPEGLosslessSV1) / "IM0012.dcm"
    path.write_bytes(path.read_bytes()[:-900])
    with pytest.raises(InputError, match=path.name):
        read_ct(tmp_path)


def test_damaged_file_in_another_folder_is_noted_without_its_name(slices, tmp_path, run):
    save(tmp_path / "chest", slices)
    (tmp_path / "Zzyzx-0040.dcm").touch()
    (note,) = read_ct(tmp_path).notes
    assert note.code == "unreadable_files"
    assert "1 file(s)" in note.message
    assert "0040" not in note.message
    assert "Zzyzx-0040.dcm cannot be read: it is empty" in run("inspect", tmp_path).out


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"PixelSpacing": [1000, 1000]}, "voxels of 1000"),
        ({"Rows": 65535, "Columns": 65535}, "limits"),
        ({"NumberOfFrames": 10**9}, "limit"),
        ({"Rows": 40}, "size"),
    ],
)
def test_absurd_headers_are_refused(phantom, tmp_path, attributes, cause):
    with pytest.raises(InputError, match=cause):
        read_ct(save(tmp_path, slices_of(phantom.hu, phantom.geometry, **attributes)))


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [
        ("a.dcm", 40 * 2**20, "would unpack"),
        ("../a.dcm", 9, "outside"),
        ("C:\\a.dcm", 9, "outside"),
    ],
)
def test_hostile_archives_are_refused(tmp_path, name, size, cause):
    with zipfile.ZipFile(tmp_path / "scan.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, bytes(size))
    with pytest.raises(InputError, match=cause):
        read_ct(tmp_path / "scan.zip")


def test_too_many_files_are_refused(slices, tmp_path, monkeypatch):
    monkeypatch.setattr("pneumoct.limits.MAXIMUM_FILES", 30)
    with pytest.raises(InputError, match="limit of 30 files"):
        read_ct(save(tmp_path, slices))


@pytest.mark.parametrize("name", ["Hu^Wei", "COVID CT 012"])
def test_a_name_that_is_also_a_dicom_term_changes_nothing(phantom, tmp_path, name):
    slices = slices_of(phantom.hu, phantom.geometry, PatientName=name, RescaleType="HU")
    assert_same_scan(read_ct(save(tmp_path, slices)), phantom)


def test_identities_are_struck_from_the_description_however_they_are_joined(phantom, tmp_path):
    who = {"PatientName": "Lee-Smith^Ann", "OtherPatientIDs": ["AB12345", "25"]}
    text = "Planned 1.25 Ann.Lee smith_AB12345 03.02.1971 25"
    ct = read_ct(
        save(tmp_path, slices_of(phantom.hu, phantom.geometry, SeriesDescription=text, **who))
    )
    assert ct.acquisition.description == "Planned 1.25 ***.*** ***_*** *** ***"


@pytest.mark.parametrize("shift_mm", [0, 3.1])
def test_chest_and_abdomen_that_partly_overlap_are_not_blended(phantom, slices, tmp_path, shift_mm):
    same_series = {"SeriesInstanceUID": slices[0].SeriesInstanceUID, "AcquisitionNumber": 2}
    abdomen = slices_of(phantom.hu * 0 + 77, phantom.geometry, **same_series)
    for dataset in abdomen:
        dataset.ImagePositionPatient[2] += shift_mm - 30 * 7
    assert_same_scan(read_ct(save(tmp_path, slices + abdomen)), phantom)


def test_even_slices_numbered_before_odd_ones_are_one_pass(phantom, slices, tmp_path):
    for number, dataset in enumerate(slices[::2] + slices[1::2]):
        dataset.InstanceNumber = number
    (save(tmp_path, slices, "IM{}") / "export.7z").write_text("stray")
    assert_same_scan(read_ct(tmp_path), phantom)


def test_copies_in_another_encoding_are_dropped(phantom, slices, tmp_path):
    transcode(save(tmp_path, slices, "packed{}.dcm"), uid.RLELossless)
    assert_same_scan(ct := read_ct(save(tmp_path, slices)), phantom)
    assert codes(ct) == {"duplicates_dropped"}


def test_slice_without_its_intercept_is_named(slices, tmp_path):
    del slices[7].RescaleIntercept
    with pytest.raises(InputError, match=r"IM0007\.dcm \(it has no RescaleIntercept"):
        read_ct(save(tmp_path, slices))


@pytest.mark.parametrize(
    "description",
    [
        lambda n: "Thorax" if n < 20 else "Thorax, continued",
        lambda n: f"z={n}",
        lambda n: "AB"[n % 2],
    ],
)
@pytest.mark.parametrize("anonymised", [{}, {"SeriesInstanceUID": "", "SeriesNumber": None}])
def test_description_that_changes_within_a_series(
    phantom, slices, tmp_path, description, anonymised
):
    for index, dataset in enumerate(slices):
        dataset.update(anonymised)
        dataset.SeriesDescription = description(index)
    assert_same_scan(ct := read_ct(save(tmp_path, slices)), phantom)
    assert not ct.notes


@pytest.mark.parametrize("keyword", ["SeriesDescription", "ConvolutionKernel"])
def test_words_alone_tell_passes_apart(phantom, slices, tmp_path, keyword):
    same_series = {"SeriesInstanceUID": slices[0].SeriesInstanceUID, keyword: "B40f"}
    save(tmp_path, slices + slices_of(phantom.hu + 50, phantom.geometry, **same_series))
    added = {np.mean(read_ct(tmp_path, series=key).hu - phantom.hu) for key in ("2.1", "2.2")}
    assert added == {0, 50}


def test_deflated_passes_are_not_taken_for_copies(phantom, slices, tmp_path):
    same_series = {"SeriesInstanceUID": slices[0].SeriesInstanceUID, "AcquisitionNumber": 2}
    save(tmp_path, slices + slices_of(phantom.hu + 50, phantom.geometry, **same_series))
    transcode(tmp_path, uid.DeflatedExplicitVRLittleEndian)
    assert codes(read_ct(tmp_path)) == {"series_chosen"}
    np.testing.assert_array_equal(read_ct(tmp_path, series="2.2").hu, phantom.hu + 50)


def test_one_slice_stands_for_its_own_series(phantom, study):
    np.testing.assert_array_equal(read_ct(study / "3-11.dcm").hu, phantom.hu + 3)
    assert study / "3-12.dcm" in files_of(study / "3-11.dcm")
    assert [one.key for one in inspect_scan(study / "3-11.dcm").series if one.used] == ["3"]


def test_inspection_lists_the_series_even_where_it_refuses(phantom, slices, tmp_path, run):
    save(tmp_path, slices + slices_of(phantom.hu, phantom.geometry, PatientID="Other"))
    found = inspect_scan(tmp_path)
    assert [(one.patient, one.size) for one in found.series] == [(n, (64, 52, 36)) for n in (1, 2)]
    assert "several patients" in found.refusal
    outcome = run("inspect", tmp_path, status=None)
    assert outcome.status
    assert "64x52x36" in outcome.out
    assert "--series" in outcome.err


@pytest.mark.parametrize("tag", ["ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"])
def test_unusable_tag_is_named(phantom, slices, tmp_path, tag):
    with pytest.raises(InputError, match=f"its {tag} is"):
        read_ct(save(tmp_path / "all", slices_of(phantom.hu, phantom.geometry, **{tag: [0]})))
    delattr(slices[9], tag)
    assert any(tag in note.message for note in read_ct(save(tmp_path / "one", slices)).notes)


def test_decimal_commas_and_junk_in_tags_that_do_not_matter(phantom, tmp_path):
    save(tmp_path, slices_of(phantom.hu, phantom.geometry, KVP="120.00"))
    for path in tmp_path.iterdir():
        data = path.read_bytes().replace(b"4.2\\5.4", b"4,2\\5,4", 1)
        path.write_bytes(data.replace(b"DS\x06\x00120.00", b"FD\x06\x00120 kV", 1))
    assert_same_scan(ct := read_ct(tmp_path), phantom)
    assert ct.acquisition.kvp is None


@pytest.mark.parametrize(
    "name", ["Zzyzx.nii.gz", "Zzyzx.nrrd", "Zzyzx.mha", "Zzyzx.img", "Zzyzx.zip", "Zzyzx.tar.gz"]
)
def test_paths_can_be_withheld_from_errors(slices, tmp_path, name):
    (tmp_path / name).write_text("NRRD0004 and then no image")
    victim = save(tmp_path / "Zzyzx", slices, "Zzyzx{:02}.dcm") / "Zzyzx07.dcm"
    victim.write_bytes(victim.read_bytes()[:-10])
    for source in (tmp_path / name, tmp_path / "Zzyzx-gone", victim.parent):
        with pytest.raises(InputError, match="Zzyzx"):
            read_ct(source)
        with paths_withheld(), pytest.raises(InputError) as refusal:
            read_ct(source)
        assert "Zzyzx" not in str(refusal.value)
    assert "file 8 of 36" in str(refusal.value)


def test_passes_that_differ_in_their_times_alone_are_told_apart(phantom, tmp_path):
    images = []
    for minute, hu in ((30, phantom.hu + 7), (20, phantom.hu)):
        for second, image in enumerate(slices_of(hu, phantom.geometry, SeriesInstanceUID="1.2")):
            image.AcquisitionTime = f"10{minute}{second // 4:02}"
            images.append(image)
    assert_same_scan(read_ct(save(tmp_path, images)), phantom)


def test_a_renamed_series_without_uids_stays_whole_across_a_missing_slice(phantom, tmp_path):
    images = slices_of(phantom.hu, phantom.geometry, SeriesInstanceUID="", SeriesNumber="")
    for index, image in enumerate(images):
        image.SeriesDescription = "Thorax" if index < 20 else "Thorax, continued"
    del images[9]
    assert read_ct(save(tmp_path, images)).hu.shape == phantom.hu.shape


@pytest.mark.parametrize(
    "marks",
    [
        {"SeriesDescription": "Average CT"},
        {"SeriesDescription": "4DCT_AveIP"},
        {"SeriesDescription": "T=AVG"},
        {"ImageType": ["ORIGINAL", "PRIMARY", "AXIAL", "MEAN"]},
    ],
)
def test_a_phase_goes_before_the_average_of_all(phantom, tmp_path, marks):
    save(tmp_path / "a", slices_of(phantom.hu + 9, phantom.geometry, SeriesNumber=1, **marks))
    save(tmp_path / "b", slices_of(phantom.hu, phantom.geometry, SeriesDescription="50% exp"))
    assert_same_scan(read_ct(tmp_path), phantom)
    assert "average_image" in codes(read_ct(tmp_path / "a"))


@pytest.mark.parametrize(
    ("keyword", "form"),
    [
        ("NominalPercentageOfCardiacPhase", float),
        ("NominalPercentageOfRespiratoryPhase", float),
        ("TriggerTime", str),
        ("ScanOptions", "TP{0}PC0{0}0".format),
        ("ImageComments", "{}%, 62 bpm".format),
    ],
)
def test_gated_phases_in_one_series_are_told_apart(phantom, tmp_path, keyword, form):
    images = []
    for phase, percent in enumerate((10, 40, 70)):
        marks = {keyword: form(percent), "SeriesInstanceUID": "1.2.3"}
        for index, image in enumerate(slices_of(phantom.hu + phase, phantom.geometry, **marks)):
            image.InstanceNumber = 3 * index + phase + 1
            images.append(image)
    np.testing.assert_array_equal(read_ct(save(tmp_path, images), series="2.2").hu, phantom.hu + 1)


def test_gating_that_changes_from_beat_to_beat_does_not_split_a_pass(phantom, slices, tmp_path):
    for index, image in enumerate(slices):
        image.TriggerTime = 700 + index // 6 % 2
    assert_same_scan(read_ct(save(tmp_path, slices)), phantom)
