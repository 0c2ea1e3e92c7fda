"""What happens to an image and its mask before any feature: PyRadiomics' steps, in its order.

PyRadiomics resamples with ITK, which is slow on a whole scan, so nearest-neighbour and cubic
B-spline resampling have shortcuts. They hand over to ITK where its rounding error would decide.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from pneumoct.errors import InputError, LimitError
from pneumoct.radiomics.raster import Raster
from pneumoct.volume.bspline import spline_values
from pneumoct.volume.geometry import Array, Box

if TYPE_CHECKING:
    from pneumoct.radiomics.parameters import ExtractionOptions

# ITK's own, as a share of a voxel.
_GEOMETRY_TOLERANCE = 1e-6

# Is shown the image and the mask after each step that changes them, with the step's name.
Watcher = Callable[[str, Raster, Raster], None]

MAXIMUM_BOX_VOXELS = 400_000_000
BSPLINE, NEAREST = "sitkBSpline", "sitkNearestNeighbor"
# Rounding errors stay below these, in voxels and as a share of the largest value.
_POSITION_ERROR = 1e-10
_VALUE_ERROR = 1e-12
_OUTSIDE_VOXELS = 0.001


class TooSmallError(InputError):
    """The region is empty, or too small to have features."""


@dataclass(frozen=True, eq=False)
class Prepared:
    """`inside` is the mask within `box` of the image, and `outline` the one that has the shape."""

    image: Raster
    box: Box
    inside: Array
    outline: Array


def prepared(
    image: Raster, mask: Raster, options: ExtractionOptions, watch: Watcher | None = None
) -> Prepared:
    watch = watch or (lambda *_: None)
    _check_dimensions(image, mask, options)
    require_voxels(mask)
    if options.normalize:
        image = image.holding(_normalised(image.values, options))
    if options.resamples:
        image, mask = resampled(
            image,
            mask,
            np.array(options.spacing_mm),
            interpolator=str(options.interpolator),
            pad_voxels=options.pad_voxels,
        )
        require_voxels(mask, "No voxel of the mask is left after resampling.")
        watch("interpolated", image, mask)
    elif not _on_one_grid(image, mask, options.geometry_tolerance or _GEOMETRY_TOLERANCE):
        mask = _corrected(image, mask, options)
        if not options.crop_first:
            watch("corrected", image, mask)
    if options.crop_first and not options.resamples:
        image, mask = cropped_around(image, mask, options.pad_voxels)
    box = _checked_box(mask, options)
    outline = mask.values[box]
    if options.kept_range:
        kept = np.zeros(mask.values.shape, bool)
        limits = _limits(image.values[box][outline], options)
        kept[box] = within(image.values[box], limits) & outline
        mask = mask.holding(kept)
        require_voxels(mask, "No voxel of the mask lies within resegmentRange.")
        # PyRadiomics then takes the shape within the new bounds, even without resegmentShape.
        outline, box = _with_box(outline, box, _checked_box(mask, options))
        outline = kept[box] if options.resegment_shape else outline
        watch("resegmented", image, mask)
    return Prepared(image, box, mask.values[box], outline)


def require_voxels(mask: Raster, message: str = "The region is empty.") -> None:
    if not mask.bounds:
        raise TooSmallError(message)


def within(image: Array, limits: Sequence[float]) -> Array:
    """The voxels that are not below the first limit, nor above the second if there is one."""
    kept = image >= limits[0]
    if len(limits) > 1:
        kept &= image <= limits[1]
    return kept


def _with_box(values: Array, old: Box, new: Box) -> tuple[Array, Box]:
    pairs = zip(old, new, strict=True)
    return values[tuple(slice(b.start - a.start, b.stop - a.start) for a, b in pairs)], new


def _check_dimensions(image: Raster, mask: Raster, options: ExtractionOptions) -> None:
    count = image.values.ndim
    if mask.values.ndim != count:
        raise InputError(f"The image has {count} dimensions, but the mask {mask.values.ndim}.")
    if options.resamples and len(options.spacing_mm or ()) != count:
        raise InputError(f"resampledPixelSpacing needs {count} numbers for this image.")


def _normalised(values: Array, options: ExtractionOptions) -> Array:
    """By the mean and standard deviation of the whole image."""
    scores = values.astype(float, order="C")
    scores -= scores.mean()
    squares = sum(float(np.square(part).sum()) for part in scores)
    if not 0 < squares < np.inf:
        raise InputError("The image cannot be normalised: it is constant, or holds NaN.")
    scores *= 1 / np.sqrt(squares / (scores.size - 1))
    if options.outlier_sigmas:
        scores.clip(-options.outlier_sigmas, options.outlier_sigmas, out=scores)
    scores *= options.normalize_scale
    return scores


def _on_one_grid(image: Raster, mask: Raster, tolerance: float) -> bool:
    apart_mm = np.abs([image.origin - mask.origin, image.spacing - mask.spacing]).max()
    return bool(
        image.values.shape == mask.values.shape
        and apart_mm <= tolerance * image.spacing[0]
        and np.abs(image.direction - mask.direction).max() <= tolerance
    )


def _corrected(image: Raster, mask: Raster, options: ExtractionOptions) -> Raster:
    if not options.correct_mask:
        grids = (
            f"size {grid.size.tolist()}, spacing {grid.spacing.tolist()}, origin "
            f"{grid.origin.tolist()}, direction {grid.direction.round(7).ravel().tolist()}"
            for grid in (image, mask)
        )
        raise InputError(
            "The mask is not on the image's grid.\n  image: {}\n  mask: {}\nSet correctMask to "
            "resample the mask, or raise geometryTolerance if only rounding differs.".format(*grids)
        )
    checked_bounds(image, mask)
    mask = on_grid_of(image, mask)
    require_voxels(mask, "No voxel of the mask is left on the image's grid.")
    return mask


def _checked_box(mask: Raster, options: ExtractionOptions) -> Box:
    box = mask.box()
    dimensions = sum(side.stop - side.start > 1 for side in box)
    if not dimensions:
        raise TooSmallError("The mask has only one voxel.")
    if dimensions < options.least_dimensions:
        raise TooSmallError(
            f"The mask extends along {dimensions} of its axes, and minimumROIDimensions is "
            f"{options.least_dimensions}."
        )
    least = options.more_voxels_than
    if least and (count := np.count_nonzero(mask.values[box])) <= least:
        raise TooSmallError(f"The mask has {count} voxels, and minimumROISize is {least}.")
    return box


def _limits(values: Array, options: ExtractionOptions) -> list[float]:
    limits = sorted(options.kept_range or ())
    if options.range_mode == "relative":
        return [float(values.max()) * share for share in limits]
    if options.range_mode == "sigma":
        return [float(values.mean()) + float(values.std()) * count for count in limits]
    return limits


def resampled(
    image: Raster,
    mask: Raster,
    spacing_mm: Array,
    *,
    interpolator: str = BSPLINE,
    pad_voxels: int = 5,
    voxel_type: DTypeLike | None = None,
) -> tuple[Raster, Raster]:
    """Both on a new grid around the mask, which shares the outer corner of the mask's grid.

    An axis keeps its spacing if 0 is asked for, or if the mask is one voxel thick along it. The
    image keeps its type unless `voxel_type` is given, so that whole numbers are cut off.
    """
    start, stop = checked_bounds(image, mask)
    spacing = np.where((spacing_mm == 0) | (stop - start == 1), mask.spacing, spacing_mm)
    if np.allclose(image.spacing, spacing):
        return cropped_around(image, on_grid_of(image, mask), pad_voxels)
    ratio = mask.spacing / spacing
    first = np.maximum(np.floor((start - 0.5) * ratio - pad_voxels), 0)
    last = np.minimum(np.ceil((stop - 0.5) * ratio + pad_voxels), np.ceil(mask.size * ratio) - 1)
    if (voxels := math.prod((last - first + 1).tolist())) > MAXIMUM_BOX_VOXELS:
        raise LimitError(
            f"The box around the mask would hold {voxels:,.0f} voxels; the limit is "
            f"{MAXIMUM_BOX_VOXELS:,}. Use larger voxels."
        )
    origin = mask.to_point(0.5 * (spacing - mask.spacing) / mask.spacing + first / ratio)
    shape = (last - first + 1).astype(int)[::-1]
    grid = Raster(np.broadcast_to(False, tuple(shape)), spacing, origin, mask.direction)
    inside, voxel_type = _nearest(mask, grid), np.dtype(voxel_type or image.values.dtype)
    values = _spline(image, grid, inside, voxel_type) if interpolator == BSPLINE else None
    if values is None:
        values = _by_itk(image, grid, interpolator, voxel_type)
    return grid.holding(values), grid.holding(inside)


def cropped_around(image: Raster, mask: Raster, pad_voxels: int) -> tuple[Raster, Raster]:
    if not mask.bounds:
        return image, mask
    box = mask.box(pad_voxels)
    return image.cropped(box), mask.cropped(box)


def on_grid_of(image: Raster, mask: Raster) -> Raster:
    return mask if mask.has_grid_of(image) else image.holding(_nearest(mask, image))


def checked_bounds(image: Raster, mask: Raster) -> tuple[Array, Array]:
    """The first index of the mask's voxels and the one past their last, if the image has them."""
    start, stop = np.array([(side.start, side.stop) for side in mask.box()[::-1]]).T
    if mask.has_grid_of(image):
        return start, stop
    corners = np.array([image.to_index(mask.to_point(end - 0.5)) for end in (start, stop)]) + 0.5
    if (corners < -_OUTSIDE_VOXELS).any() or (corners > image.size + _OUTSIDE_VOXELS).any():
        raise InputError("The mask reaches outside the image. Is it a mask of another scan?")
    return start, stop


def _positions(source: Raster, grid: Raster) -> list[Array] | None:
    """The new voxels as indices of the old, by array axis. None unless the axes are parallel."""
    mapping = np.linalg.solve(source.steps, grid.steps)
    scales = np.diag(mapping)
    if (np.abs(mapping - np.diag(scales)) @ grid.size).max() > _POSITION_ERROR:
        return None
    by_axis = zip(source.to_index(grid.origin), scales, grid.size, strict=True)
    return [first + scale * np.arange(size) for first, scale, size in by_axis][::-1]


def _is_midway(positions: Array) -> Array:
    return np.abs(positions % 1 - 0.5) < _POSITION_ERROR


def _nearest(mask: Raster, grid: Raster) -> Array:
    positions = _positions(mask, grid)
    if positions is None or any(_is_midway(along).any() for along in positions):
        return _by_itk(mask, grid, NEAREST, np.dtype(np.uint8)).view(bool)
    nearest = [np.floor(along + 0.5).astype(int) for along in positions]
    inside = mask.values
    for axis, (indices, size) in enumerate(zip(nearest, mask.values.shape, strict=True)):
        inside = inside.take(indices, axis, mode="clip")
        np.moveaxis(inside, axis, 0)[(indices < 0) | (indices >= size)] = False
    return inside


def _spline(image: Raster, grid: Raster, inside: Array, voxel_type: np.dtype[Any]) -> Array | None:
    """None if a value in the mask is so near a whole number that it could fall on either side."""
    positions = _positions(image, grid)
    if positions is None or len(positions) != 3:
        return None
    values, ambiguous = np.empty(inside.shape, voxel_type), []

    def keep(slices: slice, exact: Array) -> None:
        values[slices] = _cast(exact, voxel_type)
        if (under := exact[inside[slices]]).size:
            error = _VALUE_ERROR * max(under.max(), -under.min())
            near = under[np.abs(under - np.rint(under)) <= error]
            low, high = (np.floor(_cast(near + by, voxel_type)) for by in (-error, error))
            ambiguous.append(bool((low != high).any()))

    spline_values(image.values, positions, keep)
    if any(ambiguous):
        return None
    # ITK gives 0 beyond the image.
    ends = zip(positions, image.values.shape, strict=True)
    if any(((at < -0.499) | (at > size - 0.501)).any() for at, size in ends):
        values[~_nearest(image.holding(np.ones(image.values.shape, bool)), grid)] = 0
    return values


def _cast(values: Array, voxel_type: np.dtype[Any]) -> Array:
    if voxel_type.kind != "f":
        values = values.clip(np.iinfo(voxel_type).min, np.iinfo(voxel_type).max)
    return values.astype(voxel_type)


def _by_itk(source: Raster, grid: Raster, interpolator: str, voxel_type: np.dtype[Any]) -> Array:
    import SimpleITK

    image = SimpleITK.Resample(
        source.holding(source.values.astype(voxel_type, copy=False)).to_itk(),
        grid.size.tolist(),
        SimpleITK.Transform(len(grid.size), SimpleITK.sitkIdentity),
        getattr(SimpleITK, interpolator),
        grid.origin.tolist(),
        grid.spacing.tolist(),
        grid.direction.ravel().tolist(),
    )
    return SimpleITK.GetArrayFromImage(image)
