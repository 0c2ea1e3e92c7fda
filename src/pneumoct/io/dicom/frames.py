"""The stored values of the frames in one DICOM file, whatever its transfer syntax.

The size of a compressed frame is checked before a decoder sees it.
"""

import math
import struct
from collections.abc import Callable, Iterator
from functools import partial

import cv2
import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import generate_frames

from pneumoct.io.dicom.dataset import DamageError, UnsupportedError, as_number, value_of
from pneumoct.volume.geometry import Array

_UNCOMPRESSED = {*uid.UncompressedTransferSyntaxes}
_COMPRESSED = {
    uid.RLELossless,
    *uid.JPEGTransferSyntaxes,
    *uid.JPEGLSTransferSyntaxes,
    *uid.JPEG2000TransferSyntaxes,
}
_WRONG_SIZE = "its pixel data does not have the size that its header states"
_WRONG_STREAM_SIZE = "its compressed image does not have the size that its header states"
_CORRUPT = "its compressed pixel data is corrupt"

_JPEG_START = b"\xff\xd8"
_JPEG_2000_START = b"\xff\x4f\xff\x51"

_END = b"\xff\xd9"
# JPEG's markers (ITU-T T.81, table B.1, and T.87 for JPEG-LS).
_LOSSLESS, _JPEG_LS, _HUFFMAN_TABLE, _START_OF_SCAN, _RESTARTS = 0xC3, 0xF7, 0xC4, 0xDA, 0xDD
_FRAME_HEADERS = {0xC0, 0xC1, 0xC2, _LOSSLESS, 0xC9, 0xCA, _JPEG_LS}
# Inside coded data, 0xFF is followed only by zero, by a restart marker or by more of itself.
_MAY_FOLLOW_FF = np.isin(np.arange(256), [0, *range(0xD0, 0xD8), 0xFF])
# Of a float32, whose exponent is 127 for a number of one bit.
_MANTISSA_BITS = 23
_CATEGORY_OF_EXPONENT = (np.arange(256) - 126).clip(0, 16)


def frame_decoders(dataset: Dataset) -> list[Callable[[], Array]]:
    """A function for each frame that gives its stored values, and can run in any thread."""
    if "FloatPixelData" in dataset or "DoubleFloatPixelData" in dataset:
        raise UnsupportedError("its pixels are floating-point numbers, which are not supported")
    if "PixelData" not in dataset:
        raise DamageError("it ends inside its pixel data")
    syntax = uid.UID(dataset.file_meta.get("TransferSyntaxUID") or uid.ImplicitVRLittleEndian)
    if syntax not in _UNCOMPRESSED | _COMPRESSED:
        raise UnsupportedError(f"its transfer syntax, {syntax.name}, is not supported")
    _tag(dataset, "SamplesPerPixel", range(1, 2), default=1)
    size = _tag(dataset, "Rows", range(1, 2**16)), _tag(dataset, "Columns", range(1, 2**16))
    allocated = _tag(dataset, "BitsAllocated", (1, 8, 16, 32))
    stored_bits = _tag(dataset, "BitsStored", range(1, allocated + 1), default=allocated)
    signed = bool(_tag(dataset, "PixelRepresentation", (0, 1)))
    count = int(as_number(value_of(dataset, "NumberOfFrames")) or 1)
    data, item_bytes = dataset.PixelData or b"", max(1, allocated // 8)

    def from_bits(index: int) -> Array:
        # Frames follow each other bit by bit, so one may start inside a byte.
        start, skipped = divmod(index * size[0] * size[1], 8)
        packed = np.frombuffer(data, np.uint8)[start : start + size[0] * size[1] // 8 + 2]
        return np.unpackbits(packed, bitorder="little")[skipped:][: size[0] * size[1]].reshape(size)

    def from_stream(stream: bytes) -> Array:
        precision = None
        if syntax == uid.RLELossless:
            values = _decode_rle(stream, size, item_bytes)
        elif stream.startswith(_JPEG_START):
            values, precision = _decode_jpeg(stream, size)
        else:
            values, precision = _decode_jpeg_2000(stream, size)
        if values.dtype.kind == "i" and signed:
            return values
        bits = min(stored_bits, precision or stored_bits)
        # Writers that put signed values into an unsigned stream extend the sign, or do not.
        if precision and (values.dtype.kind == "i" or int(values.max()) >> bits):
            bits = precision
        return _lowest_bits(values, bits, signed=signed)

    if syntax in _COMPRESSED:
        frames = list(generate_frames(data, number_of_frames=count))
        if len(frames) < count:
            raise DamageError("it has fewer frames than its header states")
        return [partial(from_stream, stream) for stream in frames[:count]]
    if len(data) * 8 < count * size[0] * size[1] * allocated:
        raise DamageError(_WRONG_SIZE)
    if allocated == 1:
        # Some writers begin each frame or segment on a new byte, and nothing says which.
        frame_bits = size[0] * size[1]
        if count > 1 and frame_bits % 8 and len(data) > 2 * math.ceil(count * frame_bits / 16):
            raise DamageError("its pixel data is longer than its header allows")
        return [partial(from_bits, index) for index in range(count)]
    order = ">" if syntax == uid.ExplicitVRBigEndian else "<"
    values = np.frombuffer(data, f"{order}u{item_bytes}", len(data) // item_bytes)
    planes = _without_surplus(values, (count, *size))
    return [partial(_lowest_bits, plane, stored_bits, signed=signed) for plane in planes]


def _tag(
    dataset: Dataset, keyword: str, allowed: range | tuple[int, ...], default: int | None = None
) -> int:
    value = value_of(dataset, keyword)
    value = default if value is None else value
    if value is None or value not in allowed:
        found = "missing" if value is None else f"{value!s:.20}, which is not supported"
        raise UnsupportedError(f"its {keyword} is {found}")
    return int(value)


def _lowest_bits(values: Array, bits: int, *, signed: bool) -> Array:
    """The numbers in the lowest bits. The bits above them may hold anything, such as an overlay."""
    item_bytes = 2 if bits <= 16 else 4
    unused = 8 * item_bytes - bits
    values = values.astype(f"{'i' if signed else 'u'}{item_bytes}")
    values <<= unused
    values >>= unused
    return values


def _without_surplus(values: Array, shape: tuple[int, int, int]) -> Array:
    """Writers pad pixel data with zeros. Any other surplus means a wrong size in the header."""
    count, rows, columns = shape
    planes, surplus = np.split(values, [count * rows * columns])
    planes = planes.reshape(shape)
    if len(surplus) < min(rows, columns):
        return planes

    def roughness(image: Array) -> float:
        return float(np.abs(np.diff(image.astype(np.int16).astype(float), axis=0)).mean())

    # An image that ends in zeros and is wider than stated looks padded too, but comes out sheared.
    width = len(values) // (count * rows)
    wider = values[: rows * width].reshape(rows, width)[:, :columns]
    if surplus.any() or (width < 2 * columns and roughness(wider) < 0.8 * roughness(planes[0])):
        raise DamageError(_WRONG_SIZE)
    return planes


def _decode_rle(stream: bytes, size: tuple[int, int], bytes_per_pixel: int) -> Array:
    """Each byte of the pixels is packed apart, the highest first (DICOM PS3.5, annex G)."""
    count, *starts = struct.unpack_from(f"<{bytes_per_pixel + 1}I", stream)
    pixels = size[0] * size[1]
    if count != bytes_per_pixel or len(stream) > 4 * pixels * bytes_per_pixel + 1024:
        raise DamageError(_WRONG_STREAM_SIZE)
    values = np.zeros(pixels, np.uint32)
    for start, stop in zip(starts, [*starts[1:], len(stream)], strict=True):
        # A segment may end in one byte of padding, which the added zero turns into a spare pixel.
        unpacked = imagecodecs.packbits_decode(stream[start:stop] + b"\0")
        if not pixels <= len(unpacked) <= pixels + 2:
            raise DamageError(_WRONG_STREAM_SIZE)
        values = values << 8 | np.frombuffer(unpacked, np.uint8, pixels)
    return values.reshape(size)


def _decode_jpeg_2000(stream: bytes, size: tuple[int, int]) -> tuple[Array, int]:
    """The values and their precision in bits. This reads High-Throughput JPEG 2000 too."""
    # Some writers wrap the code stream in a JP2 file.
    stream = _to_its_end(stream[stream.index(_JPEG_2000_START) :])
    right, bottom, left, top = struct.unpack_from(">4I", stream, 8)
    components, depth, *subsampling = struct.unpack_from(">H3B", stream, 40)
    _check_size((bottom - top, right - left, components, *subsampling), (*size, 1, 1, 1))
    return imagecodecs.jpeg2k_decode(stream), (depth & 0x7F) + 1


def _decode_jpeg(stream: bytes, size: tuple[int, int]) -> tuple[Array, int | None]:
    """The values of lossy JPEG, JPEG Lossless or JPEG-LS, and the last one's precision in bits."""
    stream = _to_its_end(stream)
    segments = list(_jpeg_segments(stream))
    headers = [(marker, content) for marker, content, _ in segments if marker in _FRAME_HEADERS]
    if len(headers) != 1:
        raise DamageError(_CORRUPT)
    process, header = headers[0]
    precision, *found = struct.unpack_from(">BHHB", header)
    _check_size(tuple(found), (*size, 1))
    if process == _JPEG_LS:
        return imagecodecs.jpegls_decode(stream), precision
    # libjpeg makes up pixels for a damaged stream, and does not fail.
    coded = stream[segments[-1][2] : -len(_END)]
    if not _MAY_FOLLOW_FF[_after_ff(coded)].all():
        raise DamageError(_CORRUPT)
    values = imagecodecs.jpeg8_decode(stream)
    *_, table, predictor, _, point_transform = segments[-1][1]
    restarts = any(marker == _RESTARTS for marker, _, _ in segments)
    if (process, predictor, point_transform, restarts) == (_LOSSLESS, 1, 0, False):
        tables = b"".join(content for marker, content, _ in segments if marker == _HUFFMAN_TABLE)
        whole = _has_right_length(coded, values, precision, _code_lengths(tables, table >> 4))
    else:
        # Bytes added at the end are decoded only if the stream's own ran out.
        longer = stream.removesuffix(_END).rstrip(b"\xff") + b"\xaa" * 64 + _END
        whole = np.array_equal(values, imagecodecs.jpeg8_decode(longer))
    if not whole:
        raise DamageError(_CORRUPT)
    return values, None


def _after_ff(coded: bytes) -> Array:
    values = np.frombuffer(coded, np.uint8)
    return values[1:][values[:-1] == 0xFF]


def _to_its_end(stream: bytes) -> bytes:
    if (end := stream.rfind(_END)) < 0:
        raise DamageError("its compressed pixel data is cut short")
    return stream[: end + len(_END)]


def _check_size(found: tuple[int, ...], stated: tuple[int, ...]) -> None:
    if found != stated:
        raise DamageError(_WRONG_STREAM_SIZE)


def _jpeg_segments(stream: bytes) -> Iterator[tuple[int, bytes, int]]:
    """The marker, content and end of each segment before the coded data."""
    position, marker = len(_JPEG_START), 0
    while marker != _START_OF_SCAN:
        lead, marker, length = struct.unpack_from(">BBH", stream, position)
        if lead != 0xFF:
            raise DamageError(_CORRUPT)
        if marker == 0xFF:
            position += 1
        else:
            content, position = stream[position + 4 : position + 2 + length], position + 2 + length
            yield marker, content, position


def _code_lengths(tables: bytes, number: int) -> Array:
    """The length of each category's code in one of a stream's Huffman tables."""
    lengths = np.zeros(17, np.uint8)
    while tables:
        counts = list(tables[1:17])
        if tables[0] == number:
            lengths[list(tables[17 : 17 + sum(counts)])] = np.repeat(np.arange(1, 17), counts)
        tables = tables[17 + sum(counts) :]
    return lengths


def _has_right_length(coded: bytes, values: Array, precision: int, code_lengths: Array) -> bool:
    """Whether JPEG Lossless that predicts from the left is as long as its pixels need."""
    values = values.astype(np.uint16, copy=False)
    differences = np.empty(values.shape, np.uint16)
    np.subtract(values.ravel()[1:], values.ravel()[:-1], out=differences.ravel()[1:])
    differences[:, 0] = np.diff(values[:, 0], prepend=np.uint16(1 << precision - 1))
    # A difference's category is its number of bits, and so its exponent as a float.
    exponents = differences.view(np.int16).astype(np.float32).view(np.uint32)
    exponents >>= _MANTISSA_BITS
    # A code is followed by as many bits as its category says, but for the last category.
    bits = code_lengths + np.array([*range(16), 0], np.uint8)
    each = cv2.LUT(exponents.astype(np.uint8), bits[_CATEGORY_OF_EXPONENT])
    needed = math.ceil(cv2.sumElems(each)[0] / 8)
    # A zero is stuffed in after each 0xFF, and encoders may add filler before the end marker.
    length = len(coded) - int(np.count_nonzero(_after_ff(coded) == 0))
    filler = coded[len(coded.rstrip(b"\0\xff")) :].replace(b"\xff\0", b"\xff")
    return length - len(filler) - 1 <= needed <= length
