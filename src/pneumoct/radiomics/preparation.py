"""What happens to an image and its mask before any feature: PyRadiomics' steps, in its order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pneumoct.errors import InputError
from pneumoct.radiomics import resampling
from pneumoct.radiomics.raster import Raster
from pneumoct.volume.geometry import Array, Box

if TYPE_CHECKING:
    from pneumoct.radiomics.parameters import ExtractionOptions

# ITK's own, as a share of a voxel.
_GEOMETRY_TOLERANCE = 1e-6

# Is shown the image and the mask after each step that changes them, with the step's name.
Watcher = Callable[[str, Raster, Raster], None]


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
        image, mask = resampling.resampled(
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
        image, mask = resampling.cropped_around(image, mask, options.pad_voxels)
    box = _checked_box(mask, options)
    outline = mask.values[box]
    if options.kept_range:
        kept = np.zeros(mask.values.shape, bool)
        limits = _limits(image.values[box][outline], options)
        kept[box] = within(image.values[box], outline, limits)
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


def within(image: Array, inside: Array, limits: Sequence[float]) -> Array:
    """The mask less its voxels below the first limit, or above the second if there is one."""
    kept = image >= limits[0]
    if len(limits) > 1:
        kept &= image <= limits[1]
    return np.logical_and(kept, inside, out=kept)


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
    resampling.checked_bounds(image, mask)
    mask = resampling.on_grid_of(image, mask)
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
