"""Slices saved as pictures, as public cohorts come: one file, or a folder for one scan."""

import re
import warnings
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from pneumoct import limits
from pneumoct.errors import InputError, LimitError
from pneumoct.io.dicom.files import list_folder
from pneumoct.volume.geometry import Array, Box

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")
# No network sees more, so larger pictures are shrunk as they are read.
LONGEST_SIDE = 512
_SHORTEST_SIDE = 32
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP")
# A margin's greys are within this of one level.
_EVEN_LEVELS = 6
_FIELD_SHARE = 0.97
# Where the darkest of a chest has this share of its tissue's grey, air is not black.
_GREY_AIR_SHARE = 0.15
_AIR_AROUND_BODY = 0.3
_PANEL_EDGE_SHARE = 0.9
_MOST_FRAMES = 12


def picture_files(path: Path) -> list[Path]:
    """In the order of their numbers. None for a scan, even one exported with JPEG previews."""
    from pydicom.misc import is_dicom

    if not path.is_dir():
        return [path] if path.suffix.lower() in SUFFIXES else []
    files = [path / name for name in list_folder(path)]
    pictures = [file for file in files if file.suffix.lower() in SUFFIXES]
    if not pictures or any(
        file.suffix.lower() == ".dcm" or (file.is_file() and is_dicom(file))
        for file in set(files) - set(pictures)
    ):
        return []
    if (folders := len({file.parent for file in pictures})) > 1:
        raise InputError(f"{path.name} holds pictures in {folders} folders. Give one scan's.")
    return sorted(pictures, key=_by_number)


def pictures_under(path: Path) -> list[Path]:
    """One picture, or those of a folder at any depth, in the order of their numbers."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    files = [path / name for name in list_folder(path)] if path.is_dir() else [path]
    if not (pictures := [file for file in files if file.suffix.lower() in SUFFIXES]):
        raise InputError(
            f"{path.name} is no picture and holds none ({', '.join(SUFFIXES)}). A DICOM series or "
            "a volume file is measured by `analyze`."
        )
    return sorted(pictures, key=_by_number)


def read_pictures(files: list[Path]) -> tuple[Array, tuple[int, int]]:
    """Grey values from 0 to 255, all at the first picture's shape, and that one's stored size."""
    if len(files) > limits.MAXIMUM_PICTURES:
        raise LimitError(f"A case may have {limits.MAXIMUM_PICTURES} pictures, not {len(files)}.")
    size = _grey(files[0]).shape
    return _shrunk(map(_grey, files), len(files), size), size


def read_slice(file: Path) -> Array:
    """As `read_pictures` reads one picture, but without the margins that a screenshot has."""
    grey = _grey(file)
    grey = grey[content_box(np.rint(_within_255(grey)).astype(np.uint8))]
    return _shrunk([grey], 1, grey.shape)[0]


def content_box(levels: Array) -> Box:
    """The part of a picture within its margins, which may hold text and have margins too."""
    top = left = 0
    for _ in range(_MOST_FRAMES):
        box = _beside_panel(levels) or _within_margin(levels)
        if box is None or levels[box].shape == levels.shape:
            break
        levels, top, left = levels[box], top + box[0].start, left + box[1].start
    return np.s_[top : top + levels.shape[0], left : left + levels.shape[1]]


def _beside_panel(levels: Array) -> Box | None:
    """No anatomy has a straight edge from side to side, as a viewer's bars and panels do."""
    for axis, lines in enumerate((levels, levels.T)):
        steps = np.diff(lines.astype(np.int16), axis=0)
        # An edge steps one way all along, and noise both ways.
        lengths = np.abs(np.mean(np.sign(steps) * (np.abs(steps) > _EVEN_LEVELS), axis=1))
        if lengths.max() > _PANEL_EDGE_SHARE:
            cut, detail = int(lengths.argmax()) + 1, np.count_nonzero(steps, axis=1)
            before, after = detail[: cut - 1].sum(), detail[cut:].sum()
            side = slice(0, cut) if before > after else slice(cut, len(lines))
            if side.stop - side.start >= _SHORTEST_SIDE and abs(before - after) > min(
                before, after
            ):
                return (slice(0, None), side) if axis else (side, slice(0, None))
    return None


def _within_margin(levels: Array) -> Box | None:
    """The even grey of a picture's edge may also be air, or tissue that is all white.

    It is a margin if it frames a rectangle or a round field of view, or is black where air is grey.
    """
    edge = np.concatenate([levels[0], levels[-1], levels[:, 0], levels[:, -1]])
    margin = int(np.bincount(edge).argmax())
    differs = cv2.absdiff(levels, np.full_like(levels, margin)) > _EVEN_LEVELS
    # Letters, and the ripples that JPEG puts beside an edge, are thin.
    brush = np.ones((2 * (min(levels.shape) // 200) + 3,) * 2, np.uint8)
    opened = cv2.morphologyEx(differs.view(np.uint8), cv2.MORPH_OPEN, brush)
    if not (pieces := cv2.findContours(opened, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]):
        return None
    # Black lungs that reach the picture's edge may cut it into pieces.
    least = max(map(cv2.contourArea, pieces)) / 5
    pieces = [piece for piece in pieces if cv2.contourArea(piece) >= least]
    outline = np.concatenate(pieces)
    x, y, width, height = cv2.boundingRect(outline)
    if min(width, height) < _SHORTEST_SIDE:
        return None
    box = np.s_[y : y + height, x : x + width]
    content = cv2.drawContours(np.zeros_like(levels), pieces, -1, 1, cv2.FILLED)[box]
    # A rectangle and a disc, cut off or not, both fill what their box and their circle share.
    centre, radius = cv2.minEnclosingCircle(outline - (x, y))
    field = cv2.circle(np.zeros_like(content), tuple(map(round, centre)), round(radius), 1, -1)
    if content.sum() > _FIELD_SHARE * field.sum():
        return box
    if margin > _EVEN_LEVELS:
        return None
    core = cv2.erode(content, None, iterations=max(content.shape) // 25, borderValue=0)
    rim, tissue = np.median(levels[box][content > core]), np.percentile(levels[box], 90)
    middle = levels[box][height // 6 : -height // 6, width // 6 : -width // 6]
    if rim < tissue / 2 or np.percentile(middle, 0.5) > _GREY_AIR_SHARE * tissue:
        return box
    # The body lies in black air, of which enough is kept to show that air is black.
    reach = round(_AIR_AROUND_BODY * max(width, height))
    return tuple(slice(max(side.start - reach, 0), side.stop + reach) for side in box)


def _shrunk(pictures: Iterable[Array], count: int, size: tuple[int, ...]) -> Array:
    shrink = min(1, LONGEST_SIDE / max(size))
    shape = [max(1, round(side * shrink)) for side in size]
    grey = np.empty((count, *shape), np.float32)
    for plane, picture in zip(grey, pictures, strict=True):
        plane[...] = cv2.resize(picture, shape[::-1], interpolation=cv2.INTER_AREA)
    return _within_255(grey)


def _within_255(grey: Array) -> Array:
    if grey.max() > 255 or grey.min() < 0:
        return (grey - grey.min()) * np.float32(255 / max(np.ptp(grey), 1))
    return grey


def _grey(file: Path) -> Array:
    from PIL import Image, ImageOps

    try:
        # Our own limit is the lower one.
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(file, formats=_FORMATS) as picture,
        ):
            if max(picture.size) > limits.MAXIMUM_PIXELS_PER_SIDE:
                raise Image.DecompressionBombError
            if min(picture.size) < _SHORTEST_SIDE:
                raise InputError(f"{file.name} is under {_SHORTEST_SIDE} pixels a side.")
            if picture.format == "TIFF" and getattr(picture, "is_animated", False):
                raise InputError(f"{file.name} holds several pages. Save each as a file.")
            grey = np.asarray(ImageOps.exif_transpose(picture).convert("F"))
    except Image.DecompressionBombError as error:
        limit = limits.MAXIMUM_PIXELS_PER_SIDE
        raise LimitError(f"{file.name} is past the limit of {limit} pixels a side.") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(f"{file.name} cannot be read as a picture.") from error
    if not np.isfinite(grey).all():
        raise InputError(f"{file.name} holds values that are no numbers.")
    return grey


def _by_number(file: Path) -> list[str | int]:
    parts = re.split(r"(\d+)", file.as_posix().casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
