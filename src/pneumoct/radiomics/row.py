"""One scan's row of features."""

import json
import threading
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from pneumoct.notes import Note
from pneumoct.radiomics.preparation import require_voxels, resampled
from pneumoct.radiomics.raster import Raster
from pneumoct.radiomics.settings import Settings
from pneumoct.version import __version__

# Version 2 added the region to the settings.
FORMAT_VERSION = 2
# Columns of a saved row that describe it, and are no features.
ABOUT_COLUMNS = ("format_version", "pneumoct_version", "settings", "notes")
# As a share of the spacing, and as in PyRadiomics.
_SAME_SPACING = 1e-5
# Held while a large library is imported: two threads that import parts of one can deadlock.
LOADING = threading.Lock()


class Features(dict[Any, Any]):
    """Feature values by name, with the `settings` and `notes` that go with them.

    >>> row = Features({"firstorder_Mean_5": -812.5}, Settings().to_dict(), [])
    >>> list(row.to_row())
    ['firstorder_Mean_5', 'format_version', 'pneumoct_version', 'settings', 'notes']
    """

    def __init__(self, values: dict[Any, Any], settings: dict[str, Any], notes: list[Note]) -> None:
        super().__init__(values)
        self.settings, self.notes = settings, notes

    def to_row(self) -> dict[str, Any]:
        codes = " ".join(dict.fromkeys(note.code.value for note in self.notes))
        about = (FORMAT_VERSION, __version__, json.dumps(self.settings), codes)
        return {**self, **dict(zip(ABOUT_COLUMNS, about, strict=True))}


def feature_values(
    image: Raster, mask: Raster, settings: Settings
) -> tuple[dict[Any, Any], list[Note]]:
    """The features of the voxels under a mask, by their `FeatureName`."""
    require_voxels(mask)
    voxel_mm = None if settings.params else settings.voxel_mm
    if voxel_mm and any(abs(mm / voxel_mm - 1) > _SAME_SPACING for mm in image.spacing.tolist()):
        spacing_mm = np.full(3, voxel_mm)
        voxel_type = np.result_type(image.values, np.float32)
        image, mask = resampled(image, mask, spacing_mm, voxel_type=voxel_type)
        require_voxels(mask, f"The mask is too small for voxels of {voxel_mm:g} mm.")
    if parameters := settings.parameters:
        return loaded_engine().parameter_features(image, mask, parameters)
    return loaded_engine().paper_features(image, mask, settings)


@cache
def loaded_engine() -> ModuleType:
    """Numba is slow to import and to start, and most commands never need it."""
    with LOADING:
        from pneumoct.radiomics import engine, region

        # The first kernel to run makes Numba import the rest of itself.
        region.Bins.of_width(0.0, 1.0, 1.0)
    return engine
