"""Whole chests on the coarse grid, bent, painted and cut as sicker patients' scans would be."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch.nn import functional

from pneumoct.segment.chest_grid import POSE_STRIDE, VOXEL_MM, coarse_shape, windowed
from pneumoct.segment.pose import POSE_VOXELS
from pneumoct.segment.working_grid import WorkingGrid
from pneumoct.train.masks import chest_painting
from pneumoct.train.masks.chest_painting import SOLID_HU, Chest, smooth_field
from pneumoct.train.masks.sampling import by_weight
from pneumoct.volume.anatomy import Side
from pneumoct.volume.geometry import Array, Geometry, bounding_box
from pneumoct.volume.images import AIR_HU
from pneumoct.volume.resample import average_slices, resized

CROP = (64, 56, 72)
POSE_CROP = (POSE_VOXELS,) * 3
# Sampling a finer grid blurs about as much as averaging onto the coarse one does.
_STORED_MM = 3.3
# Beside the lungs, anything darker than fat is partly air.
_RIM_BELOW_HU = -110
# Positions are bent on a lattice of this many knots a side, and interpolated.
_KNOTS = 13
_ONE_LUNG_SHARE, _ONE_LUNG_POSE_SHARE = 0.05, 0.3
# Tissue around the hila counts this much more in the loss, painted or not: a mass is small
# beside the lungs, and must be told from the vessels that lie there.
_HILAR_WEIGHT, _HILAR_REACH_MM = 5, np.array((75, 60, 80), np.float32)
# So does solid lung, the more the less of it there is: to miss it would lower the score.
_MASS_WEIGHT, _WEIGHT_OF_ALL_MASSES = 10, 4000


@dataclass(frozen=True, eq=False)
class ChestExample:
    """`planes` are HU above air, the HU that would fill the lungs, each cavity, and the fluid."""

    planes: torch.Tensor
    centres: Array
    weight: float

    @classmethod
    def from_scan(
        cls, hu: Array, geometry: Geometry, cavities: Array, fluid: Array, weight: float
    ) -> ChestExample:
        grid = WorkingGrid.around_body(hu, geometry)
        inside = cavities > 0
        rim = ndimage.binary_dilation(inside, np.ones((3, 5, 5))) & (hu < _RIM_BELOW_HU)
        missing = np.where(inside | rim, np.maximum(SOLID_HU - hu, -40), 0)
        sources = (hu - AIR_HU, missing, cavities == Side.RIGHT, cavities == Side.LEFT, fluid)
        shape = coarse_shape(grid, _STORED_MM)
        planes = np.stack([resized(grid.from_source(source), shape) for source in sources])
        planes[2:] = planes[2:].clip(0, 1)
        whole = ndimage.center_of_mass(planes[2] + planes[3])
        centres = [ndimage.center_of_mass(side) if side.any() else whole for side in planes[2:4]]
        return cls(torch.from_numpy(planes), np.array(centres) * _STORED_MM, weight)

    def sampled(self, positions_mm: Array) -> Chest:
        """The scan at positions whose last axis is (slice, row, column)."""
        extent_mm = np.multiply(self.planes.shape[1:], _STORED_MM, dtype=np.float32)
        unit = positions_mm * (2 / extent_mm) - 1
        # The scan's last slice is sampled whole, where the sides fade into air.
        scanned = np.abs(unit[..., 0]) < 1
        edge = 1 - 1 / self.planes.shape[1]
        unit[..., 0] = unit[..., 0].clip(-edge, edge)
        grid = torch.from_numpy(np.ascontiguousarray(unit[None, ..., ::-1]))
        hu, missing, *sides, fluid = functional.grid_sample(
            self.planes[None], grid, align_corners=False
        )[0].numpy()
        return Chest(hu + AIR_HU, missing, np.stack(sides), fluid, np.zeros_like(fluid), scanned)


def draw_chests(
    examples: list[ChestExample], size: int, rng: np.random.Generator
) -> tuple[Array, ...]:
    """Upright chests, their four targets, and each voxel's weight, which is 0 beyond the scan."""
    inputs, targets, weights = [], [], []
    for example in by_weight(examples, size, rng):
        turn = Rotation.from_euler("xyz", rng.normal(0, (10, 4, 5)), True)
        chest, from_centre_mm = _sick_chest(example, CROP, VOXEL_MM, turn, _ONE_LUNG_SHARE, rng)
        target = np.stack([*chest.cavities, chest.fluid, chest.free_air]) * chest.scanned
        image = windowed(chest.hu) * chest.scanned
        reach = from_centre_mm / _HILAR_REACH_MM
        hilar = np.exp(-np.einsum("...i,...i", reach, reach) / 2) * (chest.hu > _RIM_BELOW_HU)
        solid = (target[:2].sum(axis=0) > 0.6) & (chest.hu > _RIM_BELOW_HU)
        mass_weight = min(_MASS_WEIGHT, _WEIGHT_OF_ALL_MASSES / max(int(solid.sum()), 1))
        weight = (chest.scanned * (1 + _HILAR_WEIGHT * hilar + np.float32(mass_weight) * solid))[
            None
        ]
        if rng.random() < 0.5:
            image, target, weight = (a[..., ::-1] for a in (image, target[[1, 0, 2, 3]], weight))
        inputs.append(image)
        targets.append(target.clip(0, 1))
        weights.append(weight)
    return np.stack(inputs), np.stack(targets), np.stack(weights)


def draw_poses(
    examples: list[ChestExample], size: int, rng: np.random.Generator
) -> tuple[Array, ...]:
    """Chests in any pose, and the directions of their heads and backs."""
    inputs, directions = [], []
    voxel_mm = VOXEL_MM * POSE_STRIDE
    for example in by_weight(examples, size // 4, rng):
        # Most patients lie straight, and the edges of a cropped scan run with its axes.
        roll = rng.uniform(-45, 45) if rng.random() < 0.7 else rng.normal(0, 5)
        turn = Rotation.from_euler("xyz", (roll, *rng.normal(0, 4, 2)), True)
        chest = _sick_chest(example, POSE_CROP, voxel_mm, turn, _ONE_LUNG_POSE_SHARE, rng)[0]
        image = windowed(chest.hu) * chest.scanned
        # Painting is the slow part, so each chest is shown in several axis orders.
        for _ in range(4):
            order = [0, *rng.permutation((1, 2))] if rng.random() < 0.8 else rng.permutation(3)
            signs = rng.choice((-1, 1), 3)
            swapped = image.transpose(0, *np.add(order, 1))
            inputs.append(swapped[:, :: signs[0], :: signs[1], :: signs[2]])
            directions.append((turn.as_matrix()[:2, order] * signs).ravel())
    return np.stack(inputs), np.array(directions, np.float32)


def _sick_chest(
    example: ChestExample,
    shape: tuple[int, ...],
    voxel_mm: float,
    turn: Rotation,
    one_lung_share: float,
    rng: np.random.Generator,
) -> tuple[Chest, Array]:
    """With it comes each voxel's position from the middle of the lungs."""
    side, disease = int(rng.integers(2)), chest_painting.draw_disease(rng)
    middle = example.centres.mean(axis=0)
    scales = np.exp(rng.uniform(-0.12, 0.14) + rng.uniform(-0.11, 0.11, 3) * (1.8, 1, 1))
    centre = middle + rng.normal(0, (20, 12, 12))
    if one_lung := rng.random() < one_lung_share:
        # The working grid enlarges so narrow a scan.
        kept = int(rng.integers(2))
        centre, scales = example.centres[kept] + rng.normal(0, 8, 3), scales * rng.uniform(0.65, 1)
    elif rng.random() < 0.08:
        # The neck, the abdomen and the pelvis hold no cavity, and must be seen too.
        centre[0] = rng.uniform(0, example.planes.shape[1] * _STORED_MM)
    lattice = np.moveaxis(np.indices((_KNOTS,) * 3), 0, -1) / (_KNOTS - 1) - 0.5
    knots = lattice * np.subtract(shape, 1) * voxel_mm @ (turn.as_matrix().T * scales) + centre
    for axis in range(3):
        knots[..., axis] += rng.uniform(2, 9) * smooth_field((_KNOTS,) * 3, 5, rng)
    # A lung that loses volume draws the mediastinum and the diaphragm towards its back wall.
    back_wall = example.centres[side] + (25, 35, 45 if side else -45)
    _shrink(knots, back_wall, 105, rng.uniform(*disease.shrinking))
    if rng.random() < 0.35:
        # A large heart, a wide aorta or a full hilum bulges into the lung, and is no mass.
        bulge = middle + rng.normal((0, -15, 0), (35, 28, 25))
        _shrink(knots, bulge, rng.uniform(28, 55), -rng.uniform(0.15, 0.5))
    channels = torch.from_numpy(knots.astype(np.float32)[None]).permute(0, 4, 1, 2, 3)
    field = functional.interpolate(channels, shape, mode="trilinear", align_corners=True)
    positions = field[0].permute(1, 2, 3, 0).numpy()
    chest = example.sampled(positions)
    chest_painting.paint(chest, disease, side, voxel_mm, rng)
    if one_lung:
        _crop_to_lung(chest, kept, voxel_mm, rng)
    _rescan(chest, voxel_mm, rng)
    return chest, positions - middle.astype(np.float32)


def _shrink(positions_mm: Array, centre_mm: Array, reach_mm: float, amount: float) -> None:
    away = positions_mm - centre_mm
    positions_mm += amount * away * np.exp(-(away**2).sum(-1, keepdims=True) / (2 * reach_mm**2))


def _crop_to_lung(chest: Chest, side: int, voxel_mm: float, rng: np.random.Generator) -> None:
    if not (cavity := chest.cavities[side] > 0.5).any():
        return
    outside = np.ones(cavity.shape[1:], bool)
    rows, columns = bounding_box(cavity, margin=round(rng.uniform(0, 32) / voxel_mm))[1:]
    outside[rows if rng.random() < 0.6 else np.s_[:], columns] = False
    chest.blank(np.s_[:, outside], AIR_HU)


def _rescan(chest: Chest, voxel_mm: float, rng: np.random.Generator) -> None:
    """Another range, field of view, slice thickness, contrast, dose and calibration."""
    count, shape = len(chest.hu), chest.hu.shape
    if rng.random() < 0.15:
        chest.scanned[: int(rng.uniform(0, 0.45) * count)] = False
    if rng.random() < 0.15:
        chest.scanned[count - int(rng.uniform(0, 0.4) * count) :] = False
    up, back, left = (
        ((index - size / 2) * voxel_mm + rng.normal(0, 8)).astype(np.float32)
        for index, size in zip(np.ogrid[tuple(map(slice, shape))], shape, strict=True)
    )
    if rng.random() < 0.15:
        outside = np.hypot(back, left)[0] > rng.uniform(135, 175)
        chest.blank(np.s_[:, outside], AIR_HU if rng.random() < 0.85 else 0)
    if rng.random() < 0.06:
        # Registration leaves slanting margins, and most tools fill them with 0.
        for axis, least_mm in ((up, 110), (back, 105), (left, 145)):
            slanted = rng.choice((-1, 1)) * axis + rng.normal(0, 0.06) * (up + back + left)
            chest.blank(slanted > least_mm + rng.uniform(0, 50), 0)
    hu = chest.hu
    if rng.random() < 0.35:
        slices = round(count * voxel_mm / max(rng.uniform(5.2, 8), voxel_mm))
        hu = average_slices(average_slices(hu, slices), count)
    if rng.random() < 0.3:
        hu += rng.uniform(-0.5, 0.5) * (hu - 70).clip(0)
    hu += rng.standard_normal(hu.shape, np.float32) * rng.uniform(0, 10)
    hu = hu * np.float32(rng.normal(1, 0.012)) + np.float32(rng.normal(0, 7))
    chest.hu = np.minimum(hu, rng.uniform(140, 250)) if rng.random() < 0.1 else hu
