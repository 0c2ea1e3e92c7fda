"""The figures of one result, as a row of cohort.csv."""

import math
from collections.abc import Mapping
from typing import Any

from pneumoct.analysis import Analysis
from pneumoct.analysis.document import ResultDocument
from pneumoct.analysis.measurements import measurements
from pneumoct.classify.signatures import signature_text
from pneumoct.io.cohort_columns import ANSWER
from pneumoct.results.stored import StoredResult

Row = dict[str, bool | int | float | str | None]
_VERSION = "pneumoct_version"


def row_of(result: Analysis) -> Row:
    """With what result.json leaves out: age, sex, the scan's signature and the features."""
    features = result.radiomics.to_row() if result.radiomics else {}
    patient: Row = {"age": result.ct.acquisition.age_years, "sex": result.ct.acquisition.sex}
    scan: Row = {"image_signature": signature_text(result.ct.hu)}
    return _without_nan(features) | patient | scan | _figures_of(result.document)


def updated_row(row: Row, result: StoredResult) -> Row:
    """The row with the figures that its result holds now. What only the scan can tell stays."""
    patient = {name: row[name] for name in ("age", "sex") if name in row}
    version = {_VERSION: result.document.provenance.version} if _VERSION in row else {}
    return (
        row
        | _without_nan(result.radiomics or {})
        | version
        | patient
        | _figures_of(result.document)
    )


def _figures_of(result: ResultDocument) -> Row:
    answer, scan, spread = result.classification, result.provenance, result.distribution
    warnings = (note.code for note in result.notes if note.level == "warning")
    return {
        "scanner": scan.scanner,
        "kernel": scan.kernel,
        "slice_thickness_mm": scan.slice_thickness_mm,
        **measurements(result),
        "laterality": spread.laterality if spread else None,
        "predominant": " ".join(spread.predominant) if spread else None,
        "findings": " ".join(result.findings or ()),
        "emphysema_filter_passes": scan.settings.emphysema_filter_passes,
        **(answer.to_row() if answer else dict.fromkeys(ANSWER)),
        "corrected": " ".join(scan.edits),
        "warnings": " ".join(dict.fromkeys(warnings)),
        "notes": " ".join(dict.fromkeys(note.code for note in result.notes)),
    }


def _without_nan(features: Mapping[str, Any]) -> Row:
    return {
        name: None if isinstance(value, float) and math.isnan(value) else value
        for name, value in features.items()
    }
