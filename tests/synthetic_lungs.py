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
