"""PyRadiomics' extractor, by its own names, so that a script moves over by changing its import."""

# ruff: noqa: N802, N803
import hashlib
import json
import logging
import os
import platform
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import pywt
import SimpleITK
from numpy.typing import DTypeLike

from pneumoct.errors import InputError
from pneumoct.radiomics.engine import parameter_features
from pneumoct.radiomics.itk_inputs import ItkInputs
from pneumoct.radiomics.names import FEATURES
from pneumoct.radiomics.parameters import IMAGE_TYPES, ExtractionOptions, Parameters
from pneumoct.radiomics.raster import Raster
from pneumoct.radiomics.region import Region
from pneumoct.radiomics.zones import zone_tally
from pneumoct.version import __version__
from pneumoct.volume.geometry import Array

_logger = logging.getLogger(__name__)
# Scripts read these from `settings` without having set them.
_ALWAYS_SET = (
    "minimumROIDimensions",
    "minimumROISize",
    "normalize",
    "normalizeScale",
    "removeOutliers",
    "resampledPixelSpacing",
    "interpolator",
    "preCrop",
    "padDistance",
    "distances",
    "force2D",
    "force2Ddimension",
    "resegmentRange",
    "label",
    "additionalInfo",
)

# Those of PyRadiomics' dictionary that describe an extraction.
Entries = dict[str, Any]


class ExtractorError(InputError, ValueError):
    """Also a ValueError, which is what scripts for PyRadiomics catch."""


class RadiomicsFeatureExtractor:
    """Features of any 2D or 3D image under a mask, as PyRadiomics 3.0.1 gives them.

    `settings`, `enabledImagetypes` and `enabledFeatures` may be changed at any time.

    Args:
        params: A parameter file, or its content as a dictionary.
        settings: Keys of the file's section `setting`, which overrule it.

    >>> from pneumoct.demo.simulation import SAMPLE_CT, SAMPLE_LOBES
    >>> extractor = RadiomicsFeatureExtractor(binWidth=10, additionalInfo=False)
    >>> extractor.disableAllFeatures()
    >>> extractor.enableFeaturesByName(shape=["Sphericity"])
    >>> list(extractor.execute(SAMPLE_CT, SAMPLE_LOBES, label=4))
    ['original_shape_Sphericity']
    """

    def __init__(
        self, params: str | os.PathLike[str] | Mapping[str, Any] | None = None, /, **settings: Any
    ) -> None:
        self.featureClassNames = list(FEATURES)
        self.loadParams({} if params is None else params)
        if params is None:
            del self.enabledFeatures["shape2D"]
        self.settings.update(settings)
        with _as_value_errors():
            self._parameters(self.settings)

    def loadParams(self, paramsFile: str | os.PathLike[str] | Mapping[str, Any]) -> None:
        """Replace all settings, image types and features with those of a file."""
        with _as_value_errors():
            parameters = Parameters.of(paramsFile)
        defaults = ExtractionOptions().model_dump(by_alias=True)
        self.settings = {key: defaults[key] for key in _ALWAYS_SET} | parameters.given_settings
        self.enabledImagetypes = parameters.content["imageType"]
        self.enabledFeatures = parameters.content["featureClass"]

    def loadJSONParams(self, JSON_configuration: str) -> None:
        """As `loadParams`, from the text of a JSON file."""
        self.loadParams(dict(json.loads(JSON_configuration)))

    def addProvenance(self, provenance_on: bool = True) -> None:
        """Whether the result has the `diagnostics_` entries."""
        self.settings["additionalInfo"] = provenance_on

    def enableAllImageTypes(self) -> None:
        """All that are supported, each without settings of its own."""
        self.enabledImagetypes.update({kind: {} for kind in IMAGE_TYPES})

    def disableAllImageTypes(self) -> None:
        """Only shape features are then left."""
        self.enabledImagetypes = {}

    def enableImageTypeByName(
        self, imageType: str, enabled: bool = True, customArgs: Mapping[str, Any] | None = None
    ) -> None:
        """`customArgs` are settings for this image type alone."""
        if enabled:
            self.enableImageTypes(**{imageType: customArgs or {}})
        else:
            self.enabledImagetypes.pop(imageType, None)

    def enableImageTypes(self, **enabledImagetypes: Mapping[str, Any]) -> None:
        """Each keyword is an image type, with its own settings."""
        with _as_value_errors():
            Parameters.of({"imageType": enabledImagetypes})
        self.enabledImagetypes.update(enabledImagetypes)

    def enableAllFeatures(self) -> None:
        """Every class, with the features that it gives unasked."""
        self.enabledFeatures.update({family: [] for family in FEATURES})

    def disableAllFeatures(self) -> None:
        """To enable a few afterwards."""
        self.enabledFeatures = {}

    def enableFeatureClassByName(self, featureClass: str, enabled: bool = True) -> None:
        """Such as "glcm"."""
        if enabled:
            self.enableFeaturesByName(**{featureClass: []})
        else:
            self.enabledFeatures.pop(featureClass, None)

    def enableFeaturesByName(self, **enabledFeatures: list[str] | None) -> None:
        """Each keyword is a class, with a list of its features. An empty list means all."""
        with _as_value_errors():
            Parameters.of({"featureClass": enabledFeatures})
        self.enabledFeatures.update(enabledFeatures)

    def execute(
        self,
        imageFilepath: str | os.PathLike[str] | SimpleITK.Image,
        maskFilepath: str | os.PathLike[str] | SimpleITK.Image,
        label: int | None = None,
        label_channel: int | None = None,
        voxelBased: bool = False,
    ) -> OrderedDict[str, Any]:
        """The diagnostics and then the features, each a NumPy array of one number.

        The image and mask are each a path or a SimpleITK image. `label` and `label_channel`
        overrule the settings.
        """
        chosen = {"label": label, "label_channel": label_channel}
        settings = self.settings | {
            key: value for key, value in chosen.items() if value is not None
        }
        with _as_value_errors(), ThreadPoolExecutor(1) as beside:
            if voxelBased:
                raise InputError("voxelBased is not supported.")
            parameters = self._parameters(settings)
            options = parameters.options
            given = ItkInputs.of(imageFilepath, maskFilepath, options.label, options.label_channel)
            image, labels, mask = given.image, given.labels, given.mask
            about = []

            def watch(step: str, image: Raster, mask: Raster) -> None:
                about.append(beside.submit(_about_step, step, image, mask))

            result: OrderedDict[str, Any] = OrderedDict()
            if options.diagnostics:
                result |= _about_program(deepcopy(settings), deepcopy(self.enabledImagetypes))
                about.append(beside.submit(_about_inputs, image, labels, mask))
            values, notes = parameter_features(
                image, mask, parameters, watch if options.diagnostics else None
            )
            for entries in about:
                result |= entries.result()
        for note in notes:
            _logger.warning(note.message)
        return result | {str(name): np.array(value) for name, value in values.items()}

    def _parameters(self, settings: dict[str, Any]) -> Parameters:
        types, features = self.enabledImagetypes, self.enabledFeatures
        found = Parameters.of({"setting": settings, "imageType": types, "featureClass": features})
        # In a file an empty section means the default. Here it means none.
        return replace(
            found,
            image_types=found.image_types if types else {},
            features=found.features if features else {},
        )


@contextmanager
def _as_value_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise ExtractorError(str(error)) from error


def _about_program(settings: Entries, image_types: Entries) -> Entries:
    versions = {
        "PyRadiomics": f"pneumoct {__version__}",
        "Numpy": np.__version__,
        "SimpleITK": SimpleITK.Version.VersionString(),
        "PyWavelet": pywt.__version__,
        "Python": platform.python_version(),
    }
    configuration = {"Settings": settings, "EnabledImageTypes": image_types}
    return _titled("Versions", versions) | _titled("Configuration", configuration)


def _about_inputs(image: Raster, labels: Array, mask: Raster) -> Entries:
    """`labels` is all of the mask's file, and `mask` the label that was chosen."""
    of_image = {
        "Hash": _hash(image.values, image.values.dtype),
        "Dimensionality": f"{image.values.ndim}D",
    }
    of_image |= _grid(image) | _statistics(image.values)
    of_mask = {"Hash": _hash(labels, np.uint32)} | _grid(mask) | _extent(mask)
    return _titled("Image-original", of_image) | _titled("Mask-original", of_mask)


def _about_step(step: str, image: Raster, mask: Raster) -> Entries:
    of_mask = _grid(mask) | _extent(mask) | _statistics(image.values[mask.values])
    of_image = _grid(image) | _statistics(image.values) if step == "interpolated" else {}
    return _titled(f"Image-{step}", of_image) | _titled(f"Mask-{step}", of_mask)


def _titled(title: str, entries: Entries) -> Entries:
    return {f"diagnostics_{title}_{key}": value for key, value in entries.items()}


def _hash(values: Array, voxel_type: DTypeLike) -> str:
    digest = hashlib.sha1(usedforsecurity=False)
    for part in values:
        digest.update(np.ascontiguousarray(part, voxel_type).data)
    return digest.hexdigest()


def _grid(raster: Raster) -> Entries:
    return {"Spacing": tuple(raster.spacing.tolist()), "Size": tuple(raster.size.tolist())}


def _statistics(values: Array) -> Entries:
    return {
        "Mean": values.mean(dtype=float),
        "Minimum": np.float64(values.min()),
        "Maximum": np.float64(values.max()),
    }


def _extent(mask: Raster) -> Entries:
    box = mask.box()
    inside = mask.values[box]
    region = Region.of(inside)
    levels = np.pad(inside.reshape(-1, *inside.shape[-2:]), 1).astype(np.uint16).ravel()
    pieces, _ = zone_tally(region, levels, 1)
    # Along a span only the last index changes. The region's box has a border of one voxel.
    lengths = region.spans[:, 1] - region.spans[:, 0]
    slices, rows, columns = np.unravel_index(region.spans[:, 0], region.shape)
    middles = (columns + (lengths - 1) / 2, rows, slices)[: inside.ndim]
    corner = [side.start for side in box[::-1]]
    centre = np.array([axis @ lengths / region.count for axis in middles]) - 1 + corner
    return {
        "BoundingBox": (*corner, *inside.shape[::-1]),
        "VoxelNum": region.count,
        "VolumeNum": int(pieces.sum()),
        "CenterOfMassIndex": tuple(centre.tolist()),
        "CenterOfMass": tuple(mask.to_point(centre).tolist()),
    }
