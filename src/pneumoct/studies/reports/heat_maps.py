"""Where an image classifier looked."""

from dataclasses import dataclass

import cv2
import numpy as np

from pneumoct.classify.voting import for_call
from pneumoct.studies.evaluate.assessment import Assessment, Look
from pneumoct.volume.geometry import Array

_PIXELS = 256
_FOR, _AGAINST = (255, 130, 20), (30, 130, 255)
_OPACITY = 0.6


@dataclass(frozen=True, eq=False)
class HeatMap:
    line: int
    label: str
    called: str
    probability: float
    picture: Array


def heat_maps(assessment: Assessment) -> list[HeatMap]:
    scored, names = assessment.scored, assessment.outcome.names
    calls = scored.calls[0].astype(int)
    return [
        HeatMap(
            line=assessment.cohort.table.lines[assessment.rows[look.case]],
            label=names[int(scored.labels[look.case])],
            called=names[calls[look.case]],
            probability=float(for_call(scored.predictions[0, look.case], calls[look.case])),
            picture=overlay(look),
        )
        for look in assessment.looks
    ]


def overlay(look: Look) -> Array:
    grey = cv2.resize(look.image, (_PIXELS, _PIXELS), interpolation=cv2.INTER_AREA)[..., None]
    evidence = cv2.resize(look.evidence, (_PIXELS, _PIXELS), interpolation=cv2.INTER_CUBIC)
    evidence = evidence[..., None] / (np.abs(evidence).max() or 1)
    share = _OPACITY * np.abs(evidence)
    return (grey * (1 - share) + np.where(evidence > 0, _FOR, _AGAINST) * share).astype(np.uint8)
