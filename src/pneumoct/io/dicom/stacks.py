"""Assembling images into stacks that could be measured, from their headers.

Within one series, copies of a slice and separate passes through the body are told apart.
"""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import combinations, pairwise
from pathlib import PurePosixPath
from typing import TypeVar

import numpy as np

from pneumoct.io.dicom.files import FileSet
from pneumoct.io.dicom.headers import Frame
from pneumoct.io.dicom.pixels import pixel_bytes
from pneumoct.volume.geometry import Array
from pneumoct.volume.images import Acquisition

MINIMUM_SLICES = 4

# Anonymisers that rewrite images as Secondary Capture may blank the modality or make it OT.
_CT_MODALITIES = ("CT", "OT", "SC", "")
_OTHER_MODALITIES = {"MR": "MR", "CR": "X-ray", "DX": "X-ray", "PT": "PET", "US": "ultrasound"}
_SAME_PLANE_TOLERANCE = 2e-3
_SQUARE_COSINE_TOLERANCE = 0.02
_MAXIMUM_PLANES = 64
_WIDEST_SEAM_STEPS = 4

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)
Fingerprint = Callable[[Frame], Hashable]

SAME_POSITION_MM = 0.02
_MINIMUM_PASS_SLICES = 5
_MAXIMUM_PASSES = 32
# Blocks of one pass may share a slice or two where they meet.
_SEAM_SLICES = 2

_PASS_MARKS: tuple[Callable[[Frame], Hashable], ...] = (
    lambda frame: frame.acquisition.slice_thickness_mm,
    lambda frame: frame.acquisition_number,
    lambda frame: frame.phase,
    lambda frame: frame.acquisition.contrast,
    lambda frame: frame.image_type,
    lambda frame: frame.acquisition.kernel,
)


@dataclass(frozen=True, eq=False)
class Stack:
    """Parallel images of one pass, in order along their normal.

    `key` selects it as `series`; `patient` and `study` are counted from 1 within the input.
    `left_out` says, for each other image of its series that is of no use, why that is.
    """

    frames: list[Frame]
    problem: str | None = None
    copies: int = 0
    left_out: tuple[str, ...] = ()
    key: str = ""
    patient: int = 0
    study: int = 0

    @property
    def first(self) -> Frame:
        return self.frames[0]

    @cached_property
    def acquisition(self) -> Acquisition:
        all_slices = [frame.acquisition for frame in self.frames]
        return replace(
            all_slices[len(all_slices) // 2],
            contrast=any(each.contrast for each in all_slices),
            slice_thickness_mm=max(each.slice_thickness_mm or 0 for each in all_slices) or None,
        )

    @cached_property
    def heights_mm(self) -> Array:
        if not _is_placed(self.first):
            return np.zeros(1)
        return np.array([frame.position_mm for frame in self.frames]) @ _normal(self.first)

    @property
    def length_mm(self) -> float:
        return float(np.ptp(self.heights_mm))

    @property
    def step_mm(self) -> float | None:
        steps = np.sort(np.diff(self.heights_mm))
        return float(steps[(len(steps) - 1) // 2]) if len(steps) else None

    @property
    def plane(self) -> str | None:
        if not _is_placed(self.first):
            return None
        return ("sagittal", "coronal", "axial")[np.abs(_normal(self.first)).argmax()]

    @property
    def summary(self) -> str:
        facts = self.acquisition
        parts = (
            facts.description and f'"{facts.description}"',
            f"{len(self.frames)} {self.plane or 'unplaced'} image{'s' * (len(self.frames) > 1)}",
            facts.slice_thickness_mm and f"{facts.slice_thickness_mm:g} mm",
            facts.kernel and f"kernel {facts.kernel}",
            facts.contrast and "with contrast",
        )
        return f"series {self.key} ({', '.join(str(part) for part in parts if part)})"


def assemble(frames: list[Frame], files: FileSet) -> list[Stack]:
    """Every stack among the frames, in an order that does not depend on file names."""

    @cache
    def digest(name: str) -> bytes:
        return hashlib.sha256(pixel_bytes(files, name)).digest()

    def pixels(frame: Frame) -> tuple[object, ...]:
        return digest(frame.file), frame.index, frame.slope, frame.intercept

    stacks = []
    for patient, of_patient in enumerate(_sorted_groups(frames, "patient"), 1):
        for study, of_study in enumerate(_split_by_uid(of_patient, "study_uid"), 1):
            numbered = grouped(of_study, lambda f: (f.acquisition.series_number or 0, f.modality))
            for number in sorted(numbered):
                for of_series in _split_into_series(numbered[number]):
                    found = _stacks_of_series(of_series, pixels)
                    stacks += [replace(stack, patient=patient, study=study) for stack in found]
    return _with_keys(stacks)


def _split_into_series(frames: list[Frame]) -> list[list[Frame]]:
    """Words may change within a series, so they part series only where nothing else is left."""
    found = []
    for part in _split_by_uid(frames, "series_uid"):
        has_uid = part[0].series_uid and len({frame.series_uid for frame in part}) == 1
        if has_uid or part[0].acquisition.series_number is not None or _is_one_run(part):
            found.append(part)
        else:
            found += grouped(part, _series_words).values()
    return sorted(found, key=lambda part: min(map(_series_words, part)))


def _is_one_run(frames: list[Frame]) -> bool:
    """Whether the slices lie evenly, or each wording goes on about where another ends."""
    if not all(map(_is_placed, frames)):
        return False
    ordered, heights = _in_order(frames), _heights(frames)
    if fit_together(ordered, heights):
        return True
    words, steps_mm = list(map(_series_words, ordered)), np.diff(sorted(heights.values()))
    seams_mm = steps_mm[[below != above for below, above in pairwise(words)]]
    usual_mm = np.median(steps_mm)
    adjoining = (seams_mm > 0.75 * usual_mm) & (seams_mm < _WIDEST_SEAM_STEPS * usual_mm)
    return len(seams_mm) < len(set(words)) and bool(adjoining.all())


def _series_words(frame: Frame) -> tuple[str, str]:
    return frame.acquisition.description or "", frame.acquisition.kernel or ""


def _sorted_groups(frames: list[Frame], attribute: str) -> list[list[Frame]]:
    groups = grouped(frames, lambda frame: getattr(frame, attribute))
    return [groups[key] for key in sorted(groups)]


def _split_by_uid(frames: list[Frame], attribute: str) -> list[list[Frame]]:
    """A UID that is empty, or that an anonymiser made anew for each file, separates nothing."""
    groups = _sorted_groups(frames, attribute)
    shared = [group for group in groups if len(group) > 1 and getattr(group[0], attribute)]
    if len(shared) <= 1:
        return [frames]
    rest = [
        f for group in groups if len(group) == 1 or not getattr(group[0], attribute) for f in group
    ]
    return [*shared, rest] if rest else shared


def _stacks_of_series(frames: list[Frame], pixels: Fingerprint) -> list[Stack]:
    stacks = []
    by_problem = grouped(frames, _problem)
    for problem in sorted(by_problem, key=lambda problem: problem or ""):
        for alike in _same_plane_groups(by_problem[problem]):
            if problem:
                stacks.append(Stack(_in_order(alike), problem))
            else:
                passes = split_passes(alike, _heights(alike), pixels)
                passes.sort(key=_acquisition_order)
                stacks += [Stack(p.frames, _pass_problem(p), p.copies) for p in passes]
    strays = tuple(stack.problem for stack in stacks if stack.problem for _ in stack.frames)
    return [replace(stack, left_out=strays) for stack in stacks]


def _acquisition_order(found: Pass) -> tuple[float, float, str, float]:
    first = found.frames[0]
    return first.acquisition_number or 0, first.phase or 0, first.time, first.instance_number or 0


def _same_plane_groups(frames: list[Frame]) -> list[list[Frame]]:
    """Frames of one size, pixel spacing and orientation, largest group first."""
    exact = grouped(
        frames,
        lambda f: (
            (*f.size, *(f.cosines or ()), *(f.spacing_mm or ())) if _is_placed(f) else (0,) * 10
        ),
    )
    groups: dict[tuple[float, ...], list[Frame]] = {}
    for key in sorted(exact, key=lambda key: (-len(exact[key]), key)):
        near = (
            other
            for other, _ in zip(groups, range(_MAXIMUM_PLANES), strict=False)
            if np.abs(np.subtract(key, other)).max() < _SAME_PLANE_TOLERANCE
        )
        groups.setdefault(next(near, key), []).extend(exact[key])
    return list(groups.values())


def _problem(frame: Frame) -> str | None:
    if frame.modality not in _CT_MODALITIES and not frame.acquisition.modality:
        return f"it is {_OTHER_MODALITIES.get(frame.modality, frame.modality)}, not CT"
    if not {"LOCALIZER", "SCOUT", "TOPOGRAM"}.isdisjoint(frame.image_type):
        return "it is a localizer"
    if tag := _unusable_tag(frame):
        return f"its {tag} is missing or unusable"
    return frame.why_not_densities


def _pass_problem(found: Pass) -> str | None:
    if found.tangled:
        return "it has different images at the same positions, and nothing that tells them apart"
    if len(found.frames) < MINIMUM_SLICES:
        return f"it has fewer than {MINIMUM_SLICES} slices"
    return None


def _unusable_tag(frame: Frame) -> str | None:
    if not frame.position_mm:
        return "ImagePositionPatient"
    if not frame.spacing_mm or min(frame.spacing_mm) <= 0:
        return "PixelSpacing"
    axes = np.reshape(frame.cosines or (0,) * 6, (2, 3))
    square = np.abs(axes @ axes.T - np.eye(2)).max() < _SQUARE_COSINE_TOLERANCE
    return None if square else "ImageOrientationPatient"


def _is_placed(frame: Frame) -> bool:
    return _unusable_tag(frame) is None


def _normal(frame: Frame) -> Array:
    normal = np.cross(*np.reshape(np.array(frame.cosines), (2, 3)))
    return normal / np.linalg.norm(normal)


def _heights(frames: list[Frame]) -> dict[Frame, float]:
    heights = np.array([frame.position_mm for frame in frames]) @ _normal(frames[0])
    return dict(zip(frames, heights.tolist(), strict=True))


def _in_order(frames: list[Frame]) -> list[Frame]:
    return sorted(frames, key=_heights(frames).__getitem__) if _is_placed(frames[0]) else frames


def _with_keys(stacks: list[Stack]) -> list[Stack]:
    """The series number, with a count added where several stacks share it."""
    numbers = [stack.acquisition.series_number for stack in stacks]
    if all(number is None for number in numbers):
        return [replace(stack, key=str(index)) for index, stack in enumerate(stacks, 1)]
    totals, seen = Counter(number or 0 for number in numbers), Counter[int]()
    keyed = []
    for stack, number in zip(stacks, (number or 0 for number in numbers), strict=True):
        seen[number] += 1
        key = f"{number}.{seen[number]}" if totals[number] > 1 else str(number)
        keyed.append(replace(stack, key=key))
    return keyed


@dataclass(frozen=True)
class Pass:
    """Frames in order along their normal. `tangled` if passes could not be separated."""

    frames: list[Frame]
    copies: int = 0
    tangled: bool = False


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def split_passes(
    frames: list[Frame], height: dict[Frame, float], pixels: Fingerprint
) -> list[Pass]:
    frames = sorted(frames, key=lambda f: (height[f], f.instance_number or 0, f.file, f.index))
    spots = _spots(frames, height)
    distinct = [_distinct(spot, pixels) if spot[1:] else spot for spot in spots]
    contested = sum(len(spot) > 1 for spot in distinct)
    # Copies go first, unless passes are there too: those can have a blank slice in common.
    kept = frames if contested else [spot[0] for spot in distinct]
    candidates = [list(grouped(kept, mark).values()) for mark in _PASS_MARKS]
    if contested:
        # Within one pass these may change from beat to beat, so they part only what must be parted.
        for marks in zip(*(frame.gating for frame in kept), strict=True):
            candidates.append(list(grouped(kept, dict(zip(kept, marks, strict=True)).get).values()))
        candidates.append(list(grouped(kept, lambda f: PurePosixPath(f.file).parent).values()))
        candidates.append(list(grouped(kept, lambda frame: frame.file).values()))
    if not fit_together(kept, height):
        by_number = sorted(kept, key=lambda frame: (frame.instance_number or 0, frame.index))
        candidates.append(_sweeps(by_number, height))
        if contested:
            candidates.append(_sweeps(sorted(by_number, key=lambda frame: frame.time), height))
        candidates.append(list(grouped(kept, lambda f: f.acquisition.description).values()))
    for parts in candidates:
        if _overlap(parts, height):
            return [found for part in parts for found in split_passes(part, height, pixels)]
    tangled = contested > _SEAM_SLICES
    return [Pass([spot[0] for spot in spots], len(frames) - len(spots), tangled)]


def _spots(frames: list[Frame], height: dict[Frame, float]) -> list[list[Frame]]:
    spots = [[frames[0]]]
    for previous, frame in pairwise(frames):
        if height[frame] - height[previous] > SAME_POSITION_MM:
            spots.append([])
        spots[-1].append(frame)
    return spots


def _sweeps(ordered: list[Frame], height: dict[Frame, float]) -> list[list[Frame]]:
    """Runs that move one way when the frames are taken in this order."""
    sweeps, direction = [[ordered[0]]], 0
    for previous, frame in pairwise(ordered):
        step = height[frame] - height[previous]
        heading = int(np.sign(step)) if abs(step) > SAME_POSITION_MM else 0
        if not heading or heading == -direction:
            sweeps.append([])
            heading = 0
        direction = heading
        sweeps[-1].append(frame)
    return sweeps


def _distinct(spot: list[Frame], pixels: Fingerprint) -> list[Frame]:
    """The different images at one position. One instance in two encodings is one image."""
    syntaxes = {frame.instance_uid: frame.syntax for frame in reversed(spot)}
    originals = [f for f in spot if not f.instance_uid or f.syntax == syntaxes[f.instance_uid]]
    return [same[0] for same in grouped(originals, pixels).values()]


def fit_together(frames: list[Frame], height: dict[Frame, float]) -> bool:
    """Whether the slices lie evenly and side by side, as those of a single pass do."""
    steps_mm = np.diff([height[frame] for frame in frames])
    thickness_mm = frames[0].acquisition.slice_thickness_mm or 0
    return not len(steps_mm) or bool(steps_mm.min() > 0.75 * max(steps_mm.max(), thickness_mm))


def _overlap(parts: list[list[Frame]], height: dict[Frame, float]) -> bool:
    """Whether any two parts cover the same ground, by more than a seam."""
    if not 1 < len(parts) <= _MAXIMUM_PASSES or min(map(len, parts)) < _MINIMUM_PASS_SLICES:
        return False
    heights = [np.array([height[frame] for frame in part]) for part in parts]
    return any(
        min(
            np.count_nonzero((one >= other.min()) & (one <= other.max()))
            for one, other in (pair, pair[::-1])
        )
        > _SEAM_SLICES
        for pair in combinations(heights, 2)
    )
