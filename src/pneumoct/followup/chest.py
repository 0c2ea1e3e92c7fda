"""One scan's lungs on an upright grid of cubes, where two scans can be compared."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from pneumoct.analysis.result import Analysis
from pneumoct.volume.anatomy import Lesion
from pneumoct.volume.filters import blurred, grown
from pneumoct.volume.geometry import Array, Box, Geometry, bounding_box
from pneumoct.volume.images import AIR_HU
from pneumoct.volume.resample import sampled_together, transformed_indices

# The grid can be halved three times.
COARSEST = 8
# Voxels in the box around the lungs: about 2 mm each for an adult, and smaller for a child.
_BOX_VOXELS = 1_600_000
_MARGIN_VOXELS = 6
_SIGMAS_IN_THICKNESS = 12**0.5
# Beside the lungs, only the padding around a small field of view is this empty.
_PADDING_DENSITY = 0.04
# With padding along more of their outline than this, the scan was masked and not cut.
_MOST_PADDED_OUTLINE = 0.3
_CUT_SHARE = 0.003


@dataclass(frozen=True, eq=False)
class WorkingChest:
    """`density` is in g/ml. The other arrays hold the share of each voxel that a mask fills.

    `seen` is 0 outside the scan's field of view, where the others repeat the scan's edge.
    """

    geometry: Geometry
    density: Array
    lungs: Array
    opacity: Array
    consolidation: Array
    pleura: Array
    drawn: Array
    seen: Array

    @property
    def voxel_mm(self) -> float:
        return self.geometry.spacing_mm[0]

    @cached_property
    def is_cut(self) -> bool:
        """Whether the lungs go on beyond the field of view."""
        lungs = self.lungs > 0.5
        return bool((lungs & (self.seen < 0.5)).sum() > _CUT_SHARE * lungs.sum())


def as_density(hu: Array) -> Array:
    """Air weighs nothing and water 1 g/ml. Contrast, bone and metal count as dense tissue."""
    return (1 - hu.astype(np.float32) / AIR_HU).clip(0, 1.1)


def chest_box(scan: Analysis, margin_mm: float = 0) -> Box:
    """Around the lungs and any fluid or air beside them, in the scan's voxels."""
    margin = tuple(int(np.ceil(margin_mm / mm)) for mm in scan.ct.geometry.spacing_mm)
    return bounding_box(scan.segmentation.lungs | scan.segmentation.pleura, margin=margin)


def common_voxel_mm(*scans: Analysis) -> float:
    grids = [scan.ct.geometry.cropped(chest_box(scan)) for scan in scans]
    box_mm3 = max(np.prod(grid.shape) * grid.voxel_ml * 1000 for grid in grids)
    finest_mm = min(min(grid.spacing_mm) for grid in grids)
    return max(float(box_mm3 / _BOX_VOXELS) ** (1 / 3), finest_mm)


def _upright_grid(scan: Analysis, voxel_mm: float) -> Geometry:
    """A grid around the lungs, whose axes run to the patient's head, back and left."""
    found = scan.segmentation
    # The pose was found against the scan's own axes, whichever way its header turns them.
    head, _, left = scan.ct.geometry.directions
    back = np.cross(head, left) / np.linalg.norm(np.cross(head, left))
    turn = np.radians(found.turn_degrees)
    rotation = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
    axes = np.vstack([head, rotation @ [back, np.cross(back, head)]])
    # Around the outline itself, since the corners of a turned box reach far into the air.
    points = []
    for index, (lungs, pleura) in enumerate(zip(found.lungs, found.pleura, strict=True)):
        outlines, _ = cv2.findContours(lungs | pleura, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        points += [np.insert(outline[:, 0, ::-1], 0, index, axis=1) for outline in outlines]
    places_mm = scan.ct.geometry.to_patient(np.concatenate(points)) @ axes.T
    low, high = places_mm.min(axis=0), places_mm.max(axis=0)
    voxels = (high - low) / voxel_mm + 2 * _MARGIN_VOXELS
    shape = COARSEST * np.ceil(voxels / COARSEST).astype(int)
    origin_mm = ((low + high - (shape - 1) * voxel_mm) / 2) @ axes
    return Geometry.from_steps(tuple(shape), axes * voxel_mm, origin_mm)


def working_chest(
    scan: Analysis, drawn: Array | None, voxel_mm: float, thickness_mm: float
) -> WorkingChest:
    """`drawn` marks the voxels whose lesion mask is a user's word. `thickness_mm` is that of the
    thicker scan's slices, to which this one is blurred."""
    grid = _upright_grid(scan, voxel_mm)
    source, channels = _shrunk(scan, drawn, chest_box(scan, _MARGIN_VOXELS * voxel_mm), voxel_mm)
    axes = [np.arange(size) for size in grid.shape]
    positions = transformed_indices(grid.index_map(source), *axes)
    slab_mm = max(source.spacing_mm[0], voxel_mm)
    sigma = max(thickness_mm**2 - slab_mm**2, 0) ** 0.5 / _SIGMAS_IN_THICKNESS / voxel_mm
    density, lungs, opacity, consolidation, pleura, by_user = (
        blurred(channel, (sigma, 0))
        for three in (channels[:3], channels[3:])
        for channel in sampled_together(three, positions)
    )
    seen = ~_padding(density, lungs + pleura)
    in_scan = transformed_indices(grid.index_map(scan.ct.geometry), *axes)
    for indices, size in zip(in_scan, scan.ct.geometry.shape, strict=True):
        seen &= (indices >= -0.5) & (indices <= size - 0.5)
    return WorkingChest(
        grid, density, lungs, opacity, consolidation, pleura, by_user, seen.astype("f4")
    )


def _shrunk(
    scan: Analysis, drawn: Array | None, box: Box, voxel_mm: float
) -> tuple[Geometry, Array]:
    """The box averaged to voxels about as large as `voxel_mm`, with the chest's six channels."""
    found, spacing_mm = scan.segmentation, scan.ct.geometry.spacing_mm
    count = box[0].stop - box[0].start
    together = int(np.clip(round(voxel_mm / spacing_mm[0]), 1, count))
    box = (slice(box[0].start, box[0].stop - count % together), *box[1:])
    grid = scan.ct.geometry.cropped(box)
    rows, columns = (
        max(1, round(size * min(mm / voxel_mm, 1)))
        for size, mm in zip(grid.shape[1:], spacing_mm[1:], strict=True)
    )

    def thinned(mask: Array) -> Array:
        """Four samples of a mask to a voxel are enough, and much quicker than all of them."""
        return cv2.resize(mask, (2 * columns, 2 * rows), interpolation=cv2.INTER_NEAREST_EXACT)

    volume = np.zeros((6, count // together, rows, columns), np.float32)
    for index, hu in enumerate(scan.ct.hu[box]):
        lungs, lesions, pleura = (
            thinned(mask[box][index]) for mask in (found.lungs, found.lesions, found.pleura)
        )
        solid = lesions == Lesion.CONSOLIDATION.value
        planes = [as_density(hu), lungs > 0, lesions > 0, solid, pleura > 0]
        planes += [] if drawn is None else [thinned(drawn[box][index].astype(np.uint8))]
        for channel, plane in zip(volume, planes, strict=False):
            channel[index // together] += cv2.resize(
                plane.astype(np.float32), (columns, rows), interpolation=cv2.INTER_AREA
            )
    return grid.resized(volume.shape[1:]), volume / together


def _padding(density: Array, cavities: Array) -> Array:
    """The emptiness where a small field of view cuts through the lungs, and the cut itself."""
    inside = cavities > 0.5
    empty = (density < _PADDING_DENSITY) & ~inside
    padding = grown(empty, 2)
    outline = grown(inside) & ~inside
    if np.count_nonzero(padding & outline) > _MOST_PADDED_OUTLINE * np.count_nonzero(outline):
        return np.zeros(density.shape, bool)
    return padding
