"""Telling apart, within one series, copies of a slice and separate passes through the body."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from itertools import combinations, pairwise
from pathlib import PurePosixPath
from typing import TypeVar

import numpy as np

from pneumoct.io.dicom.headers import Frame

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
