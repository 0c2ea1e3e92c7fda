import subprocess

import imagecodecs
import numpy as np
import pytest
from dicom_writer import (
    ENCODERS,
    compress,
    enhanced,
    jpeg_2000,
    save,
    set_pixels,
    slices_of,
    transcode,
)
from phantom import assert_same_scan, codes
from programs import program
from pydicom import Dataset, uid

from pneumoct import InputError, read_ct


@pytest.fixture
def slices(phantom):
    return slices_of(phantom.hu, phantom.geometry)


@pytest.fixture
def signed(phantom, slices):
    for dataset, plane in zip(slices, phantom.hu, strict=True):
        set_pixels(dataset, plane, intercept=0, dtype="<i2")
    return slices


@pytest.mark.parametrize(
    "command", ["dcmcjpeg +e1", "dcmcjpeg +el +sv 6", "dcmcjpeg +e1 +fs 1", "dcmcjpls", "dcmcrle"]
)
def test_streams_that_dcmtk_wrote(phantom, signed, tmp_path, command):
    name, *options = command.split()
    for path in save(tmp_path, signed[20:24]).iterdir():
        subprocess.run([program(name), *options, path, path], check=True)
    np.testing.assert_array_equal(read_ct(tmp_path).hu, phantom.hu[20:24])


@pytest.mark.parametrize(
    ("stored_bits", "used_bits", "precision"),
    [(13, 13, 13), (13, 13, 14), (13, 13, 16), (13, 16, 16), (16, 13, 13), (12, 12, 12)],
)
def test_signed_values_in_an_unsigned_jpeg_2000_stream(
    phantom, signed, tmp_path, stored_bits, used_bits, precision
):
    def encode(frame):
        return jpeg_2000(frame.astype("u2") & (2**used_bits - 1), bitspersample=precision)

    for dataset in signed:
        compress(dataset, uid.JPEG2000Lossless, encode).BitsStored = stored_bits
    assert_same_scan(read_ct(save(tmp_path, signed)), phantom)


def test_frames_of_an_enhanced_file_wrapped_as_jp2(phantom, slices, tmp_path):
    def encode(frame):
        return imagecodecs.jpeg2k_encode(frame, codecformat="jp2", reversible=True)

    save(tmp_path, [compress(enhanced(slices[::-1]), uid.JPEG2000Lossless, encode)])
    assert_same_scan(read_ct(tmp_path), phantom)


def test_jpeg_of_12_bits_is_read_and_noted(phantom, slices, tmp_path):
    ct = read_ct(transcode(save(tmp_path, slices), uid.JPEGExtended12Bit))
    np.testing.assert_allclose(ct.hu, phantom.hu, atol=3)
    assert codes(ct) == {"lossy_compression"}


@pytest.mark.parametrize("count", [2, 104, 1024, 20_000])
def test_zeros_after_the_pixels(phantom, slices, tmp_path, count):
    for dataset in slices:
        dataset.PixelData += bytes(count)
    assert_same_scan(read_ct(save(tmp_path, slices)), phantom)


def test_a_wrong_width_does_not_pass_for_zeros_after_the_pixels(phantom, tmp_path):
    hu = phantom.hu.copy()
    hu[:, -2:] = -1024
    with pytest.raises(InputError, match="size that its header states"):
        read_ct(save(tmp_path, slices_of(hu, phantom.geometry, Columns=63)))


def test_bits_above_the_stored_ones_are_ignored(phantom, slices, tmp_path):
    for dataset in slices:
        dataset.PixelData = (np.frombuffer(dataset.PixelData, "<u2") | 0x8000).tobytes()
        dataset.BitsStored, dataset.HighBit = 12, 11
    assert_same_scan(read_ct(save(tmp_path, slices)), phantom)


@pytest.mark.parametrize("as_words", [False, True])
def test_modality_lut(phantom, slices, tmp_path, as_words):
    table, entries = Dataset(), np.arange(3071, -1025, -1).astype("<u2")
    table.add_new("LUTDescriptor", "US", [len(entries), 100, 16])
    table.add_new("LUTData", *(("OW", entries.tobytes()) if as_words else ("US", entries.tolist())))
    table.ModalityLUTType = "HU"
    for dataset, plane in zip(slices[:5], phantom.hu, strict=False):
        set_pixels(dataset, plane, slope=-1, intercept=3171)
        del dataset.RescaleSlope, dataset.RescaleIntercept
        dataset.ModalityLUTSequence = [table]
    np.testing.assert_array_equal(read_ct(save(tmp_path, slices[:5])).hu, phantom.hu[:5])


@pytest.mark.parametrize(("value", "limit"), [(3000, 3100), (3100, 3000), (-1300, -1200), (0, 40)])
def test_padding_range(phantom, signed, tmp_path, value, limit):
    hu, expected = phantom.hu.copy(), phantom.hu.copy()
    hu[:, :3, :3], expected[:, :3, :3] = np.linspace(value, limit, 9).reshape(3, 3), -1000
    for dataset, plane in zip(signed, hu, strict=True):
        set_pixels(dataset, plane, intercept=0, dtype="<i2")
        dataset.add_new("PixelPaddingValue", "SS", value)
        dataset.add_new("PixelPaddingRangeLimit", "SS", limit)
    np.testing.assert_array_equal(read_ct(save(tmp_path, signed)).hu, expected)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda d: compress(d, uid.MPEG2MPML, bytes), "MPEG2.*is not supported"),
        (lambda d: setattr(d, "BitsAllocated", 12), "BitsAllocated is 12, which is not supported"),
        (lambda d: setattr(d, "SamplesPerPixel", 3), "SamplesPerPixel is 3"),
        (lambda d: delattr(d, "PixelRepresentation"), "PixelRepresentation is missing"),
        (lambda d: delattr(d, "Columns"), "Columns is missing"),
        (lambda d: setattr(d, "FloatPixelData", d.pop("PixelData").value), "floating-point"),
    ],
)
def test_what_is_unsupported_is_not_called_damaged(slices, tmp_path, change, cause):
    change(slices[3])
    with pytest.raises(InputError, match=rf"IM0003\.dcm.*{cause}") as refusal:
        read_ct(save(tmp_path, slices))
    assert "damaged" not in str(refusal.value)


@pytest.mark.parametrize("syntax", ENCODERS, ids=lambda syntax: syntax.keyword)
def test_stream_of_another_size_is_not_decoded(slices, tmp_path, syntax, monkeypatch):
    for dataset in slices[:4]:
        compress(dataset, syntax, lambda frame: ENCODERS[syntax](np.tile(frame, 2)))
    monkeypatch.setattr("pneumoct.io.dicom.frames.imagecodecs", None)
    with pytest.raises(InputError, match="size that its header states"):
        read_ct(save(tmp_path, slices[:4]))


def test_deflated_file_is_limited_by_what_it_unpacks_to(phantom, slices, tmp_path, monkeypatch):
    transcode(save(tmp_path, [enhanced(slices)]), uid.DeflatedExplicitVRLittleEndian)
    monkeypatch.setattr("pneumoct.io.dicom.dataset._HARMLESS_DEFLATED_BYTES", 100)
    assert_same_scan(read_ct(tmp_path), phantom)
    monkeypatch.setattr("pneumoct.limits.MAXIMUM_INFLATED_BYTES", phantom.hu.nbytes)
    with pytest.raises(InputError, match="would unpack"):
        read_ct(tmp_path)
