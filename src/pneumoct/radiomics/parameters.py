"""A PyRadiomics parameter file, read and checked."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

import numpy as np
from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
)
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import DuplicateKeyError

from pneumoct.errors import InputError
from pneumoct.io.naming import shown
from pneumoct.io.stored_json import first_problem
from pneumoct.models.document import Document
from pneumoct.radiomics.names import FEATURES, ON_REQUEST, SHAPE_FAMILIES, WITHDRAWN, FeatureName

IMAGE_TYPES = (
    "Exponential",
    "Gradient",
    "LoG",
    "Logarithm",
    "Original",
    "Square",
    "SquareRoot",
    "Wavelet",
)
Interpolator = Literal[
    "sitkNearestNeighbor",
    "sitkLinear",
    "sitkBSpline",
    "sitkGaussian",
    "sitkLabelGaussian",
    "sitkHammingWindowedSinc",
    "sitkCosineWindowedSinc",
    "sitkWelchWindowedSinc",
    "sitkLanczosWindowedSinc",
    "sitkBlackmanWindowedSinc",
    "sitkLabelLinear",
    "sitkBSpline1",
    "sitkBSpline2",
    "sitkBSpline3",
    "sitkBSpline4",
    "sitkBSpline5",
    "sitkBSplineResampler",
    "sitkBSplineResamplerOrder1",
    "sitkBSplineResamplerOrder2",
    "sitkBSplineResamplerOrder3",
    "sitkBSplineResamplerOrder4",
    "sitkBSplineResamplerOrder5",
]
Norm = Literal["euclidean", "manhattan", "infinity", "no_weighting"]
MAXIMUM_DISTANCE = 10
MAXIMUM_WAVELET_LEVEL = 8
_MAXIMUM_FILE_BYTES = 100_000
_SECTIONS = ("setting", "imageType", "featureClass")
# The number of sitkBSpline in SimpleITK 1, which older files and scripts hold.
_OLD_BSPLINE = 3


class ImageOptions(Document):
    """The settings that one image type may have for itself. Aliases are PyRadiomics' keys."""

    model_config = ConfigDict(populate_by_name=False)

    bin_width: PositiveFloat = Field(default=25, alias="binWidth")
    bin_count: PositiveInt | None = Field(default=None, alias="binCount")
    force_2d: bool = Field(default=False, alias="force2D")
    force_2d_axis: int = Field(default=0, alias="force2Ddimension", ge=0, le=2)
    distances: list[Annotated[int, Field(ge=1, le=MAXIMUM_DISTANCE)]] = Field(
        default=[1], min_length=1
    )
    weighting: Norm | None = Field(default=None, alias="weightingNorm")
    symmetric: bool = Field(default=True, alias="symmetricalGLCM")
    dependence_tolerance: NonNegativeInt = Field(default=0, alias="gldm_a")
    shift: float = Field(default=0, alias="voxelArrayShift")
    # A column's name shows whether its sigma was written 1 or 1.0.
    sigma: list[PositiveInt | PositiveFloat] = Field(default=[])
    wavelet: str = "coif1"
    start_level: int = Field(default=0, ge=0, le=MAXIMUM_WAVELET_LEVEL)
    level: int = Field(default=1, ge=1, le=MAXIMUM_WAVELET_LEVEL)
    gradient_in_mm: bool = Field(default=True, alias="gradientUseSpacing")

    @field_validator("wavelet")
    @classmethod
    def _known_wavelet(cls, name: str) -> str:
        import pywt

        if name not in pywt.wavelist(kind="discrete"):
            raise ValueError(f"PyWavelets has no discrete wavelet named {name}")
        return name

    @property
    def flat_axis(self) -> int | None:
        """The array axis along which voxels are no neighbours."""
        return self.force_2d_axis if self.force_2d else None


class ExtractionOptions(ImageOptions):
    """All of the section `setting`."""

    label: PositiveInt = 1
    label_channel: NonNegativeInt = 0
    least_dimensions: int = Field(default=2, alias="minimumROIDimensions", ge=1, le=3)
    more_voxels_than: NonNegativeInt | None = Field(default=None, alias="minimumROISize")
    geometry_tolerance: NonNegativeFloat | None = Field(default=None, alias="geometryTolerance")
    correct_mask: bool = Field(default=False, alias="correctMask")
    diagnostics: bool = Field(default=True, alias="additionalInfo")
    normalize: bool = False
    normalize_scale: PositiveFloat = Field(default=1, alias="normalizeScale")
    outlier_sigmas: PositiveFloat | None = Field(default=None, alias="removeOutliers")
    spacing_mm: list[NonNegativeFloat] | None = Field(
        default=None, alias="resampledPixelSpacing", min_length=2, max_length=3
    )
    interpolator: Interpolator | None = "sitkBSpline"
    pad_voxels: int = Field(default=5, alias="padDistance", ge=0, le=10_000)
    crop_first: bool = Field(default=False, alias="preCrop")
    kept_range: list[float] | None = Field(
        default=None, alias="resegmentRange", min_length=1, max_length=2
    )
    range_mode: Literal["absolute", "relative", "sigma"] = Field(
        default="absolute", alias="resegmentMode"
    )
    resegment_shape: bool = Field(default=False, alias="resegmentShape")

    @field_validator("interpolator", mode="before")
    @classmethod
    def _interpolator_by_number(cls, given: object) -> object:
        if not isinstance(given, int):
            return given
        import SimpleITK

        names = {getattr(SimpleITK, name): name for name in reversed(get_args(Interpolator))}
        return (names | {_OLD_BSPLINE: "sitkBSpline"}).get(given, given)

    @field_validator("kept_range", mode="before")
    @classmethod
    def _without_open_top(cls, given: object) -> object:
        return given[:1] if isinstance(given, list) and given[1:] == [np.inf] else given

    @property
    def resamples(self) -> bool:
        return bool(self.spacing_mm and self.interpolator)


Options = TypeVar("Options", bound=ImageOptions)


@dataclass(frozen=True)
class Parameters:
    """`content` is the file as plain data, less the settings that only repeat a default.

    `given_settings` has those too.
    """

    content: dict[str, Any]
    options: ExtractionOptions
    image_types: dict[str, ImageOptions]
    features: dict[str, list[str]]
    given_settings: dict[str, Any]

    @classmethod
    def of(cls, source: str | os.PathLike[str] | Mapping[str, Any]) -> Parameters:
        """From a YAML or JSON file, or from its content."""
        if isinstance(source, Mapping):
            return cls._checked(_plain(source))
        name = shown(Path(source).name, "The parameter file")
        try:
            return cls._checked(_read(Path(source)))
        except InputError as error:
            raise InputError(f"{name}: {error}") from error

    @classmethod
    def _checked(cls, content: object) -> Parameters:
        sections = _section(content, "The parameters")
        if astray := [key for key in sections if key in _keys(ExtractionOptions)]:
            raise InputError(f"`{astray[0]}` belongs under `setting`. Move it there.")
        _refuse_unknown(sections, _SECTIONS, "section")
        given, types, classes = (_section(sections.get(key), f"`{key}`") for key in _SECTIONS)
        options, setting = _options(ExtractionOptions, given)
        _refuse_unknown(types, IMAGE_TYPES, "image type")
        _refuse_unknown(classes, tuple(FEATURES), "feature class")
        by_type = {
            kind: _image_type_setting(kind, keys)
            for kind, keys in (types or {"Original": {}}).items()
        }
        listed = {
            family: _listed(family, names)
            for family, names in (classes or dict.fromkeys(FEATURES)).items()
        }
        defaults = ExtractionOptions().model_dump(by_alias=True, exclude={"label"})
        changed = {k: v for k, v in setting.items() if k not in defaults or v != defaults[k]}
        return cls(
            dict(zip(_SECTIONS, (changed, by_type, listed), strict=True)),
            options,
            {kind: ImageOptions(**setting | keys) for kind, keys in by_type.items()},
            {
                family: [
                    name
                    for name in names or FEATURES[family]
                    if name not in WITHDRAWN.get(family, ())
                ]
                for family, names in listed.items()
            },
            setting,
        )

    def names(self, family: str, image: str = "original") -> list[FeatureName]:
        return [FeatureName(family, feature, image) for feature in self.features.get(family, ())]

    @property
    def intensity_families(self) -> list[str]:
        return [family for family in self.features if family not in SHAPE_FAMILIES]

    def feature_names(self) -> list[FeatureName]:
        """The columns that a mask of several slices gives."""
        names = self.names("shape")
        for kind, options in self.image_types.items():
            for image, family in product(image_names(kind, options, 3), self.intensity_families):
                names += self.names(family, image)
        return names


def image_names(kind: str, options: ImageOptions, dimensions: int) -> list[str]:
    """What the columns call each image of this type."""
    if kind == "LoG":
        return [f"log-sigma-{str(sigma).replace('.', '-')}-mm-3D" for sigma in options.sigma]
    if kind != "Wavelet":
        return [kind.lower()]
    axes = dimensions - (options.flat_axis in range(dimensions))
    smooth, *details = map("".join, product("LH", repeat=axes))
    levels = ["wavelet", *(f"wavelet{level}" for level in range(2, options.level + 1))]
    return [f"{level}-{band}" for level in levels for band in details] + [f"{levels[-1]}-{smooth}"]


def _read(path: Path) -> object:
    try:
        with path.open("rb") as file:
            data = file.read(_MAXIMUM_FILE_BYTES + 1)
        if len(data) > _MAXIMUM_FILE_BYTES:
            raise InputError(
                f"It is too large for a parameter file: the limit is {_MAXIMUM_FILE_BYTES:,} bytes."
            )
        if data.lstrip().startswith(b"{"):
            # JSON may be indented with tabs, which YAML forbids.
            data = data.replace(b"\t", b" ")
        # YAML 1.2, as in PyRadiomics: in 1.1, a bin width of 025 is octal.
        content = YAML(typ="safe", pure=True).load(data)
    except OSError as error:
        raise InputError(f"It cannot be read: {error.strerror}.") from error
    except DuplicateKeyError as error:
        key = str(error.problem).split('"')[1]
        raise InputError(f"`{key}` is given twice.") from error
    except (YAMLError, TypeError, AssertionError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"at line {mark.line + 1}" if mark else "in UTF-8"
        raise InputError(f"It is not YAML or JSON {where}.") from error
    if content is None:
        raise InputError("It is empty.")
    return content


def _plain(value: object) -> object:
    """Scripts hand over tuples, ranges and NumPy's numbers."""
    if isinstance(value, Mapping):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return list(map(_plain, value)) if isinstance(value, list | tuple | range) else value


def _section(content: object, title: str) -> dict[str, Any]:
    if content is not None and not isinstance(content, dict):
        raise InputError(f"{title} must hold names with their values.")
    return content or {}


def _refuse_unknown(given: Iterable[str], known: tuple[str, ...], noun: str) -> None:
    for name in given:
        if name not in known:
            by_case = {word.lower(): word for word in known}
            close = get_close_matches(str(name).lower(), by_case, 1, 0.8)
            advice = f"Did you mean `{by_case[close[0]]}`?" if close else "Remove it."
            raise InputError(f"The {noun} `{str(name)[:60]}` is not supported. {advice}")


def _keys(kind: type[ImageOptions]) -> tuple[str, ...]:
    return tuple(field.alias or name for name, field in kind.model_fields.items())


def _options(kind: type[Options], given: dict[str, Any]) -> tuple[Options, dict[str, Any]]:
    """The options, and those that were given as plain data. A key without a value is not given."""
    _refuse_unknown(given, _keys(kind), "setting")
    nullable = {field.alias for field in kind.model_fields.values() if field.default is None}
    filled = {k: v for k, v in given.items() if v is not None or k in {*nullable, "interpolator"}}
    try:
        options = kind(**filled)
    except ValidationError as error:
        raise InputError(f"{first_problem(error)}.") from error
    return options, options.model_dump(by_alias=True, exclude_unset=True)


def _image_type_setting(kind: str, given: object) -> dict[str, Any]:
    for key in (setting := _section(given, f"`{kind}`")):
        if key in _keys(ExtractionOptions) and key not in _keys(ImageOptions):
            raise InputError(f"`{key}` has no effect under `{kind}`. Move it to `setting`.")
    return _options(ImageOptions, setting)[1]


def _listed(family: str, names: object) -> list[str]:
    if names is not None and not (isinstance(names, list) and all(type(n) is str for n in names)):
        raise InputError(f"`{family}` must be empty, or a list of features.")
    known = (*FEATURES[family], *ON_REQUEST.get(family, ()), *WITHDRAWN.get(family, ()))
    _refuse_unknown(names or (), known, f"{family} feature")
    return list(dict.fromkeys(names or ()))
