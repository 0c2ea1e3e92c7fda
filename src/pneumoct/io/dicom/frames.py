"""The stored values of the frames in one DICOM file, whatever its transfer syntax."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import generate_frames

from pneumoct.io.dicom import streams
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
            values = streams.decode_rle(stream, size, item_bytes)
        elif stream.startswith(streams.JPEG_START):
            values, precision = streams.decode_jpeg(stream, size)
        else:
            values, precision = streams.decode_jpeg_2000(stream, size)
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
