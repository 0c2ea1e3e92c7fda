import numpy as np
import pytest
import scan_changes

from pneumoct import analyze, read_ct


@pytest.fixture(scope="module")
def covid(data):
    return analyze(data / "dicom/covid_md002")


@pytest.fixture(scope="module")
def normal(data):
    return analyze(read_ct(data / "unlabelled/normal_md002.nii.gz"))


@pytest.mark.parametrize("change", scan_changes.RECONSTRUCTIONS)
def test_reconstruction_hardly_moves_the_result(covid, change):
    result = analyze(change(covid.ct))
    assert abs(result.lungs.opacity_percent - covid.lungs.opacity_percent) < 1
    assert abs(result.severity.score - covid.severity.score) <= 1


@pytest.mark.parametrize("change", scan_changes.MIMICS)
def test_mimics_in_healthy_lungs_stay_under_one_percent(normal, change):
    assert analyze(change(normal.ct, normal.segmentation.lungs)).lungs.opacity_percent < 1


def test_effusion_is_neither_lung_nor_opacity(normal):
    fluid = scan_changes.effusion(normal.ct, lungs := normal.segmentation.lungs)
    assert fluid.sum() * normal.ct.geometry.voxel_ml > 100
    result = analyze(scan_changes.filled(normal.ct, fluid, lungs, 8))
    assert np.mean(result.segmentation.lungs[fluid] > 0) < 0.2
    assert result.lungs.opacity_percent < 1


def test_fissures_of_a_thin_scan_are_seen(covid):
    assert min(covid.to_dict()["fissures_seen_percent"].values()) > 50
