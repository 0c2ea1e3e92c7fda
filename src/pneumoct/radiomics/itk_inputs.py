"""An image and a mask as PyRadiomics takes them: whatever SimpleITK reads, in 2D or 3D."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK

from pneumoct.errors import InputError
from pneumoct.io.naming import shown
from pneumoct.io.stored import check_size
from pneumoct.radiomics.raster import Raster
from pneumoct.threads import in_threads
from pneumoct.volume.geometry import Array


@dataclass(frozen=True, eq=False)
class ItkInputs:
    """`mask` is one label among `labels`. The arrays are views, which need `owners` alive."""

    image: Raster
    labels: Array
    mask: Raster
    owners: list[SimpleITK.Image]

    @classmethod
    def of(cls, image: object, mask: object, label: int, channel: int) -> ItkInputs:
        """From paths or SimpleITK images."""
        opened = in_threads(lambda pair: _opened(*pair), ((image, "image"), (mask, "mask")))
        scan, drawn = opened
        labels = _labels(drawn, channel)
        chosen = Raster.like_itk(_of_label(labels, label), drawn)
        return cls(Raster.like_itk(_intensities(scan), scan), labels, chosen, [scan, drawn])


def is_2d(source: object) -> bool:
    try:
        return bool(_opened(source, "image").GetDimension() == 2)
    except InputError:
        return False


def _opened(source: object, role: str) -> SimpleITK.Image:
    if isinstance(source, str | os.PathLike):
        name = shown(Path(source).name, f"The {role}")
        if not Path(source).is_file():
            raise InputError(f"{name} is not a file.")
        reader = SimpleITK.ImageFileReader()
        reader.SetFileName(os.fspath(source))
        try:
            reader.ReadImageInformation()
            check_size(name, (1, *reader.GetSize()[::-1]))
            source = reader.Execute()
        except RuntimeError as error:
            raise InputError(f"{name} is damaged, or is no image that SimpleITK reads.") from error
    if not isinstance(source, SimpleITK.Image):
        raise InputError(f"The {role} must be a path or a SimpleITK image.")
    if source.GetDimension() > 3:
        raise InputError(f"The {role} has {source.GetDimension()} dimensions, not 2 or 3.")
    return source


def _intensities(image: SimpleITK.Image) -> Array:
    values = SimpleITK.GetArrayViewFromImage(image)
    if values.ndim > image.GetDimension() or values.dtype.kind == "c":
        raise InputError("The image has several values a voxel. Give one channel of it.")
    return np.asarray(values)


def _labels(mask: SimpleITK.Image, channel: int) -> Array:
    labels = np.asarray(SimpleITK.GetArrayViewFromImage(mask))
    layers = labels if labels.ndim > mask.GetDimension() else labels[..., None]
    if channel >= layers.shape[-1]:
        raise InputError(
            f"label_channel is {channel}, but the mask has {layers.shape[-1]} layer(s)."
        )
    labels = layers[..., channel]
    return labels if labels.dtype.kind in "iu" else np.nan_to_num(labels).clip(0).astype(np.uint32)


def _of_label(labels: Array, label: int) -> Array:
    inside = labels == label
    if not inside.any():
        present = np.unique(labels[labels != 0])[:20].tolist()
        raise InputError(f"The mask has no label {label}; it has {present}.")
    return inside
