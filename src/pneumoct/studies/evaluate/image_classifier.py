"""Testing a capsule network or a slice ensemble."""

from collections.abc import Callable
from itertools import product

import numpy as np

from pneumoct.classify.image_model import ImageModel, Reading
from pneumoct.classify.views import Views
from pneumoct.classify.voting import for_call
from pneumoct.models.figures import Audit
from pneumoct.progress import Progress
from pneumoct.studies.datasets.image_cohort import ImageCohort
from pneumoct.studies.evaluate.assessment import Assessment, Look
from pneumoct.studies.evaluate.metrics import Scored
from pneumoct.volume.geometry import Array

_LOOKS_OF_EACH_KIND = 3


def assess_images(
    model: ImageModel,
    cases: ImageCohort,
    rows: Array,
    title: str,
    audit: Callable[[Scored], Audit],
    progress: Progress,
) -> Assessment:
    cohort, outcome = cases.cohort, model.outcome
    views, readings = [cases.views[row] for row in rows], []
    for own in views:
        readings.append(model.read(own))
        progress(len(readings), len(rows), "testing")
    votes = model.case_votes(*readings)
    labels, patients = outcome.labels(cohort.table)[rows], cohort.patients[rows]
    scored = Scored(labels, patients, votes.mean[None], votes.majority[None], outcome)
    probabilities, calls = votes.probabilities[None], votes.calls[None]
    members = {
        name: Scored(labels, patients, probabilities[:, :, number], calls[:, :, number], outcome)
        for number, name in enumerate(model.rule.members)
    }
    return Assessment(
        title,
        cohort,
        rows,
        outcome,
        scored,
        np.array([reading.features.mean(axis=0) for reading in readings]),
        audit(scored),
        abstained=[
            model.objection(own, reading, cohort.features["age"][row], cohort.traits[row])
            for own, reading, row in zip(views, readings, rows, strict=True)
        ],
        members=members if len(members) > 1 else {},
        looks=_looks(scored, views, readings),
    )


def _looks(scored: Scored, views: list[Views], readings: list[Reading]) -> list[Look]:
    """The most confident right and wrong calls of each class, each of another patient."""
    looks, calls = [], scored.calls[0]
    has_lungs = np.array([own.lung_slices > 0 for own in views])
    probabilities = scored.outcome.class_probabilities(scored.predictions[0])
    for is_right, call in product((True, False), reversed(range(len(scored.outcome.names)))):
        cases = np.flatnonzero((calls == call) & ((scored.labels == call) == is_right) & has_lungs)
        cases = cases[np.argsort(-probabilities[cases, call], kind="stable")]
        first = np.sort(np.unique(scored.patients[cases], return_index=True)[1])
        for case in cases[first[:_LOOKS_OF_EACH_KIND]]:
            reading = readings[case]
            by_image = scored.outcome.expected(reading.scores.mean(axis=1).astype(float))
            image = scored.outcome.class_probabilities(by_image)[:, call].argmax()
            evidence = for_call(reading.evidence[image], call)
            looks.append(Look(int(case), views[case].images[image], evidence))
    return looks
