"""What to extract."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any

from pneumoct.errors import InputError
from pneumoct.radiomics.names import FEATURES, ON_REQUEST, FeatureName
from pneumoct.volume.feature_regions import WHOLE_LUNGS, region_names

if TYPE_CHECKING:
    from pneumoct.radiomics.parameters import Parameters

# The last three are not in the paper; 25 HU is PyRadiomics' default.
DEFAULT_BIN_WIDTHS_HU: dict[str, tuple[float, ...]] = {
    "firstorder": (5,),
    "glcm": (5, 25, 50),
    "glszm": (25, 100, 200),
    "glrlm": (25,),
    "gldm": (25,),
    "ngtdm": (25,),
}
PAPER_FAMILIES = ("firstorder", "glcm", "glszm")
PAPER_RANGE_HU = (-1020, 180)
CHOICE_OF_LABEL = {"label": 1, "label_channel": 0}
VOXEL_RANGE_MM = (0.1, 20.0)


@dataclass(frozen=True)
class Settings:
    """What to extract. The defaults are the radiomics paper's features of both lungs.

    Args:
        voxel_mm: The side of the cubic voxels to resample to. None skips resampling.
        range_hu: Voxels outside it leave the mask. None keeps all.
        families: Any of firstorder, glcm, glszm, glrlm, gldm and ngtdm.
        bin_widths_hu: Replaces the default widths of the families that it names.
        params: A PyRadiomics parameter file, or its content, in place of those four. It is read
            at once, and held as a dictionary.
        regions: Where an analysis takes the features: "lungs", "sides", "lobes", "opacities",
            "kinds", one of their members such as "left_upper", or "labels" of `region_mask`.

    >>> Settings(families=["glcm"], bin_widths_hu={"glcm": [20, 10]}).widths_hu
    {'glcm': [10.0, 20.0]}
    >>> Settings(params={"featureClass": {"shape": ["MeshVolume"]}}).feature_names()
    ['original_shape_MeshVolume']
    """

    voxel_mm: float | None = 1.15
    range_hu: tuple[float, float] | None = PAPER_RANGE_HU
    families: Sequence[str] = PAPER_FAMILIES
    bin_widths_hu: Mapping[str, Sequence[float]] = field(default_factory=dict)
    _: KW_ONLY
    params: Any = None
    regions: Sequence[str] = (WHOLE_LUNGS,)

    def __post_init__(self) -> None:
        object.__setattr__(self, "regions", region_names(self.regions))
        if parameters := self.parameters:
            paper = Settings()
            for name in ("voxel_mm", "range_hu", "families", "bin_widths_hu"):
                if getattr(self, name) != getattr(paper, name):
                    raise InputError(f"`{name}` has no effect with `params`.")
            object.__setattr__(self, "params", parameters.content)
        unknown = sorted({*self.families, *self.bin_widths_hu} - set(DEFAULT_BIN_WIDTHS_HU))
        if unknown or not self.families:
            raise InputError(
                f"The feature families are {', '.join(DEFAULT_BIN_WIDTHS_HU)}; not {unknown}."
            )
        if unused := sorted(set(self.bin_widths_hu) - set(self.families)):
            raise InputError(
                f"Bin widths are given for {unused[0]}, which is not among the families."
            )
        if not all(
            each and all(0 < w < math.inf for w in each) for each in self.widths_hu.values()
        ):
            raise InputError("Each family needs at least one bin width, and each must be above 0.")
        smallest, largest = VOXEL_RANGE_MM
        if self.voxel_mm is not None and not smallest <= self.voxel_mm <= largest:
            raise InputError(f"The voxel size must be from {smallest:g} to {largest:g} mm.")
        if self.range_hu and not -math.inf < self.range_hu[0] < self.range_hu[1] < math.inf:
            raise InputError(
                f"The range must run from a lower to a higher HU, not {self.range_hu}."
            )

    @property
    def widths_hu(self) -> dict[str, list[float]]:
        """The bin widths of each chosen family."""
        widths = {**DEFAULT_BIN_WIDTHS_HU, **self.bin_widths_hu}
        return {
            name: sorted({float(w) for w in widths[name]})
            for name in DEFAULT_BIN_WIDTHS_HU
            if name in self.families
        }

    @property
    def parameters(self) -> Parameters | None:
        """The parameter file, typed."""
        if self.params is None:
            return None
        # Its libraries are slow to import, and the paper's features do without them.
        from pneumoct.radiomics.parameters import Parameters

        return Parameters.of(self.params)

    def for_analysis(self) -> Settings:
        """Without the keys that pick a mask's label. The regions of an analysis go by name."""
        setting = self.params["setting"] if self.params else {}
        for key, default in CHOICE_OF_LABEL.items():
            if setting.get(key, default) != default:
                raise InputError(
                    f"The parameter file's {key} has no effect here, since regions are taken by "
                    "name. Remove it."
                )
        return replace(self, params=without_label(self.params)) if self.params else self

    def feature_names(self) -> list[FeatureName]:
        """The features of one region, in the order of their columns."""
        if parameters := self.parameters:
            return parameters.feature_names()
        widths = self.widths_hu
        return [name for f in widths for width in widths[f] for name in paper_names(f, width)]

    def to_dict(self, region: str | None = None) -> dict[str, Any]:
        """As stored with the features. `region` names a user's mask, in place of `regions`."""
        where = {"region": region or ",".join(self.regions)}
        if self.params:
            return {"params": deepcopy(self.params)} | where
        widths = self.widths_hu
        return {
            "voxel_mm": self.voxel_mm,
            "range_hu": self.range_hu and [float(end) for end in self.range_hu],
            "families": list(widths),
            "bin_widths_hu": widths,
        } | where


@cache
def paper_names(family: str, width: float) -> tuple[FeatureName, ...]:
    features = sorted(FEATURES[family] + ON_REQUEST.get(family, ()))
    return tuple(FeatureName(family, feature, bin_width=width) for feature in features)


def without_label(params: dict[str, Any]) -> dict[str, Any]:
    setting = params.get("setting", {})
    return params | {"setting": {k: v for k, v in setting.items() if k not in CHOICE_OF_LABEL}}
