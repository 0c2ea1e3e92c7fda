"""A classifier on one set of held-out cases, and all that is reported about it."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from pneumoct.classify.cards import ClassifierCard
from pneumoct.classify.feature_model import FeatureModel
from pneumoct.classify.image_model import ImageModel, Reading
from pneumoct.classify.outcome import Outcome, SeveralClasses, TwoClasses
from pneumoct.classify.views import Views
from pneumoct.classify.voting import for_call
from pneumoct.evaluate.documents import Confusion, SetSummary, SiteFigures
from pneumoct.io.output import text_sha256
from pneumoct.models.figures import Audit, Headline
from pneumoct.progress import Progress
from pneumoct.studies.assessment.baselines import ScoredStep, audit_within, compare_steps
from pneumoct.studies.assessment.metrics import Scored
from pneumoct.studies.cohorts.cohort import Cohort
from pneumoct.studies.cohorts.images import ImageCohort
from pneumoct.volume.geometry import Array

_LISTED_SITES = 30
_WORST = 10


@dataclass(frozen=True, eq=False)
class Look:
    """The image that weighed most in a case, and where it speaks for the positive class."""

    case: int
    image: Array
    evidence: Array


@dataclass(frozen=True)
class Mistake:
    """`prediction` is the probability of the true class, or the predicted number."""

    line: int
    patient: str | None
    label: str | float
    prediction: float
    site: str | None


@dataclass(frozen=True, eq=False)
class Assessment:
    """`rows` places the cases of `scored` in the cohort; `inputs` is what the network saw.

    `folds` says in which fold each case was held out, for each repeat.
    """

    title: str
    cohort: Cohort
    rows: Array
    outcome: Outcome
    scored: Scored
    inputs: Array
    audit: Audit
    logistic: Scored | None = None
    abstained: list[str | None] | None = None
    members: dict[str, Scored] = field(default_factory=dict)
    looks: list[Look] = field(default_factory=list)
    steps: list[ScoredStep] = field(default_factory=list)
    folds: Array | None = None

    @property
    def sites(self) -> Array | None:
        table = self.cohort.table
        if "site" not in table.headings or self.outcome.key == "site":
            return None
        return np.array(table.optional_texts("site"))[self.rows]

    @cached_property
    def summary(self) -> SetSummary:
        scored, lines = self.scored, self.cohort.table.lines
        cases = [[scored.patients[i], scored.labels[i].item()] for i in self._order]
        return SetSummary(
            **dict(_counted_figures(scored)),
            **self._class_figures(),
            title=self.title,
            repeats=len(scored.predictions),
            cohort_fingerprint=text_sha256(json.dumps(cases)),
            would_abstain=sum(map(bool, self.abstained)) if self.abstained else None,
            duplicate_lines=[(lines[a], lines[b]) for a, b in self.cohort.copies if a in self.rows],
            logistic=self.logistic.metrics() if self.logistic else None,
            members={name: own.metrics() for name, own in self.members.items()},
            by_site=self._by_site(),
            audit=self.audit,
            nested=compare_steps(self.steps),
        )

    @property
    def headline(self) -> Headline:
        """What a model's card keeps, to show beside its answers."""
        return Headline(**dict(self.summary))

    def predictions(self, keys: dict[str, list[str]]) -> list[dict[str, object]]:
        """One row a case and repeat, in an order that depends on the patients alone.

        `keys` are columns of the table to copy. Unless they name the patients, those are only
        counted, in a form that no join mistakes for an id.
        """
        scored, name_of = self.scored, self.outcome.name_of
        numbers = np.unique(scored.patients, return_inverse=True)[1]
        return [
            {
                "line": self.cohort.table.lines[self.rows[i]],
                "patient": f"anonymous-{numbers[i] + 1}",
                **{name: cells[self.rows[i]] for name, cells in keys.items()},
                "label": name_of(scored.labels[i]),
                "repeat": repeat + 1,
                "fold": None if self.folds is None else int(self.folds[repeat, i]),
                **dict(
                    zip(
                        probability_columns(self.outcome),
                        scored.predictions[repeat, i].tolist(),
                        strict=False,
                    )
                ),
                "predicted": name_of(scored.calls[repeat, i]),
                "would_abstain": self.abstained and self.abstained[i],
                **self._member_cells(repeat, i),
            }
            for repeat in range(len(scored.predictions))
            for i in self._order
        ]

    def worst_errors(self, *, named: bool) -> list[Mistake]:
        scored, table = self.scored, self.cohort.table
        mean, cases = scored.predictions.mean(axis=0), np.arange(len(self.rows))
        if self.outcome.names:
            shown = self.outcome.class_probabilities(mean)[cases, scored.labels.astype(int)]
            errors = 1 - shown
            cases = cases[(scored.calls != scored.labels).mean(axis=0) >= 0.5]
        else:
            shown = mean[:, 0]
            errors = np.abs(shown - scored.labels)
        sites = self.sites
        return [
            Mistake(
                line=table.lines[self.rows[i]],
                patient=table.texts("patient")[self.rows[i]] if named else None,
                label=self.outcome.name_of(scored.labels[i]),
                prediction=shown[i],
                site=None if sites is None else sites[i],
            )
            for i in sorted(cases, key=lambda i: -errors[i])[:_WORST]
        ]

    @cached_property
    def _order(self) -> Array:
        """By patient and then by scan, so that two tables of the same cases agree on it."""
        table = self.cohort.table
        scans = table.texts(next((k for k in ("path", "input") if k in table.headings), "case"))
        return np.lexsort((self.rows, np.array(scans)[self.rows], self.scored.patients))

    def _member_cells(self, repeat: int, case: int) -> dict[str, object]:
        members = self.members.items()
        if isinstance(self.outcome, TwoClasses):
            return {
                f"probability_{name}": own.predictions[repeat, case].item() for name, own in members
            }
        name_of = self.outcome.name_of
        return {f"predicted_{name}": name_of(own.calls[repeat, case]) for name, own in members}

    def _class_figures(self) -> dict[str, Any]:
        scored = self.scored
        if not self.outcome.names:
            return {}
        errors = scored.predictions - self.outcome.encoded(scored.labels)
        figures = {"brier": float((errors**2).sum(axis=-1).mean())}
        if isinstance(self.outcome, SeveralClasses):
            by_class = {name: _counted_figures(own) for name, own in scored.against_rest().items()}
            return {
                **figures,
                "by_class": by_class,
                "confusion_matrix": scored.confusion().tolist(),
            }
        (cleared, false_alarms), (missed, hits) = scored.confusion()
        confusion = Confusion(
            true_positive=hits,
            false_negative=missed,
            false_positive=false_alarms,
            true_negative=cleared,
        )
        return {**figures, "confusion": confusion}

    def _by_site(self) -> dict[str, SiteFigures]:
        if (sites := self.sites) is None:
            return {}
        names, counts = np.unique(sites, return_counts=True)
        largest = names[np.argsort(-counts, kind="stable")[:_LISTED_SITES]]
        parts = {str(name) or "not given": self.scored.where(sites == name) for name in largest}
        return {name: _counted_figures(part) for name, part in parts.items()}


@dataclass(frozen=True)
class TrainedClassifier:
    card: ClassifierCard
    onnx: bytes
    assessments: dict[str, Assessment]


def probability_columns(outcome: Outcome) -> list[str]:
    """Those of predictions.csv."""
    if isinstance(outcome, TwoClasses):
        return ["probability"]
    return [f"probability_{name}" for name in outcome.names]


def _counted_figures(scored: Scored) -> SiteFigures:
    return SiteFigures(
        **dict(scored.metrics()),
        cases=len(scored.labels),
        patients=len(set(scored.patients)),
        positives=int(scored.labels.sum()) if isinstance(scored.outcome, TwoClasses) else None,
    )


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
