"""The image types of a parameter file. Each gives only its values under the mask."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from pneumoct.errors import InputError
from pneumoct.radiomics.compiled import kernel
from pneumoct.radiomics.parameters import ImageOptions, image_names
from pneumoct.radiomics.raster import Raster
from pneumoct.volume.geometry import Array, Box, widened

# A voxel's weight in the Laplacian falls below 1e-11 at this distance.
_REACH_SIGMAS = 20
# ITK is quick enough for an image of fewer voxels. Its rounding error is then matched too, which
# is all that the Laplacian of a flat phantom holds.
_SMALL_IMAGE = 50_000
_LEAST_LINE = 4

# A Gaussian, and its second derivative, as two damped waves: each wave's frequency and decay, and
# the amplitudes of its cosine and sine. From Farneback and Westin, J Math Imaging Vis 26 (2006).
_WAVES = ((0.6681, -1.3932), (2.0787, -1.3732))
_GAUSSIAN = ((1.3530, 1.8151), (-0.3531, 0.0902))
_SECOND_DERIVATIVE = ((-1.3563, 5.2318), (0.3446, -2.2355))
_ORDER = 4
_LINES = 32


def filtered_values(
    kind: str, options: ImageOptions, image: Raster, box: Box, inside: Array
) -> Iterator[tuple[str, Array | None]]:
    """Each image's name and values, or None where the image is too small for the filter.

    `inside` is the mask within `box`.
    """
    names = image_names(kind, options, image.values.ndim)
    found: Iterator[Array | None]
    if kind == "Wavelet":
        from pneumoct.radiomics.wavelets import wavelet_values

        found = wavelet_values(image.values, box, inside, options)
    elif kind == "LoG":
        found = (_laplacian(image, box, inside, sigma) for sigma in options.sigma)
    elif kind == "Gradient":
        found = iter([_gradient(image, box, inside, options.gradient_in_mm)])
    else:
        values = image.values[box][inside]
        found = iter([values if kind == "Original" else _rescaled(kind, values, image.values)])
    return zip(names, found, strict=True)


def _rescaled(kind: str, values: Array, image: Array) -> Array:
    """Each function is scaled to leave the image's largest absolute value as it is."""
    largest = max(float(image.max()), -float(image.min()))
    if not 0 < largest < math.inf:
        raise InputError(f"The image type {kind} needs an image that is finite and not all 0.")
    values = values.astype(float)
    if kind == "Square":
        return (1 / np.sqrt(largest) * values) ** 2
    if kind == "SquareRoot":
        return np.copysign(np.sqrt(np.abs(values) * largest), values)
    if kind == "Logarithm":
        return np.copysign(np.log(np.abs(values) + 1), values) * (largest / np.log(largest + 1))
    return np.exp(np.log(largest) / largest * values)


def _laplacian(image: Raster, box: Box, inside: Array, sigma_mm: float) -> Array | None:
    sigmas = sigma_mm / image.spacing
    if (image.size < np.maximum(np.ceil(sigmas) + 1, _LEAST_LINE)).any():
        return None
    if image.values.size < _SMALL_IMAGE:
        import SimpleITK

        whole = SimpleITK.LaplacianRecursiveGaussian(image.to_itk(), sigma_mm, True)
        return SimpleITK.GetArrayFromImage(whole)[box][inside]
    outer, inner = widened(box, _REACH_SIGMAS * sigmas[::-1] + _LEAST_LINE, image.values.shape)
    return laplacian(image.cropped(outer), sigma_mm, lambda values: values[inner][inside])


def _gradient(image: Raster, box: Box, inside: Array, in_mm: bool) -> Array:
    import SimpleITK

    outer, inner = widened(box, 1, image.values.shape)
    gradient = SimpleITK.GradientMagnitude(image.cropped(outer).to_itk(), in_mm)
    return SimpleITK.GetArrayViewFromImage(gradient)[inner][inside]


def laplacian(image: Raster, sigma_mm: float, take: Callable[[Array], Array]) -> Array:
    """The values that `take` picks from the filtered image, times sigma squared.

    These are Deriche's recursive filters, rounded where ITK rounds. ITK filters one line at a time.
    Here many lines go side by side, which is 3 times as quick (benchmarks/libraries.py).
    """
    spacing_mm, axes = image.spacing[::-1], range(image.values.ndim)[::-1]
    work, total = np.empty(image.values.shape, np.float32), np.float32(0)
    # ITK reads a finer image at its own precision for the first pass.
    is_finer = np.result_type(image.values, np.float32) != np.float32
    for axis in axes:
        first = np.array(image.values, float, order="C") if is_finer else work
        first[...] = image.values
        _filter(first, axis, sigma_mm / spacing_mm[axis], sigma_mm**2)
        work[...] = first
        for other in axes:
            if other != axis:
                _filter(work, other, sigma_mm / spacing_mm[other], None)
        total = (total + take(work) * (1 / spacing_mm[axis] ** 2)).astype(np.float32)
    return np.asarray(total)


def _filter(values: Array, axis: int, sigma: float, curvature_scale: float | None) -> None:
    """In place: smooth, or with a scale take the second derivative. `sigma` is in voxels."""
    forward, feedback = _fraction(_GAUSSIAN, sigma)
    if curvature_scale is None:
        forward = forward / _area(forward, feedback)
    else:
        bend, _ = _fraction(_SECOND_DERIVATIVE, sigma)
        # Some Gaussian is added, so that a constant gives 0.
        forward = bend - forward * _area(bend, feedback) / _area(forward, feedback)
        forward = forward * curvature_scale / _second_moment(forward, feedback)
    # The way back leaves out the voxel itself, which the way forward has counted.
    backward = np.append(forward[1:], 0) - forward[0] * feedback[1:]
    size, step = values.shape[axis], math.prod(values.shape[axis + 1 :])
    if step > 1:
        groups, lines, line_step = values.size // (size * step), step, 1
    else:
        groups, lines, line_step = 1, values.size // size, size
    _recurse(values.ravel(), groups, lines, line_step, size, step, forward, backward, feedback)


def _fraction(amplitudes: tuple[tuple[float, float], ...], sigma: float) -> tuple[Array, Array]:
    """The numerator and denominator of the waves' z-transform."""
    tops, bottoms = [], []
    for (frequency, decay), (of_cosine, of_sine) in zip(_WAVES, amplitudes, strict=True):
        damping, angle = math.exp(decay / sigma), frequency / sigma
        cosine, sine = damping * math.cos(angle), damping * math.sin(angle)
        tops.append([of_cosine, of_sine * sine - of_cosine * cosine])
        bottoms.append([1, -2 * cosine, damping**2])
    top = np.convolve(tops[0], bottoms[1]) + np.convolve(tops[1], bottoms[0])
    return top, np.convolve(bottoms[0], bottoms[1])


def _area(top: Array, bottom: Array) -> float:
    """The sum of the impulse response, over both sides."""
    return float(2 * top.sum() / bottom.sum() - top[0])


def _second_moment(top: Array, bottom: Array) -> float:
    """The sum, over one side, of the impulse response times the squared distance."""
    (t0, t1, t2), (b0, b1, b2) = (
        [terms @ np.arange(len(terms)) ** power for power in range(3)] for terms in (top, bottom)
    )
    return float(t2 / b0 - (t0 * b2 + 2 * t1 * b1) / b0**2 + 2 * t0 * b1**2 / b0**3)


@kernel
def _recurse(
    values: Array,
    groups: int,
    lines: int,
    line_step: int,
    size: int,
    step: int,
    forward: Array,
    backward: Array,
    feedback: Array,
) -> None:
    """The image goes on for ever with the value at each end."""
    given, ahead, behind = np.zeros((3, size + 2 * _ORDER, _LINES))
    for group in range(groups):
        for first in range(0, lines, _LINES):
            count, corner = min(_LINES, lines - first), group * size * step + first * line_step
            for i in range(size + 2 * _ORDER):
                place = corner + min(max(i - _ORDER, 0), size - 1) * step
                for line in range(count):
                    given[i, line] = values[np.uintp(place + line * line_step)]
            _one_way(given, ahead, 0, 1, 0, forward, feedback)
            _one_way(given, behind, len(given) - 1, -1, 1, backward, feedback)
            for i in range(size):
                for line in range(count):
                    target = np.uintp(corner + i * step + line * line_step)
                    values[target] = ahead[i + _ORDER, line] + behind[i + _ORDER, line]


@kernel
def _one_way(
    given: Array, out: Array, start: int, way: int, lag: int, top: Array, bottom: Array
) -> None:
    t0, t1, t2, t3 = top[0], top[1], top[2], top[3]
    b1, b2, b3, b4 = bottom[1], bottom[2], bottom[3], bottom[4]
    gain = (t0 + t1 + t2 + t3) / (1 + b1 + b2 + b3 + b4)
    for n in range(_ORDER):
        for line in range(_LINES):
            out[start + way * n, line] = given[start, line] * gain
    for n in range(_ORDER, len(given) - _ORDER):
        i = start + way * n
        j = i - way * lag
        x0, x1, x2, x3 = given[j], given[j - way], given[j - 2 * way], given[j - 3 * way]
        y, y1, y2, y3, y4 = (
            out[i],
            out[i - way],
            out[i - 2 * way],
            out[i - 3 * way],
            out[i - 4 * way],
        )
        for k in range(given.shape[1]):
            y[k] = (t0 * x0[k] + t1 * x1[k] + t2 * x2[k] + t3 * x3[k]) - (
                b1 * y1[k] + b2 * y2[k] + b3 * y3[k] + b4 * y4[k]
            )
