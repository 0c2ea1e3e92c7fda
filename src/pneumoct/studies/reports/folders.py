"""What `train`, `evaluate` and `compare` write."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from pneumoct.classify.answer import rounded
from pneumoct.classify.cards import ClassifierCard
from pneumoct.classify.classifier import Classifier
from pneumoct.classify.outcome import outcome_fields
from pneumoct.evaluate.documents import METRICS, PREDICTIONS, TEST, ClassifierMetrics
from pneumoct.io.output import OutputFolder, json_text, text_sha256
from pneumoct.io.result_files import REPORT
from pneumoct.io.table_writer import csv_text
from pneumoct.models import folder as model_folder
from pneumoct.report.pages import render
from pneumoct.studies.assessment.classifiers import Assessment, TrainedClassifier
from pneumoct.studies.assessment.masks import (
    IDENTITY,
    LESION_DICE_FROM_PERCENT,
    MaskEvaluation,
)
from pneumoct.studies.comparison import Comparison
from pneumoct.studies.reports import charts, cohort_table
from pneumoct.studies.reports.charts import heat_maps
from pneumoct.studies.reports.methods import methods_of

METHODS, COHORT_TABLE, SETS_TABLE = "methods.txt", "table-cohort.csv", "table-sets.csv"
MODEL_EXTRAS = (METRICS, PREDICTIONS, REPORT, METHODS, COHORT_TABLE)
_FIGURE = "figure-"


@dataclass(frozen=True)
class Context:
    """The `keys` that predictions.csv copies from the table, and the `remarks` on that table."""

    keys: dict[str, list[str]]
    remarks: list[str]


def write_classifier(
    trained: TrainedClassifier, context: Context, path: Path, *, overwrite: bool
) -> None:
    """The model with its own evaluation, in which no patient is named unasked."""
    card, assessments = trained.card, trained.assessments
    predictions = _predictions(assessments, context)
    digests = {PREDICTIONS: text_sha256(predictions)}
    metrics = _metrics(card, assessments, context).model_copy(update={"files": digests})
    files = _report_files(card, assessments, context, external=False)
    files |= {PREDICTIONS: predictions, METRICS: json_text(metrics.model_dump(mode="json"))}
    model_folder.save(path, card, trained.onnx, files, overwrite=overwrite)


def write_test(
    model: Classifier, assessment: Assessment, context: Context, folder: OutputFolder
) -> ClassifierMetrics:
    assessments = {TEST: assessment}
    metrics = _metrics(model.card, assessments, context, model.folder.sha256)
    files = _report_files(model.card, assessments, context, external=True)
    files[PREDICTIONS] = _predictions(assessments, context)
    replace(folder, names=list(files)).publish_texts(metrics.model_dump(mode="json"), files)
    return metrics


def comparison_page(comparison: Comparison) -> str:
    evaluations = comparison.evaluations
    ranked = {
        each.name: each.scored
        for each in evaluations
        if each.scored.outcome.names and each.scored.varies
    }
    return render(
        "comparison.html",
        evaluations=evaluations,
        tests=comparison.tests,
        charts=[charts.roc_chart(ranked)] if ranked else [],
    )


def _metrics(
    card: ClassifierCard,
    assessments: dict[str, Assessment],
    context: Context,
    model_sha256: str | None = None,
) -> ClassifierMetrics:
    first, *further = assessments
    return ClassifierMetrics(
        **dict(assessments[first].summary),
        **outcome_fields(card.outcome),
        kind=card.kind,
        set=first,
        test=assessments[TEST].summary if further else None,
        model_sha256=model_sha256,
        remarks=context.remarks,
    )


def _predictions(assessments: dict[str, Assessment], context: Context) -> str:
    return csv_text(
        [
            {"set": name} | row
            for name, each in assessments.items()
            for row in each.predictions(context.keys)
        ]
    )


def _report_files(
    card: ClassifierCard, assessments: dict[str, Assessment], context: Context, *, external: bool
) -> dict[str, str | bytes]:
    """The page, and the material for a paper."""
    cohort = next(iter(assessments.values())).cohort
    tables = {COHORT_TABLE: cohort_table.by_outcome(cohort, card.outcome)}
    if TEST in assessments and not external:
        tables[SETS_TABLE] = cohort_table.by_set(cohort, card.outcome, assessments[TEST].rows)
    methods = methods_of(card, assessments, external=external)
    files: dict[str, str | bytes] = {name: csv_text(own.to_rows()) for name, own in tables.items()}
    files[METHODS] = methods.text
    sections = []
    for name, each in assessments.items():
        prefix, drawn = f"{_FIGURE}{name.replace('_', '-')}-", charts.assessment_charts(each)
        for chart in drawn:
            files |= chart.files(prefix)
        sections.append(
            {
                "summary": each.summary,
                "confusion": each.scored.confusion().tolist() if card.outcome.names else None,
                "charts": drawn,
                "prefix": prefix,
                "worst": each.worst_errors(named=external),
                "looks": heat_maps(each),
            }
        )
    training = charts.training_chart(card.training_curves) if card.training_curves else None
    files |= training.files(_FIGURE) if training else {}
    files[REPORT] = render(
        "classifier.html",
        card=card,
        sections=sections,
        training=training,
        external=external,
        tables=tables,
        methods=methods,
        methods_file=METHODS,
        remarks=context.remarks,
        rounded=rounded,
    )
    return files


def evaluation_folder(path: Path, *, overwrite: bool) -> OutputFolder:
    return OutputFolder(path, METRICS, (PREDICTIONS, REPORT), overwrite)


def write_mask_evaluation(result: MaskEvaluation, folder: OutputFolder) -> None:
    columns = list(
        dict.fromkeys(name for row in result.rows for name in row if name not in IDENTITY)
    )
    page = render(
        "mask_evaluation.html",
        metrics=result.metrics,
        summary=result.metrics.means,
        rows=result.rows,
        columns=columns,
        lesion_from=LESION_DICE_FROM_PERCENT,
    )
    document = result.metrics.model_dump(mode="json")
    folder.publish_texts(document, {PREDICTIONS: csv_text(result.rows), REPORT: page})
