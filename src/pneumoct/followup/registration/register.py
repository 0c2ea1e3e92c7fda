"""Laying the earlier lungs over the later ones: from a first guess, and from coarse to fine."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pneumoct.followup.chest import COARSEST, WorkingChest
from pneumoct.followup.registration.similarity import (
    FINEST,
    Channels,
    Level,
    Pyramid,
    RegistrationQuality,
    pyramid_of,
)
from pneumoct.followup.registration.transform import PAIRS, Spline, centres
from pneumoct.threads import in_threads
from pneumoct.volume.geometry import Array, Geometry


class _Stage(NamedTuple):
    """`factor` chooses the level, and `step` is the distance between knots in a chest's voxels."""

    factor: int
    step: int
    iterations: int
    stiffness: float
    vessel_weight: float


_STAGES = (
    _Stage(COARSEST, 16, 8, 0.02, 0),
    _Stage(4, 16, 10, 0.005, 0.3),
    _Stage(4, 8, 8, 0.08, 1),
    _Stage(FINEST, 8, 8, 0.02, 1),
)
_OUTLINE_WEIGHT = 8
# A mismatch of this size counts half, and larger ones ever less: a mask may be wrong in places.
_OUTLINE_TOLERANCE, _VESSEL_TOLERANCE = 0.5, 1.0
_GUESS_FACTOR = 4
_SLIDING_GUESSES = 3
# Of the lungs' volume. Less fluid or air than this leaves their outline where it was.
_NOTABLE_PLEURA = 0.01


@dataclass(frozen=True, eq=False)
class Registration:
    """`spline` takes each voxel of the later chest to its place in the earlier one.

    It never folds. `translation` only shifts, for showing chests that could not be registered.
    """

    spline: Spline
    translation: Spline
    quality: RegistrationQuality


@dataclass(frozen=True, eq=False)
class Correspondence:
    """`spline` takes an index of the grid `later` to an index of the grid `earlier`."""

    spline: Spline
    earlier: Geometry
    later: Geometry

    def __call__(self, points_mm: Array) -> Array:
        indices = self.later.to_index(points_mm)
        moved = self.spline.at(indices.reshape(-1, 3)).reshape(indices.shape)
        return self.earlier.to_patient(moved)

    def inverse(self, points_mm: Array) -> Array:
        """Where points of the earlier scan, one a row, lie in the later one."""
        return self.later.to_patient(self.spline.inverse_at(self.earlier.to_index(points_mm)))


def register(earlier: WorkingChest, later: WorkingChest) -> Registration:
    """The best mapping that was found. Its `quality` tells whether it is any good."""
    pairs = _pyramid_pairs(earlier, later)
    attempts: list[Registration] = []

    def attempt(guess: Array, moving: Pyramid, fixed: Pyramid) -> RegistrationQuality:
        shape, step = later.geometry.shape, _STAGES[0].step
        spline = _fitted(Spline.affine(guess, shape, step), moving, fixed)
        translation = Spline.affine(_translation(guess, shape), shape, step)
        attempts.append(
            Registration(
                spline, translation, RegistrationQuality.of(spline, moving[FINEST], fixed[FINEST])
            )
        )
        return attempts[-1].quality

    # The first guesses go by the lungs alone: positions in the scanner are never trusted.
    if not (earlier.is_cut or later.is_cut):
        for moving, fixed in pairs:
            guess = _by_moments(moving[_GUESS_FACTOR], fixed[_GUESS_FACTOR])
            if attempt(guess, moving, fixed).is_settled:
                break
    if not any(tried.quality.is_acceptable for tried in attempts):
        moving, fixed = pairs[-1]
        for guess in _by_sliding(moving[_GUESS_FACTOR], fixed[_GUESS_FACTOR]):
            if attempt(guess, moving, fixed).is_settled:
                break
    # Where every attempt fails, the first guess is the likeliest.
    return replace(
        max(attempts, key=lambda tried: tried.quality.merit), translation=attempts[0].translation
    )


def _translation(matrix: Array, shape: tuple[int, ...]) -> Array:
    middle = np.array(shape) / 2
    return np.column_stack([np.eye(3), matrix @ [*middle, 1] - middle])


def _pyramid_pairs(earlier: WorkingChest, later: WorkingChest) -> list[tuple[Pyramid, Pyramid]]:
    """With the lungs' outline and, if there is fluid or air beside them, with the cavities'."""
    moving, fixed = in_threads(pyramid_of, (earlier, later))
    if any(chest.pleura.sum() > _NOTABLE_PLEURA * chest.lungs.sum() for chest in (earlier, later)):
        # Fluid may have pushed the lung aside, or the masks may have lost lung to it.
        return [(moving, fixed), (_with_pleura(moving), _with_pleura(fixed))]
    return [(moving, fixed)]


def _with_pleura(pyramid: Pyramid) -> Pyramid:
    return {factor: level.with_pleura() for factor, level in pyramid.items()}


def _moments(weights: Array) -> tuple[Array, Array]:
    """The mean and the spread along each axis, in a chest's voxels."""
    means, spreads = np.zeros(3), np.zeros(3)
    for axis, size in enumerate(weights.shape):
        profile = np.moveaxis(weights, axis, 0).sum(axis=(1, 2)) + 1e-6
        places = centres(size * _GUESS_FACTOR, _GUESS_FACTOR)
        means[axis] = np.average(places, weights=profile)
        spreads[axis] = np.average((places - means[axis]) ** 2, weights=profile) ** 0.5
    return means, spreads


def _seen_lungs(level: Level) -> Array:
    return level.channels.outline * level.seen


def _by_moments(earlier: Level, later: Level) -> Array:
    """Centre on centre, stretched to the same size."""
    (mean, spread), (later_mean, later_spread) = (
        _moments(_seen_lungs(v)) for v in (earlier, later)
    )
    scale = spread / later_spread
    return np.column_stack([np.diag(scale), mean - scale * later_mean])


def _by_sliding(earlier: Level, later: Level) -> Iterator[Array]:
    """The shifts from head to foot under which the lungs that both scans cover are most alike."""
    volumes = _seen_lungs(earlier), _seen_lungs(later)
    count, later_count = (len(volume) for volume in volumes)
    ranked = []
    for shift in range(2 - later_count, count - 1):
        overlap = np.arange(max(0, -shift), min(later_count, count - shift))
        offset = _moments(volumes[0][overlap + shift])[0] - _moments(volumes[1][overlap])[0]
        across = np.rint(offset[1:] / _GUESS_FACTOR).astype(int)
        ranked.append((_likeness(earlier, later, (shift, *across)), shift, offset[1:]))
    taken: list[int] = []
    for _, shift, across in sorted(ranked, key=lambda entry: -entry[0]):
        if len(taken) < _SLIDING_GUESSES and all(abs(shift - other) > 2 for other in taken):
            taken.append(shift)
            yield np.column_stack([np.eye(3), [shift * _GUESS_FACTOR, *across]])


def _likeness(earlier: Level, later: Level, shift: tuple[int, ...]) -> float:
    """The outlines' overlap under a shift by whole voxels, and a little for how much they share."""
    start = np.maximum(np.negative(shift), 0)
    stop = np.maximum(np.minimum(later.clear.shape, np.subtract(earlier.clear.shape, shift)), start)
    box, moved = tuple(map(slice, start, stop)), tuple(map(slice, start + shift, stop + shift))
    seen = earlier.seen[moved] * later.seen[box]
    first, second = earlier.channels.outline[moved] * seen, later.channels.outline[box] * seen
    shared = np.minimum(first, second).sum()
    return float(shared / (first.sum() + second.sum() + 1e-6) * shared**0.25)


def _fitted(spline: Spline, earlier: Pyramid, later: Pyramid) -> Spline:
    """The last stage that could be kept from folding."""
    for stage in _STAGES:
        trial, moving = spline.refined(stage.step), earlier[stage.factor]
        for _ in range(stage.iterations):
            moved = Channels(*moving.warped(trial, *moving.channels))
            terms = _normal_equations(moved, later[stage.factor].channels, stage.vessel_weight)
            sums = trial.gathered(terms, stage.factor) * (stage.factor / stage.step) ** 3
            trial = trial.improved(sums[:6], sums[6:] * stage.factor, stage.stiffness, stage.factor)
        if (unfolded := trial.unfolded()) is None:
            break
        spline = unfolded
    return spline


def _normal_equations(moved: Channels, fixed: Channels, vessel_weight: float) -> Array:
    """At each voxel, the mismatch's curvature by `PAIRS` and then its slope along each axis."""
    terms = np.zeros((len(PAIRS) + 3, *fixed.outline.shape), np.float32)
    outline_trust = _OUTLINE_WEIGHT * moved.outline_trust * fixed.outline_trust
    vessel_trust = vessel_weight * moved.vessel_trust * fixed.vessel_trust
    for first, second, trust, tolerance in (
        (moved.outline, fixed.outline, outline_trust, _OUTLINE_TOLERANCE),
        (moved.vessels, fixed.vessels, vessel_trust, _VESSEL_TOLERANCE),
    ):
        error = first - second
        weight = trust / (1 + (error / tolerance) ** 2)
        slopes = np.gradient((first + second) / 2)
        weighted = [weight * slope for slope in slopes]
        for index, (a, b) in enumerate(PAIRS):
            terms[index] += weighted[a] * slopes[b]
        for axis in range(3):
            terms[len(PAIRS) + axis] += weighted[axis] * error
    return terms
