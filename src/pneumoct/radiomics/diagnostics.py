"""The entries of PyRadiomics' dictionary that describe an extraction."""

import hashlib
import platform
from typing import Any

import numpy as np
import pywt
import SimpleITK
from numpy.typing import DTypeLike

from pneumoct.radiomics.raster import Raster
from pneumoct.radiomics.region import Region
from pneumoct.radiomics.zones import zone_tally
from pneumoct.version import __version__
from pneumoct.volume.geometry import Array

Entries = dict[str, Any]


def about_program(settings: Entries, image_types: Entries) -> Entries:
    versions = {
        "PyRadiomics": f"pneumoct {__version__}",
        "Numpy": np.__version__,
        "SimpleITK": SimpleITK.Version.VersionString(),
        "PyWavelet": pywt.__version__,
        "Python": platform.python_version(),
    }
    configuration = {"Settings": settings, "EnabledImageTypes": image_types}
    return _titled("Versions", versions) | _titled("Configuration", configuration)


def about_inputs(image: Raster, labels: Array, mask: Raster) -> Entries:
    """`labels` is all of the mask's file, and `mask` the label that was chosen."""
    of_image = {
        "Hash": _hash(image.values, image.values.dtype),
        "Dimensionality": f"{image.values.ndim}D",
    }
    of_image |= _grid(image) | _statistics(image.values)
    of_mask = {"Hash": _hash(labels, np.uint32)} | _grid(mask) | _extent(mask)
    return _titled("Image-original", of_image) | _titled("Mask-original", of_mask)


def about_step(step: str, image: Raster, mask: Raster) -> Entries:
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
