"""Seeded volumes that are awkward for texture features. PyRadiomics' environment runs this too."""

import numpy as np

KINDS = ("noise", "blocks", "flat", "one_slice", "one_row", "empty_levels", "sparse", "fractional")
CASES = [(kind, seed) for kind in KINDS for seed in (0, 1)]
WIDTHS = {"firstorder": [5], "glcm": [5, 25, 50], "glszm": [25, 100, 200]}
WIDTHS |= {"glrlm": [25], "gldm": [25], "ngtdm": [25]}
SPACING_ZYX = (2.0, 0.9, 0.7)


def random_volume(kind, seed):
    """An image and a mask. RandomState's streams are frozen across NumPy versions."""
    rng = np.random.RandomState(100 * KINDS.index(kind) + seed)
    shape = tuple(rng.randint(8, 17, 3))
    image = np.rint(rng.normal(-600, 260, shape)).clip(-1100, 300)
    mask = rng.rand(*shape) < 0.85
    if kind == "blocks":
        coarse = rng.randint(-950, -650, (6, 6, 6))
        image = np.kron(coarse, np.ones((3, 3, 3)))[: shape[0], : shape[1], : shape[2]]
    elif kind == "flat":
        image[...] = -803
    elif kind in ("one_slice", "one_row"):
        mask |= kind == "one_row"
        for axis in range(1 if kind == "one_slice" else 2):
            mask &= np.indices(shape)[(axis + seed) % 3] == 4
    elif kind == "empty_levels":
        image = rng.choice([-1020, -1000, -400, -395, 180], shape)
    elif kind == "sparse":
        mask = rng.rand(*shape) < 0.03
    elif kind == "fractional":
        image = image + rng.randint(0, 64, shape) / 64
    return image.astype(np.float32), mask.astype(np.uint8)
