"""pneumoct train radiomics"""

from typing import Annotated

from typer import Context, Option

from pneumoct.cli import options
from pneumoct.cli.classifiers import run_training
from pneumoct.cli.train.options import Key, OutcomeColumn, Positive, Replace, Seed
from pneumoct.train.choices import OutcomeKind, PaperModel


def radiomics(
    context: Context,
    manifest: options.Manifest,
    output: options.Output,
    outcome: OutcomeColumn = "label",
    outcome_kind: Annotated[
        OutcomeKind | None,
        Option(help="How to read an outcome of a few whole numbers, such as 0, 1 and 2."),
    ] = None,
    covariate: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="An input, such as CRP, or a measurement such as score. May be repeated.",
        ),
    ] = None,
    ct_feature: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="Columns from the CT whose names do not say so, such as 'dl_*'. May be repeated.",
        ),
    ] = None,
    model: Annotated[
        PaperModel,
        Option(
            help=(
                "Every feature; the paper's 1 first-order, 2 aeration, 3 first-order and "
                "texture, or 4 all three; or only age, sex and the covariates."
            )
        ),
    ] = PaperModel.ALL,
    params: options.Params = None,
    positive: Positive = None,
    subset: options.Subset = None,
    exclude: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="A numeric column that is no feature, or age or sex. May be repeated.",
        ),
    ] = None,
    ignore: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="Neither an input nor a shortcut, such as another outcome. May be repeated.",
        ),
    ] = None,
    key: Key = None,
    folds: Annotated[int, Option(min=2, help="Folds of the cross-validation.")] = 4,
    repeats: Annotated[int, Option(min=1, help="How often it is repeated.")] = 10,
    trials: Annotated[int, Option(min=1, help="Tuning trials inside each fold.")] = 20,
    test_share: Annotated[
        float,
        Option(
            min=0,
            max=0.5,
            help="Patients set aside for the independent test, if there is no split column.",
        ),
    ] = 0.2,
    seed: Seed = 0,
    cache: options.Cache = None,
    overwrite: Replace = False,
) -> None:
    """A model of two classes, several, or a number, with a test of what CT adds to the covariates.

    Columns: patient, the outcome, and path or features. A batch's cohort.csv will do.
    """
    from pneumoct.studies.training import RadiomicsSettings, train_radiomics

    run_training(context, train_radiomics, RadiomicsSettings)
