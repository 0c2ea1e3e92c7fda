"""What is asked of a batch."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, InstanceOf, PositiveFloat

from pneumoct.classify.classifier import Classifier, open_classifier
from pneumoct.errors import InputError
from pneumoct.io.output import file_sha256
from pneumoct.io.reading import check_read_options
from pneumoct.measure.bands import Band, user_bands
from pneumoct.models.cards import MASK_CARDS, AirwaysCard, LobesCard
from pneumoct.models.document import WorkflowSettings
from pneumoct.models.folder import CARD, ModelFolder
from pneumoct.radiomics.settings import Settings
from pneumoct.segment.models import digest_of_run, shipped_digests
from pneumoct.segment.segmenter import Segmenter
from pneumoct.version import __version__
from pneumoct.volume.images import ReadOptions
from pneumoct.volume.structures import OPTIONAL

# A cluster's workers have another working folder.
FullPath = Annotated[Path, AfterValidator(lambda path: path.absolute())]
Bands = Annotated[dict[str, Band], BeforeValidator(user_bands)]
RadiomicsChoice = bool | Annotated[InstanceOf[Settings], AfterValidator(Settings.for_analysis)]


class AnalysisSettings(WorkflowSettings):
    """What a batch and a node both ask of each scan."""

    airways: bool = False
    vessels: bool = False
    bands: Bands = Field(default_factory=dict)
    save_bands: bool = False
    radiomics: RadiomicsChoice = False
    model: FullPath | None = None
    segmenter: FullPath | None = None
    lobe_model: FullPath | None = None
    airway_model: FullPath | None = None
    orientation: str | None = None
    hu_offset: float | None = None
    window: tuple[float, float] | None = None
    timeout: PositiveFloat = 900


class CaseSettings(AnalysisSettings):
    """How each case of a batch or a node is analysed.

    Args:
        airways, vessels: Also find and measure that tree.
        bands: Your own ranges of density, as for `analyze`.
        save_bands: Also write each band of density as a mask.
        radiomics: True for the paper's features of both lungs, or `radiomics.Settings` with a
            parameter file, regions or both.
        model: The folder of a classifier to apply.
        segmenter: The folder of a network to segment with, in place of the shipped one.
        lobe_model, airway_model: Likewise, of one that places the lobes or finds the airways.
        orientation, hu_offset, window: As for `read_ct`. They hold for every scan.
        timeout: A case that takes more seconds than this fails.
        pdf: Also write the report as a PDF.
        dicom: Also write a SEG, an SR and a PDF for the PACS. These name the patient.
        overwrite: Replace files that are not an untouched earlier output.
        keep_paths: Let the inputs' paths into the table, the overview and the reasons.
        keep_columns: A manifest's columns to copy, although they hold dates, names or paths.

    >>> CaseSettings(radiomics=True).timeout
    900
    """

    pdf: bool = False
    dicom: bool = False
    overwrite: bool = False
    keep_paths: bool = False
    keep_columns: Sequence[str] = ()

    def model_post_init(self, context: object) -> None:
        check_read_options(self.read_options)
        if not self.airways:
            self.refuse_given("airway_model", because="`airways` is not asked for")

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions(self.orientation, self.hu_offset, self.window)

    @property
    def trees(self) -> list[str]:
        return [name for name in OPTIONAL if getattr(self, name)]

    @property
    def extraction(self) -> Settings | None:
        return Settings() if self.radiomics is True else self.radiomics or None

    @property
    def regions(self) -> tuple[str, ...]:
        return tuple(self.extraction.regions) if self.extraction else ()

    def check_models(self, *, has_manifest: bool) -> None:
        """One error at the start is better than every case failing alike."""
        if self.model:
            (model := open_classifier(self.model)).require_scans()
            if model.needs and not has_manifest:
                raise InputError(
                    f"The model needs {', '.join(model.needs)} for each scan, which only a "
                    "batch's manifest can give."
                )
        if self.segmenter:
            Segmenter.open(self.segmenter)
        if self.lobe_model:
            ModelFolder.open(self.lobe_model, LobesCard)
        if self.airway_model:
            ModelFolder.open(self.airway_model, AirwaysCard)

    def loaded_model(self) -> Classifier | None:
        """Loaded once in each process, like the segmenter, and again if it is trained anew."""
        return _classifier(self.model, file_sha256(self.model / CARD)) if self.model else None

    def loaded_segmenter(self) -> Segmenter | None:
        folder = self.segmenter
        return _segmenter(folder, file_sha256(folder / CARD)) if folder else None

    def effects(self) -> list[object]:
        """All of the program and its settings that a result depends on."""
        return [
            __version__,
            shipped_digests(),
            vars(self.read_options),
            (self.extraction and self.extraction.to_dict(), self.pdf, self.dicom),
            (self.trees, self.bands, self.save_bands),
            self.model and file_sha256(self.model / CARD),
            self.segmenter and digest_of_run(ModelFolder.open(self.segmenter, *MASK_CARDS)),
            [one and file_sha256(one / CARD) for one in (self.lobe_model, self.airway_model)],
        ]


@lru_cache(maxsize=1)
def _classifier(folder: Path, card_sha256: str) -> Classifier:
    return open_classifier(folder)


@lru_cache(maxsize=1)
def _segmenter(folder: Path, card_sha256: str) -> Segmenter:
    return Segmenter.open(folder)
