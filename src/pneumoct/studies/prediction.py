"""Applying a classifier to scans, pictures, manifests and feature tables."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pneumoct.analysis import analyze
from pneumoct.classify.answer import Classification
from pneumoct.classify.classifier import FeatureModel, ImageModel, open_classifier
from pneumoct.classify.covariates import Value
from pneumoct.classify.distribution import PICTURE_TRAITS
from pneumoct.errors import InputError, NoLungsError
from pneumoct.io.output import check_optional_file, publish_file
from pneumoct.io.pictures import picture_files, read_pictures
from pneumoct.io.reading import read_ct
from pneumoct.io.table import column_key, read_table
from pneumoct.io.table_writer import csv_text
from pneumoct.progress import Progress, silent
from pneumoct.studies.cohorts.clinical import join_sheet
from pneumoct.studies.cohorts.cohort import cohort_for, load_image_cohort

_TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm")


@dataclass(frozen=True)
class CaseAnswer:
    """One case's `classification`, or its input's `error`. A table's cases have a `line`.

    `remarks` say how its table was joined to a clinical sheet.
    """

    input: str
    line: int | None = None
    patient: str | None = None
    classification: Classification | None = None
    error: str | None = None
    case: str | None = None
    remarks: tuple[str, ...] = ()

    def to_row(self) -> dict[str, object]:
        answer = self.classification
        return {
            "input": self.input,
            "line": self.line,
            **({"case": self.case} if self.case else {}),
            "patient": self.patient,
            "probability": None,
            "label": answer and answer.label,
            "abstained": None,
            **(answer.to_row() if answer else {}),
            "error": self.error,
        }


def predict(
    model: str | os.PathLike[str],
    inputs: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    age: float | None = None,
    sex: str | None = None,
    covariates: Mapping[str, Value] | None = None,
    clinical: str | os.PathLike[str] | None = None,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> list[CaseAnswer]:
    """Apply a classifier. An input that cannot be read gets an `error`, and the rest go on.

    Args:
        model: The classifier's folder.
        inputs: One or several scans, pictures, manifests or feature tables.
        age, sex: For a single scan whose header lacks them.
        covariates: For a single scan, such as {"CRP": 48}. A table gives them as columns.
        clinical: A spreadsheet to join to each table, by `case` or else by `patient`.
        output: A CSV file to write, if any case gets an answer.
        overwrite: Replace that file.
        progress: Called after each case.

    >>> from pneumoct.studies.samples import write_feature_table
    >>> from pneumoct.studies.training import RadiomicsSettings, train_radiomics
    >>> quick = RadiomicsSettings(folds=2, repeats=1, trials=1, test_share=0)
    >>> _ = train_radiomics(write_feature_table("known.csv"), "model", quick)
    >>> answers = predict("model", write_feature_table("new.csv", seed=1))
    >>> answers[0].line, answers[0].classification.label
    (2, 'other')
    """
    paths = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else [*map(Path, inputs)]
    if (age is not None or sex or covariates) and (len(paths) != 1 or _is_table(paths[0])):
        raise InputError(
            "`age`, `sex` and a `covariate` go with one scan. For more, use a manifest with those "
            "columns."
        )
    if clinical and not all(map(_is_table, paths)):
        raise InputError("A `clinical` sheet is joined to a table. List the scans in a manifest.")
    classifier = open_classifier(model).given(covariates or {}, strict=True)
    given = set(map(column_key, covariates or ()))
    lacking = [name for name in classifier.needs if column_key(name) not in given]
    if lacking and not all(map(_is_table, paths)):
        raise InputError(
            f"The model needs {', '.join(lacking)}. Give each as a `covariate`, or give a manifest "
            "with those columns."
        )
    check_optional_file(output, overwrite=overwrite)
    answers: list[CaseAnswer] = []
    for done, path in enumerate(paths, 1):
        try:
            if _is_table(path):
                answers += _table_answers(classifier, path, clinical, progress)
            else:
                found = _classify_one(classifier, path, age, sex)
                answers.append(CaseAnswer(str(path), classification=found))
        except InputError as error:
            answers.append(CaseAnswer(str(path), error=str(error)))
        if len(paths) > 1:
            progress(done, len(paths))
    if output and any(answer.classification for answer in answers):
        rows = [answer.to_row() for answer in answers]
        publish_file(Path(output), csv_text(rows), overwrite=overwrite)
    return answers


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in _TABLES


def _classify_one(
    model: FeatureModel | ImageModel, path: Path, age: float | None, sex: str | None
) -> Classification:
    model.require_scans()
    if not (files := picture_files(path)):
        answer = analyze(read_ct(path, age_years=age, sex=sex), model=model).classification
        assert answer
        return answer
    if not isinstance(model, ImageModel):
        raise InputError("A radiomics model needs a scan's HU, which pictures do not have.")
    views = model.preparation.of_pictures(read_pictures(files)[0])
    if not views.lung_slices:
        raise NoLungsError("No lungs found. Pictures must be axial slices in a lung window.")
    return model.classify_views(views, math.nan if age is None else age, PICTURE_TRAITS)


def _table_answers(
    model: FeatureModel | ImageModel,
    path: Path,
    clinical: str | os.PathLike[str] | None,
    progress: Progress,
) -> list[CaseAnswer]:
    remarks: tuple[str, ...] = ()
    if clinical:
        joined = join_sheet(path, Path(clinical), unmatched="get no clinical values")
        table, remarks = joined.table, tuple(joined.remarks)
    elif isinstance(model, ImageModel):
        table = read_table(path, ["path"])
    else:
        named = [covariate.name for covariate in model.covariates]
        first = column_key([*model.card.features, *named, *model.inputs][0])
        table = read_table(path, [first], otherwise=["path"])
    if isinstance(model, ImageModel):
        cohort = load_image_cohort(table, model.preparation, None, progress)
        about = zip(cohort.views, cohort.features["age"], cohort.traits, strict=True)
        found = [model.classify_views(*case) for case in about]
    else:
        cohort = cohort_for(model, table, None, progress)
        found = model.predict(cohort.inputs, cohort.covariates, cohort.traits)
    rows = zip(table.lines, table.texts("patient"), found, table.texts("case"), strict=True)
    return [
        CaseAnswer(str(path), line, patient, classification, case=case or None, remarks=remarks)
        for line, patient, classification, case in rows
    ]
