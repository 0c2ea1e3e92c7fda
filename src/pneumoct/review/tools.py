"""The editor's tools. Each is a request from the browser that works out its change to the codes."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, Field
from scipy import ndimage

from pneumoct.errors import InputError
from pneumoct.models.document import Document
from pneumoct.results.draft import CODE_COUNT, VoxelChange
from pneumoct.review.codes import FIELDS, LESION, LOBE, PLEURA
from pneumoct.review.selections import (
    Selection,
    box_around,
    box_of_members,
    connected_piece,
    under_stroke,
)
from pneumoct.segment.lobes.fissure_clicks import FISSURES, refit_fissure
from pneumoct.segment.user_masks.numbering import relabelled
from pneumoct.volume.anatomy import SIDE_OF_LOBE, Lesion, Lobe, Pleura
from pneumoct.volume.geometry import Array
from pneumoct.volume.images import CTVolume

LARGEST_RADIUS_MM = 40
_NEIGHBOURHOOD_MM = 20.0
_NEAREST_CELLS = 300_000
_ALL_CODES = np.arange(CODE_COUNT, dtype=np.uint8)
_SIDE_OF_CODE = SIDE_OF_LOBE.take(LOBE.of(_ALL_CODES), mode="clip")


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
            kinds, removed = LESION.of(_ALL_CODES), "clear_lung"
            members = kinds == LESION.of(code) if self.one_kind else kinds > 0
        elif PLEURA.of(code):
            members, removed = PLEURA.of(_ALL_CODES) == PLEURA.of(code), "not_lung"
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
