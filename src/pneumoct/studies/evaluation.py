"""Testing a model of any kind on patients that it was not trained on."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from pneumoct.classify.classifier import CLASSIFIER_CARDS, ImageModel, open_classifier
from pneumoct.errors import ModelError
from pneumoct.evaluate.documents import METRICS, PREDICTIONS, ClassifierMetrics, MaskMetrics
from pneumoct.io.cache import cache_folder
from pneumoct.io.output import OutputFolder
from pneumoct.io.result_files import REPORT
from pneumoct.models.cards import MASK_CARDS
from pneumoct.models.folder import ModelFolder
from pneumoct.progress import Progress, silent
from pneumoct.studies.assessment.classifiers import assess_features, assess_images
from pneumoct.studies.assessment.masks import evaluate_masks
from pneumoct.studies.cohorts.cohort import cohort_for, load_image_cohort, read_labelled
from pneumoct.studies.cohorts.columns import join_keys, lists_scans, without_ignored
from pneumoct.studies.cohorts.leakage import link_duplicates, refuse_seen_cases, unseen_rows
from pneumoct.studies.reports.folders import evaluation_files, mask_evaluation_files
from pneumoct.train.settings import TableSettings


class EvaluationSettings(TableSettings):
    """Which cases to test on.

    Args:
        fold: For mask models. The default is the one that was held out in training.
        clinical: For classifiers: a spreadsheet to join, by `case` or else by `patient`.
        subset: For classifiers: conditions on the rows.
        ignore: For classifiers: columns that are no shortcuts, beside those ignored in training.
        key: For classifiers: a further column to copy into predictions.csv.
        cache: For classifiers: where extracted data is kept. The default is beside the output.

    >>> EvaluationSettings(subset=["site=north"]).subset
    ('site=north',)
    """

    fold: int | None = None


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
    if kind not in (card.kind_name() for card in (*MASK_CARDS, *CLASSIFIER_CARDS)):
        raise ModelError(
            f"{model} is a model of the kind '{kind}', which cannot be tested here. Only "
            "classifiers, segmentation models and lobe models can."
        )
    destination = OutputFolder(Path(output), METRICS, (PREDICTIONS, REPORT), overwrite)
    destination.check()
    if kind in (card.kind_name() for card in MASK_CARDS):
        settings.refuse_given(*TableSettings.model_fields, because="it is for classifiers")
        opened = ModelFolder.open(Path(model), *MASK_CARDS)
        means, rows = evaluate_masks(opened, Path(manifest), fold=settings.fold, progress=progress)
        destination.publish_texts(means.model_dump(mode="json"), mask_evaluation_files(means, rows))
        return EvaluationOutcome(means, opened.card.seen.unchecked_patients(copies_sought=True))

    settings.refuse_given("fold", because="it is for mask models")
    classifier, cache = open_classifier(model), cache_folder(settings.cache, Path(output))
    card, outcome = classifier.card, classifier.outcome
    table, remarks = read_labelled(
        Path(manifest), settings.subset, outcome, clinical=settings.clinical
    )
    table = unseen_rows(card, table)
    keys, seen = join_keys(table, settings.key, named=True), card.seen
    needed = [*outcome.columns, *(covariate.name for covariate in classifier.covariates)]
    table = without_ignored(table, settings.ignore, needed).without(classifier.ignored)
    if isinstance(classifier, ImageModel):
        cohort = load_image_cohort(table, classifier.preparation, cache, progress)
        refuse_seen_cases(seen, cohort)
        assessment = assess_images(classifier, link_duplicates(cohort, outcome), None, progress)
    else:
        if not lists_scans(table):
            settings.refuse_given("cache", because="the table holds the features")
        cohort = cohort_for(classifier, table, cache, progress)
        refuse_seen_cases(seen, cohort, classifier.scaling(classifier.matrix(cohort.inputs)))
        assessment = assess_features(classifier, link_duplicates(cohort, outcome))
    remarks += seen.unchecked_patients(copies_sought=bool(seen.image or seen.features))
    remarks += assessment.cohort.remarks
    metrics, files = evaluation_files(card, [assessment], keys, remarks)
    metrics = metrics.model_copy(update={"model_sha256": classifier.folder.sha256})
    replace(destination, names=list(files)).publish_texts(metrics.model_dump(mode="json"), files)
    remarks = list(metrics.remarks)
    if metrics.would_abstain:
        remarks.append(
            f"The model would abstain on {metrics.would_abstain} of these cases; they are counted "
            "all the same."
        )
    return EvaluationOutcome(metrics, remarks)
