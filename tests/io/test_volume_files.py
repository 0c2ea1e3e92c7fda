import gzip
from itertools import combinations, permutations

import nibabel
import numpy as np
import pytest
import SimpleITK
from phantom import as_nifti, assert_same_scan, codes, rearranged, save_nifti

from pneumoct import Geometry, InputError, analyze, read_ct, read_mask
from pneumoct.io.nifti import write_labels

FLIPS = [flips for count in range(4) for flips in combinations(range(3), count)]


@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize("flips", FLIPS)
def test_any_axis_order_reads_the_same_and_masks_land_on_its_grid(phantom, tmp_path, order, flips):
    source = save_nifti(
        tmp_path / "ct.nii", *rearranged(phantom.hu, phantom.geometry, order, flips)
    )
    assert_same_scan(ct := read_ct(source), phantom)
    write_labels(written := tmp_path / "lobes.nii.gz", ct.to_input_grid(phantom.lobes))
    expected, _ = rearranged(phantom.lobes, phantom.geometry, order, flips)
    np.testing.assert_array_equal(np.asarray(nibabel.load(written).dataobj).T, expected)
    np.testing.assert_allclose(nibabel.load(written).affine, nibabel.load(source).affine, atol=1e-4)
    scan, mask = SimpleITK.ReadImage(source), SimpleITK.ReadImage(written)
    assert mask.IsSameImageGeometryAs(scan)
    np.testing.assert_array_equal(SimpleITK.GetArrayFromImage(mask), expected)


@pytest.mark.parametrize("seed", range(5))
def test_oblique_and_tilted_masks_open_in_both_libraries(phantom, tmp_path, seed):
    from scipy.spatial.transform import Rotation

    rng = np.random.default_rng(seed)
    steps = phantom.geometry.steps_mm.copy()
    steps[0, 1] = seed * 0.4
    geometry = Geometry.from_steps(
        phantom.hu.shape,
        Rotation.from_rotvec(rng.normal(0, 0.15, 3)).apply(steps),
        rng.normal(0, 99, 3),
    )
    ct = read_ct(source := save_nifti(tmp_path / "ct.nii", phantom.hu, geometry))
    write_labels(written := tmp_path / "mask.nii.gz", ct.to_input_grid(phantom.lobes))
    np.testing.assert_allclose(nibabel.load(written).affine, nibabel.load(source).affine, atol=1e-4)
    np.testing.assert_allclose(
        SimpleITK.ReadImage(written).GetOrigin(), geometry.origin_mm, atol=1e-3
    )
    np.testing.assert_array_equal(ct.aligned(read_mask(written)), phantom.lobes)


@pytest.mark.parametrize(
    "name", ["a.nrrd", "a.nhdr", "a.mha", "a.mhd", "a.hdr", "胸部 é.nii.gz", "胸部 é.nrrd"]
)
def test_every_format_gives_the_same_scan(phantom, tmp_path, name):
    stored = rearranged(phantom.hu, phantom.geometry, (1, 2, 0), (0,))
    image = SimpleITK.ReadImage(save_nifti(tmp_path / "source.nii", *stored))
    SimpleITK.WriteImage(image, tmp_path / name, useCompression=True)
    assert_same_scan(read_ct(tmp_path / name), phantom)


def test_upper_case_suffix(phantom, tmp_path):
    path = save_nifti(tmp_path / "a.nii.gz", phantom.hu, phantom.geometry)
    assert_same_scan(read_ct(path.rename(tmp_path / "A.NII.GZ")), phantom)


def test_images_in_memory(phantom, tmp_path):
    assert_same_scan(read_ct(as_nifti(phantom.hu, phantom.geometry)), phantom)
    image = SimpleITK.ReadImage(save_nifti(tmp_path / "a.nii", phantom.hu, phantom.geometry))
    assert_same_scan(read_ct(image), phantom)
    with pytest.raises(InputError, match="no geometry"):
        read_ct(phantom.hu)


def test_slight_shear_fourth_axis_and_nan_outside_the_body(phantom, tmp_path):
    image = as_nifti(phantom.hu, phantom.geometry)
    voxels, affine = image.get_fdata(dtype=np.float32), image.affine.copy()
    voxels[:2, :2], affine[0, 1] = np.nan, 0.001
    nibabel.Nifti1Image(voxels[..., None], affine).to_filename(tmp_path / "a.nii")
    ct = read_ct(tmp_path / "a.nii")
    assert (ct.hu[:, :2, :2] == -1000).all()
    assert analyze(ct, **phantom.masks).severity == analyze(phantom.ct, **phantom.masks).severity


def test_nan_in_the_lungs_is_refused(phantom):
    holed = np.where(phantom.lobes == 4, np.nan, phantom.hu)
    with pytest.raises(InputError, match="NaN"):
        analyze(as_nifti(holed, phantom.geometry), **phantom.masks)


def test_metres_are_converted(phantom):
    image = as_nifti(
        phantom.hu, Geometry(phantom.hu.shape, np.diag([1e-3] * 3 + [1]) @ phantom.geometry.affine)
    )
    image.header.set_xyzt_units("meter")
    assert_same_scan(read_ct(image), phantom)


def test_time_series_is_refused(phantom):
    with pytest.raises(InputError, match="three-dimensional"):
        read_ct(nibabel.Nifti1Image(np.stack([phantom.hu] * 2, -1), np.eye(4)))


@pytest.mark.parametrize("fault", ["no orientation", "mirror each other"])
def test_unusable_orientation_must_be_stated(phantom, tmp_path, fault):
    image = as_nifti(*rearranged(phantom.hu, phantom.geometry, flips=(2,)))
    if fault == "no orientation":
        image.set_sform(None, 0)
    else:
        image.header.set_qform(image.affine @ np.diag([-1, 1, 1, 1]), 1)
    nibabel.Nifti1Image(image.dataobj, None, image.header).to_filename(tmp_path / "a.nii")
    with pytest.raises(InputError, match=f"{fault}.*`orientation`"):
        read_ct(tmp_path / "a.nii")
    ct = read_ct(tmp_path / "a.nii", orientation="rps")
    np.testing.assert_array_equal(ct.hu, phantom.hu)
    assert codes(ct) == {"orientation_stated"}


def with_sform(phantom, path, sform, sform_code, qform_code):
    image = as_nifti(phantom.hu, phantom.geometry)
    image.header.set_qform(image.affine, qform_code)
    image.header.set_sform(sform(image.affine), sform_code)
    nibabel.Nifti1Image(image.dataobj, None, image.header).to_filename(path)
    return path


def scaled(*factors):
    return lambda affine: np.diag([*factors, 1]) @ affine


@pytest.mark.parametrize(
    ("sform", "code"), [(lambda _: np.eye(4), 1), (lambda _: np.eye(4), 2), (scaled(-1.1, 1, 1), 4)]
)
def test_filler_or_template_sform_gives_way_to_the_scanners_qform(phantom, tmp_path, sform, code):
    path = with_sform(phantom, tmp_path / "a.nii", sform, code, 1)
    assert_same_scan(read_ct(path), phantom)
    assert_same_scan(read_ct(nibabel.load(path)), phantom)


@pytest.mark.parametrize(("sform_code", "qform_code"), [(1, 1), (2, 1), (2, 0), (1, 0), (4, 2)])
def test_two_voxel_sizes_are_refused_with_both(phantom, tmp_path, sform_code, qform_code):
    path = with_sform(phantom, tmp_path / "a.nii", scaled(1, 1, 1.02), sform_code, qform_code)
    with pytest.raises(InputError, match=r"5\.4 x 4\.2 x 7\.14 mm.*5\.4 x 4\.2 x 7 mm"):
        read_ct(path)


def test_pixdim_that_was_never_set_gives_way_to_the_scanners_sform(phantom):
    image = as_nifti(phantom.hu, phantom.geometry)
    image.header["sform_code"], image.header["pixdim"] = 1, 1
    assert_same_scan(read_ct(image), phantom)


def test_pixdim_of_tilted_slices_may_be_the_distance_between_them(phantom, tmp_path):
    shear = np.eye(4)
    shear[1, 2] = 0.3
    ct = read_ct(with_sform(phantom, tmp_path / "a.nii", lambda affine: shear @ affine, 1, 1))
    assert ct.geometry.voxel_ml == pytest.approx(phantom.geometry.voxel_ml)
    assert "gantry_tilt" in codes(ct)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("a.nii", lambda data: data[:108] + bytes(4) + data[112:]),
        ("a.nii.gz", bytes),
        ("a.nii", gzip.compress),
        ("a.nii", lambda data: data + bytes(4096)),
    ],
    ids=["no offset", "plain named .gz", "packed named .nii", "zeros after the voxels"],
)
def test_nifti_is_read_by_its_content(phantom, tmp_path, name, change):
    (tmp_path / name).write_bytes(change(as_nifti(phantom.hu, phantom.geometry).to_bytes()))
    assert_same_scan(read_ct(tmp_path / name), phantom)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Pair, nibabel.Nifti2Pair])
def test_pairs_with_either_half_compressed(phantom, tmp_path, kind):
    kind.from_image(as_nifti(phantom.hu, phantom.geometry)).to_filename(tmp_path / "a.1.img.gz")
    assert_same_scan(read_ct(tmp_path / "a.1.hdr.gz"), phantom)
    (tmp_path / "a.1.hdr").write_bytes(gzip.decompress((tmp_path / "a.1.hdr.gz").read_bytes()))
    (tmp_path / "a.1.hdr.gz").unlink()
    assert_same_scan(read_ct(tmp_path / "a.1.img.gz"), phantom)
    (tmp_path / "a.1.hdr").unlink()
    with pytest.raises(InputError, match=r"\.hdr file is missing"):
        read_ct(tmp_path / "a.1.img.gz")


@pytest.mark.parametrize(
    ("name", "before", "field", "mm"),
    [
        ("a.nrrd", b"encoding:", b'space units: "cm" "cm" "cm"\n', 10),
        ("a.nrrd", b"encoding:", b'space units: "metres" "metres" "metres"\n', 1000),
        ("a.nrrd", b"encoding:", b'Space Units: "cm" "cm" "cm"\n', 10),
        ("a.nrrd", b"encoding:", b"units:=HU\n", 1),
        ("a.mha", b"ElementType", b"DistanceUnits = cm\n", 10),
    ],
)
def test_lengths_in_other_units_are_converted(phantom, tmp_path, name, before, field, mm):
    image = SimpleITK.GetImageFromArray(phantom.hu)
    image.SetSpacing(np.divide(phantom.geometry.spacing_mm[::-1], mm))
    image.SetOrigin(phantom.geometry.origin_mm / mm)
    SimpleITK.WriteImage(image, path := tmp_path / name, useCompression=True)
    path.write_bytes(path.read_bytes().replace(before, field + before, 1))
    assert_same_scan(read_ct(path), phantom)


def test_nrrd_without_orientation_or_spacing_is_refused(phantom, tmp_path):
    header = "NRRD0004\ntype: short\ndimension: 3\nsizes: 64 52 36\nendian: little\nencoding: raw\n"
    for extra, cause in (("", "no voxel size"), ("spacings: 5.4 4.2 7\n", "no orientation")):
        (tmp_path / "a.nrrd").write_bytes(f"{header}{extra}\n".encode() + phantom.hu.tobytes())
        with pytest.raises(InputError, match=cause):
            read_ct(tmp_path / "a.nrrd")


def test_offset_values_are_refused_until_the_offset_is_stated(phantom):
    image = as_nifti(phantom.hu + 1024, phantom.geometry)
    with pytest.raises(InputError, match=r"not in Hounsfield.*`hu_offset` -1024"):
        read_ct(image)
    assert_same_scan(read_ct(image, hu_offset=-1024), phantom)


def test_windowed_values_are_refused_until_the_window_is_stated(phantom):
    image = as_nifti(
        np.rint((phantom.hu + 1350) * (255 / 1500)).clip(0, 255).astype("u1"), phantom.geometry
    )
    with pytest.raises(InputError, match=r"windowed.*`window`"):
        read_ct(image)
    np.testing.assert_allclose(
        read_ct(image, window=(-600, 1500)).hu, phantom.hu.clip(None, 150), atol=3
    )


@pytest.mark.parametrize(
    ("shape", "size_mm", "cause"),
    [
        ((10_000,) * 3, 0.1, "limits are"),
        ((64, 52, 36), 1000, "voxels of 1000"),
        ((64, 52, 36), 0, "size of 0"),
    ],
)
def test_absurd_headers_are_refused_before_any_voxel_is_read(tmp_path, shape, size_mm, cause):
    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    header["pixdim"][1:4], header["qform_code"], header["vox_offset"] = size_mm, 1, 352
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(100)))
    with pytest.raises(InputError, match=cause):
        read_ct(tmp_path / "a.nii.gz")


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha"])
def test_truncated_file_is_refused(phantom, tmp_path, name, compressed):
    image = SimpleITK.ReadImage(save_nifti(tmp_path / "source.nii", phantom.hu, phantom.geometry))
    SimpleITK.WriteImage(image, path := tmp_path / name, useCompression=compressed)
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(InputError, match=f"{name} is truncated"):
        read_ct(path)


def test_tilted_scan_has_its_true_volume_from_dcm2niix_and_from_others(phantom, tmp_path):
    cos, sin = np.cos(tilt := np.radians(15)), np.sin(tilt)
    steps = np.array([(0, 0, 7), (0, 4.2 * cos, -4.2 * sin), (5.4, 0, 0)])
    true = Geometry.from_steps(phantom.hu.shape, steps, np.zeros(3))
    image = as_nifti(phantom.hu, true)
    sform, qform = image.affine * (1, 1, cos, 1), image.affine.copy()
    normal = np.cross(qform[:3, 0], qform[:3, 1])
    qform[:3, 2] = 7 * cos * normal / np.linalg.norm(normal)
    image.set_qform(qform, "scanner")
    image.set_sform(sform, "scanner")
    image.to_filename(tmp_path / "dcm2niix.nii")
    ct = read_ct(tmp_path / "dcm2niix.nii")
    assert ct.geometry.matches(true)
    assert "header_repaired" in codes(ct)
    write_labels(tmp_path / "ours.nii.gz", ct.to_input_grid(phantom.lobes))
    assert read_mask(tmp_path / "ours.nii.gz").geometry.matches(true)
    ct = read_ct(save_nifti(tmp_path / "nibabel.nii", phantom.hu, true))
    assert ct.geometry.matches(true)
    assert "header_repaired" not in codes(ct)
