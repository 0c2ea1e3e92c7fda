"""The files that `train` and `evaluate` write about a model."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pneumoct.classify.answer import rounded
from pneumoct.classify.cards import ClassifierCard, RadiomicsCard
from pneumoct.classify.covariates import DEMOGRAPHICS
from pneumoct.classify.outcome import Quantity, TwoClasses
from pneumoct.classify.verdict import TEST, verdict_of, with_verdict
from pneumoct.evaluate.documents import (
    METRICS,
    PREDICTIONS,
    ClassifierMetrics,
    MaskMetrics,
    Ratios,
)
from pneumoct.io.result_files import REPORT
from pneumoct.io.table_writer import csv_text
from pneumoct.report.pages import render
from pneumoct.studies.assessment.classifiers import Assessment
from pneumoct.studies.assessment.masks import IDENTITY, LESION_DICE_FROM_PERCENT, Row
from pneumoct.studies.assessment.ratios import few_events, ratios_of
from pneumoct.studies.cohorts.columns import JoinKeys
from pneumoct.studies.reports import charts, cohort_table
from pneumoct.studies.reports.methods import methods_of

METHODS, COHORT_TABLE, SETS_TABLE = "methods.txt", "table-cohort.csv", "table-sets.csv"
RATIOS_TABLE = "table-ratios.csv"
MODEL_EXTRAS = (METRICS, PREDICTIONS, REPORT, METHODS, COHORT_TABLE)
_FIGURE = "figure-"
_WORST = 10


def evaluation_files(
    card: ClassifierCard, assessments: list[Assessment], keys: JoinKeys, remarks: list[str]
) -> tuple[ClassifierMetrics, dict[str, str | bytes]]:
    """The content of metrics.json; and the predictions, the page and the material for a paper."""
    first, last = assessments[0], assessments[-1]
    external = first.repeats is None
    tables = {COHORT_TABLE: cohort_table.by_outcome(first.cohort, card.outcome)}
    if last.name == TEST and not external:
        tables[SETS_TABLE] = cohort_table.by_set(first.cohort, card.outcome, last.rows)
    summaries = with_verdict({each.name: each.summary for each in assessments})
    verdict = verdict_of(summaries)
    ratios = None
    if isinstance(card, RadiomicsCard):
        ratios = ratios_of(first.cohort, card.outcome, set(DEMOGRAPHICS) - set(card.inputs.names))
    warning = ratios and few_events(ratios)
    methods = methods_of(card, assessments, ratios)
    files: dict[str, str | bytes] = {
        **{name: csv_text(table.to_rows()) for name, table in tables.items()},
        METHODS: methods.text,
        PREDICTIONS: csv_text([row for each in assessments for row in _predictions(each, keys)]),
    }
    strongest_first = sorted(assessments, key=lambda each: each.name != verdict.set)
    sections = [_section(each) for each in strongest_first]
    forest = ratios and charts.forest_chart(ratios)
    files |= {RATIOS_TABLE: csv_text(_ratio_rows(ratios))} if ratios else {}
    files |= forest.files(_FIGURE) if forest else {}
    training = charts.training_chart(card.training_curves) if card.training_curves else None
    for section in sections:
        for chart in section["charts"]:
            files |= chart.files(section["prefix"])
    files |= training.files(_FIGURE) if training else {}
    files[REPORT] = render(
        "classifier.html",
        card=card,
        verdict=verdict,
        sections=sections,
        ratios=ratios,
        ratios_file=RATIOS_TABLE,
        few_events=warning,
        forest=forest,
        training=training,
        external=external,
        tables=tables,
        methods=methods,
        methods_file=METHODS,
        remarks=remarks,
        rounded=rounded,
    )
    metrics = ClassifierMetrics(
        **dict([*summaries[first.name], (card.outcome.field, card.outcome)]),
        verdict=verdict.text,
        ratios=ratios,
        kind=card.kind,
        set=first.name,
        test=None if last is first else summaries[last.name],
        remarks=[*remarks, warning] if warning else remarks,
    )
    return metrics, files


def mask_evaluation_files(metrics: MaskMetrics, rows: list[Row]) -> dict[str, str]:
    page = render(
        "mask_evaluation.html",
        metrics=metrics,
        summary=metrics.means,
        rows=rows,
        columns=list(dict.fromkeys(name for row in rows for name in row if name not in IDENTITY)),
        lesion_from=LESION_DICE_FROM_PERCENT,
    )
    return {PREDICTIONS: csv_text(rows), REPORT: page}


def _ratio_rows(ratios: Ratios) -> list[dict[str, object]]:
    return [
        {
            "term": term.title,
            "patients alone": term.patients,
            f"{ratios.kind} ratio alone": term.alone.text(),
            "patients adjusted": ratios.patients,
            f"{ratios.kind} ratio adjusted": term.adjusted.text(),
        }
        for term in ratios.terms
    ]


def _section(assessment: Assessment) -> dict[str, Any]:
    return {
        "summary": assessment.summary,
        "is_refitted": any(step.is_refitted for step in assessment.steps),
        "confusion": assessment.scored.confusion().tolist() if assessment.outcome.names else None,
        "charts": charts.assessment_charts(assessment),
        "prefix": f"{_FIGURE}{assessment.name.replace('_', '-')}-",
        "worst": _worst_errors(assessment),
        "heat_maps": [(shown, charts.overlay(shown)) for shown in assessment.heat_maps],
    }


def _worst_errors(assessment: Assessment) -> list[dict[str, object]]:
    """`prediction` is the probability of the true class, or the predicted number.

    A risk of an event is never right or wrong for one patient, so a time has none.
    """
    scored, table, sites = assessment.scored, assessment.cohort.table, assessment.sites
    mean, cases = scored.predictions.mean(axis=0), np.arange(len(scored.labels))
    if scored.outcome.names:
        shown = scored.outcome.class_probabilities(mean)[cases, scored.labels.astype(int)]
        errors = 1 - shown
        cases = cases[(scored.calls != scored.labels).mean(axis=0) >= 0.5]
    elif isinstance(scored.outcome, Quantity):
        shown = mean[:, 0]
        errors = np.abs(shown - scored.labels)
    else:
        return []
    return [
        {
            "line": table.lines[assessment.rows[case]],
            "label": scored.outcome.name_of(scored.labels[case]),
            "prediction": shown[case],
            "site": None if sites is None else sites[case],
        }
        for case in sorted(cases, key=lambda case: -errors[case])[:_WORST]
    ]


def _predictions(assessment: Assessment, keys: JoinKeys) -> Iterator[dict[str, object]]:
    """One row a case and repeat, in an order that depends on the patients alone.

    Unless `keys` name the patients, those are only counted, in a form that no join mistakes for
    an id.
    """
    scored, name_of = assessment.scored, assessment.outcome.name_of
    numbers = np.unique(scored.patients, return_inverse=True)[1]
    columns = scored.outcome.prediction_columns
    for repeat, splits in enumerate(assessment.repeats or [[]]):
        folds = {row: number for number, (_, test) in enumerate(splits, 1) for row in test}
        for case in assessment.order:
            line = assessment.cohort.table.lines[assessment.rows[case]]
            row = {
                "set": assessment.name,
                "line": line,
                "patient": f"anonymous-{numbers[case] + 1}",
                **keys[line],
                **scored.outcome.cells(scored.labels[case]),
                "repeat": repeat + 1,
                "fold": None if assessment.name == TEST else folds[assessment.rows[case]],
                **dict(zip(columns, scored.predictions[repeat, case].tolist(), strict=True)),
                "predicted": name_of(scored.calls[repeat, case]),
                "would_abstain": assessment.abstained and assessment.abstained[case],
            }
            for name, member in assessment.members.items():
                if isinstance(scored.outcome, TwoClasses):
                    row[f"probability_{name}"] = member.predictions[repeat, case].item()
                else:
                    row[f"predicted_{name}"] = name_of(member.calls[repeat, case])
            yield row
