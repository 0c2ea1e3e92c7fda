"""Fitting the nested models: the covariates, then the score, then radiomics.

All are the same ridge model, so that a gain comes from the inputs and not from the learner.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pneumoct.classify.nested import WITH_RADIOMICS, NestedModel
from pneumoct.classify.outcome import Outcome
from pneumoct.classify.scaling import Scaling
from pneumoct.io.table import column_key
from pneumoct.studies.evaluate.linear import fit_baseline
from pneumoct.studies.learners.selection import inner_lassos, inner_splits
from pneumoct.volume.geometry import Array


@dataclass(frozen=True)
class Step:
    """`inputs` are the names of the columns that it adds, and `adds` what a reader calls them."""

    name: str
    adds: list[str]
    inputs: list[str]


def fit_steps(
    steps: Sequence[Step],
    columns: Mapping[str, Array],
    outcome: Outcome,
    labels: Array,
    patients: Array,
    rng: np.random.Generator,
) -> list[NestedModel]:
    """`columns` holds the training rows and no others, by key."""
    models: list[NestedModel] = []
    for step in steps:
        earlier = models[-1].inputs if models else []
        names = [*earlier, *step.inputs]
        values = np.reshape([columns[column_key(name)] for name in names], (-1, len(labels))).T
        shrink = np.ones(len(names))
        if step.name == WITH_RADIOMICS:
            kept = np.arange(len(names)) < len(earlier)
            splits = inner_splits(labels, patients, rng)
            _, whole, penalty = inner_lassos(values, outcome.encoded(labels), kept, splits)
            chosen = whole.chosen(penalty)
            names, values = [names[index] for index in chosen], values[:, chosen]
            # Features that were picked from many look better than they are. Together they get
            # the freedom of one covariate.
            shrink = np.where(kept[chosen], 1, 1 / np.sqrt(max(len(chosen) - len(earlier), 1)))
        scaling = Scaling.fit(values)
        linear = fit_baseline(outcome, scaling(values) * shrink, labels)
        models.append(
            NestedModel(
                name=step.name,
                adds=step.adds,
                inputs=names,
                median=scaling.median.tolist(),
                spread=scaling.spread.tolist(),
                weights=(linear.weights * shrink[:, None]).tolist(),
                offsets=linear.offsets.tolist(),
            )
        )
    return models
