"""Training a mask model from a manifest. PyTorch is imported when training starts."""

import os
from pathlib import Path

from pydantic import Field

from pneumoct.models.cards import LobesCard, SegmentationCard
from pneumoct.models.folder import ModelFolder
from pneumoct.progress import Progress, silent
from pneumoct.segment.models import SHIPPED
from pneumoct.train.choices import ArchitectureName
from pneumoct.train.engine.settings import BackboneSettings, NetworkSettings, needing_train_extra

# The others take their shape, and their first weights, from a pretrained encoder.
_WITHOUT_ENCODER = (
    ArchitectureName.R2U_NET,
    ArchitectureName.ATTENTION_UNET,
    ArchitectureName.CLAHE_UNETS,
)


class SegmentationSettings(BackboneSettings):
    """How to train the lung and lesion network.

    Args:
        architecture: The shipped network's, or one of the papers'.
        width: First-level channels of r2u-net, attention-unet and clahe-unets.
        start: "shipped", or the folder of a model to fine-tune.
        hold_out: A fold whose patients are left out.
        steps: 6000, or 1000 with `start`.
        batch_size: Crops in each step.
        learning_rate: The schedule's peak: 0.0012, or 0.0003 with `start`.
        workers: Processes that paint crops. By default only a GPU on Linux gets any.

    >>> SegmentationSettings(architecture="r2u-net", width=16).width
    16
    """

    architecture: ArchitectureName = ArchitectureName.DEFAULT
    width: int = Field(default=64, ge=2, le=128)
    start: Path | None = None
    hold_out: int | None = None
    steps: int | None = Field(default=None, ge=1)
    batch_size: int = Field(default=12, ge=2)
    learning_rate: float | None = Field(default=None, ge=0)
    workers: int | None = Field(default=None, ge=0, le=256)

    def model_post_init(self, context: object, /) -> None:
        super().model_post_init(context)
        if self.start:
            kept = "fine-tuning keeps the design and the weights of the network that it starts from"
            self.refuse_given("width", "pretrained", "backbone_folder", because=kept)
            if self.architecture != ArchitectureName.DEFAULT:
                self.refuse_given("architecture", because=kept)
        elif self.architecture not in _WITHOUT_ENCODER:
            self.refuse_given("width", because=f"only {', '.join(_WITHOUT_ENCODER)} have one")
        elif self.pretrained:
            reason = f"{self.architecture} has no pretrained part"
            self.refuse_given("pretrained", "backbone_folder", because=reason)


class LobeSettings(NetworkSettings):
    """How to train the network that places lobes.

    Args:
        hold_out: A fold whose patients are left out.
        steps: Training steps.
        batch_size: Lungs in each step.
        learning_rate: The schedule's peak.

    >>> LobeSettings(hold_out=0).steps
    800
    """

    hold_out: int | None = None
    steps: int = Field(default=800, ge=1)
    batch_size: int = Field(default=8, ge=2)
    learning_rate: float = Field(default=3e-3, ge=0)


def train_segmentation(
    manifest: str | os.PathLike[str],
    output: str | os.PathLike[str],
    settings: SegmentationSettings | None = None,
    *,
    overwrite: bool = False,
    progress: Progress = silent,
) -> ModelFolder[SegmentationCard]:
    """Train the lung and lesion network, or resume an interrupted run.

    Args:
        manifest: A table with `patient`, `path`, and `lungs` or `lesions` or both.
        output: The model folder to write.
        settings: The architecture and schedule.
        overwrite: Replace a finished model, or a checkpoint of other settings.
        progress: Called after each step.

    >>> from pneumoct.studies.samples import write_masked_scan
    >>> tiny = SegmentationSettings(architecture="attention-unet", width=2, steps=3, batch_size=2)
    >>> train_segmentation(write_masked_scan("scans"), "model", tiny).card.data.patients
    1
    """
    with needing_train_extra():
        from pneumoct.train.engine.backbones import Source
        from pneumoct.train.engine.loop import Schedule
        from pneumoct.train.engine.run import Run
        from pneumoct.train.masks.architectures import Architecture
        from pneumoct.train.masks.segmentation import fine_tune_segmentation, fit_segmentation

        settings = settings or SegmentationSettings()
        start, hold_out = settings.start, settings.hold_out
        usual_steps, usual_rate = (1000, 3e-4) if start else (6000, 1.2e-3)
        rate = usual_rate if settings.learning_rate is None else settings.learning_rate
        schedule = Schedule(settings.steps or usual_steps, settings.batch_size, rate, settings.seed)
        run = Run(
            Path(output), schedule, settings.device, progress, overwrite, workers=settings.workers
        )
        if start:
            folder = SHIPPED / "segmentation" if start == Path("shipped") else start
            first = ModelFolder.open(folder, SegmentationCard)
            fine_tune_segmentation(Path(manifest), run, first, hold_out=hold_out)
        else:
            design = Architecture(settings.architecture.value, settings.width)
            source = Source(settings.pretrained, settings.backbone_folder)
            fit_segmentation(Path(manifest), run, design, source, hold_out=hold_out)
    return ModelFolder.open(run.output, SegmentationCard)


def train_lobes(
    manifest: str | os.PathLike[str],
    output: str | os.PathLike[str],
    settings: LobeSettings | None = None,
    *,
    overwrite: bool = False,
    progress: Progress = silent,
) -> ModelFolder[LobesCard]:
    """Train the network that places lobes from lung shape, or resume an interrupted run.

    Args:
        manifest: A table with `patient` and `lobes`.
        output: The model folder to write.
        settings: The schedule.
        overwrite: Replace a finished model, or a checkpoint of other settings.
        progress: Called after each step.

    >>> from pathlib import Path
    >>> from pneumoct.demo.simulation import SAMPLE_LOBES
    >>> _ = Path("lobes.csv").write_text(f"patient,lobes\\na,{SAMPLE_LOBES}")
    >>> train_lobes("lobes.csv", "lobes", LobeSettings(steps=1, batch_size=2)).card.kind
    'lobes'
    """
    with needing_train_extra():
        from pneumoct.train.engine.loop import Schedule
        from pneumoct.train.engine.run import Run
        from pneumoct.train.masks.lobes import fit_lobes

    settings = settings or LobeSettings()
    schedule = Schedule(settings.steps, settings.batch_size, settings.learning_rate, settings.seed)
    run = Run(Path(output), schedule, settings.device, progress, overwrite)
    fit_lobes(Path(manifest), run, hold_out=settings.hold_out)
    return ModelFolder.open(run.output, LobesCard)
