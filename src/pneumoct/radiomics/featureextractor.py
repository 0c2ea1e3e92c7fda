"""PyRadiomics' extractor, by its own names, so that a script moves over by changing its import."""

# ruff: noqa: N802, N803

from __future__ import annotations

import json
import logging
import os
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import SimpleITK

from pneumoct.errors import InputError
from pneumoct.radiomics import diagnostics
from pneumoct.radiomics.engine import parameter_features
from pneumoct.radiomics.itk_inputs import ItkInputs
from pneumoct.radiomics.names import FEATURES
from pneumoct.radiomics.parameters import IMAGE_TYPES, ExtractionOptions, Parameters
from pneumoct.radiomics.raster import Raster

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
                about.append(beside.submit(diagnostics.about_step, step, image, mask))

            result: OrderedDict[str, Any] = OrderedDict()
            if options.diagnostics:
                result |= diagnostics.about_program(
                    deepcopy(settings), deepcopy(self.enabledImagetypes)
                )
                about.append(beside.submit(diagnostics.about_inputs, image, labels, mask))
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
