"""An image, a mask and settings give features, spread over the cores."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

import numpy as np

from pneumoct.notes import Code, Note
from pneumoct.radiomics.families import Found, Intensities, Texture, job
from pneumoct.radiomics.names import WITHDRAWN, FeatureName
from pneumoct.radiomics.preparation import Prepared, TooSmallError, Watcher, prepared, within
from pneumoct.radiomics.raster import Raster
from pneumoct.radiomics.region import Region
from pneumoct.radiomics.settings import Settings, paper_names
from pneumoct.threads import thread_count

if TYPE_CHECKING:
    from pneumoct.radiomics.parameters import ImageOptions, Parameters

Values = dict[FeatureName, float]

# Noise alone takes a few percent of a sharp-kernel scan's air below the paper's range.
_NOTED_EXCLUDED_SHARE = 0.15
# Below this, starting threads takes longer than the work.
_THREADS_FROM_VOXELS = 20_000
# Above this, two images at a time would take too much memory.
_ONE_IMAGE_FROM_VOXELS = 3_000_000


def paper_features(image: Raster, mask: Raster, settings: Settings) -> tuple[Values, list[Note]]:
    """Every family at each of its bin widths, of an image that is resampled already."""
    box, notes = mask.box(), []
    hu, inside = image.values[box], mask.values[box]
    drawn = np.count_nonzero(inside)
    inside = within(hu, inside, settings.range_hu) if settings.range_hu else inside
    if (count := int(np.count_nonzero(inside))) < 2:
        low, high = settings.range_hu or (-math.inf, math.inf)
        raise TooSmallError(
            f"The mask has fewer than two voxels between {low:g} and {high:g} HU. "
            "Widen the HU `range`, or use smaller voxels."
        )
    if (excluded := 1 - count / drawn) > _NOTED_EXCLUDED_SHARE:
        message = (
            f"{excluded:.0%} of the mask lies outside the HU range and is left out of the features."
        )
        notes.append(Note(Code.VOXELS_OUT_OF_RANGE, message))
    texture = Texture(image.spacing[::-1], abs(float(np.linalg.det(image.steps))))
    widths = settings.widths_hu
    with _pool(count) as pool:
        region = job(pool, Region.of, inside)
        hu_inside = hu[inside]
        under = Intensities(region(), hu_inside, texture, pool)
        bins = {width: under.bins_of_width(width) for width in set().union(*widths.values())}
        found = under.start(
            {family: [bins[w] for w in of_family] for family, of_family in widths.items()}
        )()
    values: Values = {}
    for family, of_family in widths.items():
        for width, features in zip(of_family, found[family], strict=True):
            if math.isnan(next(iter(features.values()))):
                raise TooSmallError(
                    "No two voxels of the mask are neighbours, so it has no texture."
                )
            values |= {name: features[name.feature] for name in paper_names(family, width)}
    return values, notes


def parameter_features(
    image: Raster, mask: Raster, parameters: Parameters, watch: Watcher | None = None
) -> tuple[Values, list[Note]]:
    """The columns of a parameter file, in PyRadiomics' order."""
    ready = prepared(image, mask, parameters.options, watch)
    reach = max((max(kind.distances) for kind in parameters.image_types.values()), default=1)
    region = Region.of(ready.inside, reach)
    left_out = [
        f"{family} {name} repeats another feature"
        for family, listed in parameters.content["featureClass"].items()
        for name in listed
        if name in WITHDRAWN.get(family, ())
    ]
    values: Values = {}
    with _pool(region.count) as pool:
        shape = job(pool, _shape, ready, parameters, left_out)
        # The next image is filtered while the families of the last are computed.
        waiting: deque[tuple[str, Callable[[], dict[str, Found]]]] = deque()

        def finish_oldest() -> None:
            name, wait = waiting.popleft()
            found = wait()
            for family in parameters.intensity_families:
                values.update(
                    (n, found[family][0][n.feature]) for n in parameters.names(family, name)
                )

        for name, options, voxels in _images(ready, parameters, left_out):
            under = Intensities(region, voxels, _texture(ready.image, options), pool)
            count = options.bin_count
            bins = under.bins_of_count(count) if count else under.bins_of_width(options.bin_width)
            waiting.append((name, under.start({f: [bins] for f in parameters.intensity_families})))
            del under, voxels
            if len(waiting) > 1 or region.count > _ONE_IMAGE_FROM_VOXELS:
                finish_oldest()
        while waiting:
            finish_oldest()
        values = shape() | values
    return values, [Note(Code.FEATURES_LEFT_OUT, f"Left out: {why}.") for why in sorted(left_out)]


def _pool(voxels: int) -> AbstractContextManager[ThreadPoolExecutor | None]:
    if voxels < _THREADS_FROM_VOXELS or thread_count() == 1:
        return nullcontext()
    return ThreadPoolExecutor(thread_count())


def _images(
    ready: Prepared, parameters: Parameters, left_out: list[str]
) -> Iterator[tuple[str, ImageOptions, np.ndarray]]:
    from pneumoct.radiomics.filters import filtered_values

    for kind, options in parameters.image_types.items() if parameters.intensity_families else ():
        if kind == "LoG" and not options.sigma:
            left_out.append("LoG has no sigma")
        for name, values in filtered_values(kind, options, ready.image, ready.box, ready.inside):
            if values is None:
                left_out.append(f"the image is too small for {name}")
            else:
                yield name, options, values


def _texture(image: Raster, options: ImageOptions) -> Texture:
    missing_axes = 3 - image.values.ndim
    flat_axis = options.flat_axis
    return Texture(
        np.append(np.ones(missing_axes), image.spacing[::-1]),
        float(image.spacing.prod()),
        tuple(options.distances),
        None if flat_axis is None or flat_axis + missing_axes > 2 else flat_axis + missing_axes,
        options.weighting,
        options.symmetric,
        options.dependence_tolerance,
        options.shift,
    )


def _shape(ready: Prepared, parameters: Parameters, left_out: list[str]) -> Values:
    if not parameters.features.keys() & {"shape", "shape2D"}:
        return {}
    from pneumoct.radiomics.shape import shape_2d, shape_3d

    outline, spacing_mm = ready.outline, ready.image.spacing[::-1]
    values: Values = {}
    if outline.ndim == 3:
        if names := parameters.names("shape"):
            found = shape_3d(outline, spacing_mm)
            values |= {name: float(found[name.feature]) for name in names}
        axis = parameters.options.flat_axis
        if axis is not None and outline.shape[axis] == 1:
            outline, spacing_mm = outline.squeeze(axis), np.delete(spacing_mm, axis)
    if (names := parameters.names("shape2D")) and outline.ndim == 2:
        found = shape_2d(outline, spacing_mm)
        values |= {name: float(found[name.feature]) for name in names}
    # A file that asks for both gets whichever fits.
    if not values:
        left_out.append("shape needs a 3D image, and shape2D a 2D one or force2D with one slice")
    elif names and outline.ndim == 3 and parameters.options.force_2d:
        left_out.append("shape2D needs a mask of one slice")
    return values
