"""From the scores that each member gives to each image, to an answer.

Scores end in two axes: the members, and the outcome's width (1 for two classes).
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from pneumoct.classify.outcome import Outcome
from pneumoct.volume.geometry import Array


class Pooling(StrEnum):
    """How a case's slices become one score. A lone image keeps its own under `TOP_QUARTER`."""

    TOP_QUARTER = "top_quarter"
    MAJORITY = "majority"

    def __call__(self, scores: Array) -> Array:
        """The first axis of `scores`, which runs over the images, is pooled away."""
        if self is Pooling.TOP_QUARTER:
            return np.sort(scores, axis=0)[3 * len(scores) // 4 :].mean(axis=0)
        if scores.shape[-1] == 1:
            votes = np.sign(scores)
        else:
            votes = np.where(scores == scores.max(axis=-1, keepdims=True), 1.0, -1.0)
        # The second term is under one vote, so it only breaks ties.
        return votes.mean(axis=0) + np.tanh(scores.mean(axis=0)) / (2 * len(scores))


def for_call(by_score: Array, call: int) -> Array:
    """Of values with one row for each score: the positive class's, or of several the called."""
    return by_score[0 if len(by_score) == 1 else call]


@dataclass(frozen=True)
class Votes:
    """Each member's calibrated probabilities. `calls` has the members in its last axis."""

    probabilities: Array
    outcome: Outcome
    threshold: float | None

    @property
    def calls(self) -> Array:
        return self.outcome.calls(self.probabilities, self.threshold)

    @property
    def mean(self) -> Array:
        return self.probabilities.mean(axis=-2)

    @property
    def majority(self) -> Array:
        """The class with the most votes. The mean probability settles a tie."""
        classes = np.arange(len(self.outcome.names))
        counts = (self.calls[..., None] == classes).sum(axis=-2)
        leaders = counts == counts.max(axis=-1, keepdims=True)
        if len(classes) > 2:
            return np.where(leaders, self.mean, -1).argmax(axis=-1)
        by_mean = self.outcome.calls(self.mean, self.threshold)
        return np.where(leaders.all(axis=-1), by_mean, leaders[..., 1])


@dataclass(frozen=True)
class Calibration:
    """A slope for each member, and the members' offsets one after another.

    With two classes, a member calls positive from the probability `threshold` up.
    """

    slopes: list[float]
    offsets: list[float]
    threshold: float | None

    @classmethod
    def fit(cls, outcome: Outcome, scores: Array, labels: Array) -> Calibration:
        """To the `scores` of cases or images that the members were not trained on."""
        lines = [outcome.calibration(member, labels) for member in scores.swapaxes(0, 1)]
        offsets = [offset for line in lines for offset in line.offsets]
        return cls([line.slope for line in lines], offsets, outcome.threshold(labels))

    def votes(self, outcome: Outcome, scores: Array) -> Votes:
        slopes = np.array(self.slopes)[:, None]
        offsets = np.reshape(self.offsets, (len(slopes), outcome.width))
        return Votes(outcome.expected(scores * slopes + offsets), outcome, self.threshold)


@dataclass(frozen=True)
class Rule:
    """`lung_slices` is the range of the cases on which it was fitted."""

    members: list[str]
    pooling: Pooling
    by_case: Calibration
    by_slice: Calibration
    lung_slices: list[int]
    tested_on_scans: bool
