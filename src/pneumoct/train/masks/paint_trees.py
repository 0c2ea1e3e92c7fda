"""Vessels, bronchi and opacities for lobe masks that come without an image.

Each lobe gets its trees by volume halving: a branch grows towards the middle of the part that it
supplies, and divides that part between its two daughters.
"""

from dataclasses import dataclass

import numpy as np

from pneumoct.volume.filters import blurred
from pneumoct.volume.geometry import Array
from pneumoct.volume.resample import interpolated

# A vessel's radius grows as this root of the number of its tips, as in Murray's law.
_MURRAY = 3.0
_STEP_MM = 2.5
# Of the lungs with disease.
_WHITE_LUNG_SHARE = 0.25
# As a share of the distance between tips.
_TIP_RADIUS = 0.05


@dataclass(frozen=True)
class Tree:
    """A row for each branch. `tips` is the number of ends that it supplies."""

    starts_mm: Array
    ends_mm: Array
    tips: Array
    lobes: Array

    def points(self, counts: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """So many points spread along each branch, and the branch of each."""
        branches = np.repeat(np.arange(len(counts)), counts)
        places = np.arange(len(branches)) - (counts.cumsum() - counts)[branches]
        along = (places + rng.random(len(places))) / counts[branches]
        starts = self.starts_mm[branches]
        return starts + along[:, None] * (self.ends_mm[branches] - starts), branches

    @property
    def lengths_mm(self) -> Array:
        return np.linalg.norm(self.ends_mm - self.starts_mm, axis=1)


def grow_tree(tips_mm: Array, lobes: Array, hilum_mm: Array, rng: np.random.Generator) -> Tree:
    """From the hilum to every tip, with a trunk for each lobe."""
    names, groups = np.unique(lobes, return_inverse=True)
    away = np.linalg.norm(tips_mm - hilum_mm, axis=1)
    nearest = [np.where(groups == group, away, np.inf).argmin() for group in range(len(names))]
    starts = hilum_mm + rng.uniform(0.3, 0.9) * (tips_mm[nearest] - hilum_mm)
    levels, reach = [], rng.uniform(0.3, 0.5)
    while len(tips_mm):
        counts = np.bincount(groups)
        middles = _sums(groups, tips_mm) / counts[:, None]
        shares = np.where(counts > 1, reach * rng.uniform(0.6, 1.4, len(counts)), 1)[:, None]
        ends = starts + shares * (middles - starts)
        levels.append((starts, ends, counts, names))
        # A step of power iteration from a random direction favours a cut across the long axis.
        offsets = tips_mm - middles[groups]
        along = (offsets * rng.normal(size=middles.shape)[groups]).sum(axis=1)
        normals = _sums(groups, offsets * along[:, None])
        halves = 2 * groups + ((offsets * normals[groups]).sum(axis=1) > 0)
        going_on = counts[groups] > 1
        daughters, groups = np.unique(halves[going_on], return_inverse=True)
        tips_mm, starts, names = tips_mm[going_on], ends[daughters // 2], names[daughters // 2]
    return Tree(*(np.concatenate(column) for column in zip(*levels, strict=True)))


def _sums(groups: Array, vectors: Array) -> Array:
    return np.column_stack([np.bincount(groups, column) for column in vectors.T])


def paint_trees(
    lobes: Array, cell_mm: Array, lift_mm: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The share of each cell in arteries and veins, and the lobe of each cell in a bronchus.

    `lobes` is a right lung, or a mirrored left one, whose hilum is drawn up by `lift_mm`.
    """
    cells = np.argwhere(lobes)
    middle = cells.mean(axis=0)
    level = cells[np.abs(cells[:, :2] - middle[:2]).max(axis=1) < 4]
    hilum_mm = np.array([*middle[:2], level[:, 2].max(initial=middle[2]) + 1]) * cell_mm
    tips_apart_mm, gap_mm = rng.uniform(8, 12), rng.uniform(0, 3)
    volumes, trees = np.zeros(lobes.size), []
    for height_mm in (8, -15):
        tips_mm, tip_lobes = _tips(lobes, cell_mm, tips_apart_mm, gap_mm, rng)
        tree = grow_tree(
            tips_mm, tip_lobes, hilum_mm + rng.normal((height_mm + lift_mm, 0, 0), 7), rng
        )
        radii_mm = _TIP_RADIUS * tips_apart_mm * tree.tips ** (1 / _MURRAY)
        counts = np.ceil(tree.lengths_mm / _STEP_MM * np.maximum(3 * radii_mm**2, 1)).astype(int)
        points_mm, branches = tree.points(counts, rng)
        spread_mm = np.hypot(radii_mm / 2, 0.6)[branches, None]
        points_mm += spread_mm * rng.standard_normal(points_mm.shape, np.float32)
        each_mm3 = np.pi * radii_mm**2 * tree.lengths_mm / np.maximum(counts, 1)
        volumes += np.bincount(_cells(points_mm, cell_mm, lobes), each_mm3[branches], lobes.size)
        trees.append(tree)
    # The bronchi run beside the arteries, and end much sooner.
    arteries, bronchi = trees[0], np.zeros(lobes.size, np.uint8)
    supplied_ml = arteries.tips * tips_apart_mm**3 / 1000
    shown = supplied_ml * rng.lognormal(0, 0.5, len(supplied_ml)) > rng.lognormal(4, 0.7)
    counts = np.ceil(arteries.lengths_mm / _STEP_MM).astype(int) * shown
    points_mm, branches = arteries.points(counts, rng)
    bronchi[_cells(points_mm + rng.normal(0, 1.5, 3), cell_mm, lobes)] = arteries.lobes[branches]
    vessels = (volumes / cell_mm.prod()).reshape(lobes.shape)
    return vessels + _smallest_vessels(lobes, rng), bronchi.reshape(lobes.shape)


def _smallest_vessels(lobes: Array, rng: np.random.Generator) -> Array:
    """A fine grain that thins out beside the fissures, the pleura and a few septa."""
    shape, width = lobes.shape, rng.uniform(0.6, 1.1)
    shares = [
        blurred(lobes == lobe, width) for lobe in np.flatnonzero(np.bincount(lobes.ravel())[1:]) + 1
    ]
    near = (3 * (1 - np.max(shares, axis=0))).clip(0, 1)
    near *= (rng.uniform(0, 0.8) + 0.3 * smooth_noise(shape, 10, rng)).clip(0, 1)
    septa = np.exp(-np.square(smooth_noise(shape, 25, rng) * 16))
    near = np.maximum(near, septa * (smooth_noise(shape, 12, rng) - rng.uniform(0, 2)).clip(0, 1))
    grain = np.exp(rng.uniform(0.6, 1.1) * rng.standard_normal(shape, np.float32))
    return rng.uniform(0.005, 0.03) * grain * (1 - near)


def _tips(
    lobes: Array, cell_mm: Array, apart_mm: float, gap_mm: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Evenly spread points, few of them within `gap_mm` of a lobe's surface, and their lobes."""
    counts = (cell_mm * lobes.shape / apart_mm).astype(int) + 1
    lattice = np.indices(counts.tolist()).reshape(3, -1).T
    points_mm = (lattice + rng.random(3) + rng.uniform(-0.35, 0.35, lattice.shape)) * apart_mm
    padded, corner_mm = np.pad(lobes, 1), cell_mm
    names = padded.take(_cells(points_mm + corner_mm, cell_mm, padded))
    points_mm, names = points_mm[names > 0], names[names > 0]
    steps_mm = gap_mm * np.concatenate([np.eye(3), -np.eye(3)])
    beside = padded.take(_cells(points_mm + corner_mm + steps_mm[:, None], cell_mm, padded))
    kept = (beside == names[:, None]).all(axis=1) | (rng.random(len(names)) < 0.1)
    return points_mm[kept], names[kept]


def _cells(points_mm: Array, cell_mm: Array, grid: Array) -> Array:
    return np.ravel_multi_index(tuple((points_mm / cell_mm).astype(int).T), grid.shape, "clip")


def as_scanned(vessels: Array, rng: np.random.Generator) -> Array:
    """Blurred by thick slices and breathing, unevenly bright, and noisy."""
    shape, slice_cells = vessels.shape, rng.choice([0.4, 0.48, 0.6], p=[0.5, 0.35, 0.15])
    vessels = np.minimum(vessels, rng.uniform(0.4, 1)).astype(np.float32)
    blur = (slice_cells, *(2 * [rng.uniform(0.2, 0.45)]))
    noise = rng.standard_normal(shape, np.float32) * np.exp(0.3 * smooth_noise(shape, 16, rng))
    noisy = vessels * np.exp(0.15 * smooth_noise(shape, 14, rng))
    noisy += rng.lognormal(-4.9, 0.6) * noise
    noisy += rng.uniform(0, 0.003) * smooth_noise(shape, rng.uniform(3, 14), rng)
    noisy += rng.uniform(0, 0.002) * rng.standard_normal((shape[0], 1, 1), np.float32)
    return blurred(noisy, blur)


def paint_haze(lobes: Array, vessels: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Each cell's haze, from 0 to 1, and the texture that disease adds to the vessels."""
    shape, count = lobes.shape, lobes.max() + 1
    by_gravity = np.linspace(0, 1, shape[1], dtype=np.float32)[:, None] ** rng.uniform(1, 4)
    haze = rng.exponential(0.1) * by_gravity + rng.uniform(0, 0.04) * smooth_noise(shape, 8, rng)
    haze += rng.exponential(0.015, count).astype(np.float32)[lobes]
    # Wide vessels, and the partial volume of the diaphragm, are hazy too.
    haze += rng.uniform(0.3, 1.5) * blurred(np.minimum(vessels, 1) ** 2, 0.8)
    haze += blurred(lobes == 0, (rng.uniform(0.4, 1.3), 0.4))
    haze += rng.uniform(0.005, 0.03) * rng.standard_normal(shape, np.float32)
    if rng.random() < 0.45:
        return haze.clip(0, 1), np.zeros(shape, np.float32)
    extent = smooth_noise(shape, rng.uniform(5, 20), rng) + rng.uniform(-2.2, 0.3)
    if rng.random() < _WHITE_LUNG_SHARE:
        extent += rng.uniform(1, 8)
    extent += 0.4 * smooth_noise(shape, 2.5, rng) + rng.uniform(0, 1.5) * by_gravity
    if rng.random() < 0.6:
        # Pneumonia and collapse often stop at a fissure.
        extent += blurred(rng.normal(0, 1.2, count)[lobes], 0.6)
    opacity = (rng.lognormal(-0.3, 0.7) * extent).clip(0, rng.uniform(0.3, 1.8))
    grain = 0.7 + 0.5 * smooth_noise(shape, 1.5, rng)
    texture = rng.uniform(0.02, 0.15) * grain * np.minimum(3 * opacity, 1)
    return (haze + opacity).clip(0, 1), texture


def smooth_noise(shape: tuple[int, ...], cells: float, rng: np.random.Generator) -> Array:
    """Of standard deviation about 1, and changing over so many cells."""
    knots = rng.standard_normal([int(size / cells) + 2 for size in shape], np.float32)
    return 1.7 * interpolated(knots, shape)
