"""Random damage gives a result or a clear error. PNEUMOCT_FUZZ_ROUNDS runs more of it."""

import os
import shutil

import numpy as np
import pytest
import SimpleITK
from dicom_writer import enhanced, save, slices_of, transcode
from phantom import save_nifti
from pydicom import uid

from pneumoct import PneumoctError, analyze, read_ct

ROUNDS = int(os.environ.get("PNEUMOCT_FUZZ_ROUNDS", "25"))


def outcomes(phantom, source, victim, rounds, *, header_bytes):
    """The scans that could still be read, after each of several kinds of damage to one file."""
    intact, survivors = victim.read_bytes(), []
    for seed in range(rounds):
        rng = np.random.default_rng(seed)
        damaged = np.frombuffer(intact, np.uint8).copy()
        places = rng.integers(
            min(header_bytes, len(intact)) if seed % 3 else len(intact), size=rng.integers(1, 5)
        )
        damaged[places] = (
            rng.choice(list(b"0159-.e\0\xff"), len(places))
            if seed % 2
            else rng.integers(256, size=len(places))
        )
        victim.write_bytes(damaged.tobytes())
        try:
            survivors.append(ct := read_ct(source))
            if seed % 5 == 0:
                analyze(ct, **phantom.masks)
        except PneumoctError as error:
            assert len(str(error)) > 20  # noqa: PT017
    return survivors


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha"])
def test_volume_files(phantom, tmp_path, name):
    image = SimpleITK.ReadImage(save_nifti(tmp_path / "source.nii", phantom.hu, phantom.geometry))
    SimpleITK.WriteImage(image, path := tmp_path / name, useCompression=True)
    survivors = outcomes(phantom, path, path, 4 * ROUNDS, header_bytes=350)
    assert len(survivors) < 4 * ROUNDS
    if name != "a.nii":
        # Compressed voxels carry a checksum, so damage to them must never get through.
        assert all(
            np.sort(ct.hu, None).tolist() == np.sort(phantom.hu, None).tolist() for ct in survivors
        )


@pytest.mark.parametrize("kind", ["plain", "enhanced", "zip"])
def test_dicom(phantom, tmp_path, kind):
    slices = slices_of(phantom.hu, phantom.geometry)
    source = save(tmp_path / "scan", [enhanced(slices)] if kind == "enhanced" else slices)
    victim = source / "IM0000.dcm"
    if kind == "zip":
        shutil.make_archive(source, "zip", source)
        source = victim = tmp_path / "scan.zip"
    for ct in outcomes(
        phantom, source, victim, ROUNDS, header_bytes=1500 if kind == "enhanced" else 800
    ):
        assert ct.hu.shape == phantom.hu.shape or ct.notes, "the series became shorter in silence"


@pytest.mark.parametrize(
    "syntax", [uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless], ids=str
)
def test_compressed_dicom(phantom, tmp_path, syntax):
    transcode(save(tmp_path, slices_of(phantom.hu[:5], phantom.geometry)), syntax)
    for ct in outcomes(phantom, tmp_path, tmp_path / "IM0000.dcm", ROUNDS // 5, header_bytes=1100):
        assert len(ct.hu) == 5 or ct.notes
