"""Testing a model of features."""

import numpy as np

from pneumoct.classify.feature_model import FeatureModel
from pneumoct.studies.datasets.cohort import Cohort
from pneumoct.studies.evaluate.assessment import Assessment
from pneumoct.studies.evaluate.audit import audit_within
from pneumoct.studies.evaluate.metrics import Scored
from pneumoct.studies.evaluate.nested import ScoredStep


def assess_features(model: FeatureModel, cohort: Cohort) -> Assessment:
    outcome, inputs = model.outcome, cohort.inputs
    labels, values = outcome.labels(cohort.table), model.matrix(inputs)
    rows, predictions = np.arange(len(labels)), model.predictions(values)[None]
    calls = outcome.calls(predictions, model.threshold)
    scored = Scored(labels, cohort.patients, predictions, calls, outcome)
    steps = []
    for step in model.card.nested or ():
        if step.applies_to(inputs):
            own = scored.with_predictions(outcome.expected(step.scores(inputs, rows))[None])
            steps.append(ScoredStep(step.name, step.adds, own))
    answers = model.predict(cohort.features, cohort.covariates, cohort.traits)
    return Assessment(
        "Test",
        cohort,
        rows,
        outcome,
        scored,
        model.network_inputs(values),
        audit_within(cohort, scored),
        abstained=[answer.abstained for answer in answers],
        steps=steps,
    )
