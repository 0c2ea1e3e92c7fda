"""Parameter files and the extractor class, against PyRadiomics' values."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import SimpleITK
from random_studies import KEPT_STUDIES, kept_values, random_study

from pneumoct import InputError
from pneumoct.radiomics import FeatureName, Settings, featureextractor, preparation, wavelets
from pneumoct.radiomics.featureextractor import RadiomicsFeatureExtractor
from pneumoct.radiomics.raster import Raster
from pneumoct.radiomics.stored import StoredSettings

# Written by benchmarks/pyradiomics_peer.py from PyRadiomics 3.0.1.
REFERENCE = json.loads(Path(__file__).with_name("pyradiomics_studies.json").read_text())


@pytest.fixture(scope="module")
def study():
    image, mask, _ = random_study(1026, 30)
    return image, mask > 0


def numbers(result):
    return {name: float(value) for name, value in result.items() if "diagnostics" not in name}


@pytest.mark.parametrize(("seed", "largest"), KEPT_STUDIES)
def test_seeded_studies_equal_pyradiomics(seed, largest):
    image, mask, parameters = random_study(seed, largest)
    extractor = RadiomicsFeatureExtractor(parameters)
    if (expected := REFERENCE[str(seed)]) is None:
        with pytest.raises(ValueError, match="voxel"):
            extractor.execute(image, mask)
        return
    checksum, *found = kept_values(extractor.execute(image, mask), seed)
    assert checksum == expected[0]
    # Where the true value is 0, PyRadiomics returns the square root of its rounding error.
    assert found == pytest.approx(expected[1:], rel=1e-6, abs=1e-7, nan_ok=True)


@pytest.mark.parametrize("seed", range(10))
def test_resampling_shortcuts_equal_itk(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(-500, 300, rng.integers(5, 70, 3)).astype(["i2", "f4"][seed % 2])
    spacing = rng.choice([0.5, 0.7, 1.0, 1.40625, 2.5], 3)
    image = Raster(values, spacing, rng.uniform(-99, 99, 3), np.diag(rng.choice([-1.0, 1.0], 3)))
    mask = image.holding(rng.random(values.shape) < 0.5)
    found = preparation.resampled(image, mask, rng.choice([1.15, 1.5, 2.0, 3.0], 3))
    methods = (SimpleITK.sitkBSpline, SimpleITK.sitkNearestNeighbor)
    for ours, given, method in zip(found, (image, mask), methods, strict=True):
        theirs = SimpleITK.Resample(given.to_itk(), ours.to_itk(), interpolator=method)
        np.testing.assert_allclose(ours.values, SimpleITK.GetArrayViewFromImage(theirs), rtol=2e-7)


def test_wavelets_do_not_depend_on_slabs_or_rounds(study, monkeypatch):
    extractor = RadiomicsFeatureExtractor(
        {"imageType": {"Wavelet": {"wavelet": "haar", "level": 2}}, "featureClass": {"glcm": None}}
    )
    whole = numbers(extractor.execute(*study))
    monkeypatch.setattr(wavelets, "_SLAB_VOXELS", 1)
    monkeypatch.setattr(wavelets, "_HELD_BYTES", 1)
    assert numbers(extractor.execute(*study)) == whole


def test_threads_change_no_value(monkeypatch):
    image = SimpleITK.GetImageFromArray(np.random.default_rng(0).normal(0, 90, (30, 30, 30)))
    found = []
    for threads in "13":
        monkeypatch.setenv("PNEUMOCT_THREADS", threads)
        found.append(numbers(RadiomicsFeatureExtractor().execute(image, image > -150)))
    assert found[0] == pytest.approx(found[1], rel=1e-12)


def test_a_script_for_pyradiomics_runs(study, tmp_path):
    paths = [str(tmp_path / name) for name in ("image.nrrd", "mask.nii.gz")]
    for image, path in zip((study[0], study[1] * 7), paths, strict=True):
        SimpleITK.WriteImage(image, path)
    extractor = featureextractor.RadiomicsFeatureExtractor(
        resampledPixelSpacing=(2, 2, 2), interpolator=SimpleITK.sitkBSpline, binCount=None
    )
    assert len(numbers(result := extractor.execute(*paths, label=7))) == 107
    assert result["diagnostics_Configuration_Settings"]["label"] == 7
    assert isinstance(result["original_glcm_Contrast"], np.ndarray)

    extractor.settings["label"] = 7
    extractor.addProvenance(False)
    extractor.disableAllFeatures()
    assert extractor.execute(*paths) == {}
    extractor.enableFeaturesByName(firstorder=["StandardDeviation"], shape=["Compactness2"])
    extractor.enableImageTypeByName("LoG", customArgs={"sigma": np.arange(1.0, 3.0)})
    extractor.enableImageTypeByName("Original", False)
    assert list(pickle.loads(pickle.dumps(extractor)).execute(*paths)) == [
        "original_shape_Compactness2",
        "log-sigma-1-0-mm-3D_firstorder_StandardDeviation",
        "log-sigma-2-0-mm-3D_firstorder_StandardDeviation",
    ]
    extractor.disableAllImageTypes()
    assert list(extractor.execute(*paths)) == ["original_shape_Compactness2"]
    extractor.enableAllImageTypes()
    assert len(extractor.execute(*paths)) == 1 + 14


def test_extractor_refuses_with_value_errors(study, tmp_path):
    image, mask = study
    moved = SimpleITK.Image(mask)
    moved.SetOrigin(np.add(mask.GetOrigin(), 1e-3).tolist())
    (damaged := tmp_path / "damaged.nrrd").write_text("NRRD0004")
    for settings, arguments, cause in (
        ({}, (image, mask, 2), r"no label 2; it has \[1\]"),
        ({}, (image, mask, 1, 1), "label_channel"),
        ({}, (image, mask, 1, 0, True), "voxelBased"),
        ({}, (image, moved), "correctMask"),
        ({}, (image, mask[:, :, mask.GetDepth() // 2]), "dimensions"),
        ({}, (damaged, mask), "damaged"),
        ({}, (SimpleITK.Cast(image, SimpleITK.sitkFloat32) * np.nan, mask), "NaN"),
        ({"minimumROISize": 10**6}, study, "minimumROISize"),
        ({"binWidth": 1e-3}, study, "grey levels"),
        ({"resampledPixelSpacing": [1e-3] * 3}, study, "larger voxels"),
    ):
        with pytest.raises(ValueError, match=cause):
            RadiomicsFeatureExtractor(**settings).execute(*arguments)
    assert RadiomicsFeatureExtractor(geometryTolerance=0.01).execute(image, moved)
    with pytest.raises(ValueError, match=r"`binwidth` is not supported\. Did you mean `binWidth`"):
        RadiomicsFeatureExtractor(binwidth=5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("imageType: {LBP3D: {}}", "image type `LBP3D` is not supported"),
        ("setting: {lbp2DRadius: 2}", "setting `lbp2DRadius` is not supported"),
        ("voxelSetting: {kernelRadius: 2}", "section `voxelSetting`"),
        ("featureClass: {gldzm: }", "class `gldzm`"),
        ("featureClass: {glcm: [Sparkle]}", "glcm feature `Sparkle`"),
        ("featureClass: {glcm: Contrast}", "list of features"),
        ("imageType: {LoG: {normalize: true}}", "`normalize` has no effect under `LoG`"),
        ("imageType: {Wavelet: {wavelet: morl}}", "`wavelet`"),
        ("setting: {binWidth: 0}", "`binWidth`"),
        ("setting: {binWidth: .nan}", "`binWidth`"),
        ("setting: {interpolator: sitkCubic}", "`interpolator`"),
        ("setting:\n binWidth: 5\n binWidth: 9", "`binWidth` is given twice"),
        ("setting:\nbinWidth: 5", "`binWidth` belongs under `setting`"),
        ("setting: [binWidth]", "names with their values"),
        ("setting:\n\tbinWidth: 5", "at line 2"),
        ("setting: !!python/object:os.system {}", "not YAML"),
        ("", "empty"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(tmp_path, text, cause):
    (path := tmp_path / "params.yaml").write_text(text)
    with pytest.raises(InputError, match=f"params.yaml: .*{cause}"):
        Settings(params=path)


def test_files_that_mean_the_same_give_equal_settings(tmp_path):
    yaml = "\ufeffsetting:\r\n  binWidth: 25\r\n  geometryTolerance: 1e-4\r\n  weightingNorm:\r\n"
    content = {"setting": {"geometryTolerance": 0.0001}, "imageType": {"Original": None}}
    (tmp_path / "a.yaml").write_text(yaml, "utf-8")
    (tmp_path / "b.json").write_text(json.dumps(content, indent="\t"))
    first, second = (Settings(params=tmp_path / n, regions="lobes") for n in ("a.yaml", "b.json"))
    stored = StoredSettings.model_validate_json(json.dumps(first.to_dict()))
    assert first == second == pickle.loads(pickle.dumps(first)) == stored.settings
    other = StoredSettings(**Settings(params={"setting": {"binWidth": 5}}).to_dict())
    assert stored.mismatch(stored) is None
    assert "binWidth 5.0 for Original" in stored.mismatch(other)
    assert "paper's settings" in stored.mismatch(StoredSettings(**Settings().to_dict()))
    with pytest.raises(InputError, match="`voxel_mm` has no effect"):
        Settings(2, params=content)


def test_headings_give_back_the_names_that_wrote_them():
    types = {"Wavelet": {"level": 2}, "LoG": {"sigma": [1, 0.5]}, "Square": {}, "SquareRoot": {}}
    names = Settings(params={"imageType": types}).feature_names() + Settings().feature_names()
    for name in (one.in_region(region) for one in names for region in (None, "label_gtv_2")):
        assert vars(FeatureName.of_heading(str(name))) == vars(pickle.loads(pickle.dumps(name)))
    assert FeatureName.of_heading("glcm_score") is None


def test_the_extractor_keeps_a_setting_that_repeats_the_default():
    assert RadiomicsFeatureExtractor({"setting": {"binWidth": 25}}).settings["binWidth"] == 25


def test_a_range_may_be_open_at_the_top():
    open_top, lower_end = ({"setting": {"resegmentRange": ends}} for ends in ([0, np.inf], [0]))
    assert Settings(params=open_top) == Settings(params=lower_end)
