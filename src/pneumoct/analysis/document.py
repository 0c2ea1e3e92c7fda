"""What result.json holds. result.schema.json is generated from it, by `schema`."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field

from pneumoct.classify.answer import Classification
from pneumoct.measure.aeration import REGIONS, Method
from pneumoct.measure.bands import Band
from pneumoct.measure.density import LungFigures, MakeUp
from pneumoct.measure.distribution import Distribution
from pneumoct.measure.foci import Foci
from pneumoct.measure.regions import THIRDS
from pneumoct.measure.severity import LobeOpacity, Percent, Severity
from pneumoct.measure.sides import SideFigures
from pneumoct.measure.trees.figures import AirwayFigures, VesselFigures
from pneumoct.models.document import Document
from pneumoct.volume.anatomy import Lobe, Side
from pneumoct.volume.images import Maker, ReadOptions

FORMAT = "pneumoct-result"
FORMAT_VERSION = 2
NOTICE = "Research use only. Not a medical device."

Digests = dict[str, Annotated[str, Field(pattern="^[0-9a-f]{64}$", description="SHA-256")]]
CovariateValue = bool | int | float | str | None
_TRIPLE = Field(min_length=3, max_length=3, description="In the input's order, fastest first.")


def _requiring(keys: list[str]) -> AfterValidator:
    def check(by_key: dict[str, object]) -> dict[str, object]:
        if missing := [key for key in keys if key not in by_key]:
            raise ValueError(f"{missing[0]} is missing")
        return by_key

    return AfterValidator(check)


_LOBES, _SIDES = [lobe.key for lobe in Lobe], [side.key for side in Side]


@dataclass(frozen=True, kw_only=True)
class LobeFigures(MakeUp, LobeOpacity):
    """A lobe's opacity, its points, its make-up and its well-aerated share."""

    wave_th_percent: Percent | None
    wave_f_percent: Percent | None
    wave_method: Method | None


class RegionFigures(Document):
    """A region's histogram, and that of its ill part, which is what the fitted peak leaves."""

    method: Method | None
    volume_ml: float
    wave_th_percent: Percent | None
    wave_f_percent: Percent | None
    fit_centre_hu: float | None
    fit_width_hu: float | None
    mean_hu: float | None
    sd_hu: float | None
    skewness: float | None
    kurtosis: float | None
    p25_hu: float | None
    p50_hu: float | None
    p75_hu: float | None
    p90_hu: float | None
    ill_mean_hu: float | None
    ill_sd_hu: float | None
    ill_skewness: float | None
    ill_kurtosis: float | None
    ill_p25_hu: float | None
    ill_p50_hu: float | None
    ill_p75_hu: float | None
    ill_p90_hu: float | None
    over_inflated_percent: Percent | None
    normally_aerated_percent: Percent | None
    poorly_aerated_percent: Percent | None
    non_aerated_percent: Percent | None


class AerationFigures(Document):
    both_lungs: RegionFigures
    upper_front: RegionFigures
    lower_front: RegionFigures
    upper_dorsal: RegionFigures
    lower_dorsal: RegionFigures
    upper_lower_ratio: float | None
    front_dorsal_ratio: float | None

    @property
    def regions(self) -> dict[str, RegionFigures]:
        return {name: getattr(self, name) for name in REGIONS}

    @property
    def ratios(self) -> dict[str, float | None]:
        return self.model_dump(exclude=set(REGIONS))


class StoredNote(Document):
    code: str
    level: Literal["info", "warning"]
    message: str


class MeasurementSettings(Document):
    score_floor_percent: float
    consolidation_from_hu: float
    consolidation_smoothing_mm: float
    high_opacity_from_hu: float
    smoothing_mm: float = Field(description="For high opacity.")
    emphysema_filter_passes: float | None = Field(
        default=None,
        description="Median filters applied for emphysema and Perc15. Null where an earlier "
        "release took those from the raw voxels, with the airways.",
    )
    bands: dict[str, Band] = Field(
        default={}, description="The user's, each as LOW <= HU < HIGH. Null is an open end."
    )
    radiomics: dict[str, Any] | None


class Edit(Document):
    """How a reader changed one mask, against the mask as it first was."""

    first_made_by: Maker
    added_ml: float
    removed_ml: float
    relabelled_ml: float


class Inputs(Document):
    """What the user stated. Whenever the result is measured again, it is with these."""

    series: str | None = Field(default=None, description="The key of the DICOM series.")
    read_options: ReadOptions = ReadOptions()
    covariates: dict[str, CovariateValue] = Field(default={}, description="For the classifier.")
    model: str | None = Field(
        default=None,
        pattern=r"^[^/\\]",
        description="The classifier's folder, relative to the result's.",
    )


class Provenance(Document):
    version: str
    models: Digests
    masks: dict[str, Maker] = Field(description="Who made the mask of each structure.")
    edits: dict[str, Edit] = Field(
        default={}, description="What was corrected in `pneumoct review`, by structure."
    )
    settled: list[str] = Field(
        default=[],
        description="The codes of the warnings that a reader has settled in `pneumoct review`: "
        "free air that is confirmed, or a cause of withholding the score that is overruled.",
    )
    scan_code: str | None = Field(
        default=None,
        description="A short digest of the voxels, by which two reports are told apart.",
    )
    turn_degrees: float = Field(default=0, description="How far the patient lay from supine.")
    removed: list[str] = Field(default=[], description="The lobes that the user stated as removed.")
    inputs: Inputs | None = Field(default=None, description="Null in older results.")
    settings: MeasurementSettings
    series_number: int | None
    series_description: str | None
    scanner: str | None
    kernel: str | None
    kvp: float | None
    noise_hu: float | None = Field(default=None, description="The SD of the noise in aerated lung.")
    slice_thickness_mm: float
    size: Annotated[list[int], _TRIPLE]
    spacing_mm: Annotated[list[float], _TRIPLE]
    axes: str = Field(pattern="^[LRPASI]{3}$")


class ResultDocument(Document):
    """Later releases may add keys without raising format_version."""

    model_config = ConfigDict(title="pneumoct result.json")

    format: Literal["pneumoct-result"] = "pneumoct-result"
    format_version: Literal[2] = 2
    notice: str = NOTICE
    label: str | None = Field(
        default=None, description="The case's name, if the user or a batch gave one."
    )
    severity: Severity
    lungs: LungFigures
    sides: Annotated[dict[str, SideFigures], _requiring(_SIDES)] = Field(
        json_schema_extra={"required": [*_SIDES]}
    )
    lobes: Annotated[dict[str, LobeFigures], _requiring(_LOBES)] = Field(
        json_schema_extra={"required": [*_LOBES]}
    )
    thirds: Annotated[dict[str, LungFigures], _requiring([*THIRDS])] | None = Field(
        default=None, description="Of the height of both lungs: upper, middle and lower."
    )
    distribution: Distribution | None = None
    foci: Foci | None = None
    airways: AirwayFigures | None = Field(default=None, description="Null unless asked for.")
    vessels: VesselFigures | None = Field(default=None, description="Null unless asked for.")
    findings: list[str] | None = Field(default=None, description="The figures in a few sentences.")
    fissures_seen_percent: dict[str, Percent] | None = Field(
        description="The share of each fissure that showed in the image. Null for a user's lobes."
    )
    aeration: AerationFigures
    classification: Classification | None = Field(description="Null unless a model was named.")
    notes: list[StoredNote]
    provenance: Provenance
    files: Digests = Field(default_factory=dict, description="The result's other files.")

    @property
    def heading(self) -> str:
        """What reports call the case: its label or, since a path may hold a name, its scan code."""
        code = self.provenance.scan_code
        return self.label or (f"Scan {code}" if code else "Unlabelled scan")


def schema() -> dict[str, Any]:
    generated = ResultDocument.model_json_schema(mode="serialization")
    # Of the keys with a default, only these were written by every release of this format.
    generated["required"] += ["format", "format_version", "notice", "files"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | generated
