"""Rows of features: by region, from a parameter file, and of images that are not CT."""

import json

import nibabel
import numpy as np
import pytest
import SimpleITK
from cohorts import read_rows
from dicom_writer import save, slices_of
from phantom import as_nifti, codes, save_nifti
from random_studies import random_study

from pneumoct import Geometry, InputError, LabelMap, analyze, read_ct, read_result, write_result
from pneumoct.radiomics import RadiomicsFeatureExtractor, Settings, extract
from pneumoct.radiomics.stored import StoredSettings

MEANS = {"featureClass": {"firstorder": ["Mean"], "shape": ["VoxelVolume"]}}
MEAN, VOLUME = "original_firstorder_Mean", "original_shape_VoxelVolume"


def by_extractor(image, mask, params):
    result = RadiomicsFeatureExtractor(params, additionalInfo=False).execute(image, mask)
    return {name: float(value) for name, value in result.items()}


@pytest.mark.parametrize("seed", range(18))
def test_command_gives_the_extractors_columns(seed, run, tmp_path):
    image, mask, params = random_study(seed)
    params["setting"].pop("minimumROIDimensions", None)
    suffix = ("nii.gz", "nrrd", "mha")[seed % 3]
    paths = [tmp_path / name for name in (f"image.{suffix}", f"mask.{suffix}", "params.json")]
    SimpleITK.WriteImage(image, paths[0])
    SimpleITK.WriteImage(mask, paths[1])
    paths[2].write_text(json.dumps(params))
    command = (
        "features",
        paths[0],
        "--mask",
        paths[1],
        "--params",
        paths[2],
        "-o",
        tmp_path / "a.csv",
    )
    try:
        expected = by_extractor(*paths)
    except ValueError as error:
        assert str(error)[:20] in run(*command, status=1).err  # noqa: PT017
        return
    run(*command)
    (row,) = read_rows(tmp_path / "a.csv")
    assert list(row)[2:-4] == list(expected)
    assert {name: float(row[name]) for name in expected} == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("voxel_type", ["int16", "float32", "scaled"])
def test_analysis_sees_the_files_own_padding_and_voxel_type(phantom, tmp_path, voxel_type):
    hu = phantom.hu.astype("int16" if voxel_type == "scaled" else voxel_type)
    hu[:, :3], hu[0, -1] = -3024, -2048
    scan = as_nifti(hu, phantom.geometry)
    scan.header.set_slope_inter(1, 1 if voxel_type == "scaled" else 0)
    nibabel.save(scan, path := tmp_path / "scan.nii")
    mask = save_nifti(tmp_path / "mask.nii", np.uint8(phantom.lobes == 4), phantom.geometry)
    params = {
        "setting": {"resampledPixelSpacing": [3.3, 3.3, 3.3], "padDistance": 100},
        "imageType": {"Original": {}, "Square": {}},
        "featureClass": {"firstorder": None},
    }
    settings = Settings(params=params, regions="right_middle")
    found = analyze(read_ct(path), **phantom.masks, radiomics=settings).radiomics
    assert found == {"age": None, "sex": None} | by_extractor(path, mask, params)


def test_each_region_gets_its_own_columns(phantom):
    settings = Settings(params=MEANS, regions=["kinds", "lobes", "sides", "opacities", "lungs"])
    lesions = phantom.mask(phantom.lesions > 0)
    masks = phantom.masks | {"lesions": lesions, "lesion_kinds": "drawn"}
    result = analyze(phantom.ct, **masks, radiomics=settings)
    row, lesions = result.radiomics, result.segmentation.lesions
    assert row.settings["region"] == "lungs,opacities,sides,lobes,kinds"
    assert len(row) == 2 + 2 * 11
    for region, inside in {
        "lungs": phantom.lobes > 0,
        "right_lung": phantom.lobes > 2,
        "left_lower": phantom.lobes == 2,
        "opacities": lesions > 0,
        "ground_glass": lesions == 1,
    }.items():
        assert row[f"{region}_{MEAN}"] == pytest.approx(phantom.hu[inside].mean())
    assert row[f"consolidation_{VOLUME}"] is None
    assert "features_left_out" in codes(result)
    assert {name.region for name in list(row)[2:]} >= {"right_middle", "consolidation"}


def test_aeration_comes_only_with_both_whole_lungs(phantom):
    def has_aeration(row):
        return any(name.startswith("aeration") for name in row)

    quick = {"voxel_mm": None, "families": ["firstorder"]}
    for regions, expected in (("lungs,left_upper", True), ("left_upper", False)):
        result = analyze(phantom.ct, **phantom.masks, radiomics=Settings(**quick, regions=regions))
        assert has_aeration(result.radiomics) == expected
    for inside, expected in ((phantom.lobes > 0, True), (phantom.lobes > 2, False)):
        assert (
            has_aeration(extract(phantom.ct, phantom.mask(inside), Settings(**quick))) == expected
        )


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("binWidth: 025", {"binWidth": 25}),
        ("binCount: 010", {"binCount": 10}),
        ("binWidth: 1e1", {"binWidth": 10}),
        ("resegmentRange: [-0700, 0100]", {"resegmentRange": [-700, 100]}),
        ("resampledPixelSpacing: [010, 08, 2]", {"resampledPixelSpacing": [10, 8, 2]}),
        ("minimumROISize: 0", {"minimumROISize": 0}),
    ],
)
def test_numbers_in_a_parameter_file_are_decimal(written, meant, tmp_path):
    (file := tmp_path / "params.yaml").write_text(f"setting:\n  {written}\n")
    assert (
        Settings(params=file).params["setting"]
        == Settings(params={"setting": meant}).params["setting"]
    )
    assert meant.items() <= RadiomicsFeatureExtractor(file).settings.items()


@pytest.mark.parametrize("name", ["sitkBSpline1", "sitkBSpline5"])
def test_any_interpolator_of_simpleitk_by_name_or_number(name):
    values = np.random.default_rng(0).normal(0, 100, (12, 12, 12))
    image = SimpleITK.GetImageFromArray(values)
    mask = SimpleITK.GetImageFromArray(np.pad(np.ones((4, 4, 4), np.uint8), 4))
    finer = SimpleITK.Resample(
        image, [8] * 3, SimpleITK.Transform(), getattr(SimpleITK, name), [3.75] * 3, [0.5] * 3
    )
    for interpolator in (name, getattr(SimpleITK, name)):
        setting = {"resampledPixelSpacing": [0.5] * 3, "interpolator": interpolator}
        found = by_extractor(image, mask, MEANS | {"setting": setting})
        assert found[MEAN] == pytest.approx(SimpleITK.GetArrayFromImage(finer).mean())


def test_a_row_says_when_it_is_of_label_1_alone(phantom):
    lungs = np.select([phantom.lobes > 2, phantom.lobes > 0], [1, 2])
    row = extract(phantom.ct, phantom.mask(lungs), Settings(params=MEANS))
    assert row[MEAN] == pytest.approx(phantom.hu[lungs == 1].mean())
    assert row.settings["region"] == "label 1"
    assert "one_label_measured" in row.to_row()["notes"]
    for mask, options in ((lungs, {"label": 1}), (lungs, {"region": "lungs"}), (lungs == 1, {})):
        asked = extract(phantom.ct, phantom.mask(mask), Settings(params=MEANS), **options)
        assert "one_label_measured" not in codes(asked)


@pytest.mark.parametrize(
    ("name", "region"),
    [
        ("GTV Jane Doe", "label_gtv"),
        ("Doe^Jane", "label_5"),
        ("DoeJane_tumor_4410293", "label_tumor"),
        ("Nodule 2 (Müller)", "label_nodule_2"),
        ("lesion 12.03.50", "label_lesion"),
        ("张伟 RUL", "label_rul"),
    ],
)
def test_no_column_is_named_after_a_patient(phantom, name, region):
    mask = LabelMap(np.where(phantom.lobes == 5, 5, 0), phantom.geometry, names={5: name})
    row = extract(phantom.ct, mask, Settings(params=MEANS), region="labels")
    assert {column.region for column in list(row)[2:]} == {region}


def test_labels_of_a_users_mask_outlast_a_correction(phantom, tmp_path):
    labels = np.where(phantom.lobes > 3, phantom.lobes, 0)
    mask = LabelMap(labels, phantom.geometry, names={5: "GTV (boost)"})
    settings = Settings(params=MEANS | {"setting": {"label": 1}}, regions="labels")
    first = analyze(phantom.ct, **phantom.masks, radiomics=settings, region_mask=mask)
    assert first.radiomics[f"label_4_{MEAN}"] == pytest.approx(phantom.hu[labels == 4].mean())
    assert f"label_gtv_boost_{VOLUME}" in first.radiomics
    assert extract(phantom.ct, mask, Settings(params=MEANS), region="labels") == first.radiomics
    write_result(first, tmp_path / "out")
    stored = read_result(tmp_path / "out")
    restored = StoredSettings(**stored.radiomics.settings).settings
    again = analyze(phantom.ct, earlier=stored, radiomics=restored)
    assert again.radiomics == pytest.approx(first.radiomics)
    with pytest.raises(InputError, match="needs `region_mask`"):
        analyze(phantom.ct, **phantom.masks, radiomics=settings)


@pytest.mark.parametrize(("modality", "slope"), [("MR", 1), ("PT", 0.25), (None, 1), (None, 0.01)])
def test_images_that_are_not_ct_need_no_option(modality, slope, run, tmp_path):
    grid = Geometry.from_spacing((6, 40, 40), (4.0, 3.0, 3.0))
    values = np.random.default_rng(0).integers(0, 700, grid.shape) * slope
    inside = np.zeros(grid.shape, np.uint8)
    inside[1:4, 9:20, 9:20] = 1
    if modality:
        datasets = slices_of(values / slope - 1024, grid, Modality=modality)
        for dataset in datasets:
            dataset.RescaleSlope, dataset.RescaleIntercept = slope, 0
        save(scan := tmp_path / "dicom", datasets)
    else:
        scan = save_nifti(tmp_path / "scan.nii", values.astype(np.float32), grid)
    mask = save_nifti(tmp_path / "mask.nii", inside, grid)
    run("features", scan, "--mask", mask, "--no-resample", "-o", tmp_path / "row.csv")
    (row,) = read_rows(tmp_path / "row.csv")
    assert float(row["firstorder_Mean_5"]) == pytest.approx(values[inside > 0].mean())
    assert json.loads(row["settings"])["range_hu"] is None
    assert "not_hounsfield" in row["notes"]
    run("features", scan, "-o", tmp_path / "lungs.csv", status=1)


def test_ct_that_lost_its_intercept_is_still_refused(phantom, tmp_path):
    scan = save_nifti(tmp_path / "scan.nii", phantom.hu + 1024, phantom.geometry)
    with pytest.raises(InputError, match="intercept"):
        extract(scan, phantom.mask(phantom.lungs))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("features", "--params", "p.json", "--families", "glcm"), "no effect with --params"),
        (("features", "--params", "p.json"), "label has no effect"),
        (("features", "--region", "liver"), "The regions are lungs"),
        (("features", "--region", "labels"), "needs --mask"),
        (("analyze", "--params", "p.json"), "label has no effect"),
        (("analyze", "--params", "lost.yaml"), "cannot be read"),
    ],
)
def test_options_without_effect_are_refused(options, cause, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.json").write_text('{"setting": {"label": 2}}')
    outcome = run(options[0], "scan.nii", *options[1:], "-o", "out", status=None)
    assert outcome.status
    assert cause in " ".join(outcome.err.replace("│", "").split())
