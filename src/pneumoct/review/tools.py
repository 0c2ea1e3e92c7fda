"""The editor's tools. Each is a request from the browser that works out its change to the codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Literal

import cv2
import numpy as np
from pydantic import AfterValidator, Field
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pneumoct.errors import InputError
from pneumoct.models.document import Document
from pneumoct.results.reader_work import VoxelChange
from pneumoct.review.codes import ALL_CODES, FIELDS, LESION, LOBE, PLEURA
from pneumoct.segment.lobes.fissure_clicks import FISSURES, refit_fissure
from pneumoct.segment.user_masks.numbering import relabelled
from pneumoct.volume.anatomy import SIDE_OF_LOBE, Lesion, Lobe, Pleura
from pneumoct.volume.geometry import Array, Box
from pneumoct.volume.images import CTVolume

LARGEST_RADIUS_MM = 40
_NEIGHBOURHOOD_MM = 20.0
_NEAREST_CELLS = 300_000
_SIDE_OF_CODE = SIDE_OF_LOBE.take(LOBE.of(ALL_CODES), mode="clip")


@dataclass(frozen=True, eq=False)
class Selection:
    """`inside` marks voxels of a box."""

    box: Box
    inside: Array

    def flat_indices(self, shape: tuple[int, ...]) -> Array:
        slices, rows, columns = (np.arange(side.start, side.stop) for side in self.box)
        in_slice = rows[:, None] * shape[2] + columns
        parts = (
            in_slice[inside] + index * shape[1] * shape[2]
            for index, inside in zip(slices, self.inside, strict=True)
        )
        return np.concatenate([np.empty(0, int), *parts])


@dataclass(frozen=True)
class Paint:
    """What voxels can be made into: a label for some structures, the others staying as they are.

    With `is_lung`, a voxel that has no lobe gets the nearest.
    """

    title: str
    labels: dict[str, int]
    is_lung: bool = False

    def over(self, codes: Array) -> Array:
        for name, label in self.labels.items():
            bits = FIELDS[name]
            codes = codes & (255 - bits.code(bits.mask)) | bits.code(label)
        return codes


_NOTHING = dict.fromkeys(FIELDS, 0)
PAINTS = {
    "ground_glass": Paint("Ground glass", {"lesions": Lesion.GROUND_GLASS, "pleura": 0}, True),
    "consolidation": Paint("Consolidation", {"lesions": Lesion.CONSOLIDATION, "pleura": 0}, True),
    "effusion": Paint("Effusion", _NOTHING | {"pleura": Pleura.EFFUSION}),
    "pneumothorax": Paint("Pneumothorax", _NOTHING | {"pleura": Pleura.PNEUMOTHORAX}),
    "clear_lung": Paint("Clear lung", {"lesions": 0, "pleura": 0}, True),
    "not_lung": Paint("Not lung", _NOTHING),
} | {
    lobe.key: Paint(f"{lobe.title_text} lobe", {"lobes": lobe, "pleura": 0}, True) for lobe in Lobe
}


def _one_of(names: list[str]) -> AfterValidator:
    def check(name: str) -> str:
        if name not in names:
            raise ValueError(f"it must be one of {', '.join(names)}")
        return name

    return AfterValidator(check)


PaintName = Annotated[str, _one_of(list(PAINTS))]
Coordinate = Annotated[float, Field(ge=-1e5, le=1e5)]
Point = tuple[Coordinate, Coordinate, Coordinate]


class _Stroke(Document):
    """`points` are voxel indices on one slice of `axis`."""

    axis: Literal[0, 1, 2]
    points: list[Point] = Field(min_length=1, max_length=4000)
    radius_mm: float = Field(gt=0, le=LARGEST_RADIUS_MM)
    flat: bool = False
    range_hu: tuple[float | None, float | None] = (None, None)

    def reached(self, ct: CTVolume) -> Selection:
        grid, points = ct.geometry, np.array(self.points)
        if np.ptp(points[:, self.axis]):
            raise InputError("A stroke must lie on one slice.")
        under = under_stroke(
            grid.shape, grid.spacing_mm, self.axis, points, self.radius_mm, flat=self.flat
        )
        for limit, keeps in zip(self.range_hu, (np.greater_equal, np.less_equal), strict=True):
            if limit is not None:
                under.inside[...] &= keeps(ct.hu[under.box], limit)
        return under


class Brush(_Stroke):
    tool: Literal["brush"] = "brush"
    paint: PaintName
    inside_lungs: bool = False

    def change(self, ct: CTVolume, codes: Array) -> VoxelChange:
        under = self.reached(ct)
        if self.inside_lungs:
            under.inside[...] &= LOBE.of(codes[under.box]) > 0
        return _painted(ct, codes, under.flat_indices(codes.shape), PAINTS[self.paint])


class Eraser(_Stroke):
    """It leaves clear lung where there was opacity, and nothing where there was pleura."""

    tool: Literal["eraser"] = "eraser"
    structures: list[Literal["lesions", "pleura"]] = Field(["lesions", "pleura"], max_length=2)

    def change(self, ct: CTVolume, codes: Array) -> VoxelChange:
        indices = self.reached(ct).flat_indices(codes.shape)
        return _painted(ct, codes, indices, Paint("", dict.fromkeys(self.structures, 0)))


class Piece(Document):
    """Repaints a connected piece of opacity, pleura or stray lung, or removes it."""

    tool: Literal["piece"] = "piece"
    point: Point
    paint: PaintName | None = None
    one_kind: bool = False

    def change(self, ct: CTVolume, codes: Array) -> VoxelChange:
        voxel = _voxel(self.point, codes.shape)
        code = codes[voxel]
        if LESION.of(code):
            kinds, removed = LESION.of(ALL_CODES), "clear_lung"
            members = kinds == LESION.of(code) if self.one_kind else kinds > 0
        elif PLEURA.of(code):
            members, removed = PLEURA.of(ALL_CODES) == PLEURA.of(code), "not_lung"
        elif code:
            members, removed = _of_side(_SIDE_OF_CODE[code]), "not_lung"
        else:
            raise InputError("Nothing is marked there.")
        piece = connected_piece(codes, voxel, members)
        if code == LOBE.of(code):
            whole = np.count_nonzero(relabelled(codes, members))
            if 2 * len(piece) > whole:
                raise InputError(
                    "That is the lung itself. Click on a finding, or on a stray piece."
                )
        return _painted(ct, codes, piece, PAINTS[self.paint or removed])


class FissureClicks(Document):
    """All the clicks on one fissure so far, the newest last."""

    tool: Literal["fissure"] = "fissure"
    fissure: Annotated[str, _one_of(list(FISSURES))]
    points: list[Point] = Field(min_length=1, max_length=200)

    def change(self, ct: CTVolume, codes: Array) -> VoxelChange:
        fissure = FISSURES[self.fissure]
        if _SIDE_OF_CODE[codes[_voxel(self.points[-1], codes.shape)]] != fissure.side:
            raise InputError(
                f"Click inside the {fissure.side.key} lung, or choose another fissure."
            )
        box = box_of_members(codes, _of_side(fissure.side))
        lobes, clicks = codes[box] & LOBE.mask, np.subtract(self.points, [s.start for s in box])
        refitted = refit_fissure(lobes, ct.geometry.spacing_mm, fissure, clicks)
        moved = refitted != lobes
        indices = Selection(box, moved).flat_indices(codes.shape)
        return VoxelChange(indices, codes.take(indices) - lobes[moved] + refitted[moved])


Tool = Annotated[Brush | Eraser | Piece | FissureClicks, Field(discriminator="tool")]


def _of_side(side: int) -> Array:
    return np.equal(_SIDE_OF_CODE, side)


def _voxel(point: tuple[float, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    voxel = tuple(round(index) for index in point)
    if not all(0 <= index < size for index, size in zip(voxel, shape, strict=True)):
        raise InputError("That point lies outside the scan.")
    return voxel


def _painted(ct: CTVolume, codes: Array, indices: Array, paint: Paint) -> VoxelChange:
    after = paint.over(codes.take(indices))
    if paint.is_lung and (new := LOBE.of(after) == 0).any():
        voxels = np.column_stack(np.unravel_index(indices[new], codes.shape))
        after[new] |= _nearest_lobes(codes, ct.geometry.spacing_mm, voxels)
    return VoxelChange(indices, after)


def _nearest_lobes(codes: Array, spacing_mm: tuple[float, ...], voxels: Array) -> Array:
    """Looked for close by, where the search can be fine, and only then in the whole scan."""
    for reach in (np.divide(_NEIGHBOURHOOD_MM, spacing_mm), np.array(codes.shape)):
        box = box_around(voxels, reach, codes.shape)
        stride = int(np.ceil((codes[box].size / _NEAREST_CELLS) ** (1 / 3)))
        lobes = LOBE.of(codes[box][::stride, ::stride, ::stride])
        if lobes.any():
            nearest = ndimage.distance_transform_edt(lobes == 0, spacing_mm, False, True)
            cells = (voxels - [side.start for side in box]) // stride
            return lobes[tuple(nearest)][tuple(cells.T)]
    raise InputError("No lobe is near. Paint with one of the lobes first.")


def under_stroke(
    shape: tuple[int, ...],
    spacing_mm: Sequence[float],
    axis: int,
    points: Array,
    radius_mm: float,
    *,
    flat: bool,
) -> Selection:
    """What a ball sweeps along points on one slice of `axis`, or a disc if it is `flat`."""
    spacing, in_plane = np.array(spacing_mm), [n for n in range(3) if n != axis]
    reach = radius_mm / spacing
    reach[axis] *= not flat
    box = box_around(points, reach, shape)
    squared_mm = np.full([box[n].stop - box[n].start for n in in_plane], np.inf)
    corner = np.array([box[n].start for n in in_plane])
    path = points[:, in_plane] - corner
    for start, end in pairwise([path[0], *path]):
        near = box_around(np.array([start, end]), reach[in_plane], squared_mm.shape)
        offsets = (np.moveaxis(np.mgrid[near], 0, -1) - start) * spacing[in_plane]
        step = (end - start) * spacing[in_plane]
        along = np.clip(offsets @ step / max(step @ step, 1e-9), 0, 1)
        to_segment = ((offsets - along[..., None] * step) ** 2).sum(axis=-1)
        np.minimum(squared_mm[near], to_segment, out=squared_mm[near])
    # However small the brush, it takes the voxel that it points at.
    pointed = np.rint(path).astype(int)
    squared_mm[tuple(pointed[((pointed >= 0) & (pointed < squared_mm.shape)).all(axis=1)].T)] = 0
    depths_mm = (np.arange(box[axis].start, box[axis].stop) - round(points[0, axis])) * spacing[
        axis
    ]
    left = np.where(flat & (depths_mm != 0), -1, radius_mm**2 - depths_mm**2)
    return Selection(box, np.moveaxis(squared_mm <= left[:, None, None], 0, axis))


def connected_piece(codes: Array, voxel: tuple[int, ...], members: Array) -> Array:
    """The flat indices of the voxels that are joined to `voxel`, by faces, edges or corners.

    `members` says of each code whether it belongs. The search joins runs of voxels along the rows,
    of which a chest has hundreds of times fewer than it has voxels.
    """
    _, rows, columns = codes.shape
    # With a blank after each row and a blank row after each slice, no run leaves its row.
    width, area = columns + 1, (columns + 1) * (rows + 1)
    padded, table, found = np.zeros((rows + 1, width), np.uint8), _table(members), []
    for index, plane in enumerate(codes):
        if cv2.countNonZero(member := cv2.LUT(plane, table)):
            padded[:rows, :columns] = member
            found.append(np.flatnonzero(np.diff(padded.ravel() > 0, prepend=False)) + index * area)
    starts, stops = np.concatenate(found).reshape(-1, 2).T

    touching = []
    for offset in (width, area - width, area, area + width):
        first = np.searchsorted(stops, starts + offset)
        counts = np.searchsorted(starts, stops + offset, "right") - first
        touching.append([np.repeat(np.arange(len(starts)), counts), _ranges(first, counts)])
    pairs = np.concatenate(touching, axis=1)
    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(len(starts),) * 2)
    pieces = connected_components(graph, directed=False)[1]

    clicked = np.searchsorted(starts, np.dot(voxel, (area, width, 1)), "right") - 1
    starts, stops = (ends[pieces == pieces[clicked]] for ends in (starts, stops))
    places = (starts // area, starts % area // width, starts % width)
    return _ranges(np.ravel_multi_index(places, codes.shape), stops - starts)


def box_of_members(codes: Array, members: Array) -> Box:
    """The smallest box around the voxels whose codes belong, found without a copy of the volume."""
    table, corners = _table(members), []
    for index, plane in enumerate(codes):
        left, top, width, height = cv2.boundingRect(plane)
        marked = plane[top : top + height, left : left + width]
        x, y, width, height = cv2.boundingRect(cv2.LUT(marked, table)) if width else (0, 0, 0, 0)
        if width:
            first = np.array([index, top + y, left + x])
            corners += [first, first + np.array([0, height - 1, width - 1])]
    return box_around(np.array(corners), np.zeros(3), codes.shape)


def _table(members: Array) -> Array:
    """OpenCV wants an entry for every byte."""
    return np.pad(np.asarray(members, np.uint8), (0, 256 - len(members)))


def _ranges(starts: Array, counts: Array) -> Array:
    """`counts` numbers from each of `starts` on, one range after another."""
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)


def box_around(points: Array, reach: Array, shape: tuple[int, ...]) -> Box:
    starts = np.clip(np.floor(points.min(axis=0) - reach), 0, shape).astype(int)
    stops = np.clip(np.ceil(points.max(axis=0) + reach) + 1, 0, shape).astype(int)
    return tuple(map(slice, starts.tolist(), stops.tolist()))
