"""The settings that are stored with a row of features, and with a model trained on such rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, model_validator

from pneumoct.models.document import Document
from pneumoct.radiomics.settings import Settings, without_label
from pneumoct.volume.feature_regions import EACH_LABEL, REGION_NAMES, WHOLE_LUNGS

_NO_EFFECT = ("additionalInfo", "sigma")

# Nearly every cohort's lungs are larger than this, and its single lungs, lobes and lesions smaller.
_SURELY_BOTH_LUNGS_ML = 3000


class StoredSettings(Document):
    """Either the paper's four settings or `params`.

    `region` lists the regions of an analysis, with commas, or says what a user's mask showed.
    Format 1 has none.
    """

    voxel_mm: float | None = None
    range_hu: tuple[float, float] | None = None
    families: list[str] = Field(default=[])
    bin_widths_hu: dict[str, list[float]] = Field(default={})
    params: dict[str, dict[str, Any]] | None = None
    region: str | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not self.params and not {"voxel_mm", "range_hu", "families"} <= self.model_fields_set:
            raise ValueError("it has neither params, nor voxel_mm, range_hu and families")
        return self

    @property
    def settings(self) -> Settings:
        """To extract these features from an analysed scan."""
        names = (self.region or WHOLE_LUNGS).split(",")
        regions = names if set(names) <= set(REGION_NAMES) else [WHOLE_LUNGS]
        if self.params:
            return Settings(params=without_label(self.params), regions=regions)
        paper = (self.voxel_mm, self.range_hu, self.families, self.bin_widths_hu)
        return Settings(*paper, regions=regions)

    @property
    def is_found_in_scans(self) -> bool:
        """Whether an analysis finds the region by itself, with no mask from the user."""
        return set((self.region or "").split(",")) <= set(REGION_NAMES) - {EACH_LABEL}

    def mismatch(self, theirs: StoredSettings) -> str | None:
        """Why columns of one name in `theirs` hold other features. Regions are not compared."""
        if bool(self.params) != bool(theirs.params):
            ways = ("the paper's settings", "a parameter file")
            return f"{ways[bool(theirs.params)]}, but the model's with {ways[bool(self.params)]}"
        ours, others = self._effects, theirs._effects
        for key in sorted(ours.keys() & others.keys()):
            for name in sorted(ours[key].keys() | others[key].keys()):
                found, wanted = (side[key].get(name, "at its default") for side in (others, ours))
                if found != wanted:
                    return f"{name} {found}{key}, but the model's with {name} {wanted}"
        return None

    @property
    def _effects(self) -> dict[str, dict[str, Any]]:
        """The settings that change a column's values and do not show in its name."""
        if not self.params:
            return {"": {"a voxel size and range of": (self.voxel_mm, self.range_hu)}}
        setting = without_label(self.params)["setting"]
        return {
            f" for {kind}": {k: v for k, v in (setting | keys).items() if k not in _NO_EFFECT}
            for kind, keys in {"shape": {}, **self.params.get("imageType", {})}.items()
        }


def has_size_of_lungs(medians: Mapping[str, float]) -> bool:
    """Whether features of format 1, by column key, were taken from a region as large as both lungs.

    The total energy is the volume times the mean square.
    """
    by_name = {key.rpartition("_")[0]: median for key, median in medians.items()}
    energy = by_name.get("firstorder_totalenergy", 0)
    mean_square = by_name.get("firstorder_rootmeansquared", 0) ** 2
    return mean_square > 0 and energy / mean_square / 1000 >= _SURELY_BOTH_LUNGS_ML
