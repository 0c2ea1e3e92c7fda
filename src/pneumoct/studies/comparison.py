"""Comparing the evaluations that `train` and `evaluate` saved."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from pathlib import Path

import numpy as np

from pneumoct.classify.verdict import TEST, verdict_of
from pneumoct.errors import InputError
from pneumoct.evaluate.documents import (
    FORMAT_VERSION,
    METRICS,
    PREDICTIONS,
    ClassifierMetrics,
    Metrics,
    SetSummary,
)
from pneumoct.io.output import check_optional_file, file_sha256, publish_file
from pneumoct.io.stored_json import refuse_later_format
from pneumoct.io.table import column_key, read_table
from pneumoct.progress import Progress, silent
from pneumoct.studies.assessment.metrics import PairedDifference, Scored, fair_test
from pneumoct.studies.cohorts.splits import patient_ids


@dataclass(frozen=True)
class NamedEvaluation:
    """`verdict` rests on the model's strongest test, whichever set is compared."""

    name: str
    summary: SetSummary
    scored: Scored
    verdict: str


@dataclass(frozen=True)
class PairTest:
    """The test is paired, so it is made only on the same cases with the same outcome.

    Classes are compared by `auc`, a number by `r2`, and a time to an event by `c_index`.
    """

    first: str
    second: str
    same_cases: bool
    auc: PairedDifference = field(default_factory=PairedDifference)
    r2: PairedDifference = field(default_factory=PairedDifference)
    c_index: PairedDifference = field(default_factory=PairedDifference)

    @property
    def main(self) -> PairedDifference:
        return max(self.auc, self.r2, self.c_index, key=lambda test: test.difference is not None)


@dataclass(frozen=True)
class Comparison:
    evaluations: list[NamedEvaluation]

    @cached_property
    def tests(self) -> list[PairTest]:
        tests = []
        for first, second in combinations(self.evaluations, 2):
            same_cases = first.summary.cohort_fingerprint == second.summary.cohort_fingerprint
            found = fair_test(first.scored, second.scored) if same_cases else PairedDifference()
            figure = {first.scored.scoring.main_key: found}
            tests.append(PairTest(first.name, second.name, same_cases, **figure))
        return tests


def compare_models(
    folders: Sequence[str | os.PathLike[str]],
    *,
    test: bool = False,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Comparison:
    """Set models side by side, with a paired test for each two: DeLong's, for classes.

    A model that did worse than chance counts as chance.

    Args:
        folders: Two or more, written by training or by `evaluate_model`.
        test: Compare on the independent test, not the cross-validation.
        output: An HTML file to write.
        overwrite: Replace that file.
        progress: Called after each folder.

    >>> from pneumoct.studies.samples import write_feature_table
    >>> from pneumoct.studies.training import RadiomicsSettings, train_radiomics
    >>> table = write_feature_table("features.csv")
    >>> quick = {"folds": 2, "repeats": 1, "trials": 1, "test_share": 0}
    >>> for left_out in "ab":
    ...     settings = RadiomicsSettings(**quick, exclude=[left_out])
    ...     _ = train_radiomics(table, f"without-{left_out}", settings)
    >>> compare_models(["without-a", "without-b"]).tests[0].auc.p < 0.05
    True
    """
    if len(folders) < 2:
        raise InputError("Give two folders or more.")
    check_optional_file(output, overwrite=overwrite)
    evaluations = []
    for folder in folders:
        evaluations.append(_read_evaluation(Path(folder), test=test))
        progress(len(evaluations), len(folders))
    comparison = Comparison(evaluations)
    if output:
        publish_file(Path(output), _page(comparison), overwrite=overwrite)
    return comparison


def _page(comparison: Comparison) -> str:
    # Matplotlib is slow to load.
    from pneumoct.report.pages import render
    from pneumoct.studies.reports.charts import roc_chart

    evaluations = comparison.evaluations
    ranked = {
        each.name: each.scored
        for each in evaluations
        if each.scored.outcome.names and each.scored.varies
    }
    charts = [roc_chart(ranked)] if ranked else []
    return render("comparison.html", evaluations=evaluations, tests=comparison.tests, charts=charts)


def _read_evaluation(folder: Path, *, test: bool) -> NamedEvaluation:
    try:
        content = (folder / METRICS).read_bytes()
        version = Metrics.model_validate_json(content).format_version
        refuse_later_format(folder, version, FORMAT_VERSION)
        metrics = ClassifierMetrics.model_validate_json(content)
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} holds no {METRICS} of a classifier.") from error
    which = TEST if test else metrics.set
    if (summary := metrics.sets.get(which)) is None:
        raise InputError(f"{folder} has no independent test set.")
    table = read_table(folder / PREDICTIONS, ("set", "patient", "label", "predicted"))
    if file_sha256(table.path) != metrics.files.get(PREDICTIONS):
        raise InputError(f"{table.path} has been edited. Evaluate the model again.")
    table = table.where([name == which for name in table.texts("set")])
    outcome = metrics.outcome
    (labels, calls), columns = outcome.saved(table), outcome.prediction_columns
    predictions = np.column_stack([table.numbers(column_key(name)) for name in columns])
    patients = np.array(patient_ids(table))
    by_repeat = (summary.repeats, summary.cases)
    scored = Scored(
        labels[: summary.cases],
        patients[: summary.cases],
        predictions.reshape(*by_repeat, outcome.width),
        calls.reshape(by_repeat),
        outcome,
    )
    return NamedEvaluation(str(folder), summary, scored, verdict_of(metrics.sets).text)
