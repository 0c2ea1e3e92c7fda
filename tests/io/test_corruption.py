"""Random damage gives a result or a clear error. PNEUMOCT_FUZZ_ROUNDS runs more of it."""

import os
import shutil
import struct
import zipfile

import numpy as np
import pytest
import SimpleITK
from dicom_writer import ENCODERS, enhanced, save, segmentation, slices_of, structure_set, transcode
from phantom import assert_same_scan, codes, save_nifti
from pydicom import dcmread, uid
from pydicom.encaps import encapsulate, generate_frames

from pneumoct import InputError, PneumoctError, analyze, read_ct, read_mask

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
    survivors = outcomes(
        phantom, source, victim, ROUNDS, header_bytes=1500 if kind == "enhanced" else 800
    )
    assert len(survivors) < ROUNDS
    # A zip has checksums, so only damage to what is never read may get through.
    assert survivors or kind == "zip"
    for ct in survivors:
        if kind == "zip":
            assert_same_scan(ct, phantom)
        elif len(ct.hu) != len(phantom.hu):
            assert codes(ct) & {"localizer_dropped", "series_chosen", "slices_interpolated"}
        elif kind == "plain" and not ct.notes:
            np.testing.assert_array_equal(ct.hu[1:], phantom.hu[1:])


@pytest.mark.parametrize(
    "name", [b"IM0004.dcm", b".M0003.dcm", b"IM0003.dc/", b"IM/003.dcm", b"IM\x00003.dcm", None]
)
def test_a_zip_whose_index_has_lost_a_slice_is_refused(phantom, tmp_path, name):
    folder = save(tmp_path / "scan", slices_of(phantom.hu, phantom.geometry))
    with zipfile.ZipFile(path := tmp_path / "scan.zip", "w") as archive:
        for file in sorted(folder.iterdir()):
            archive.write(file, file.name)
    content = bytearray(path.read_bytes())
    at = content.rindex(b"IM0003.dcm")
    if name:
        content[at : at + len(name)] = name
    else:
        # This entry's comment becomes as long as the next entry, and so takes it in.
        struct.pack_into("<H", content, at - 14, content.rindex(b"IM0004.dcm") - at)
    path.write_bytes(content)
    with pytest.raises(InputError, match="index is corrupt"):
        read_ct(path)


def test_a_zip_with_two_slices_under_one_name_is_refused(phantom, tmp_path):
    folder = save(tmp_path / "scan", slices_of(phantom.hu, phantom.geometry))
    path = tmp_path / "scan.zip"
    with zipfile.ZipFile(path, "w") as archive, pytest.warns(UserWarning, match="Duplicate"):  # noqa: PT031
        for file in sorted(folder.iterdir()):
            archive.write(file, file.name.replace("0003", "0004"))
    with pytest.raises(InputError, match="different files under one name"):
        read_ct(path)


def damaged_streams(stream, rounds):
    """Whether each was cut short, and the stream."""
    for seed in range(rounds):
        rng = np.random.default_rng(seed)
        damaged = bytearray(stream)
        place = rng.integers(120 if seed % 4 == 1 else len(stream) - 8)
        if seed % 4 == 0:
            # Half of them keep their end marker.
            del damaged[place : -2 if seed % 8 else None]
        else:
            damaged[place : place + (1, 1, 8)[seed % 4 - 1]] = rng.bytes((1, 1, 8)[seed % 4 - 1])
        yield seed % 4 == 0, bytes(damaged) or b"\0\0"


@pytest.mark.parametrize("syntax", [*ENCODERS, uid.RLELossless], ids=lambda syntax: syntax.keyword)
def test_compressed_dicom(phantom, tmp_path, syntax):
    transcode(save(tmp_path, slices_of(phantom.hu[18:22], phantom.geometry)), syntax)
    intact, dataset = read_ct(tmp_path).hu, dcmread(victim := tmp_path / "IM0000.dcm")
    (stream,), refusals, wrong = generate_frames(dataset.PixelData), [], 0
    for cut_short, damaged in damaged_streams(stream, 2 * ROUNDS):
        dataset.PixelData = encapsulate([damaged])
        dataset.save_as(victim)
        try:
            hu = read_ct(tmp_path).hu
        except InputError as error:
            refusals.append(str(error))
        else:
            assert not cut_short
            np.testing.assert_array_equal(hu[1:], intact[1:])
            wrong += not np.array_equal(hu[0], intact[0])
    assert refusals
    assert all(victim.name in refusal for refusal in refusals)
    # No stream has a checksum, but in these two most damage shows in its length.
    if syntax in (uid.JPEGLosslessSV1, uid.JPEGLSLossless):
        assert wrong < len(refusals)


@pytest.mark.parametrize("kind", ["SEG", "RTSTRUCT"])
def test_dicom_masks(phantom, tmp_path, kind):
    if kind == "SEG":
        images = slices_of(phantom.hu[18:22], phantom.geometry.cropped(np.s_[18:22, 0:52, 0:64]))
        mask = segmentation(images, phantom.lungs[18:22], ["Right", "Left"])
    else:
        outlines = [[(n, 5, 5), (n, 5, 30), (n, 25, 20)] for n in range(5)]
        mask = structure_set(phantom.geometry, {"Lung": outlines})
    intact, refused = (victim := save(tmp_path, [mask]) / "IM0000.dcm").read_bytes(), 0
    for cut_short, damaged in damaged_streams(intact, 2 * ROUNDS):
        victim.write_bytes(damaged)
        try:
            read_mask(victim, phantom.ct)
        except InputError:
            refused += 1
        else:
            assert not cut_short
    assert 0 < refused < 2 * ROUNDS
