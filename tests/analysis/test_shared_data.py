"""The shipped networks on real scans that they were not trained on."""

import json

import nibabel
import numpy as np
import pytest
import SimpleITK

from pneumoct import CTVolume, Geometry, analyze, read_ct
from pneumoct.errors import NoLungsError


def test_covid_series_from_dicom_to_report(data, run, tmp_path):
    folder = data / "dicom/covid_md002"
    run("analyze", folder, "-o", tmp_path)
    result = json.loads((tmp_path / "result.json").read_text())
    assert 3 <= result["severity"]["score"] <= 9
    assert (
        max(result["lobes"], key=lambda key: result["lobes"][key]["opacity_percent"])
        == "left_lower"
    )
    assert result["provenance"]["kernel"] == "D40s"
    assert "P002" not in json.dumps(result)
    reference = SimpleITK.ReadImage(sorted(folder.iterdir(), reverse=True))
    lungs = SimpleITK.ReadImage(tmp_path / "lungs.nii.gz")
    assert lungs.IsSameImageGeometryAs(reference, 1e-4)
    inside = np.asarray(nibabel.load(tmp_path / "lungs.nii.gz").dataobj).T > 0
    assert SimpleITK.GetArrayFromImage(reference)[inside].mean() == pytest.approx(
        result["lungs"]["mean_hu"]
    )


def test_normal_lungs_score_zero(data):
    assert analyze(data / "unlabelled/normal_md002.nii.gz").severity.score == 0


def test_one_small_focus_scores(data):
    assert analyze(data / "labelled/radiopaedia_29_86491_1/ct.nii.gz").severity.score >= 1


def test_pelvis_has_no_lungs(data):
    body = read_ct(data / "unlabelled/nsclc_neck_to_thigh.nii.gz")
    pelvis = body.hu[:70]
    with pytest.raises(NoLungsError):
        analyze(
            CTVolume.from_array(
                pelvis, Geometry.from_spacing(pelvis.shape, body.geometry.spacing_mm)
            )
        )


def test_small_bulla_does_not_capture_the_aeration_fit(data):
    both = analyze(data / "unlabelled/covid_ricord_001012.nii.gz").aeration.regions["both_lungs"]
    assert -900 < both.peak.centre_hu < -800
