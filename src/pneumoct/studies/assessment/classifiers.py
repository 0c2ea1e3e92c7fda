"""A classifier on one set of held-out cases, and all that is reported about it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from pneumoct.classify.classifier import FeatureModel, ImageModel, NetworkOutputs
from pneumoct.classify.covariates import DEMOGRAPHICS
from pneumoct.classify.outcome import Outcome, TwoClasses
from pneumoct.classify.survival import Survival
from pneumoct.classify.verdict import COVARIATES, CROSS_VALIDATION, TEST, WITH_IMAGES, best_step
from pneumoct.classify.voting import for_call
from pneumoct.evaluate.documents import SetSummary, SiteFigures
from pneumoct.io.output import text_sha256
from pneumoct.progress import Progress
from pneumoct.studies.assessment.baselines import ScoredStep, adjusted, audit, compare_steps
from pneumoct.studies.assessment.metrics import Scored
from pneumoct.studies.cohorts.cohort import Cohort
from pneumoct.studies.cohorts.columns import category, is_site
from pneumoct.studies.cohorts.splits import Repeats, Split, tested_rows
from pneumoct.volume.geometry import Array

_LISTED_SITES = 30
_HEAT_MAPS_OF_EACH_KIND = 3


@dataclass(frozen=True, eq=False)
class HeatMap:
    """The image that weighed most in a case, and where it speaks for the positive class."""

    line: int
    label: str
    called: str
    probability: float
    image: Array
    evidence: Array


@dataclass(frozen=True, eq=False)
class Assessment:
    """`scored` holds the test rows of `repeats` or, in an external test, all of the cohort.

    `inputs` is what the network saw of those cases.
    """

    cohort: Cohort
    repeats: Repeats | None
    scored: Scored
    inputs: Array
    logistic: Scored | None = None
    abstained: list[str | None] | None = None
    members: dict[str, Scored] = field(default_factory=dict)
    heat_maps: list[HeatMap] = field(default_factory=list)
    steps: list[ScoredStep] = field(default_factory=list)

    @property
    def outcome(self) -> Outcome:
        return self.scored.outcome

    @property
    def name(self) -> str:
        return CROSS_VALIDATION if self.repeats and self.repeats[0][1:] else TEST

    @cached_property
    def rows(self) -> Array:
        return tested_rows(self.repeats) if self.repeats else np.arange(len(self.cohort.table))

    @property
    def sites(self) -> Array | None:
        table = self.cohort.table
        keys = (key for key in table.headings if is_site(key) and key not in self.outcome.keys)
        return next((np.array(category(table, key))[self.rows] for key in keys), None)

    @cached_property
    def summary(self) -> SetSummary:
        """Without the verdict, which takes all of a study's sets."""
        scored, cohort, lines = self.scored, self.cohort, self.cohort.table.lines
        cases = [[scored.patients[i], scored.labels[i].item()] for i in self.order]
        test_title = "Independent test" if self.repeats else "Test"
        nested = compare_steps(self.steps)
        best = nested and best_step(nested.steps)
        with_ct = next(
            (step.scored for step in self.steps if best and step.name == best.name), None
        )
        return SetSummary(
            **dict(_counted_figures(scored)),
            **_class_figures(scored),
            title=test_title if self.name == TEST else "Cross-validation",
            repeats=len(scored.predictions),
            cohort_fingerprint=text_sha256(json.dumps(cases)),
            would_abstain=sum(map(bool, self.abstained)) if self.abstained else None,
            duplicate_lines=[(lines[a], lines[b]) for a, b in cohort.duplicates if a in self.rows],
            logistic=self.logistic.metrics() if self.logistic else None,
            members={name: member.metrics() for name, member in self.members.items()},
            by_site=self._by_site(),
            audit=audit(cohort, scored, with_ct, self.repeats),
            nested=nested,
        )

    @cached_property
    def order(self) -> Array:
        """By patient and then by scan, so that two tables of the same cases agree on it."""
        table = self.cohort.table
        scans = table.texts(next((k for k in ("path", "input") if k in table.headings), "case"))
        return np.lexsort((self.rows, np.array(scans)[self.rows], self.scored.patients))

    def _by_site(self) -> dict[str, SiteFigures]:
        if (sites := self.sites) is None:
            return {}
        names, counts = np.unique(sites, return_counts=True)
        largest = names[np.argsort(-counts, kind="stable")[:_LISTED_SITES]]
        parts = {str(name) or "not given": self.scored.where(sites == name) for name in largest}
        return {name: _counted_figures(part) for name, part in parts.items()}


def _counted_figures(scored: Scored) -> SiteFigures:
    return SiteFigures(
        **dict(scored.metrics()),
        cases=len(scored.labels),
        patients=len(set(scored.patients)),
        positives=int(scored.labels.sum()) if isinstance(scored.outcome, TwoClasses) else None,
        events=int(scored.labels["event"].sum()) if isinstance(scored.outcome, Survival) else None,
    )


def _class_figures(scored: Scored) -> dict[str, Any]:
    if not scored.outcome.names:
        return {}
    errors = scored.predictions - scored.outcome.encoded(scored.labels)
    brier, matrix = float((errors**2).sum(axis=-1).mean()), scored.confusion()
    if isinstance(scored.outcome, TwoClasses):
        cells = ("true_negative", "false_positive", "false_negative", "true_positive")
        return {"brier": brier, "confusion": dict(zip(cells, matrix.ravel(), strict=True))}
    by_class = {name: _counted_figures(part) for name, part in scored.against_rest().items()}
    return {"brier": brier, "by_class": by_class, "confusion_matrix": matrix.tolist()}


def named_circumstances(cohort: Cohort, outcome: Outcome, rows: Array) -> dict[str, Array]:
    """Of these rows, by their headings."""
    return {
        cohort.names.get(key, key): column[rows]
        for key, column in cohort.circumstances.items()
        if key not in outcome.keys
    }


def assess_features(model: FeatureModel, cohort: Cohort) -> Assessment:
    outcome, inputs = model.outcome, cohort.inputs
    labels, values = outcome.labels(cohort.table), model.matrix(inputs)
    rows, predictions = np.arange(len(labels)), model.predictions(values)[None]
    calls = outcome.calls(predictions, model.threshold)
    scored = Scored(labels, cohort.patients, predictions, calls, outcome)
    steps = []
    for step in model.card.nested or ():
        if step.applies_to(inputs):
            nested = scored.with_predictions(outcome.expected(step.scores(inputs, rows))[None])
            steps.append(ScoredStep(step.name, step.adds, nested))
    steps = adjusted(steps, named_circumstances(cohort, outcome, rows))
    answers = model.predict(inputs, cohort.covariates, cohort.traits)
    reasons = [answer.abstained for answer in answers]
    seen = model.network_inputs(values)
    return Assessment(cohort, None, scored, seen, abstained=reasons, steps=steps)


def assess_images(
    model: ImageModel,
    cohort: Cohort,
    split: Split | None,
    progress: Progress,
    *,
    heat_maps: bool = True,
) -> Assessment:
    """On the test rows of `split`, or on all."""
    rows = split[1] if split else np.arange(len(cohort.table))
    outcome, outputs, reasons = model.outcome, [], []
    for row in rows:
        views, age = cohort.views[row], cohort.features["age"][row]
        outputs.append(model.run(views))
        reasons.append(model.reason_to_abstain(views, outputs[-1], age, cohort.traits[row]))
        progress(len(outputs), len(rows), "testing")
    votes = model.case_votes(*outputs)
    labels, patients = outcome.labels(cohort.table)[rows], cohort.patients[rows]
    scored = Scored(labels, patients, votes.mean[None], votes.majority[None], outcome)
    probabilities, calls = votes.probabilities[None], votes.calls[None]
    members = {
        name: replace(scored, predictions=probabilities[:, :, number], calls=calls[:, :, number])
        for number, name in enumerate(model.rule.members)
    }
    # The network's scores of its training cases are too good to fit a nested model to.
    blind = scored.with_predictions(np.full(scored.predictions.shape, 0.5))
    steps = [ScoredStep(COVARIATES, [], blind), ScoredStep(WITH_IMAGES, ["the images"], scored)]
    people = {key: cohort.features[key][rows] for key in DEMOGRAPHICS if key not in outcome.keys}
    return Assessment(
        cohort,
        [[split]] if split else None,
        scored,
        np.array([case.embeddings.mean(axis=0) for case in outputs]),
        abstained=reasons,
        members=members if len(members) > 1 else {},
        heat_maps=list(_heat_maps(cohort, rows, scored, outputs)) if heat_maps else [],
        steps=adjusted(steps, people | named_circumstances(cohort, outcome, rows)),
    )


def _heat_maps(
    cohort: Cohort, rows: Array, scored: Scored, outputs: list[NetworkOutputs]
) -> Iterator[HeatMap]:
    """The most confident right and wrong calls of each class, each of another patient."""
    outcome, calls = scored.outcome, scored.calls[0]
    has_lungs = np.array([cohort.views[row].lung_slices > 0 for row in rows])
    probabilities = outcome.class_probabilities(scored.predictions[0])
    for is_right, call in product((True, False), reversed(range(len(outcome.names)))):
        cases = np.flatnonzero((calls == call) & ((scored.labels == call) == is_right) & has_lungs)
        cases = cases[np.argsort(-probabilities[cases, call], kind="stable")]
        first = np.sort(np.unique(scored.patients[cases], return_index=True)[1])
        for case in cases[first[:_HEAT_MAPS_OF_EACH_KIND]]:
            by_image = outcome.expected(outputs[case].scores.mean(axis=1).astype(float))
            image = outcome.class_probabilities(by_image)[:, call].argmax()
            yield HeatMap(
                line=cohort.table.lines[rows[case]],
                label=outcome.names[int(scored.labels[case])],
                called=outcome.names[call],
                probability=float(for_call(scored.predictions[0, case], call)),
                image=cohort.views[rows[case]].images[image],
                evidence=for_call(outputs[case].evidence[image], call),
            )
