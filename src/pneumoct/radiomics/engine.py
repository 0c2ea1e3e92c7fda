"""An image, a mask and settings give features. The families run side by side on the cores."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pneumoct.errors import InputError
from pneumoct.notes import Code, Note
from pneumoct.radiomics import neighbourhoods
from pneumoct.radiomics.firstorder import first_order
from pneumoct.radiomics.glcm import cooccurrence_features
from pneumoct.radiomics.names import FEATURES, WITHDRAWN, FeatureName
from pneumoct.radiomics.preparation import Prepared, TooSmallError, Watcher, prepared, within
from pneumoct.radiomics.raster import Raster
from pneumoct.radiomics.region import Bins, Region, directions
from pneumoct.radiomics.settings import Settings, paper_names
from pneumoct.radiomics.tallies import tally_features
from pneumoct.radiomics.zones import zone_tally
from pneumoct.threads import in_background, thread_count
from pneumoct.volume.geometry import Array

if TYPE_CHECKING:
    from pneumoct.radiomics.parameters import ImageOptions, Parameters

Values = dict[FeatureName, float]

# Noise alone takes a few percent of a sharp-kernel scan's air below the paper's range.
_NOTED_EXCLUDED_SHARE = 0.15
# Below this, starting threads takes longer than the work.
_THREADS_FROM_VOXELS = 20_000
# However small the region, co-occurrence of so many grey levels is worth one thread.
_ONE_THREAD_MORE_FROM_LEVELS = 64
# Above this, two images at a time would take too much memory.
_ONE_IMAGE_FROM_VOXELS = 3_000_000

# A family's features, for each of its binnings in turn.
Found = list[dict[str, float]]
_NORM_ORDERS = {"manhattan": 1, "euclidean": 2, "infinity": np.inf}
_DIRECTIONS_A_JOB = 2


def paper_features(image: Raster, mask: Raster, settings: Settings) -> tuple[Values, list[Note]]:
    """Every family at each of its bin widths, of an image that is resampled already."""
    box = mask.box()
    hu, inside = image.values[box], mask.values[box]
    texture = Texture(image.spacing[::-1], abs(float(np.linalg.det(image.steps))))
    widths = settings.widths_hu
    with _pool(int(np.count_nonzero(inside))) as pool:
        drawn = job(pool, Region.of, inside)
        hu, region = hu[inside], drawn()
        if settings.range_hu and not (kept := within(hu, settings.range_hu)).all():
            narrowed = job(pool, region.where, kept)
            hu, region = hu[kept], narrowed()
        notes = _range_notes(region.count, drawn().count, settings)
        under = Intensities(region, hu, texture, pool)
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


def _range_notes(count: int, drawn: int, settings: Settings) -> list[Note]:
    if count < 2:
        low, high = settings.range_hu or (-math.inf, math.inf)
        raise TooSmallError(
            f"The mask has fewer than two voxels between {low:g} and {high:g} HU. "
            "Widen the HU `range`, or use smaller voxels."
        )
    if (excluded := 1 - count / drawn) <= _NOTED_EXCLUDED_SHARE:
        return []
    message = (
        f"{excluded:.0%} of the mask lies outside the HU range and is left out of the features."
    )
    return [Note(Code.VOXELS_OUT_OF_RANGE, message)]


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


@dataclass(frozen=True, eq=False)
class Texture:
    """How voxels are compared. `spacing_mm` and `flat_axis` go by the axes of a 3D array."""

    spacing_mm: Array
    voxel_volume: float
    distances: tuple[int, ...] = (1,)
    flat_axis: int | None = None
    weighting: str | None = None
    symmetric: bool = True
    dependence_tolerance: int = 0
    shift: float = 0

    def lengths_mm(self, steps: Array) -> Array | None:
        """By the norm of the weighting, if it has one."""
        if self.weighting not in _NORM_ORDERS:
            return None
        return np.linalg.norm(steps * self.spacing_mm, _NORM_ORDERS[self.weighting], axis=1)


class Intensities:
    """One image's values in a region. With a pool, the families are computed in it."""

    def __init__(
        self, region: Region, values: Array, texture: Texture, pool: Executor | None
    ) -> None:
        self.region, self.texture, self._pool = region, texture, pool
        self._is_single = values.dtype == np.float32
        self.lowest, self.highest = float(values.min()), float(values.max())
        self.values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
        if not math.isfinite(self.highest - self.lowest):
            raise InputError("The image, or a filtered one, holds NaN or infinity in the mask.")
        self._levels: dict[Bins, Callable[[], Array]] = {}

    def bins_of_width(self, width: float) -> Bins:
        return Bins.of_width(self.lowest, self.highest, width)

    def bins_of_count(self, count: int) -> Bins:
        return Bins.of_count(self.lowest, self.highest, count, single=self._is_single)

    def start(self, binnings: Mapping[str, list[Bins]]) -> Callable[[], dict[str, Found]]:
        """Begin each family with its binnings. What is returned waits for the features."""
        # The grey levels come first in the pool, so that no job waits for one that has not begun.
        for family, listed in binnings.items():
            for bins in [group[0] for group in _sharing(listed)] if family == "glcm" else listed:
                if bins not in self._levels:
                    self._levels[bins] = job(self._pool, bins.levels, self.region, self.values)
        # Zones take longest. Co-occurrence comes in small jobs, which even out the end.
        # Without a pool it must begin first, as only it runs beside the others.
        order = sorted(binnings, key=lambda family: (family != "glszm", family == "glcm"))
        order = order if self._pool else order[::-1]
        waiting = {family: self._start(family, binnings[family]) for family in order}
        return lambda: {family: wait() for family, wait in waiting.items()}

    def _start(self, family: str, binnings: list[Bins]) -> Callable[[], Found]:
        if family == "glcm":
            groups = {tuple(group): self._cooccurrence(group) for group in _sharing(binnings)}

            def in_order() -> Found:
                found: dict[Bins, dict[str, float]] = {}
                for group, wait in groups.items():
                    found.update(zip(group, wait(), strict=True))
                return [found[bins] for bins in binnings]

            return in_order
        jobs = [job(self._pool, self._family, family, self._levels[b], b.count) for b in binnings]
        return lambda: [wait() for wait in jobs]

    def _family(self, family: str, levels: Callable[[], Array], count: int) -> dict[str, float]:
        texture, binned = self.texture, (self.region, levels(), count)
        if family == "firstorder":
            ends = (self.lowest, self.highest)
            return first_order(*binned, self.values, ends, texture.voxel_volume, texture.shift)
        if family == "glszm":
            tally, sizes = zone_tally(*binned, texture.flat_axis)
            return tally_features(family, tally[None], sizes)
        if family == "glrlm":
            steps = directions((1,), texture.flat_axis)
            weights = texture.lengths_mm(steps)
            if texture.weighting and weights is None:
                weights = np.ones(len(steps))
            return neighbourhoods.run_features(*binned, steps, weights)
        steps = directions(texture.distances, texture.flat_axis)
        if family == "gldm":
            return neighbourhoods.dependence_features(*binned, steps, texture.dependence_tolerance)
        return neighbourhoods.tone_features(*binned, steps)

    def _cooccurrence(self, group: list[Bins]) -> Callable[[], Found]:
        texture, levels = self.texture, self._levels[group[0]]
        steps, weights = directions(texture.distances, texture.flat_axis), None
        if texture.weighting:
            lengths_mm = texture.lengths_mm(steps)
            weights = np.ones(len(steps)) if lengths_mm is None else np.exp(-(lengths_mm**2))

        def features_along(part: Array) -> Array:
            return cooccurrence_features(
                self.region, levels(), group, part, weights, texture.symmetric
            )

        if weights is not None:
            jobs = [job(self._pool, features_along, steps)]
        elif self._pool:
            parts = np.split(steps, range(_DIRECTIONS_A_JOB, len(steps), _DIRECTIONS_A_JOB))
            jobs = [job(self._pool, features_along, part) for part in parts]
        elif group[0].count >= _ONE_THREAD_MORE_FROM_LEVELS:
            # This thread has the other families to do first.
            most, rest = np.split(steps, [2 * len(steps) // 3])
            jobs = [in_background(features_along, most), partial(features_along, rest)]
        else:
            jobs = [partial(features_along, steps)]

        def means() -> Found:
            # The last may be this thread's to do, which should not wait for the first.
            found = np.concatenate([wait() for wait in jobs[::-1]][::-1])
            rows = found.sum(axis=0) / (len(found) or np.nan)
            return [dict(zip(FEATURES["glcm"], row, strict=True)) for row in rows.tolist()]

        return means


def job(pool: Executor | None, work: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    """Begin the work in the pool, or do it now. What is returned waits for its result."""
    if pool:
        return pool.submit(work, *arguments).result
    done = work(*arguments)
    return lambda: done


def _sharing(binnings: Sequence[Bins]) -> list[list[Bins]]:
    """Each binning whose pairs must be counted, with the wider ones that can be summed from it."""
    groups: list[list[Bins]] = []
    for bins in sorted(binnings, key=lambda bins: bins.width):
        if group := next((group for group in groups if bins.width % group[0].width == 0), None):
            group.append(bins)
        else:
            groups.append([bins])
    return groups
