"""The size and form of a mask, from a mesh through the middles of its voxels' outer faces."""

import json
import math
from functools import cache
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np

from pneumoct.volume.geometry import Array

# The triangles in a cube of eight voxels, for each way to fill it. recipes/cube_triangles.py
# wrote this file, and describes it.
_TRIANGLES = Path(__file__).with_name("cube_triangles.json")
_MOST_TRIANGLES = 5
_POINTS_AT_ONCE = 256


def shape_3d(inside: Array, spacing_mm: Array) -> dict[str, float]:
    """`inside` is cropped to its voxels, and `spacing_mm` goes by its axes."""
    padded = np.pad(inside, 1)
    area, volume = _area_and_volume(padded, spacing_mm)
    corners = _mesh_corners(padded)
    in_planes, outlines = zip(
        *(_plane_diameter(corners, axis, spacing_mm) for axis in range(3)), strict=True
    )
    # The two corners farthest apart are on the convex outline of every plane through them.
    outermost = corners[np.logical_and.reduce(outlines)]
    least, minor, major = _axis_lengths(inside, spacing_mm)
    sphericity = (36 * math.pi * volume**2) ** (1 / 3) / area
    return {
        "Compactness1": volume / (area**1.5 * math.sqrt(math.pi)),
        "Compactness2": sphericity**3,
        "Elongation": minor / major,
        "Flatness": least / major,
        "LeastAxisLength": least,
        "MajorAxisLength": major,
        "Maximum2DDiameterSlice": in_planes[0],
        "Maximum2DDiameterColumn": in_planes[1],
        "Maximum2DDiameterRow": in_planes[2],
        "Maximum3DDiameter": _diameter(outermost * spacing_mm / 2),
        "MeshVolume": volume,
        "MinorAxisLength": minor,
        "SphericalDisproportion": 1 / sphericity,
        "Sphericity": sphericity,
        "SurfaceArea": area,
        "SurfaceVolumeRatio": area / volume,
        "VoxelVolume": np.count_nonzero(inside) * spacing_mm.prod(),
    }


def shape_2d(inside: Array, spacing_mm: Array) -> dict[str, float]:
    """Pixels that touch only at a corner are not joined."""
    padded, (height, width) = np.pad(inside, 1), spacing_mm
    squares = np.bincount(_fillings(padded).ravel(), minlength=16)
    one, three = squares[[1, 2, 4, 8]].sum(), squares[[7, 11, 13, 14]].sum()
    row, column, apart = (squares[pair].sum() for pair in ([3, 12], [5, 10], [6, 9]))
    perimeter = (one + three + 2 * apart) * math.hypot(height, width) / 2
    perimeter += row * width + column * height
    area = ((one + 2 * apart + 7 * three) / 8 + (row + column) / 2 + squares[15]) * height * width
    minor, major = _axis_lengths(inside, spacing_mm)
    outline = cv2.convexHull(_mesh_corners(padded))[:, 0]
    sphericity = 2 * math.sqrt(math.pi * area) / perimeter
    return {
        "Elongation": minor / major,
        "MajorAxisLength": major,
        "MaximumDiameter": _diameter(outline * spacing_mm / 2),
        "MeshSurface": area,
        "MinorAxisLength": minor,
        "Perimeter": perimeter,
        "PerimeterSurfaceRatio": perimeter / area,
        "PixelSurface": np.count_nonzero(inside) * height * width,
        "SphericalDisproportion": 1 / sphericity,
        "Sphericity": sphericity,
    }


def _pairs(values: Array, axis: int) -> tuple[Array, Array]:
    """Each voxel, and the next one along the axis."""
    before = (slice(None),) * axis
    return values[(*before, slice(None, -1))], values[(*before, slice(1, None))]


def _fillings(padded: Array) -> Array:
    """For each square or cube of neighbours, a bit for each of its voxels in memory order."""
    codes = padded.view(np.uint8)
    for done, axis in enumerate(range(padded.ndim)[::-1]):
        first, second = _pairs(codes, axis)
        codes = first | second * np.uint8(1 << (1 << done))
    return codes


def _places(marked: Array) -> Array:
    return np.array(np.unravel_index(np.flatnonzero(marked), marked.shape), np.int32).T


@cache
def _triangles() -> Array:
    """By filling, triangle, corner and axis, in voxels. Unused triangles have no size."""
    table = np.zeros((256, _MOST_TRIANGLES, 3, 3))
    for filling, text in enumerate(json.loads(_TRIANGLES.read_bytes())):
        corners = np.reshape([int(digit) for digit in text if digit != " "], (-1, 3, 3))
        table[filling, : len(corners)] = corners / 2
    return table


def _area_and_volume(padded: Array, spacing_mm: Array) -> tuple[float, float]:
    fillings = _fillings(padded)
    crossed = (fillings != 0) & (fillings != 255)
    codes, places = fillings[crossed], _places(crossed)
    first, second, third = np.moveaxis(_triangles() * spacing_mm, 2, 0)
    normals = np.cross(second - first, third - first)
    counts = np.bincount(codes, minlength=256)
    area = counts @ np.linalg.norm(normals, axis=2).sum(axis=1) / 2
    # Each triangle adds the signed volume of its cone from the origin.
    summed_places = np.array([np.bincount(codes, axis, 256) for axis in places.T]).T * spacing_mm
    cones = ((counts[:, None, None] * first + summed_places[:, None]) * normals).sum()
    return float(area), float(cones / 6)


def _mesh_corners(padded: Array) -> Array:
    """In half voxels."""
    halves = np.eye(padded.ndim, dtype=np.int32)
    corners = [
        2 * _places(np.not_equal(*_pairs(padded, axis))) + half for axis, half in enumerate(halves)
    ]
    return np.ascontiguousarray(np.concatenate(corners))


def _plane_diameter(corners: Array, axis: int, spacing_mm: Array) -> tuple[float, Array]:
    """The largest within any plane across the axis, and which corners are on a plane's outline."""
    order = corners[:, axis].astype(np.uint16).argsort(kind="stable")
    others = [other for other in range(3) if other != axis]
    points = np.ascontiguousarray(corners[:, others].take(order, axis=0))
    ends = np.bincount(corners[:, axis]).cumsum().tolist()
    on_outline, largest = np.zeros(len(corners), bool), 0.0
    for start, stop in zip([0, *ends], ends, strict=False):
        if stop > start:
            outline = start + cv2.convexHull(points[start:stop], returnPoints=False).ravel()
            on_outline[order[outline]] = True
            largest = max(largest, _diameter(points[outline] * (spacing_mm[others] / 2)))
    return largest, on_outline


def _diameter(points: Array) -> float:
    largest = 0.0
    for first in range(0, len(points), _POINTS_AT_ONCE):
        some, rest = points[first : first + _POINTS_AT_ONCE], points[first:]
        squares = sum(
            (one[:, None] - other) ** 2 for one, other in zip(some.T, rest.T, strict=True)
        )
        largest = max(largest, np.max(squares))
    return math.sqrt(largest)


def _axis_lengths(inside: Array, spacing_mm: Array) -> Array:
    """Four standard deviations along each principal axis, shortest first."""
    covariance = np.zeros((inside.ndim, inside.ndim))
    for pair in combinations(range(inside.ndim), 2):
        counts = inside.sum(tuple({*range(inside.ndim)} - {*pair}), np.uint32)
        shares = counts / counts.sum()
        margins = shares.sum(axis=1), shares.sum(axis=0)
        places = [np.arange(len(shares)) - shares @ np.arange(len(shares)) for shares in margins]
        covariance[pair] = covariance[pair[::-1]] = places[0] @ shares @ places[1]
        for axis, shares, centred in zip(pair, margins, places, strict=True):
            covariance[axis, axis] = shares @ centred**2
    variances = np.linalg.eigvalsh(covariance * np.outer(spacing_mm, spacing_mm))
    return 4 * np.sqrt(variances.clip(0))
