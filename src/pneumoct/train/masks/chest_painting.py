"""What fills the pleural cavities of the sickest patients, painted into a coarse chest."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from pneumoct.volume.geometry import Array
from pneumoct.volume.images import AIR_HU

SOLID_HU = 30
_ENHANCED_HU = 110
_MARGIN_VOXELS = 3
# As (up, back) from the hilum: the right upper, left upper, middle and lower lobes.
_COLLAPSES_TOWARDS = np.array([(1, -0.1), (0.7, -0.8), (-0.5, -1), (-1, 0.8), (-0.6, 1)])


@dataclass(eq=False)
class Chest:
    """Labels are shares of a voxel. Adding `missing_hu` makes both lungs solid."""

    hu: Array
    missing_hu: Array
    cavities: Array
    fluid: Array
    free_air: Array
    scanned: Array

    def blank(self, where: Array | tuple[slice, Array], hu: float) -> None:
        """These voxels lie outside the field of view."""
        self.hu[where] = hu
        for label in (*self.cavities, self.fluid, self.free_air):
            label[where] = 0


def smooth_field(shape: tuple[int, ...], knots: int, rng: np.random.Generator) -> Array:
    coarse = torch.from_numpy(rng.standard_normal((1, 1, knots, knots, knots), np.float32))
    return functional.interpolate(coarse, shape, mode="trilinear", align_corners=True)[0, 0].numpy()


class _Canvas:
    """The box around one cavity, with coordinates in millimetres from that cavity's centre."""

    def __init__(self, chest: Chest, side: int, voxel_mm: float, rng: np.random.Generator) -> None:
        self.rng, self.voxel_mm = rng, voxel_mm
        found = np.argwhere(chest.cavities[side] > 0.5)
        stop = np.minimum(found.max(0) + _MARGIN_VOXELS + 1, chest.hu.shape)
        box = tuple(map(slice, (found.min(0) - _MARGIN_VOXELS).clip(0), stop))
        self.hu, self.missing_hu = chest.hu[box], chest.missing_hu[box]
        self.fluid, self.free_air = chest.fluid[box], chest.free_air[box]
        self.cavity = chest.cavities[side][box]
        self.inside = self.cavity > 0.5
        near = ndimage.uniform_filter(self.cavity, 3)
        self.nearness = near / (
            near + ndimage.uniform_filter(chest.cavities[1 - side][box], 3) + 1e-4
        )
        self.up, self.back, left = (
            ((index - middle) * voxel_mm).astype(np.float32)
            for index, middle in zip(np.ogrid[box], found.mean(0), strict=True)
        )
        self.outward, self._outward_step = (left, 1) if side else (-left, -1)
        self.beyond_cavities = 1 - chest.cavities[:, *box].sum(axis=0).clip(0, 1)

    def noise(self, knots: int) -> Array:
        return smooth_field(self.hu.shape, knots, self.rng)

    def highest(self, field: Array, share: float, softness: float) -> Array:
        """The part of the cavity where `field` is highest, which fades over `softness`."""
        level = np.quantile(field[self.inside][::3], 1 - share)
        return np.clip((field - level) / softness + 0.5, 0, 1)

    def along_wall(self) -> Array:
        return 1 - ndimage.uniform_filter(self.cavity, round(25 / self.voxel_mm) | 1)

    def from_mediastinum(self) -> Array:
        """How many millimetres of cavity lie between each voxel and the midline."""
        step = self._outward_step
        return np.cumsum(self.cavity[..., ::step], axis=2)[..., ::step] * self.voxel_mm

    def place(self, odds: Array) -> Array:
        """A voxel of the cavity, as (up, back, outward)."""
        total = np.cumsum(self.inside * odds, dtype=float)
        at = np.unravel_index(total.searchsorted(self.rng.random() * total[-1]), self.hu.shape)
        axes = (self.up, self.back, self.outward)
        return np.array([axis.flat[index] for axis, index in zip(axes, at, strict=True)])

    def on_mediastinum(self, spread_mm: float) -> Array:
        """A place on the cavity's inner wall, about this far from the hilum."""
        near = np.exp(-((self.up - 18) ** 2 + (self.back + 3) ** 2) / (2 * spread_mm**2))
        return self.place(near * (self.from_mediastinum() < 1.6 * self.voxel_mm) + 1e-9)

    def offsets(self, place: Array) -> tuple[Array, Array, Array]:
        up, back, outward = place.astype(np.float32)
        return self.up - up, self.back - back, self.outward - outward

    def depth_in_ball(self, centre: Array, radius_mm: float, lumpiness: float = 0.2) -> Array:
        """Millimetres inside a lumpy ball that is drawn out along some direction."""
        stretch = np.eye(3) + self.rng.normal(0, 0.16, (3, 3))
        up, back, outward = self.offsets(centre)
        rows = stretch.astype(np.float32)
        distance = np.sqrt(sum((a * up + b * back + c * outward) ** 2 for a, b, c in rows))
        return radius_mm * (1 + self.rng.uniform(0.2, 1.3) * lumpiness * self.noise(11)) - distance

    def within(self, depth_mm: Array) -> Array:
        return np.clip(depth_mm / self.voxel_mm + 0.5, 0, 1)

    def fill(self, share: Array | float, hu: Array | float) -> None:
        """Replace a share of the air by tissue. Fluid and free air stay as they are."""
        lung = (self.cavity - self.fluid - self.free_air).clip(0)
        share = share * self.nearness * (1 - self.free_air) * (1 - self.fluid)
        self.hu += share * (self.missing_hu + lung * (hu - SOLID_HU))
        self.missing_hu *= 1 - share

    def tissue_hu(self) -> Array:
        """Consolidation, which contrast may enhance."""
        mean = self.rng.uniform(24, 60) if self.rng.random() < 0.8 else self.rng.uniform(60, 120)
        return mean + self.rng.uniform(0, 10) * self.noise(14)


def _solid(canvas: _Canvas) -> None:
    canvas.fill(_without_bronchi(canvas), canvas.tissue_hu())


def _nearly_solid(canvas: _Canvas) -> None:
    """As in respiratory distress: airless at the back, with ground glass in front."""
    rng = canvas.rng
    field = canvas.back - rng.uniform(0, 0.5) * canvas.up + rng.uniform(5, 35) * canvas.noise(7)
    dense = canvas.highest(field, rng.uniform(0.2, 0.9), rng.uniform(15, 120))
    haze = np.clip(rng.uniform(0.15, 0.85) + rng.uniform(0, 0.15) * canvas.noise(18), 0, 1)
    canvas.fill(np.maximum(dense, haze), canvas.tissue_hu())


def _lobar(canvas: _Canvas) -> None:
    rng = canvas.rng
    up, back, outward = rng.normal((-0.2, 0.2, 0), (1, 1, 0.4))
    field = (up * canvas.up + back * canvas.back + outward * canvas.outward) / np.hypot(up, back)
    lobe = canvas.highest(field + 15 * canvas.noise(4), rng.uniform(0.1, 0.7), rng.uniform(5, 20))
    canvas.fill(lobe, canvas.tissue_hu())


def _tumour_hu(canvas: _Canvas, depth_mm: Array) -> Array:
    """A large tumour is often necrotic, and so darker, at its core."""
    necrosis = canvas.rng.uniform(0, 35) * (canvas.rng.random() < 0.4)
    return np.maximum(canvas.tissue_hu() - necrosis * np.clip((depth_mm - 8) / 10, 0, 1), 12)


def _masses(canvas: _Canvas) -> None:
    """Within the lung, or on the chest wall or the diaphragm."""
    for _ in range(canvas.rng.integers(1, 4)):
        radius_mm = 9 + 48 * canvas.rng.random() ** 2
        depth = canvas.depth_in_ball(canvas.place(0.2 + canvas.along_wall()), radius_mm)
        canvas.fill(canvas.within(depth), _tumour_hu(canvas, depth))


def _central_mass(canvas: _Canvas) -> None:
    """A tumour that grows out of the hilum or the mediastinum, and may block a bronchus."""
    rng = canvas.rng
    root = canvas.on_mediastinum(22 if rng.random() < 0.65 else 60)
    radius_mm = 14 + 36 * rng.random() ** 2
    heading = rng.normal((0, 0.15, 0.9), (0.65, 0.65, 0.25))
    heading = (heading / np.linalg.norm(heading)).astype(np.float32)
    depth = canvas.depth_in_ball(root + heading * radius_mm * rng.uniform(0, 0.8), radius_mm)
    for _ in range(rng.integers(3)):
        lump = root + heading * radius_mm * rng.uniform(0.8, 1.8) + rng.normal(0, 7, 3)
        depth = np.maximum(depth, canvas.depth_in_ball(lump, radius_mm * rng.uniform(0.4, 0.9)))
    tumour, tumour_hu = canvas.within(depth), _tumour_hu(canvas, depth)
    canvas.fill(tumour, tumour_hu)
    if rng.random() < 0.75:
        # It invades the fat and the bronchi that would show where the mediastinum begins.
        invaded = tumour * canvas.beyond_cavities**2 * rng.uniform(0.6, 1)
        canvas.hu += invaded * (np.minimum(tumour_hu, 55) - canvas.hu).clip(0)
        # What it has taken of the hilum's notch is tumour too, but for enhanced vessels.
        notch = np.clip((0.8 - canvas.along_wall()) / 0.1, 0, 1) * (canvas.hu < _ENHANCED_HU)
        canvas.cavity += tumour * notch * canvas.beyond_cavities * canvas.nearness
    if rng.random() < 0.45:
        _wedge(canvas, root, heading)


def _wedge(canvas: _Canvas, root: Array, heading: Array) -> None:
    """The collapse behind a blocked bronchus. It is flattened against a fissure."""
    rng = canvas.rng
    flat = np.cross(heading, rng.normal(size=3))
    flat /= np.linalg.norm(flat)
    along, thin, wide = (
        sum(float(part) * offset for part, offset in zip(axis, canvas.offsets(root), strict=True))
        for axis in (heading, flat, np.cross(heading, flat))
    )
    across = np.hypot(thin * rng.uniform(1, 2.5), wide)
    depth = rng.uniform(4, 16) + rng.uniform(0.2, 1.1) * along - across + 4 * canvas.noise(6)
    depth = np.minimum(depth, rng.uniform(50, 220) - along)
    canvas.fill(canvas.within(depth) * _without_bronchi(canvas), canvas.tissue_hu())


def _collapsed_lobe(canvas: _Canvas) -> None:
    """A lobe that has shrunk against the mediastinum, and tapers towards the hilum."""
    rng = canvas.rng
    towards = _COLLAPSES_TOWARDS[rng.integers(len(_COLLAPSES_TOWARDS))] + rng.normal(0, 0.25, 2)
    up, back = (towards / np.linalg.norm(towards)).astype(np.float32)
    along = up * (canvas.up - 15) + back * canvas.back
    across = np.abs(back * (canvas.up - 15) - up * canvas.back)
    fan = np.clip((rng.uniform(15, 40) + rng.uniform(0.3, 1.2) * along - across) / 30, 0, 1)
    thickness = fan * (rng.uniform(8, 28) + rng.uniform(0, 0.4) * along.clip(0, 110))
    inward = ndimage.uniform_filter(canvas.from_mediastinum(), (3, 3, 1))
    lobe = canvas.within(thickness * (1 + 0.15 * canvas.noise(6)) - inward) * (4 * fan).clip(0, 1)
    canvas.fill(lobe * _without_bronchi(canvas), canvas.tissue_hu())


def _without_bronchi(canvas: _Canvas) -> Array:
    """1, but for the air bronchograms that solid lung may have."""
    air = np.clip(canvas.noise(24) - canvas.rng.uniform(0.6, 3), 0, 0.5)
    return 1 - air * canvas.cavity**3


def _ground_glass(canvas: _Canvas) -> None:
    rng = canvas.rng
    canvas.fill(np.clip(rng.uniform(0.1, 0.6) + rng.uniform(0, 0.2) * canvas.noise(10), 0, 1), 30)


def _empty(canvas: _Canvas, share: Array, hu: float) -> None:
    change = share * canvas.nearness * (canvas.missing_hu + canvas.cavity * (hu - SOLID_HU))
    canvas.hu += change
    canvas.missing_hu -= change


def _emphysema(canvas: _Canvas) -> None:
    rng = canvas.rng
    holes = np.clip(canvas.noise(12) + rng.uniform(-0.3, 0.8) + canvas.up / 150, 0, 0.85)
    _empty(canvas, holes * (canvas.fluid == 0), rng.uniform(-1000, -960))


def _bullae(canvas: _Canvas) -> None:
    """They are as dark as free air, and are lung. Unlike free air, they bulge into the rest."""
    rng = canvas.rng
    for _ in range(rng.integers(1, 4)):
        centre = canvas.place(0.02 + canvas.along_wall() ** 2)
        depth = canvas.depth_in_ball(centre, rng.uniform(14, 62), lumpiness=0.08)
        canvas.fill(np.exp(-((depth / 4) ** 2)) * rng.uniform(0, 0.12), 30)
        share = canvas.within(depth) * (canvas.fluid == 0)
        _empty(canvas, share, rng.uniform(-1005, -965))


def _pour(canvas: _Canvas, share: float) -> None:
    """Fluid sinks to the back and the base, and climbs the wall."""
    rng = canvas.rng
    down = canvas.back if rng.random() < 0.9 else rng.normal(0, 1) * canvas.outward - canvas.back
    field = down - rng.uniform(0, 0.5) * canvas.up + rng.uniform(-0.1, 0.4) * canvas.outward
    field = field + rng.uniform(0, 130) * canvas.along_wall() + rng.uniform(0, 12) * canvas.noise(4)
    fluid = canvas.highest(field, share, 1.5 * canvas.voxel_mm) if share < 1 else 1.0
    before = canvas.fluid.copy()
    canvas.fill(fluid, rng.uniform(-4, 18))
    canvas.fluid[...] = np.maximum(before, fluid * canvas.cavity)
    if share > 0.1 and rng.random() < 0.55:
        # The lung beside it collapses.
        collapsed = min(share + rng.uniform(0.03, 0.2), 1)
        canvas.fill(
            canvas.highest(field + 15 * canvas.noise(6), collapsed, 10), canvas.tissue_hu() + 15
        )


def _effusion(canvas: _Canvas) -> None:
    _pour(canvas, 0.02 + 0.8 * canvas.rng.random() ** 2)


def _pneumonectomy(canvas: _Canvas) -> None:
    _pour(canvas, 1.0)


def _pneumothorax(canvas: _Canvas) -> None:
    """Air rises to the front and parts the lung from the wall, but never from its root."""
    rng = canvas.rng
    share = 0.04 + 0.7 * rng.random() ** 1.6
    from_root = np.sqrt(
        (canvas.up * 0.75) ** 2 + (canvas.back - 15) ** 2 + (1.2 * (canvas.outward + 40)) ** 2
    )
    field = rng.uniform(0.2, 1) * from_root - rng.uniform(0, 1) * canvas.back + 5 * canvas.noise(4)
    field = field + rng.normal(0, 0.2) * canvas.up + rng.uniform(10, 100) * canvas.along_wall()
    air = canvas.highest(field, share, 1.5 * canvas.voxel_mm) * (1 - canvas.fluid)
    canvas.fill((1 - air) * min(rng.uniform(0.05, 0.22) * share / (1 - share), 1), 40)
    _empty(canvas, air, AIR_HU + rng.uniform(-8, 15))
    canvas.free_air[...] = air * canvas.cavity


def _unfolded_aorta(canvas: _Canvas) -> None:
    """With age the aorta grows long and wide, and swings out into the left lung. It is no mass."""
    rng, radius_mm, arch_mm = canvas.rng, canvas.rng.uniform(14, 22), canvas.rng.uniform(28, 48)
    up, back, outward = np.broadcast_arrays(canvas.up, canvas.back, canvas.outward)
    behind, top = rng.uniform(20, 58), up[canvas.inside].max() - radius_mm - rng.uniform(5, 45)
    wall = canvas.inside & (canvas.from_mediastinum() < 1.6 * canvas.voxel_mm)
    wall &= (np.abs(back - behind) < 10) & (up > -30) & (up < top)
    heart = canvas.hu[(canvas.beyond_cavities > 0.9) & (back < 0) & (up < 20) & (outward < 0)]
    if not wall.any() or not (heart > 0).any():
        return
    beside = np.median(outward[wall]) + radius_mm * rng.uniform(-0.5, 0.7)
    down, angles = np.arange(0, 200, 10), np.linspace(0.2, 2.4, 9)
    swing = np.sin(down / rng.uniform(35, 70)) * rng.normal(0, (8, 8))[:, None] - 3e-4 * down**2
    descending = np.stack([top - arch_mm - down, behind + swing[0], beside + swing[1]])
    turned = 1 - np.cos(angles)
    arch = np.stack(
        [
            top - arch_mm * (1 - np.sin(angles)),
            behind - arch_mm * turned,
            beside - rng.uniform(5, 18) * turned**2,
        ]
    )
    squares = (
        sum(part**2 for part in canvas.offsets(at)) for at in np.hstack([descending, arch]).T
    )
    aorta = canvas.within(radius_mm - np.sqrt(reduce(np.minimum, squares))) * canvas.nearness
    canvas.hu += aorta * (np.percentile(heart[heart > 0], 65) - canvas.hu).clip(0)
    for plane in (canvas.missing_hu, canvas.cavity, canvas.fluid):
        plane *= 1 - aorta


def _bowel_gas(chest: Chest, voxel_mm: float, rng: np.random.Generator) -> None:
    """Pockets just under the diaphragm, which are neither lung nor pneumothorax."""
    cavity = chest.cavities[int(rng.random() < 0.8)] > 0.5
    if not len(columns := np.argwhere(cavity.sum(axis=0) > 6)):
        return
    belly = np.cumsum(cavity, axis=0) == 0
    belly &= (ndimage.maximum_filter(chest.cavities.max(axis=0), 3) < 0.3) & (chest.hu > -300)
    belly &= cavity.any(axis=0)
    axes = np.ogrid[tuple(map(slice, cavity.shape))]
    for row, column in columns[rng.integers(len(columns), size=rng.integers(1, 5))]:
        radii = rng.uniform(10, 32) * np.exp(rng.normal(0, 0.25, 3)) / voxel_mm
        centre = (cavity[:, row, column].argmax() - radii[0] * rng.uniform(0.5, 1.6), row, column)
        reach = np.sqrt(
            sum(((a - c) / r) ** 2 for a, c, r in zip(axes, centre, radii, strict=True))
        )
        gas = np.clip((1 - reach) * radii.mean(), 0, 1) * belly * min(1, rng.uniform(0.5, 2))
        chest.hu += gas * (AIR_HU - chest.hu)


Painter = Callable[[_Canvas], None]


@dataclass(frozen=True)
class Disease:
    """How often it is drawn, what it paints on its side and on the other, and the volume lost."""

    odds: float
    ipsilateral: tuple[Painter, ...] = ()
    contralateral: tuple[Painter, ...] = ()
    shrinking: tuple[float, float] = (0.0, 0.0)


_DISEASES = (
    Disease(10),
    Disease(3, shrinking=(0.1, 0.8)),
    Disease(8, (_solid,), shrinking=(-0.08, 0.15)),
    Disease(3, (_solid,), shrinking=(0.2, 0.9)),
    Disease(3, (_solid,), (_nearly_solid,)),
    Disease(9, (_nearly_solid,), (_nearly_solid,)),
    Disease(4, (_lobar,), shrinking=(0, 0.3)),
    Disease(3, (_lobar,), (_lobar,)),
    Disease(5, (_masses,), (_masses,)),
    Disease(13, (_central_mass,), shrinking=(0, 0.3)),
    Disease(3, (_central_mass,), (_masses,)),
    Disease(3, (_emphysema, _central_mass), (_bullae,)),
    Disease(3, (_central_mass, _effusion)),
    Disease(8, (_collapsed_lobe,), shrinking=(0.05, 0.6)),
    Disease(2, (_central_mass, _collapsed_lobe), shrinking=(0.1, 0.6)),
    Disease(2, (_ground_glass,), (_ground_glass,)),
    Disease(4, (_emphysema, _bullae), (_emphysema,)),
    Disease(5, (_bullae,), (_bullae,)),
    Disease(7, (_effusion,), shrinking=(-0.15, 0.1)),
    Disease(3, (_effusion,), (_effusion,)),
    Disease(3, (_effusion, _nearly_solid), (_effusion, _nearly_solid)),
    Disease(3, (_pneumonectomy,), shrinking=(0.5, 1.6)),
    Disease(8, (_pneumothorax,), shrinking=(-0.15, 0.05)),
    Disease(2, (_ground_glass, _pneumothorax), (_nearly_solid,)),
    Disease(1, (_effusion, _pneumothorax)),
)
_FEWEST_CAVITY_VOXELS = 100
_BOWEL_GAS_SHARE, _UNFOLDED_AORTA_SHARE = 0.3, 0.35


def draw_disease(rng: np.random.Generator) -> Disease:
    odds = np.array([disease.odds for disease in _DISEASES])
    return _DISEASES[rng.choice(len(odds), p=odds / odds.sum())]


def paint(
    chest: Chest, disease: Disease, side: int, voxel_mm: float, rng: np.random.Generator
) -> None:
    if rng.random() < _BOWEL_GAS_SHARE:
        _bowel_gas(chest, voxel_mm, rng)
    aorta = (_unfolded_aorta,) if rng.random() < _UNFOLDED_AORTA_SHARE else ()
    for index, painters in (
        (1, aorta),
        (side, disease.ipsilateral),
        (1 - side, disease.contralateral),
    ):
        if painters and np.count_nonzero(chest.cavities[index] > 0.5) > _FEWEST_CAVITY_VOXELS:
            canvas = _Canvas(chest, index, voxel_mm, rng)
            for painter in painters:
                painter(canvas)
