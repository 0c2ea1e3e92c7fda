"""Random changes of pose, disease and scanner that a slice network must see through."""

from dataclasses import dataclass

import cv2
import numpy as np

from pneumoct.volume.geometry import Array

CROP_PIXELS = 160
LUNG, LESION, LUNG_KNOWN, LESION_KNOWN = range(4)

_AIR_HU = -1000.0
_RIM = np.ones((5, 5), np.uint8)


@dataclass(frozen=True)
class Crop:
    """Channels last: three slices of HU, four label planes, and the lung in all three slices."""

    hu: Array
    labels: Array
    lungs: Array | None


def augmented_crop(whole: Crop, rng: np.random.Generator, *, airless: bool = False) -> Crop:
    """With `airless`, a good part of the crops get a lobe that holds no air at all."""
    crop = _posed(whole, rng)
    area = 0 if crop.lungs is None else crop.labels[..., LUNG].sum()
    if crop.lungs is not None and airless and area > 500 and rng.random() < 0.25:
        _paint_airless_lobe(crop, crop.lungs, rng)
    elif crop.lungs is not None and area > 900:
        disease = rng.random()
        if disease < 0.14:
            _paint_opacity(crop, crop.lungs, rng)
        elif disease < 0.18:
            _paint_effusion(crop, crop.lungs, rng)
        elif disease < 0.36:
            _paint_expiration(crop, crop.lungs, rng)
    return Crop(_rescanned(crop.hu, rng), crop.labels, crop.lungs)


def _posed(whole: Crop, rng: np.random.Generator) -> Crop:
    rows, columns = whole.hu.shape[:2]
    centre = np.array([columns * rng.uniform(0.27, 0.73), rows * rng.uniform(0.4, 0.62)])
    angle = np.radians(rng.normal(0, 9) + (180 if rng.random() < 0.04 else 0))
    scales = np.exp(rng.uniform(-0.24, 0.22) + rng.uniform(-0.08, 0.08, 2))
    scales[0] *= rng.choice((-1, 1))
    linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * scales
    matrix = np.column_stack([linear, centre - linear @ np.full(2, CROP_PIXELS / 2)])

    def warp(image: Array, method: int, border: tuple[float, ...]) -> Array:
        flags = method | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(image, matrix, (CROP_PIXELS,) * 2, flags=flags, borderValue=border)

    return Crop(
        warp(whole.hu, cv2.INTER_CUBIC, (_AIR_HU,) * 3),
        warp(whole.labels, cv2.INTER_LINEAR, (0, 0, 1, 1)),
        None if whole.lungs is None else warp(whole.lungs, cv2.INTER_LINEAR, (0, 0, 0)),
    )


def _smooth_noise(cells: int, rng: np.random.Generator, *, drift: float = 0.25) -> Array:
    """A smooth field for each of three slices, which differ by `drift`."""
    base, change = rng.standard_normal((2, cells, cells, 1), np.float32)
    coarse = base + drift * change * np.arange(-1, 2, dtype=np.float32)
    return cv2.resize(coarse, (CROP_PIXELS,) * 2, interpolation=cv2.INTER_CUBIC)


def _fill(crop: Crop, share: Array, tissue_hu: float, rng: np.random.Generator) -> None:
    """Replace a share of the air by tissue, keeping the noise that mixing would flatten."""
    airless = np.clip((tissue_hu - crop.hu) / 300, 0, 1)
    noise = rng.standard_normal(crop.hu.shape, np.float32) * rng.uniform(5, 25)
    crop.hu[...] += share * (np.maximum(tissue_hu - crop.hu, 0) + noise * airless)


def _paint_opacity(crop: Crop, lungs: Array, rng: np.random.Generator) -> None:
    """Patches, or a whole lobe's worth: real data has too little airless lung."""
    lobar = rng.random() < 0.55
    field = _smooth_noise(3 if lobar else int(rng.integers(5, 11)), rng)
    if not lobar or rng.random() < 0.5:
        field += 0.2 * _smooth_noise(24, rng, drift=0.6)
    inside = crop.labels[..., LUNG] > 0.5
    level = np.quantile(
        field[..., 1][inside], rng.uniform(0.35, 0.8) if lobar else rng.uniform(0.7, 0.97)
    )
    extent = np.clip((field - level) * rng.uniform(5, 25) + 0.5, 0, 1).astype(np.float32)
    density = (
        rng.uniform(0.85, 1.15)
        if rng.random() < (0.75 if lobar else 0.3)
        else rng.uniform(0.25, 0.8)
    )
    texture = density + rng.uniform(0, 0.1) * _smooth_noise(40, rng, drift=0.7)
    if density > 0.7 and rng.random() < 0.75:
        bronchograms = _smooth_noise(48, rng, drift=0.6) - rng.uniform(1.5, 2.3)
        texture -= np.clip(2 * bronchograms, 0, 0.9)
    _paint_lesion(crop, lungs, extent, texture.clip(0, 1), rng)


def _paint_airless_lobe(crop: Crop, lungs: Array, rng: np.random.Generator) -> None:
    """One lung's whole section, or the part of it on one side of a fissure."""
    count, pieces, boxes, centres = cv2.connectedComponentsWithStats(
        cv2.erode((lungs[..., 1] > 0.5).astype(np.uint8), _RIM)
    )
    if count < 2:
        return
    areas = boxes[1:, cv2.CC_STAT_AREA]
    chosen = 1 + rng.choice(len(areas), p=areas / areas.sum())
    to_own, to_other = (
        cv2.distanceTransform((~near).astype(np.uint8), cv2.DIST_L2, 3)
        for near in (pieces == chosen, (pieces > 0) & (pieces != chosen))
    )
    extent = np.repeat((to_own < np.minimum(to_other, 14))[..., None], 3, axis=2).astype(np.float32)
    if rng.random() < 0.6:
        rows, columns = np.indices(pieces.shape, np.float32) - centres[chosen][::-1, None, None]
        across = rng.choice((-1, 1)) * (rows + rng.normal(0, 0.4) * columns) + rng.normal(8, 16)
        extent *= np.clip(across[..., None] + 4 * _smooth_noise(3, rng, drift=0.7), 0, 1)
    bronchograms = _smooth_noise(48, rng, drift=0.6) - rng.uniform(1.9, 4)
    _paint_lesion(crop, lungs, extent, 1 - np.clip(2 * bronchograms, 0, 0.9), rng)


def _paint_lesion(
    crop: Crop, lungs: Array, extent: Array, density: Array, rng: np.random.Generator
) -> None:
    # Paint past the mask's edge, or a dark rim would give the pleura away.
    _fill(crop, extent * density * cv2.dilate(lungs, _RIM), rng.uniform(25, 65), rng)
    painted = extent[..., 1] * crop.labels[..., LUNG]
    crop.labels[..., LESION] = np.maximum(crop.labels[..., LESION], painted)
    crop.labels[..., LESION_KNOWN] = np.maximum(crop.labels[..., LESION_KNOWN], painted > 0.5)


def _paint_effusion(crop: Crop, lungs: Array, rng: np.random.Generator) -> None:
    """A crescent of fluid behind the lung, which is neither lung nor lesion."""
    depth = int(rng.integers(5, 20))
    hull = cv2.morphologyEx(lungs, cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8))
    lifted = cv2.GaussianBlur(np.pad(hull[depth:], ((0, depth), (0, 0), (0, 0))), (0, 0), 3)
    rows = np.arange(CROP_PIXELS)[:, None, None]
    back = np.flatnonzero(crop.labels[..., LUNG].max(axis=1) > 0.5)[-1]
    lifted += np.clip((back - 1.5 * depth - 8 - rows) / 25, 0, 1).astype(np.float32)
    fluid = np.clip((0.5 - lifted) * 8 + 0.5, 0, 1)
    _fill(crop, fluid * cv2.dilate(lungs, _RIM), rng.uniform(-5, 18), rng)
    crop.labels[..., :LUNG_KNOWN] *= 1 - fluid[..., 1:2]


def _paint_expiration(crop: Crop, lungs: Array, rng: np.random.Generator) -> None:
    """Healthy lung is denser on breathing out, and most at the back."""
    towards_back = np.linspace(0, 1, CROP_PIXELS, dtype=np.float32)[:, None, None]
    share = rng.uniform(-0.05, 0.1) + rng.uniform(0, 0.13) * towards_back**2
    crop.hu[...] += lungs * share * np.maximum(-crop.hu, 0)


def _rescanned(hu: Array, rng: np.random.Generator) -> Array:
    """Another slice thickness, kernel, dose and calibration."""
    if rng.random() < 0.25:
        hu = hu.copy()
        hu[..., 1] += rng.uniform(0, 0.2) * (hu[..., 0] + hu[..., 2] - 2 * hu[..., 1])
    if rng.random() < 0.4:
        hu = hu + rng.standard_normal(hu.shape, np.float32) * rng.uniform(5, 50)
    if rng.random() < 0.65:
        hu = hu + rng.uniform(-0.8, 1.0) * (
            hu - cv2.GaussianBlur(hu, (0, 0), rng.uniform(0.6, 1.1))
        )
    hu = hu * rng.normal(1, 0.025) + rng.normal(0, 15)
    # Scans that were stored as windowed pictures are clipped near 150 HU.
    return np.minimum(hu, rng.uniform(130, 250)) if rng.random() < 0.25 else hu
