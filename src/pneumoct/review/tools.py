"""The editor's tools. Each is a request from the browser that works out its step."""

from abc import abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import AfterValidator, Field, TypeAdapter
from scipy import ndimage

from pneumoct.errors import InputError
from pneumoct.measure.kinds import classify_lesions
from pneumoct.models.document import Document
from pneumoct.review.codes import LABELS, LESION, LOBE, PLEURA, SIDE, VoxelChange, with_labels
from pneumoct.review.growing import AERATED_BELOW_HU, REACHES, Finding, Growth
from pneumoct.review.history import History, Step
from pneumoct.review.selections import (
    Selection,
    between_slices,
    box_around,
    box_of_members,
    connected_piece,
    under_stroke,
    within_outline,
)
from pneumoct.segment.lobes.fissure_clicks import (
    FISSURES,
    ClickedFissure,
    passes_through,
    refit_fissure,
)
from pneumoct.segment.user_masks.numbering import relabelled
from pneumoct.volume.anatomy import VESSEL, Airway, Lesion, Lobe, Pleura
from pneumoct.volume.filters import box_opened
from pneumoct.volume.geometry import Array, widened
from pneumoct.volume.images import CTVolume

LARGEST_RADIUS_MM = 40
MOST_CLICKS = 200
# What is solid but thinner than this, within the lung, is a vessel.
_VESSEL_MM = 6.0
_NEIGHBOURHOOD_MM = 20.0
_NEAREST_CELLS = 300_000

Erasable = Literal["lesions", "pleura", "airways", "vessels"]


@dataclass(frozen=True, eq=False)
class Canvas:
    """What a tool works on. `first_codes` gives the masks from before any correction."""

    ct: CTVolume
    history: History
    hidden: Collection[str]
    first_codes: Callable[[], Array]
    growths: dict[object, Growth] = field(default_factory=dict)

    @property
    def codes(self) -> Array:
        return self.history.codes


@dataclass(frozen=True)
class Paint:
    """What voxels can be made into: a label for some structures, the others staying as they are.

    With `is_lung`, a voxel that has no lobe gets the nearest.
    """

    title: str
    labels: dict[str, int]
    is_lung: bool = False


_NOTHING = {"lobes": 0, "lesions": 0, "pleura": 0}
PAINTS = {
    "ground_glass": Paint("Ground glass", {"lesions": Lesion.GROUND_GLASS, "pleura": 0}, True),
    "consolidation": Paint("Consolidation", {"lesions": Lesion.CONSOLIDATION, "pleura": 0}, True),
    "effusion": Paint("Effusion", _NOTHING | {"pleura": Pleura.EFFUSION}),
    "pneumothorax": Paint("Pneumothorax", _NOTHING | {"pleura": Pleura.PNEUMOTHORAX}),
    "clear_lung": Paint("Clear lung", {"lesions": 0, "pleura": 0}, True),
    "not_lung": Paint("Not lung", _NOTHING),
    "central_airway": Paint("Trachea, main bronchi", {"airways": Airway.CENTRAL}),
    "peripheral_airway": Paint("Other bronchi", {"airways": Airway.PERIPHERAL}),
    "vessel": Paint("Vessel", {"vessels": VESSEL}),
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


class _Tool(Document):
    # Whether it becomes a step even if no voxel changes, because later steps build on it.
    counts_without_effect: ClassVar[bool] = False

    @abstractmethod
    def step(self, canvas: Canvas) -> Step: ...


class _Drawing(_Tool):
    """`points` are voxel indices on one slice of `axis`."""

    axis: Literal[0, 1, 2]
    points: list[Point] = Field(min_length=1, max_length=4000)
    range_hu: tuple[float | None, float | None] = (None, None)

    @property
    def slice_index(self) -> int:
        return round(self.points[0][self.axis])

    @abstractmethod
    def under(self, ct: CTVolume) -> Selection: ...

    @abstractmethod
    def change(self, canvas: Canvas, under: Selection) -> VoxelChange: ...

    def step(self, canvas: Canvas) -> Step:
        if np.ptp(np.array(self.points)[:, self.axis]):
            raise InputError("A stroke must lie on one slice.")
        return Step(self.change(canvas, self.under(canvas.ct)), tool=self.model_dump())

    def _in_range(self, ct: CTVolume, under: Selection) -> Selection:
        inside = under.inside.copy()
        for limit, keeps in zip(self.range_hu, (np.greater_equal, np.less_equal), strict=True):
            if limit is not None:
                inside &= keeps(ct.hu[under.box], limit)
        return Selection(under.box, inside)


class _Stroke(_Drawing):
    radius_mm: float = Field(gt=0, le=LARGEST_RADIUS_MM)
    flat: bool = False

    def under(self, ct: CTVolume) -> Selection:
        grid, points = ct.geometry, np.array(self.points)
        return under_stroke(
            grid.shape, grid.spacing_mm, self.axis, points, self.radius_mm, flat=self.flat
        )


class _Painting(_Drawing):
    """`off_aerated_lung` holds for effusion alone."""

    paint: PaintName
    inside_lungs: bool = False
    off_aerated_lung: bool = True

    def change(self, canvas: Canvas, under: Selection) -> VoxelChange:
        under = self._in_range(canvas.ct, under)
        if self.inside_lungs:
            under.inside[...] &= relabelled(canvas.codes[under.box], LOBE) > 0
        if self.paint == "effusion" and self.off_aerated_lung and under.inside.any():
            under.inside[...] &= _airless(canvas, under)
        return _painted(canvas, under.flat_indices(canvas.codes.shape), PAINTS[self.paint])


class Brush(_Stroke, _Painting):
    tool: Literal["brush"] = "brush"


class Outline(_Painting):
    """Paints what a line goes around, on its slice."""

    tool: Literal["outline"] = "outline"
    counts_without_effect: ClassVar[bool] = True

    def under(self, ct: CTVolume) -> Selection:
        under = within_outline(ct.hu.shape, self.axis, np.array(self.points))
        if not under.inside.any():
            raise InputError("Hold the button down, and draw a line around the finding.")
        return under


class Eraser(_Stroke):
    tool: Literal["eraser"] = "eraser"
    structures: list[Erasable] = Field(["lesions", "pleura"], max_length=4)

    def change(self, canvas: Canvas, under: Selection) -> VoxelChange:
        indices = self._in_range(canvas.ct, under).flat_indices(canvas.codes.shape)
        return _erased(canvas, indices, self.structures)


_DRAWING: TypeAdapter[Brush | Outline | Eraser] = TypeAdapter(
    Annotated[Brush | Outline | Eraser, Field(discriminator="tool")]
)


class Fill(_Tool):
    """Paints between the slices that were last drawn with `paint`, or without one, erases."""

    tool: Literal["fill"] = "fill"
    paint: PaintName | None = None

    def drawn(self, history: History) -> tuple[list[dict[str, Any]], list[int]]:
        """The latest run of drawings along one axis, in order, and the slices to fill between.

        One slice that is drawn after a fill goes on from the nearest of that fill's.
        """
        run: list[dict[str, Any]] = []
        slices: set[int] = set()
        continuing = None
        for tool in (step.tool for step in reversed(history.undoable)):
            if tool == self.model_dump() and len(slices) == 1:
                (continuing,) = slices
                continue
            if "axis" not in tool or (run and tool["axis"] != run[0]["axis"]):
                break
            run.append(tool)
            if tool.get("paint") == self.paint:
                slices.add(round(tool["points"][0][tool["axis"]]))
        if continuing is not None:
            slices = set(sorted(slices, key=lambda index: abs(index - continuing))[:2])
        return run[::-1], sorted(slices)

    def step(self, canvas: Canvas) -> Step:
        run, slices = self.drawn(canvas.history)
        if len(slices) < 2:
            raise InputError("Draw on two or more slices first, with a gap between them.")
        grid, axis = canvas.ct.geometry, run[0]["axis"]
        plane_shape, plane_mm = (np.delete(of, axis) for of in (grid.shape, grid.spacing_mm))
        shapes = {index: np.zeros(plane_shape, bool) for index in slices}
        for tool in run:
            drawing = _DRAWING.validate_python(tool)
            if adds := tool.get("paint") == self.paint:
                model = drawing
            if drawing.slice_index in shapes and (adds or isinstance(drawing, Eraser)):
                under = drawing.under(canvas.ct).on_slice(axis, drawing.slice_index, plane_shape)
                shapes[drawing.slice_index][under] = adds
        if not (filled := between_slices(shapes, plane_mm.tolist())):
            raise InputError(
                "There is nothing to fill: the drawn slices have no gap between them, or their "
                "shapes lie far apart."
            )
        return Step(model.change(canvas, Selection.of_slices(axis, filled)), tool=self.model_dump())


class Grow(_Tool):
    """Adds what is like the clicked voxel, in 3D. Without a `reach`, it finds one."""

    tool: Literal["grow"] = "grow"
    counts_without_effect: ClassVar[bool] = True
    point: Point
    finding: Finding
    reach: int | None = Field(default=None, ge=0, lt=len(REACHES))

    @classmethod
    def last_in(cls, history: History) -> "Grow | None":
        tool = history.undoable[-1].tool if history.undoable else {}
        return cls.model_validate(tool) if tool.get("tool") == "grow" else None

    def step(self, canvas: Canvas) -> Step:
        ct, codes = canvas.ct, canvas.codes
        # Kept, so that another reach is quick.
        if (key := (canvas.history.digest, self.point, self.finding)) not in canvas.growths:
            canvas.growths.clear()
            voxel = _voxel(self.point, codes.shape)
            canvas.growths[key] = Growth.of(ct, codes, voxel, self.finding)
        growth = canvas.growths[key]
        reach = growth.likeliest_reach if self.reach is None else self.reach
        grown = growth.within(reach)
        tool = self.model_dump() | {"reach": reach}
        if self.finding != "opacity":
            indices = grown.flat_indices(codes.shape)
            return Step(_painted(canvas, indices, PAINTS[self.finding]), tool=tool)
        kinds = classify_lesions(ct.hu[grown.box], grown.inside, ct.geometry.spacing_mm)
        # What is marked already keeps its kind.
        marked = relabelled(codes[grown.box], LESION)
        indices, labels = grown.flat_indices(codes.shape), np.where(marked, marked, kinds)
        after = _painted(canvas, indices, PAINTS["clear_lung"]).codes
        change = VoxelChange(indices, with_labels(after, {"lesions": labels[grown.inside]}))
        return Step(change, tool=tool)


class Piece(_Tool):
    """Repaints or removes a connected piece of a finding, else of a tree, else of stray lung."""

    tool: Literal["piece"] = "piece"
    point: Point
    paint: PaintName | None = None
    one_kind: bool = False

    def step(self, canvas: Canvas) -> Step:
        codes = canvas.codes
        code = codes[voxel := _voxel(self.point, codes.shape)]
        if not code:
            raise InputError("Nothing is marked there.")
        findings = [name for name in LABELS if name != "lobes" and LABELS[name][code]]
        if findings:
            name = min(findings, key=lambda name: name in canvas.hidden)
            alike = self.one_kind or name == "pleura"
            labels = LABELS[name]
            piece = connected_piece(codes, voxel, labels == labels[code] if alike else labels > 0)
            if self.paint is None:
                return Step(_erased(canvas, piece, [name]))
        else:
            piece = connected_piece(codes, voxel, members := np.equal(SIDE, SIDE[code]))
            if 2 * len(piece) > canvas.history.counts[members].sum():
                raise InputError(
                    "That is the lung itself. Click on a finding, or on a stray piece."
                )
        return Step(_painted(canvas, piece, PAINTS[self.paint or "not_lung"]))


class NoFreeAir(_Tool):
    """Dismisses all free air. It becomes lung, as a bulla is."""

    tool: Literal["no_free_air"] = "no_free_air"

    def step(self, canvas: Canvas) -> Step:
        air = relabelled(canvas.codes, np.equal(PLEURA, Pleura.PNEUMOTHORAX))
        return Step(_erased(canvas, np.flatnonzero(air), ["pleura"]))


class FissureClick(_Tool):
    """Adds a click on a fissure, or removes one, and refits it through all that it then has."""

    tool: Literal["fissure"] = "fissure"
    counts_without_effect: ClassVar[bool] = True
    fissure: Annotated[str, _one_of(list(FISSURES))]
    point: Point
    remove: bool = False

    def step(self, canvas: Canvas) -> Step:
        codes, spacing_mm = canvas.codes, canvas.ct.geometry.spacing_mm
        fissure, others = FISSURES[self.fissure], dict(canvas.history.fissures)
        earlier = others.pop(self.fissure, None)
        clicks = [click for click in (earlier.clicks if earlier else ()) if click != self.point]
        if self.remove and not earlier:
            raise InputError("That fissure has no clicks.")
        if not self.remove:
            if SIDE[codes[_voxel(self.point, codes.shape)]] != fissure.side:
                raise InputError(
                    f"Click inside the {fissure.side.key} lung, or choose another fissure."
                )
            if len(clicks) >= MOST_CLICKS:
                raise InputError(f"A fissure takes up to {MOST_CLICKS} clicks. Remove some first.")
            clicks.append(self.point)
        box = box_of_members(codes, np.equal(SIDE, fissure.side))
        lobes, corner = relabelled(codes[box], LOBE), np.array([side.start for side in box])
        start = earlier or ClickedFissure.of(lobes, spacing_mm, fissure).shifted(corner)
        clicked = start.model_copy(update={"clicks": clicks})
        boxed = clicked.shifted(-corner)
        refitted = refit_fissure(lobes, spacing_mm, fissure, boxed)
        if not self.remove:
            self._require_fit(lobes, refitted, spacing_mm, boxed)
        moved = refitted != lobes
        indices = Selection(box, moved).flat_indices(codes.shape)
        change = VoxelChange(indices, with_labels(codes.take(indices), {"lobes": refitted[moved]}))
        return Step(change, others | ({self.fissure: clicked} if clicks else {}))

    def _require_fit(
        self, before: Array, after: Array, spacing_mm: tuple[float, ...], clicked: ClickedFissure
    ) -> None:
        fissure = FISSURES[self.fissure]
        *earlier, newest = clicked.clicks
        if not passes_through(after, spacing_mm, fissure, newest) or any(
            passes_through(before, spacing_mm, fissure, click)
            and not passes_through(after, spacing_mm, fissure, click)
            for click in earlier
        ):
            advice = "Remove the click that it contradicts" if earlier else "Click nearer to it"
            raise InputError(
                f"The {fissure.title.lower()} fissure cannot pass through that point, so nothing "
                f"was changed. {advice}, or choose another fissure."
            )


Tool = Annotated[
    Brush | Outline | Eraser | Fill | Grow | Piece | NoFreeAir | FissureClick,
    Field(discriminator="tool"),
]


def _voxel(point: tuple[float, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    voxel = tuple(round(index) for index in point)
    if not all(0 <= index < size for index, size in zip(voxel, shape, strict=True)):
        raise InputError("That point lies outside the scan.")
    return voxel


def _airless(canvas: Canvas, under: Selection) -> Array:
    """Where in the selection's box fluid could lie: not in air, nor in a lung's vessels."""
    sizes = np.ceil(np.divide(_VESSEL_MM, canvas.ct.geometry.spacing_mm)).astype(int)
    outer, inner = widened(under.box, sizes, canvas.codes.shape)
    solid = canvas.ct.hu[outer] >= AERATED_BELOW_HU
    in_lung = relabelled(canvas.codes[under.box], LOBE) > 0
    return np.where(in_lung, box_opened(solid, sizes.tolist())[inner], solid[inner])


def _painted(canvas: Canvas, indices: Array, paint: Paint) -> VoxelChange:
    after = with_labels(canvas.codes.take(indices), paint.labels)
    if paint.is_lung:
        after = _as_lung(canvas, indices, after, LOBE[after] == 0)
    return VoxelChange(indices, after)


def _erased(canvas: Canvas, indices: Array, structures: Collection[str]) -> VoxelChange:
    """Opacity leaves clear lung. Pleura leaves what it was painted over; where it was there from
    the start, it leaves lung if it holds air, and else nothing."""
    before = canvas.codes.take(indices)
    after = with_labels(before, dict.fromkeys(structures, 0))
    if "pleura" in structures and (covered := PLEURA[before] > 0).any():
        under = _under_pleura(canvas, indices[covered])
        labels = {"lobes": LOBE[under], "lesions": LESION[under]}
        after[covered] = with_labels(after[covered], labels)
        covered[covered] = PLEURA[under] > 0
        aerated = canvas.ct.hu[np.unravel_index(indices, canvas.codes.shape)] < AERATED_BELOW_HU
        was_air = PLEURA[before] == Pleura.PNEUMOTHORAX
        after = _as_lung(canvas, indices, after, covered & (aerated | was_air))
    return VoxelChange(indices, after)


def _under_pleura(canvas: Canvas, indices: Array) -> Array:
    """The latest code of each voxel that was no pleura, if it ever had one."""
    under = canvas.codes.take(indices)
    for step in reversed(canvas.history.undoable):
        if len(changed := step.change.indices) and (pending := PLEURA[under] > 0).any():
            places = np.searchsorted(changed, indices).clip(max=len(changed) - 1)
            pending &= changed[places] == indices
            under[pending] = step.change.codes[places[pending]]
    if (pending := PLEURA[under] > 0).any():
        under[pending] = canvas.first_codes().take(indices[pending])
    return under


def _as_lung(canvas: Canvas, indices: Array, codes: Array, new: Array) -> Array:
    """`codes` with the nearest lobe in the `new` voxels."""
    if new.any():
        voxels = np.column_stack(np.unravel_index(indices[new], canvas.codes.shape))
        lobes = _nearest_lobes(canvas.codes, canvas.ct.geometry.spacing_mm, voxels)
        codes[new] = with_labels(codes[new], {"lobes": lobes})
    return codes


def _nearest_lobes(codes: Array, spacing_mm: tuple[float, ...], voxels: Array) -> Array:
    """Looked for close by, where the search can be fine, and only then in the whole scan."""
    for reach in (np.divide(_NEIGHBOURHOOD_MM, spacing_mm), np.array(codes.shape)):
        box = box_around(voxels, reach, codes.shape)
        stride = int(np.ceil((codes[box].size / _NEAREST_CELLS) ** (1 / 3)))
        lobes = LOBE[codes[box][::stride, ::stride, ::stride]]
        if lobes.any():
            nearest = ndimage.distance_transform_edt(lobes == 0, spacing_mm, False, True)
            cells = (voxels - [side.start for side in box]) // stride
            return lobes[tuple(nearest)][tuple(cells.T)]
    raise InputError("No lobe is near. Paint with one of the lobes first.")
