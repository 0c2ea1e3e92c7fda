"""Assembling images into stacks that could be measured, from their headers."""

from __future__ import annotations

import hashlib
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from pneumoct.errors import InputError
from pneumoct.io.dicom import protocol
from pneumoct.io.dicom.files import FileSet
from pneumoct.io.dicom.headers import Frame
from pneumoct.io.dicom.passes import Fingerprint, Pass, grouped, split_passes
from pneumoct.volume.geometry import Array
from pneumoct.volume.images import Acquisition

MINIMUM_SLICES = 4

# Anonymisers that rewrite images as Secondary Capture may blank the modality or make it OT.
_CT_MODALITIES = ("CT", "OT", "SC", "")
_OTHER_MODALITIES = {"MR": "MR", "CR": "X-ray", "DX": "X-ray", "PT": "PET", "US": "ultrasound"}
# "US" is DICOM's "unspecified".
_HU_UNITS = ("HU", "US", "HO", "NORMALIZED")
_SAME_PLANE_TOLERANCE = 2e-3
_SQUARE_COSINE_TOLERANCE = 0.02
_MAXIMUM_PLANES = 64


@dataclass(frozen=True, eq=False)
class Stack:
    """Parallel images of one pass, in order along their normal.

    `key` selects it with --series; `patient` and `study` are counted from 1 within the input.
    """

    frames: list[Frame]
    problem: str | None = None
    copies: int = 0
    left_out: int = 0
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
    def digest(name: str, offset: int) -> bytes:
        try:
            with files.open(name) as file:
                file.seek(offset)
                return hashlib.file_digest(file, "sha1").digest()  # type: ignore[call-overload]
        except Exception as error:  # a damaged archive raises several unrelated types
            raise InputError(f"{name} is truncated or damaged ({error}).") from error

    def pixels(frame: Frame) -> tuple[object, ...]:
        return digest(frame.file, frame.pixel_offset), frame.index, frame.slope, frame.intercept

    stacks = []
    for patient, of_patient in enumerate(_sorted_groups(frames, "patient"), 1):
        for study, of_study in enumerate(_split_by_uid(of_patient, "study_uid"), 1):
            named = grouped(of_study, _series_name)
            for name in sorted(named):
                for of_series in _split_by_uid(named[name], "series_uid"):
                    found = _stacks_of_series(of_series, pixels)
                    stacks += [replace(stack, patient=patient, study=study) for stack in found]
    return _with_keys(stacks)


def _series_name(frame: Frame) -> tuple[int, str, str, str]:
    facts = frame.acquisition
    return facts.series_number or 0, frame.modality, facts.description or "", facts.kernel or ""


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
    for alike in _same_plane_groups(frames):
        if problem := _problem(alike):
            stacks.append(Stack(_in_order(alike), problem))
        else:
            passes = split_passes(alike, _heights(alike), pixels)
            passes.sort(key=_acquisition_order)
            stacks += [Stack(p.frames, _pass_problem(p), p.copies) for p in passes]
    strays = sum(len(stack.frames) for stack in stacks if stack.problem)
    return [replace(stack, left_out=strays) for stack in stacks]


def _acquisition_order(found: Pass) -> tuple[float, ...]:
    first = found.frames[0]
    return first.acquisition_number or 0, first.phase or 0, first.instance_number or 0


def _same_plane_groups(frames: list[Frame]) -> list[list[Frame]]:
    """Frames of one size, pixel spacing and orientation, largest group first."""
    exact = grouped(
        frames,
        lambda f: (
            (*f.size, _is_localizer(f), *(f.cosines or ()), *(f.spacing_mm or ()))
            if _is_placed(f)
            else (0, 0, _is_localizer(f), *(0,) * 8)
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


def _problem(frames: list[Frame]) -> str | None:
    first = frames[0]
    if first.modality not in _CT_MODALITIES:
        return f"it is {_OTHER_MODALITIES.get(first.modality, first.modality)}, not CT"
    if _is_localizer(first):
        return "it is a localizer"
    if not _is_placed(first):
        return "its headers give no usable position, orientation or pixel spacing"
    if protocol.is_projection(first.acquisition.description, first.image_type):
        return "it is a projection, which does not keep densities"
    if first.units and not first.units.startswith(_HU_UNITS):
        return f"its values are in {first.units}, not HU"
    return None


def _pass_problem(found: Pass) -> str | None:
    if found.tangled:
        return "it has different images at the same positions, and nothing that tells them apart"
    if len(found.frames) < MINIMUM_SLICES:
        return f"it has fewer than {MINIMUM_SLICES} slices (give the folder that holds them all)"
    return None


def _is_localizer(frame: Frame) -> bool:
    return not {"LOCALIZER", "SCOUT", "TOPOGRAM"}.isdisjoint(frame.image_type)


def _is_placed(frame: Frame) -> bool:
    if not (frame.position_mm and frame.cosines and frame.spacing_mm) or min(frame.spacing_mm) <= 0:
        return False
    axes = np.reshape(frame.cosines, (2, 3))
    return bool(np.abs(axes @ axes.T - np.eye(2)).max() < _SQUARE_COSINE_TOLERANCE)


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
