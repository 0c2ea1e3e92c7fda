"""Blur on the lungs' floor is dropped, and opacity that lies there is kept."""

import numpy as np
import pytest
from scipy import ndimage

from pneumoct import read_ct
from pneumoct.analysis.steps import segment
from pneumoct.segment.diaphragm import floor_blur

LUNG_HU, TISSUE_HU = -850, 40
HEIGHT_MM, ROW_MM, COLUMN_MM = np.ogrid[-30:60:1.0, -60:60:1.5, -60:60:1.5]
RADIUS_MM = np.hypot(ROW_MM, COLUMN_MM)
ABOVE_DOME_MM = HEIGHT_MM + RADIUS_MM**2 / 300


def scanned(slice_mm, *, lesion=False, lesion_hu=0, sweep_mm=1):
    """A dome under the lung, as a scanner shows it: what is opaque, the lung, the HU, the voxel."""
    hu = np.where(ABOVE_DOME_MM < 0, TISSUE_HU, np.where(lesion, lesion_hu, LUNG_HU))
    hu = ndimage.uniform_filter1d(hu.astype(np.float32), sweep_mm, axis=0)
    hu, above_mm, lesion = (
        np.broadcast_to(volume, hu.shape).reshape(-1, slice_mm, *hu.shape[1:]).mean(axis=1)
        for volume in (hu, ABOVE_DOME_MM, lesion)
    )
    lungs = (above_mm > -0.3 * sweep_mm) & (RADIUS_MM < 55)
    opaque = lungs & (hu > -700)
    noise = np.random.default_rng(slice_mm).normal(0, 30, hu.shape)
    return opaque, lungs, (hu + noise).astype(np.float32), (slice_mm, 1.5, 1.5)


@pytest.mark.parametrize(("slice_mm", "sweep_mm"), [(3, 15), (3, 25), (5, 25), (6, 5), (10, 1)])
def test_a_diaphragm_that_moved_or_is_grazed_leaves_no_opacity(slice_mm, sweep_mm):
    scan = scanned(slice_mm, sweep_mm=sweep_mm)
    assert scan[0].sum() > 500
    np.testing.assert_array_equal(floor_blur(*scan), scan[0])


@pytest.mark.parametrize("slice_mm", [3, 5])
@pytest.mark.parametrize("lesion_hu", [-620, -400, 30])
@pytest.mark.parametrize(
    "lesion",
    [np.hypot(RADIUS_MM, HEIGHT_MM) < 20, ABOVE_DOME_MM < 12, ABOVE_DOME_MM < 25],
    ids=["lump", "thin sheet", "thick sheet"],
)
def test_opacity_that_lies_on_the_diaphragm_is_kept(slice_mm, lesion_hu, lesion):
    scan = scanned(slice_mm, lesion=lesion, lesion_hu=lesion_hu)
    assert not floor_blur(*scan)[:, RADIUS_MM[0] < 19].any()


def test_blur_is_taken_from_the_disease_that_it_adjoins():
    disease = (ROW_MM > 20) & (HEIGHT_MM < 50)
    scan = scanned(3, lesion=disease, lesion_hu=-500, sweep_mm=20)
    blur, rows_mm = floor_blur(*scan), ROW_MM.ravel()
    assert not blur[:, rows_mm > 20].any()
    np.testing.assert_array_equal(blur[:, rows_mm < 20], scan[0][:, rows_mm < 20])


def test_a_real_diaphragm_that_moved_is_no_ground_glass(data):
    """The network marks 54 ml on its right base."""
    ct = read_ct(data / "effusions/nsclc_013/ct.nii.gz")
    found = segment(ct)
    base = np.flatnonzero(found.lungs.any(axis=(1, 2)))[:10]
    assert np.count_nonzero(found.lesions[base]) * ct.geometry.voxel_ml < 10
