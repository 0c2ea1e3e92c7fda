"""pneumoct train"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated

import typer
from typer import Option

from pneumoct.cli import options
from pneumoct.cli.classifiers import labelled_table, show_card_results
from pneumoct.cli.terminal import progress, say
from pneumoct.errors import PneumoctError

app = typer.Typer(no_args_is_help=True, help="Train a model on your own data.")


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


HoldOut = Annotated[
    int | None,
    Option(metavar="FOLD", help="Leave this fold's patients out, for `evaluate --fold`."),
]
Steps = Annotated[int, Option(min=1, help="Training steps.")]
BatchSize = Annotated[int, Option(min=2, help="Examples in each step.")]
LearningRate = Annotated[float, Option(min=0, help="The peak of the cosine schedule.")]
Seed = Annotated[int, Option(min=0, help="The seed of every random choice.")]
DeviceOption = Annotated[Device, Option(help="Where to train.")]
Replace = Annotated[
    bool, Option("--overwrite", help="Replace a finished model, or a checkpoint of other settings.")
]


@contextmanager
def needing_train_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise PneumoctError(
            f"This needs the train extra ({error.name} is missing). In the checkout, run: "
            'pip install ".[train]"'
        ) from error


@app.command()
def segmentation(
    manifest: options.Manifest,
    output: options.Output,
    hold_out: HoldOut = None,
    steps: Steps = 6000,
    batch_size: BatchSize = 12,
    learning_rate: LearningRate = 1.2e-3,
    seed: Seed = 0,
    pretrained: Annotated[
        bool, Option(help="Start from ImageNet weights, downloaded once.")
    ] = True,
    device: DeviceOption = Device.AUTO,
    overwrite: Replace = False,
) -> None:
    """The lung and lesion network. Columns: patient, ct, and lung or lesion or both."""
    with needing_train_extra():
        from pneumoct.train.loop import Schedule
        from pneumoct.train.run import Run
        from pneumoct.train.segmentation import train_segmentation

    with progress("Training") as advance:
        run = Run(
            output, Schedule(steps, batch_size, learning_rate, seed), device, advance, overwrite
        )
        train_segmentation(manifest, run, hold_out=hold_out, pretrained=pretrained)
    say(f"Model: {output}")


@app.command()
def lobes(
    manifest: options.Manifest,
    output: options.Output,
    hold_out: HoldOut = None,
    steps: Steps = 800,
    batch_size: BatchSize = 8,
    learning_rate: LearningRate = 3e-3,
    seed: Seed = 0,
    device: DeviceOption = Device.AUTO,
    overwrite: Replace = False,
) -> None:
    """The network that places lobes from lung shape. Columns: patient, lobes."""
    with needing_train_extra():
        from pneumoct.train.lobes import train_lobes
        from pneumoct.train.loop import Schedule
        from pneumoct.train.run import Run

    with progress("Training") as advance:
        run = Run(
            output, Schedule(steps, batch_size, learning_rate, seed), device, advance, overwrite
        )
        train_lobes(manifest, run, hold_out=hold_out)
    say(f"Model: {output}")


class PaperModel(StrEnum):
    ALL = "all"
    FIRST_ORDER = "1"
    AERATION = "2"
    TEXTURE = "3"
    EVERYTHING = "4"
    DEMOGRAPHIC = "demographic"


@app.command()
def radiomics(
    manifest: options.Manifest,
    output: options.Output,
    model: Annotated[
        PaperModel,
        Option(
            help=(
                "Every feature; the paper's 1 first-order, 2 aeration, 3 first-order and "
                "texture, or 4 all three; or age and sex."
            )
        ),
    ] = PaperModel.ALL,
    positive: Annotated[
        str | None, Option(help="The positive class. The default is covid, if there is one.")
    ] = None,
    subset: options.Subset = None,
    exclude: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="A numeric column that is no feature. May be repeated."),
    ] = None,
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
    """A classifier on radiomics features. Columns: patient, label, and path or features."""
    from pneumoct.evaluate.cohort import Extraction, load_cohort
    from pneumoct.evaluate.splits import Classes, marked_as_test
    from pneumoct.io import model_folder
    from pneumoct.radiomics import Settings
    from pneumoct.report.classifier_folder import MODEL_EXTRAS, REPORT, write_classifier

    with needing_train_extra():
        from pneumoct.train.radiomics import Protocol, train_radiomics

    model_folder.destination(output, MODEL_EXTRAS, overwrite=overwrite)
    table = labelled_table(manifest, subset)
    classes = Classes.of(table, positive)
    # A fault in the splits should not wait until every scan has been measured.
    marked_as_test(table)
    with progress("Extracting features") as advance:
        extraction = Extraction(Settings, options.cache_folder(cache, output), advance)
        cohort = load_cohort(table, extraction, not_features=exclude or ())
    with progress("Cross-validating") as advance:
        trained = train_radiomics(
            cohort,
            classes,
            Protocol(model.value, folds, repeats, trials, test_share, seed),
            advance,
        )
    write_classifier(trained, output, overwrite=overwrite)
    card = trained.card
    say(f"The model reads {len(card['selected'])} of {len(card['inputs']['names'])} features.")
    if cohort.columns:
        say(
            "Not model inputs: "
            f"{', '.join(cohort.names.get(key, key) for key in list(cohort.columns)[:20])}."
        )
    show_card_results(card | card["classes"])
    say(f"Model: {output}\nReport: {output / REPORT}")
