import cv2
import numpy as np
import pytest
from dicom_writer import save, slices_of, structure_set
from scipy import ndimage
from test_mask_files import rectangle

from pneumoct import Geometry, read_ct, read_mask
from pneumoct.io.segments import segment_notes


def read(folder, ct, outlines, kind="CLOSED_PLANAR", **others):
    """The first structure's voxels, and the text of its warnings."""
    dataset = structure_set(ct.geometry, {"GTV": outlines} | others)
    for contour in dataset.ROIContourSequence[0].ContourSequence:
        contour.ContourGeometricType = kind
    mask = read_mask(save(folder / "rt", [dataset]), ct)
    return ct.aligned(mask) == 1, " ".join(note.message for note in segment_notes([(mask, 1)]))


@pytest.fixture(scope="module")
def thin(phantom, tmp_path_factory):
    grid = Geometry.from_spacing(phantom.hu.shape, (1, 4.2, 5.4))
    return read_ct(save(tmp_path_factory.mktemp("ct"), slices_of(phantom.hu, grid)))


@pytest.mark.parametrize("seed", range(4))
def test_a_mask_traced_by_opencv_comes_back(phantom, tmp_path, seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(8, 52, 64)), 1.5)
    drawn = np.zeros(phantom.hu.shape, np.uint8)
    drawn[:8] = noise > (seed - 2) * noise.std() / 2
    outlines = [
        np.c_[np.full(len(points), index), points[:, 0, ::-1]]
        for index, plane in enumerate(drawn)
        for points in cv2.findContours(plane, cv2.RETR_TREE, cv2.CHAIN_APPROX_SIMPLE)[0]
    ]
    found, warnings = read(tmp_path, phantom.ct, outlines)
    assert found[drawn > 0].all()
    # A ring of pixels that touch only by their corners has one outline twice, and so is filled.
    assert np.count_nonzero(found & (drawn == 0)) <= (7 if seed == 3 else 0)
    assert not warnings


def test_plain_contours_add_up_and_xor_ones_invert(phantom, tmp_path):
    first, second = rectangle(5, 10, 20, 10, 20), rectangle(5, 15, 25, 10, 20)
    rounded = np.add(first[::-1], (0.001, 0.01, -0.01))
    hole, island = rectangle(5, 11, 16, 11, 16), rectangle(5, 12, 14, 12, 14)
    for outlines, pixels in [
        ([first, first], 100),
        ([first, rounded], 100),
        ([first, second], 150),
        ([hole, first, island, hole, first], 100 - 25 + 4),
        # The second covers one row of the first's hole.
        ([first, second, hole], 150 - 20),
    ]:
        assert read(tmp_path, phantom.ct, outlines)[0].sum() == pixels
    assert read(tmp_path, phantom.ct, [first, second], "CLOSEDPLANAR_XOR")[0].sum() == 100


@pytest.mark.parametrize("planes", [2, 3, 5])
def test_a_few_planes_of_a_thicker_series_fill_their_thickness(thin, tmp_path, planes):
    outlines = [rectangle(5 + 5 * n, 10, 20, 10, 20) for n in range(planes)]
    found, warnings = read(tmp_path, thin, outlines)
    assert found.sum() == 100 * 5 * planes
    assert "every 5 mm" in warnings


def test_skipped_slices_are_filled_beside_a_structure_that_has_all(thin, tmp_path):
    body = [rectangle(n, 30, 40, 30, 40) for n in range(36)]
    outlines = [rectangle(n, 10, 20, 10, 20) for n in (10, 13, 16)]
    assert read(tmp_path, thin, outlines, Body=body)[0].sum() == 900


def test_two_small_nodules_are_not_taken_for_thick_slices(thin, tmp_path):
    found, warnings = read(tmp_path, thin, [rectangle(5, 1, 3, 1, 3), rectangle(9, 7, 9, 7, 9)])
    assert (found.sum(), warnings) == (8, "")


@pytest.mark.parametrize(
    ("last", "right", "cut"), [(35, 64, False), (37, 64, True), (35, 66, True)]
)
def test_contours_past_the_scan_get_a_warning(thin, tmp_path, last, right, cut):
    outlines = [rectangle(n, 0, 10, 54, right) for n in range(30, last + 1)]
    found, warnings = read(tmp_path, thin, outlines)
    assert (found.sum(), "past the scan" in warnings) == (600, cut)
