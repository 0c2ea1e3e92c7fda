"""Training a model of features from a table."""

import os
from pathlib import Path

import numpy as np

from pneumoct.classify.cards import RadiomicsCard
from pneumoct.classify.covariates import DEMOGRAPHICS
from pneumoct.errors import InputError
from pneumoct.io.table import Table, column_key
from pneumoct.progress import Progress, silent
from pneumoct.radiomics.settings import Settings
from pneumoct.studies.datasets.cohort import Cohort, Extraction, load_cohort
from pneumoct.studies.datasets.columns import SCORE, lists_scans, radiomics_name
from pneumoct.studies.datasets.covariates import covariates_of
from pneumoct.studies.learners.settings import RadiomicsSettings
from pneumoct.studies.training_job import TrainingJob, TrainingOutcome
from pneumoct.train.engine.settings import needing_train_extra

_LISTED = 20


def train_radiomics(
    manifest: str | os.PathLike[str],
    output: str | os.PathLike[str],
    settings: RadiomicsSettings | None = None,
    *,
    overwrite: bool = False,
    progress: Progress = silent,
) -> TrainingOutcome:
    """Cross-validate, train and test a model of radiomics features and covariates.

    Args:
        manifest: A table with `patient`, the outcome, and `path` or features; or a batch's
            cohort.csv.
        output: The model folder to write.
        settings: The protocol.
        overwrite: Replace a finished model.
        progress: Called after each scan and each fold.

    >>> from pneumoct.studies.samples import write_feature_table
    >>> table = write_feature_table("features.csv")
    >>> quick = RadiomicsSettings(folds=2, repeats=1, trials=1, test_share=0)
    >>> outcome = train_radiomics(table, "model", quick)
    >>> outcome.card.results["cross_validation"].auc.value > 0.8
    True
    """
    with needing_train_extra():
        from pneumoct.studies.learners.radiomics import fit_radiomics

    settings = settings or RadiomicsSettings()
    job = TrainingJob.checked(
        Path(manifest), Path(output), settings, overwrite, settings.outcome_kind
    )
    _check_options(job.table, settings)
    extracted = Settings(params=settings.params).for_analysis()
    covariates, how_read = covariates_of(job.table, settings.covariate, job.outcome)
    cohort = load_cohort(
        job.table.without(settings.ignore),
        Extraction(lambda: extracted, job.cache, progress),
        not_features=[*settings.exclude, settings.outcome, *job.keys],
        covariates=covariates,
    )
    trained = fit_radiomics(cohort, job.outcome, settings, progress)
    assert isinstance(trained.card, RadiomicsCard)
    cohort = next(iter(trained.assessments.values())).cohort
    job.remarks.extend([*how_read, *cohort.remarks, *_on_inputs(trained.card, cohort)])
    return job.save(trained)


def _check_options(table: Table, settings: RadiomicsSettings) -> None:
    of_scans = lists_scans(table)
    if not of_scans:
        settings.refuse_given("cache", "params", because="the table holds the features")
    columns = [name for name in settings.exclude if column_key(name) not in DEMOGRAPHICS]
    if columns and of_scans:
        settings.refuse_given("exclude", because="the features come from the scans")
    for name in (*columns, *settings.ignore):
        if column_key(name) not in table.headings:
            raise InputError(f"{table.path.name} has no column named '{name}'.")


def _on_inputs(card: RadiomicsCard, cohort: Cohort) -> list[str]:
    remarks = [f"The model reads {len(card.selected)} of {len(card.inputs.names)} inputs."]
    named = {*DEMOGRAPHICS, *(name for own in card.covariates for name in own.input_names)}
    features = [name for name in card.inputs.names if name not in named]
    if unknown := [name for name in features if not radiomics_name(name)]:
        remarks.append(
            f"Taken for features of the CT: {_listed(unknown)}. Name any other kind of column as a "
            "`covariate`, or `exclude` it."
        )
    if SCORE in cohort.measurements and not cohort.measured_scans:
        remarks.append(
            "'score' is taken for the CT severity score. Rename any other kind of score."
        )
    varied = (key for key, column in cohort.columns.items() if len(np.unique(column)) > 1)
    if unused := [cohort.names.get(key, key) for key in varied if key != card.outcome.key]:
        remarks.append(
            f"Not model inputs, and audited as shortcuts: {_listed(unused)}. Make one an input "
            "with `covariate`; leave out another outcome with `ignore`."
        )
    return remarks


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more
