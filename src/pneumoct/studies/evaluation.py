"""Testing a model of any kind on patients that it was not trained on."""

import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from pneumoct.classify.feature_model import FeatureModel
from pneumoct.classify.image_model import ImageModel
from pneumoct.classify.kinds import open_classifier
from pneumoct.evaluate.documents import ClassifierMetrics, MaskMetrics
from pneumoct.io.cache import cache_folder
from pneumoct.io.table import Table
from pneumoct.models.cards import MASK_CARDS
from pneumoct.models.document import WorkflowSettings
from pneumoct.models.folder import ModelFolder
from pneumoct.progress import Progress, silent
from pneumoct.studies.assessment.baselines import audit_within
from pneumoct.studies.assessment.classifiers import Assessment, assess_features, assess_images
from pneumoct.studies.assessment.masks import evaluate_masks
from pneumoct.studies.cohorts.cohort import cohort_for, read_labelled
from pneumoct.studies.cohorts.columns import join_keys, lists_scans
from pneumoct.studies.cohorts.images import load_image_cohort
from pneumoct.studies.cohorts.leakage import link_copies, refuse_seen_copies, unseen_rows
from pneumoct.studies.reports.folders import (
    Context,
    evaluation_folder,
    write_mask_evaluation,
    write_test,
)


class EvaluationSettings(WorkflowSettings):
    """Which cases to test on.

    Args:
        fold: For mask models. The default is the one that was held out in training.
        subset: For classifiers: conditions on the rows.
        key: For classifiers: a further column to copy into predictions.csv.
        cache: For classifiers: where extracted data is kept. The default is beside the output.

    >>> EvaluationSettings(subset=["site=north"]).subset
    ('site=north',)
    """

    fold: int | None = None
    subset: tuple[str, ...] = ()
    key: str | None = None
    cache: Path | None = None


@dataclass(frozen=True)
class EvaluationOutcome:
    """The content of metrics.json, with `remarks` on the cases."""

    metrics: ClassifierMetrics | MaskMetrics
    remarks: list[str]


def evaluate_model(
    model: str | os.PathLike[str],
    manifest: str | os.PathLike[str],
    output: str | os.PathLike[str],
    settings: EvaluationSettings | None = None,
    *,
    overwrite: bool = False,
    progress: Progress = silent,
) -> EvaluationOutcome:
    """Test a model, and write metrics.json, predictions.csv and report.html.

    Args:
        model: The folder of a classifier or a mask model.
        manifest: A table like the one that it was trained on, of other patients.
        output: The folder to write.
        settings: Which of the table's cases to test on.
        overwrite: Replace files that are not an untouched earlier output.
        progress: Called after each case.

    >>> from pneumoct.studies.samples import write_feature_table
    >>> from pneumoct.studies.training import RadiomicsSettings, train_radiomics
    >>> quick = RadiomicsSettings(folds=2, repeats=1, trials=1, test_share=0)
    >>> _ = train_radiomics(write_feature_table("here.csv"), "model", quick)
    >>> elsewhere = write_feature_table("elsewhere.csv", seed=1)
    >>> evaluate_model("model", elsewhere, "test").metrics.patients
    40
    """
    settings = settings or EvaluationSettings()
    kind = ModelFolder.open(Path(model)).card.kind
    destination = evaluation_folder(Path(output), overwrite=overwrite)
    destination.check()
    if kind in (card.kind_name() for card in MASK_CARDS):
        settings.refuse_given("subset", "key", "cache", because="it is for classifiers")
        opened = ModelFolder.open(Path(model), *MASK_CARDS)
        result = evaluate_masks(opened, Path(manifest), fold=settings.fold, progress=progress)
        write_mask_evaluation(result, destination)
        remarks = opened.card.seen.unchecked_patients(copies_sought=True)
        return EvaluationOutcome(result.metrics, remarks)

    settings.refuse_given("fold", because="it is for mask models")
    classifier, cache = open_classifier(model), cache_folder(settings.cache, Path(output))
    table, remarks = read_labelled(Path(manifest), settings.subset, classifier.outcome)
    table = unseen_rows(classifier.card, table)
    keys = join_keys(table, settings.key, named=True)
    if isinstance(classifier, ImageModel):
        assessment = _test_images(classifier, table, cache, progress)
    else:
        if not lists_scans(table):
            settings.refuse_given("cache", because="the table holds the features")
        assessment = _test_features(classifier, table, cache, progress)
    seen = classifier.card.seen
    remarks += seen.unchecked_patients(copies_sought=bool(seen.image or seen.features))
    remarks += assessment.cohort.remarks
    metrics = write_test(classifier, assessment, Context(keys, remarks), destination)
    if metrics.would_abstain:
        remarks.append(
            f"The model would abstain on {metrics.would_abstain} of these cases; they are counted "
            "all the same."
        )
    return EvaluationOutcome(metrics, remarks)


def _test_features(
    model: FeatureModel, table: Table, cache: Path, progress: Progress
) -> Assessment:
    cohort = cohort_for(model, table.without(model.card.settings.ignore), cache, progress)
    refuse_seen_copies(model.card.seen, cohort, model.scaling(model.matrix(cohort.inputs)))
    return assess_features(model, link_copies(cohort))


def _test_images(model: ImageModel, table: Table, cache: Path, progress: Progress) -> Assessment:
    cases = load_image_cohort(table, model.preparation, cache, progress)
    refuse_seen_copies(model.card.seen, cases.cohort)
    cases = replace(cases, cohort=link_copies(cases.cohort))
    audit = partial(audit_within, cases.cohort)
    return assess_images(model, cases, np.arange(len(table)), "Test", audit, progress)
