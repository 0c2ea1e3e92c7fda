"""The folder that `evaluate` writes."""

from pathlib import Path
from typing import Any

from pneumoct.evaluate.comparison import FORMAT, METRICS, PREDICTIONS
from pneumoct.evaluate.segmentation import IDENTITY, LESION_DICE_FROM_PERCENT, MaskEvaluation
from pneumoct.io.output import OutputFolder
from pneumoct.io.table_writer import csv_text
from pneumoct.report.pages import REPORT, render
from pneumoct.segment.models import digest_of_run
from pneumoct.version import __version__


def evaluation_folder(path: Path, *, overwrite: bool) -> OutputFolder:
    return OutputFolder(path, METRICS, (PREDICTIONS, REPORT), overwrite)


def write_mask_evaluation(result: MaskEvaluation, folder: OutputFolder) -> None:
    summary = result.summary
    document: dict[str, Any] = FORMAT | {
        "kind": result.model.kind,
        "version": __version__,
        "model_sha256": digest_of_run(result.model),
        "scans": len(result.rows),
        "patients": len({row["patient"] for row in result.rows}),
        **summary,
        "by_source": result.by_source,
    }
    columns = list(
        dict.fromkeys(name for row in result.rows for name in row if name not in IDENTITY)
    )
    page = render(
        "mask_evaluation.html",
        metrics=document,
        summary=summary,
        rows=result.rows,
        columns=columns,
        lesion_from=LESION_DICE_FROM_PERCENT,
    )
    folder.publish_texts(document, {PREDICTIONS: csv_text(result.rows), REPORT: page})
