"""Write radiomics/cube_triangles.json, the marching-cubes triangles behind the shape features.

The surface crosses a cube of eight voxels at the middle of each edge between a filled and an empty
voxel. Joining those points into triangles leaves choices that change the area and the volume a
little, and no rule settles them. This tries every choice, and keeps the one with the area and the
volume that PyRadiomics measures on that cube. Run it in PyRadiomics' environment (make peers).

Entry n is for the cube whose filled voxels, in memory order, are the bits of n. It lists three
corners for each triangle, each as its three coordinates in half voxels.
"""

import json
from itertools import combinations, product
from pathlib import Path

import numpy as np
from radiomics import cShape

SPACINGS = np.array([(1.0, 1.7, 2.3), (3.1, 1.0, 0.6), (0.9, 4.3, 1.9)])
VOXELS = list(product((0, 1), repeat=3))
LONGEST_LOOP = 7


def crossings(cube):
    edges = [pair for pair in combinations(VOXELS, 2) if np.abs(np.subtract(*pair)).sum() == 1]
    return [tuple(np.add(a, b).tolist()) for a, b in edges if cube[a] != cube[b]]


def outlines(points):
    """Each way to pair the points on every face, as closed loops."""
    by_face = []
    for axis, side in product(range(3), (0, 2)):
        on_face = [point for point in points if point[axis] == side]
        if len(on_face) == 4:
            near = [p for p in on_face[1:] if np.abs(np.subtract(p, on_face[0])).max() == 1]
            by_face.append([[(on_face[0], p), tuple(set(on_face[1:]) - {p})] for p in near])
        elif on_face:
            by_face.append([[tuple(on_face)]])
    for choice in product(*by_face):
        links, loops = [set(link) for face in choice for link in face], []
        while links:
            loop = sorted(links.pop())
            while link := next((link for link in links if loop[-1] in link), None):
                links.remove(link)
                loop += link - {loop[-1]}
            loops.append(loop[:-1])
        if all(len(loop) <= LONGEST_LOOP for loop in loops):
            yield loops


def triangulations(loop):
    if len(loop) < 3:
        return [[]]
    return [
        [(loop[0], loop[apex], loop[-1]), *left, *right]
        for apex in range(1, len(loop) - 1)
        for left in triangulations(loop[: apex + 1])
        for right in triangulations(loop[apex:])
    ]


def outwards(loop, cube):
    """The loop in the order that makes its normal point from the filled voxels to the empty."""
    ends = [np.array(loop[0]) // 2, (np.array(loop[0]) + 1) // 2]
    out = (ends[1] - ends[0]) * (1 if cube[tuple(ends[0])] else -1)
    normal = np.cross(np.subtract(loop[1], loop[0]), np.subtract(loop[-1], loop[0]))
    return loop if normal @ out > 0 else loop[::-1]


def measures(triangles, spacing):
    a, b, c = np.moveaxis(np.reshape(triangles, (-1, 3, 3)) * spacing / 2, 1, 0)
    normals = np.cross(b - a, c - a)
    return np.linalg.norm(normals, axis=1).sum() / 2, (a * normals).sum() / 6


def triangles_of(filling):
    cube = (filling >> np.arange(8) & 1).astype(bool).reshape(2, 2, 2)
    wanted = [cShape.calculate_coefficients(cube, spacing)[:2] for spacing in SPACINGS]
    for loops in outlines(crossings(cube)):
        for parts in product(*(triangulations(outwards(loop, cube)) for loop in loops)):
            triangles = [triangle for part in parts for triangle in part]
            if np.allclose([measures(triangles, spacing) for spacing in SPACINGS], wanted):
                return " ".join(
                    "".join(map(str, point)) for triangle in triangles for point in triangle
                )
    raise ValueError(f"No triangles fit the cube {filling}.")


if __name__ == "__main__":
    table = [triangles_of(filling) for filling in range(256)]
    path = Path(__file__).parents[1] / "src/pneumoct/radiomics/cube_triangles.json"
    path.write_text(json.dumps(table, indent=0) + "\n")
