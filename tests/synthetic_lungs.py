"""CT-like images made from lobe masks, in which it is known where the fissures are."""

import numpy as np
from scipy import ndimage

from pneumoct.volume.anatomy import SIDE_OF_LOBE


def _field(shape, sigmas, rng):
    field = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), sigmas, truncate=3)
    return field / field.std()


def synthetic_image(lobes, spacing_mm, rng, *, contrast_hu, gap=True, missing_share=0.25):
    """Lung with noise, incomplete fissures, and vessels that avoid them if there is a `gap`."""
    shape, per_mm = lobes.shape, 1 / np.array(spacing_mm)
    lungs, sheet = SIDE_OF_LOBE[lobes], np.zeros(lobes.shape, np.float32)
    for lobe in (2, 4, 5):
        inside, lung = (
            ndimage.gaussian_filter(mask.astype(np.float32), 1.5 * per_mm)
            for mask in (lobes == lobe, lungs == SIDE_OF_LOBE[lobe])
        )
        between = (inside / (lung + 1e-3) - 0.5) / 0.3
        sheet = np.maximum(sheet, np.exp(-(between**2) * 2) * (lungs == SIDE_OF_LOBE[lobe]))
    # Two smooth fields are both near zero along winding tubes.
    vessels = np.exp(-sum(_field(shape, 5 * per_mm, rng) ** 2 for _ in range(2)) / 0.025)
    coarse = _field([size // 4 + 1 for size in shape], 4 * per_mm, rng)
    holes = np.kron(coarse < np.quantile(coarse, missing_share), np.ones((4, 4, 4), bool))
    shown = sheet * ~holes[: shape[0], : shape[1], : shape[2]]
    if gap:
        vessels *= ndimage.gaussian_filter(sheet, 1.5 * per_mm) < 0.05
    hu = np.where(lungs > 0, -860 + 500 * vessels + contrast_hu * shown, 30)
    return (hu + 25 * rng.standard_normal(shape, np.float32)).astype(np.float32)


def displaced(hu, lungs, spacing_mm, up_mm, *masks):
    """The image, lungs and `masks` with the middle of the lungs drawn up, as after a collapse.

    The apex and the diaphragm stay, so the lungs' shape hardly shows what has happened.
    """
    inside, count = lungs > 0, len(lungs)
    columns = inside.any(axis=0)

    def smooth(values):
        spread = 10 / spacing_mm[1]
        weights = ndimage.gaussian_filter(columns.astype("f4"), spread) + 1e-4
        return ndimage.gaussian_filter((values * columns).astype("f4"), spread) / weights

    base, top = smooth(inside.argmax(axis=0)), smooth(count - inside[::-1].argmax(axis=0))
    slices = np.arange(count, dtype="f4")[:, None, None]
    bulge = np.sin(np.pi * ((slices - base) / (top - base + 1)).clip(0, 1))
    shift = up_mm / spacing_mm[0] * bulge * (top - base) / (top - base)[columns].max()
    sources = (slices - shift).clip(0, count - 1.001)
    below, nearest = sources.astype(int), np.rint(sources).astype(int)
    lower, upper = (np.take_along_axis(hu, below + step, 0).astype("f4") for step in (0, 1))
    moved = [np.take_along_axis(mask, nearest, 0) for mask in (lungs, *masks)]
    return (lower + (upper - lower) * (sources - below)).astype("f4"), *moved
