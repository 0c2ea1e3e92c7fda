"""The NIfTI header that pneumoct writes, against the one that nibabel makes."""

import gzip

import nibabel
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from pneumoct import Geometry
from pneumoct.io.nifti import RAS_TO_LPS, write_volume

TYPES = ("u1", "i1", "u2", "i2", ">i2", "u4", "i4", "u8", "i8", "f4", "f8")


@pytest.mark.parametrize("seed", range(44))
def test_header_and_voxels(tmp_path, seed):
    rng = np.random.default_rng(seed)
    axes = np.eye(3)[rng.permutation(3)] * rng.choice([-1, 1], 3)
    if seed % 2:
        axes = axes @ Rotation.from_rotvec(rng.normal(size=3)).as_matrix()
    if seed % 3 == 0:
        axes[0] += 0.3 * axes[1]
    voxels = rng.integers(100, size=(2, 3, 4)).astype(TYPES[seed % len(TYPES)])
    grid = Geometry.from_steps(voxels.shape, axes * rng.uniform(0.5, 5, (3, 1)), rng.normal(size=3))
    write_volume(path := tmp_path / "a.nii.gz", voxels, grid, {1: "é" * seed} if seed % 4 else None)

    expected = nibabel.Nifti1Header()
    expected.set_data_shape(voxels.shape[::-1])
    expected.set_data_dtype(voxels.dtype)
    expected.set_qform(affine := RAS_TO_LPS @ grid.affine[:, [2, 1, 0, 3]], "scanner")
    expected.set_sform(affine, "scanner")
    expected.set_xyzt_units("mm")
    expected.set_slope_inter(1, 0)
    with gzip.open(path) as file:
        found = nibabel.Nifti1Header.from_fileobj(file)
    for key in {*expected} - {"vox_offset", "quatern_b", "quatern_c", "quatern_d"}:
        assert found[key] == pytest.approx(expected[key]), key
    np.testing.assert_allclose(found.get_qform(), expected.get_qform(), atol=1e-4)
    assert [("é" * seed).encode() in e.content for e in found.extensions] == [True] * (seed % 4 > 0)
    np.testing.assert_array_equal(np.asarray(nibabel.load(path).dataobj).T, voxels)
