"""The folder that `evaluate` writes."""

from pathlib import Path

from pneumoct.evaluate.documents import METRICS, PREDICTIONS
from pneumoct.io.output import OutputFolder
from pneumoct.io.result_files import REPORT
from pneumoct.io.table_writer import csv_text
from pneumoct.report.pages import render
from pneumoct.studies.evaluate.segmentation import (
    IDENTITY,
    LESION_DICE_FROM_PERCENT,
    MaskEvaluation,
)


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
