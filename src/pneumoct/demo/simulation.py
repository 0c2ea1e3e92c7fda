"""Painting opacities of known extent into a real chest."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from pneumoct.io.reading import read_ct, read_mask
from pneumoct.notes import Code, Note
from pneumoct.volume.anatomy import Lobe
from pneumoct.volume.geometry import Array, Geometry, bounding_box
from pneumoct.volume.images import CTVolume

SAMPLE_CT = Path(__file__).with_name("chest.nii.gz")
SAMPLE_LOBES = Path(__file__).with_name("lobes.nii.gz")

# The share of each lobe to paint, and the share of that which is to be consolidated.
Shares = dict[Lobe, tuple[float, float]]
PAINTED: Shares = {
    Lobe.RIGHT_UPPER: (0.12, 0.0),
    Lobe.RIGHT_LOWER: (0.38, 0.3),
    Lobe.LEFT_UPPER: (0.03, 0.0),
    Lobe.LEFT_LOWER: (0.18, 0.1),
}
_CONSOLIDATED_HU = 40
_GROUND_GLASS_FILL = 0.42
_NOTE = Note(
    Code.SIMULATED,
    "The opacities were painted into a real chest without pneumonia (LIDC-IDRI-0001, Armato et "
    "al., CC BY 3.0). The scan's one nodule is real.",
)


def small_sample() -> CTVolume:
    """Every fourth slice of the bundled chest, as it is, for quick examples."""
    ct = read_ct(SAMPLE_CT)
    hu, steps_mm = ct.hu[::4], ct.geometry.steps_mm * [[4], [1], [1]]
    return CTVolume.from_array(hu, Geometry.from_steps(hu.shape, steps_mm, ct.geometry.origin_mm))


def painted_sample(shares: Shares = PAINTED) -> tuple[CTVolume, Array]:
    """The demo's scan, and the opacities that were painted into it."""
    clean = read_ct(SAMPLE_CT)
    return paint_opacities(clean, clean.aligned(read_mask(SAMPLE_LOBES)), shares)


def paint_opacities(ct: CTVolume, lobes: Array, shares: Shares = PAINTED) -> tuple[CTVolume, Array]:
    """Patches towards the back and the pleura, in which tissue takes the place of some air."""
    rng = np.random.default_rng(3)
    box = bounding_box(lobes, margin=3)
    inside, hu = lobes[box], ct.hu.copy()

    def clouds(size_mm: float) -> Array:
        noise = rng.standard_normal(inside.shape, np.float32)
        field = ndimage.gaussian_filter(noise, size_mm / np.array(ct.geometry.spacing_mm))
        return field / field.std()

    _, rows, columns = (np.linspace(-1, 1, size, dtype=np.float32) for size in inside.shape)
    liking = clouds(11) + 0.2 * clouds(3) + 1.5 * rows[:, None] + 3 * columns**2
    fill = np.zeros(inside.shape, np.float32)
    for lobe, (share, dense_share) in shares.items():
        in_lobe = inside == lobe
        edge, core = np.quantile(liking[in_lobe], (1 - share, 1 - share * dense_share))
        fill[in_lobe & (liking > edge)] = _GROUND_GLASS_FILL
        fill[in_lobe & (liking > core)] = 0.92
    lesions = np.zeros(lobes.shape, np.uint8)
    lesions[box] = fill > 0
    # Carried a voxel past the lobes, so that no dark rim is left along the pleura.
    fill = np.where(inside > 0, fill, ndimage.maximum_filter(fill, (1, 5, 5)))
    fill = ndimage.gaussian_filter(fill, (0.3, 0.9, 0.9)) * (1 + 0.12 * clouds(1.5))
    hu[box] += np.rint(fill.clip(0, 1) * np.maximum(_CONSOLIDATED_HU - hu[box], 0)).astype(np.int16)
    return replace(ct, hu=hu, notes=(_NOTE, *ct.notes)), lesions
