"""The 3D view: the surfaces of the masks, shaded. templates/surfaces.js draws it in a browser."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import cv2
import numpy as np

from pneumoct.drawing import Layer
from pneumoct.volume.filters import blurred
from pneumoct.volume.geometry import Array, Box, bounds_of, box_of_label
from pneumoct.volume.structures import AIRWAYS, LESIONS, LOBES, LUNGS, PLEURA, VESSELS


class Style(NamedTuple):
    """A mask is smoothed over cells of `cell_mm`, and its surface lies where `level` of a cell is
    filled. `opacity` holds where the surface faces the viewer."""

    cell_mm: float
    level: float
    opacity: float


# A low level keeps branches that are thinner than a cell.
STYLES = {
    LUNGS.name: Style(4.0, 0.5, 0.26),
    LOBES.name: Style(4.0, 0.5, 0.26),
    LESIONS.name: Style(2.0, 0.4, 0.9),
    PLEURA.name: Style(3.0, 0.35, 0.45),
    AIRWAYS.name: Style(1.0, 0.25, 1.0),
    VESSELS.name: Style(1.2, 0.3, 1.0),
}
PIXEL_MM = 0.35

_MARGIN_PIXELS = 50
_FINEST_RAYS_MM, _SIGMA_CELLS = 0.6, 0.55
_LIGHT, _AMBIENT = (-0.28, 0.36, 0.89), 0.36
# Opacities reach the pleura, where the lobes' smoother surface must still lie over them.
_SKIN_MM = 5.0


class Viewpoint(NamedTuple):
    """The viewer has gone from the front towards the patient's left, and then towards the head."""

    azimuth_degrees: float = 0.0
    elevation_degrees: float = 0.0

    @property
    def axes(self) -> Array:
        """The picture's right, its top and the way to the viewer, along a supine scan's axes."""
        a, e = map(math.radians, self)
        right = np.array([0, math.sin(a), math.cos(a)])
        level = np.array([0, -math.cos(a), math.sin(a)])
        head = np.array([1.0, 0, 0])
        up, out = math.cos(e) * head - math.sin(e) * level, math.sin(e) * head + math.cos(e) * level
        return np.array([right, up, out])


class _Surface(NamedTuple):
    """By pixel: how much of it is covered, how near the viewer, how lit and in which colour."""

    cover: Array
    nearness_mm: Array
    light: Array
    colour: Array


def surface_picture(
    layers: Sequence[Layer], spacing_mm: Sequence[float], viewpoint: Viewpoint
) -> Array:
    """The layers of a supine scan in RGB on white, in square pixels of `PIXEL_MM`."""
    extent_mm = np.multiply(layers[0].labels.shape, spacing_mm)
    frame_mm = (np.abs(viewpoint.axes) @ extent_mm)[1::-1]
    shape = tuple(np.ceil(frame_mm / PIXEL_MM).astype(int).tolist())
    picture, firmest_mm = np.full((*shape, 3), 255, np.float32), np.full(shape, -np.inf)
    for opacity in sorted({STYLES[layer.name].opacity for layer in layers}, reverse=True):
        parts = (
            _surface(layer, label, box, spacing_mm, viewpoint, shape)
            for layer in layers
            if STYLES[layer.name].opacity == opacity
            for label in layer.parts
            if (box := box_of_label(layer.labels, label))
        )
        surface = reduce(_nearest, parts)
        seen = surface.cover * (surface.nearness_mm + _SKIN_MM > firmest_mm)
        alone = np.isinf(firmest_mm)
        firmest_mm = np.where(alone & (seen > 0.5), surface.nearness_mm, firmest_mm)
        # Over another surface it tints less, or ground glass would pass for consolidation.
        seen = np.where(alone, seen, seen * opacity)
        shade = (1 - surface.light)[..., None]
        # Glass shows most at its rim.
        cover = seen[..., None] * (opacity + (1 - opacity) * 0.6 * shade**2)
        brightness = 1 - (1 - _AMBIENT) * shade * max(opacity, 0.5)
        picture += cover * (surface.colour * brightness - picture)
    # A speck may be too small to leave a trace.
    drawn = bounds_of(np.isfinite(firmest_mm)) or ()
    margins = ((_MARGIN_PIXELS,) * 2,) * 2 + ((0, 0),)
    return np.pad(np.rint(picture[drawn][::-1]).astype(np.uint8), margins, constant_values=255)


def _nearest(one: _Surface, other: _Surface) -> _Surface:
    in_front = other.nearness_mm > one.nearness_mm
    cover = one.cover + other.cover * (1 - one.cover)
    share = other.cover * np.where(in_front, 1, 1 - one.cover) / np.maximum(cover, 1e-6)
    return _Surface(
        cover,
        np.where(share > 0.5, other.nearness_mm, one.nearness_mm),
        one.light + share * (other.light - one.light),
        one.colour + share[..., None] * (other.colour - one.colour),
    )


def _surface(
    layer: Layer,
    label: int,
    box: Box,
    spacing_mm: Sequence[float],
    viewpoint: Viewpoint,
    shape: tuple[int, ...],
) -> _Surface:
    """One label, whose `box` holds it, in a picture of the whole layer."""
    style = STYLES[layer.name]
    step_mm, level = max(_FINEST_RAYS_MM, style.cell_mm / 3), 255 * style.level
    field, cell_mm = _smoothed(layer.labels[box] == label, spacing_mm, style.cell_mm)
    densest, depth = _cast_rays(field, cell_mm / step_mm, viewpoint, level)
    down, across = np.gradient(cv2.GaussianBlur(depth, (0, 0), 0.7))
    light = (_LIGHT[2] - _LIGHT[0] * across - _LIGHT[1] * down) / np.sqrt(1 + across**2 + down**2)
    middle = [
        side.start + side.stop - size for side, size in zip(box, layer.labels.shape, strict=True)
    ]
    right_mm, up_mm, out_mm = viewpoint.axes @ (np.multiply(middle, spacing_mm) / 2)
    zoom = step_mm / PIXEL_MM
    shift = (
        np.divide((right_mm, up_mm), PIXEL_MM)
        + (_middle(shape) - zoom * _middle(depth.shape))[::-1]
    )
    matrix = np.column_stack([zoom * np.eye(2), shift])
    densest, depth, light = (
        cv2.warpAffine(one, matrix, shape[::-1]) for one in (densest, depth, light.clip(0, 1))
    )
    # The edge is a pixel wide, however steeply the field rises there.
    slope = np.hypot(*np.gradient(densest))
    cover = (0.5 + (densest - level) / np.maximum(slope, 1)).clip(0, 1)
    return _Surface(cover, out_mm + depth * step_mm, light, layer.palette[label])


def _smoothed(mask: Array, spacing_mm: Sequence[float], cell_mm: float) -> tuple[Array, Array]:
    """The filled share, up to 255, with a margin all round; and the size of its voxels in mm."""
    shrink = np.minimum(1, np.divide(spacing_mm[1:], cell_mm / 2))
    size = np.ceil(mask.shape[1:] * shrink).astype(int)
    planes = [
        cv2.resize(plane * np.uint8(255), size[::-1].tolist(), interpolation=cv2.INTER_AREA)
        for plane in mask
    ]
    voxel_mm = np.multiply(spacing_mm, (1, *(mask.shape[1:] / size)))
    sigmas = _SIGMA_CELLS * cell_mm / voxel_mm
    margins = np.ceil(2 * sigmas).astype(int)[:, None].repeat(2, axis=1) + 1
    return np.rint(blurred(np.pad(planes, margins), sigmas.tolist())).astype(np.uint8), voxel_mm


def _cast_rays(
    field: Array, steps: Array, viewpoint: Viewpoint, level: float
) -> tuple[Array, Array]:
    """For each ray: the highest value on it, and how far before the field's middle it first
    reaches `level`, or else that value. A voxel is `steps` long, and rays are one step apart.

    The field is turned about the body's axis and then tilted, plane by plane.
    """
    level_axes = Viewpoint(viewpoint.azimuth_degrees).axes
    turned = np.stack(list(_turned(field, level_axes[::2, 1:] * steps[1:])), axis=1)
    tilt = viewpoint.axes[1:] @ level_axes[1:].T * (steps[0], 1)
    highest, depths = [], []
    # The rays then start at the viewer.
    for plane in _turned(turned, tilt * [[1], [-1]]):
        highest.append(top := plane.max(axis=1))
        rays, reached = np.arange(len(plane)), np.minimum(top, np.float32(level))
        first = (plane >= np.ceil(reached).astype(np.uint8)[:, None]).argmax(axis=1)
        before, within = plane[rays, first - 1].astype(np.float32), plane[rays, first]
        beyond = (within - reached) / np.maximum(within - before, 1)
        depths.append((plane.shape[1] - 1) / 2 - first + beyond)
    return np.array(highest, np.float32).T.copy(), np.array(depths, np.float32).T.copy()


def _turned(planes: Array, linear: Array) -> Iterator[Array]:
    """Each plane under a linear map of its (row, column), whole and about its middle."""
    shape = np.ceil(np.abs(linear) @ planes.shape[1:]).astype(int).tolist()
    shift = _middle(shape) - linear @ _middle(planes.shape[1:])
    matrix = np.column_stack([linear[::-1, ::-1], shift[::-1]])
    return (cv2.warpAffine(plane, matrix, shape[::-1]) for plane in planes)


def _middle(shape: Sequence[int]) -> Array:
    return (np.array(shape) - 1) / 2
