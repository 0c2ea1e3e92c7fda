"""The table of foci: each connected piece of opacity, with its size, density and place."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from pneumoct.measure.kinds import HIGH_OPACITY_FROM_HU
from pneumoct.measure.pieces import Pieces
from pneumoct.measure.severity import Percent
from pneumoct.measure.shapes import is_rounded, pleura_distances_mm, rounded_parts
from pneumoct.volume.anatomy import Lesion, Lobe
from pneumoct.volume.geometry import Array, Box, Geometry, filled_slices
from pneumoct.volume.images import CTVolume

# A ball 6 mm across. Smaller specks count as opacity, but not as foci.
LEAST_FOCUS_ML = 0.1
LISTED_FOCI = 5
# A focus is solid if this much of it is consolidation, and on average it is high opacity.
SOLID_FROM_PERCENT = 75
# A focus is said to lie in a lobe that holds this much of it. Less may be an error of the boundary.
_LEAST_LOBE_SHARE = 0.1
_LOBE_BINS = len(Lobe) + 1

# The columns of foci.csv, and what each holds.
FOCUS_COLUMNS = {
    "focus": "Its rank by volume, from 1",
    "lobe": "The lobe that holds most of it",
    "other_lobes": "Further lobes that hold a tenth of it or more",
    "volume_ml": "Its volume",
    "longest_diameter_mm": "The longest diameter in any axial slice",
    "perpendicular_diameter_mm": "The longest diameter at right angles to that, in the same slice",
    "mean_hu": "Its mean density",
    "solid_percent": "The share of it that is consolidation",
    "pleura_distance_mm": "The gap to the lung's surface, in any direction; 0 if it touches",
    "rounded_solid": "Whether it is rounded and solid, or has such a part. This is no diagnosis",
    "rounded_part_ml": "The volume of its largest rounded solid part, if the whole is not one",
    "rounded_part_diameter_mm": "That part's longest axial diameter",
    "slice": "Counted from the head, from 1",
    **{f"{axis}_mm": "Its place in the patient, as DICOM's LPS" for axis in "xyz"},
    **{f"voxel_{axis}": "Its place in the masks, fastest axis first, from 0" for axis in "ijk"},
}


@dataclass(frozen=True)
class OpacityPiece:
    """A focus, or a part of one. `lobes` begins with the lobe that holds most of it.

    Its place is the innermost point of its largest section: `slice` is counted from the head,
    from 1; `voxel` indexes the input and the masks, fastest axis first; `position_mm` is LPS.
    The diameters are axial. They, and what follows them, are None in older results.
    """

    volume_ml: float
    consolidation_percent: Percent
    lobes: tuple[str, ...]
    slice: int
    voxel: Annotated[tuple[int, ...], Field(min_length=3, max_length=3)]
    position_mm: Annotated[tuple[float, ...], Field(min_length=3, max_length=3)]
    longest_diameter_mm: float | None = None
    perpendicular_diameter_mm: float | None = None
    mean_hu: float | None = None

    def index_in(self, ct: CTVolume) -> tuple[int, ...]:
        """The place as an index into `ct.hu`."""
        return index_of(self.voxel, ct)


@dataclass(frozen=True)
class Focus(OpacityPiece):
    """One connected piece of opacity.

    `rounded_solid` says that it is rounded and solid as a whole, or else has `rounded_parts`:
    such shapes that touch other opacity, the largest first. It is no diagnosis.
    """

    pleura_distance_mm: float | None = None
    rounded_solid: bool | None = None
    rounded_parts: tuple[OpacityPiece, ...] = ()

    @property
    def rounded_pieces(self) -> tuple[OpacityPiece, ...]:
        """What is rounded and solid of it: itself, some parts or nothing."""
        return (self.rounded_parts or (self,)) if self.rounded_solid else ()


@dataclass(frozen=True)
class Foci:
    """How many foci hold 0.1 ml or more: the five `largest`, and the `smaller` ones, by volume."""

    count: int
    largest: tuple[Focus, ...]
    smaller: tuple[Focus, ...] = ()

    @property
    def all(self) -> tuple[Focus, ...]:
        """An older result has only the largest."""
        return self.largest + self.smaller

    @property
    def rounded_solid(self) -> tuple[OpacityPiece, ...]:
        """The rounded solid foci and parts of foci, the largest first."""
        found = [piece for focus in self.all for piece in focus.rounded_pieces]
        return tuple(sorted(found, key=lambda piece: -piece.volume_ml))

    def rows(self) -> list[dict[str, Any]]:
        """The rows of foci.csv, as `pandas.DataFrame` takes them."""
        return [_row(rank, focus) for rank, focus in enumerate(self.all, 1)]


def _row(rank: int, focus: Focus) -> dict[str, Any]:
    part = next(iter(focus.rounded_parts), None)
    values = vars(focus) | {
        "focus": rank,
        "lobe": focus.lobes[0],
        "other_lobes": " ".join(focus.lobes[1:]),
        "solid_percent": focus.consolidation_percent,
        "rounded_part_ml": part and part.volume_ml,
        "rounded_part_diameter_mm": part and part.longest_diameter_mm,
        **{f"{axis}_mm": mm for axis, mm in zip("xyz", focus.position_mm, strict=True)},
        **{f"voxel_{axis}": index for axis, index in zip("ijk", focus.voxel, strict=True)},
    }
    return {column: values[column] for column in FOCUS_COLUMNS}


def measure_foci(ct: CTVolume, lobes: Array, lesions: Array, box: Box) -> Foci:
    """`box` holds the lungs."""
    pieces = opacity_pieces(lobes[box], lesions[box], ct.geometry.cropped(box))
    if not len(numbers := ranked_foci(pieces)):
        return Foci(0, ())
    corner = np.array([side.start for side in box])
    figures = _measured(ct, pieces, numbers, corner)
    rounded = np.array([_is_solid(piece) for piece in figures]) & is_rounded(pieces)[numbers]
    parts = _rounded_parts(ct, lobes, lesions, pieces, numbers[~rounded], corner)
    distances_mm = pleura_distances_mm(pieces, numbers, lobes, box).round(1).tolist()
    foci = [
        Focus(
            **vars(piece),
            pleura_distance_mm=distance_mm,
            rounded_solid=number not in parts or bool(parts[number]),
            rounded_parts=tuple(sorted(parts.get(number, ()), key=lambda part: -part.volume_ml)),
        )
        for piece, number, distance_mm in zip(figures, numbers.tolist(), distances_mm, strict=True)
    ]
    return Foci(len(foci), tuple(foci[:LISTED_FOCI]), tuple(foci[LISTED_FOCI:]))


def _is_solid(piece: OpacityPiece) -> bool:
    is_dense = piece.mean_hu is not None and piece.mean_hu >= HIGH_OPACITY_FROM_HU
    return is_dense and piece.consolidation_percent >= SOLID_FROM_PERCENT


def _rounded_parts(
    ct: CTVolume, lobes: Array, lesions: Array, pieces: Pieces, numbers: Array, corner: Array
) -> dict[int, list[OpacityPiece]]:
    """For each of some pieces, whose grid begins at `corner`."""
    parts: dict[int, list[OpacityPiece]] = {number: [] for number in numbers.tolist()}
    solid = pieces.labels // _LOBE_BINS == Lesion.CONSOLIDATION
    if not (solid := solid & np.isin(pieces.pieces, numbers)).any():
        return parts
    starts = pieces.starts[solid] + corner
    stops = starts + 1 + np.outer(pieces.lengths[solid] - 1, (0, 0, 1))
    box = tuple(map(slice, starts.min(axis=0), stops.max(axis=0)))
    grid = ct.geometry.cropped(box)
    for within, inside in rounded_parts(ct.hu[box], lesions[box], grid):
        kinds = lesions[box][within] * inside
        part = opacity_pieces(lobes[box][within], kinds, grid.cropped(within))
        largest = part.volumes_ml.argmax(axis=0, keepdims=True)
        start = starts.min(axis=0) + [side.start for side in within]
        (number,) = pieces.at(part.starts[part.pieces == largest][:1] + start - corner)
        if number in parts:
            parts[number] += _measured(ct, part, largest, start)
    return parts


def opacity_pieces(lobes: Array, lesions: Array, geometry: Geometry) -> Pieces:
    """A run's label is its kind times `_LOBE_BINS`, plus its lobe."""
    planes = (
        (index, (lesions[index] * _LOBE_BINS + lobes[index]) * (lesions[index] > 0))
        for index in filled_slices(lesions)
    )
    return Pieces(planes, geometry)


def ranked_foci(pieces: Pieces) -> Array:
    """The numbers of the pieces that are foci, in the order of the table."""
    numbers = np.argsort(-pieces.volumes_ml, kind="stable")
    return numbers[pieces.volumes_ml[numbers] >= LEAST_FOCUS_ML]


def _measured(ct: CTVolume, pieces: Pieces, numbers: Array, corner: Array) -> list[OpacityPiece]:
    """`corner` is where the pieces' grid begins in the scan."""
    kinds, lobes = np.divmod(pieces.labels, _LOBE_BINS)
    cells = pieces.pieces * _LOBE_BINS + lobes
    by_lobe = np.bincount(cells, pieces.lengths, pieces.count * _LOBE_BINS).reshape(-1, _LOBE_BINS)
    sizes = by_lobe.sum(axis=1)
    solid_percent = 100 * pieces.total(pieces.lengths * (kinds == Lesion.CONSOLIDATION)) / sizes
    mean_hu = pieces.means(ct.hu[tuple(map(slice, corner, corner + pieces.geometry.shape))])
    longest_mm, perpendicular_mm = pieces.axial_diameters_mm(numbers)
    indices = pieces.innermost_voxels(numbers) + corner
    voxels = nearest_indices(ct.input_grid.true, ct.geometry.to_patient(indices))
    positions_mm = ct.input_grid.header.to_patient(voxels).round(1)
    return [
        OpacityPiece(
            volume_ml=float(pieces.volumes_ml[number]),
            consolidation_percent=float(solid_percent[number]),
            lobes=_main_lobes(by_lobe[number].tolist()),
            slice=len(ct.hu) - int(indices[rank, 0]),
            voxel=tuple(voxels[rank, ::-1].tolist()),
            position_mm=tuple(positions_mm[rank].tolist()),
            longest_diameter_mm=round(float(longest_mm[rank]), 1),
            perpendicular_diameter_mm=round(float(perpendicular_mm[rank]), 1),
            mean_hu=float(mean_hu[number]),
        )
        for rank, number in enumerate(numbers)
    ]


def _main_lobes(voxels_by_lobe: list[float]) -> tuple[str, ...]:
    least = _LEAST_LOBE_SHARE * sum(voxels_by_lobe[1:])
    held = [lobe for lobe in Lobe if voxels_by_lobe[lobe] >= least]
    return tuple(lobe.key for lobe in sorted(held, key=lambda lobe: -voxels_by_lobe[lobe]))


def index_of(voxel: Sequence[int], ct: CTVolume) -> tuple[int, ...]:
    """A voxel of the input's grid, fastest axis first, as an index into `ct.hu`."""
    patient_mm = ct.input_grid.true.to_patient(np.array(voxel[::-1]))
    return tuple(nearest_indices(ct.geometry, patient_mm).tolist())


def nearest_indices(grid: Geometry, patient_mm: Array) -> Array:
    return np.rint(grid.to_index(patient_mm)).astype(int)
