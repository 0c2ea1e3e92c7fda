"""The right and left pleural cavity, whatever fills them, from the network that sees the chest."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pneumoct.segment.chest_grid import (
    FLUID,
    FREE_AIR,
    LEFT_CAVITY,
    RIGHT_CAVITY,
    SIZE_MULTIPLE,
    coarse_shape,
    padded_input,
)
from pneumoct.segment.slices import CERTAIN_LOGIT, Predictor, main_pieces, probability
from pneumoct.segment.working_grid import WorkingGrid
from pneumoct.threads import in_threads
from pneumoct.volume.components import nearest_values
from pneumoct.volume.filters import grown
from pneumoct.volume.geometry import Array
from pneumoct.volume.resample import resized

_PADDING_VOXELS = 4
_CERTAIN = float(probability(np.array(CERTAIN_LOGIT)))
_MIRRORED_CHANNELS = [LEFT_CAVITY, RIGHT_CAVITY, FLUID, FREE_AIR]


@dataclass(frozen=True, eq=False)
class Cavities:
    """Logits on a coarse grid that shares its corners with the working grid."""

    inside: Array
    left_over_right: Array
    fluid: Array
    free_air: Array

    @cached_property
    def leftness(self) -> Array:
        """Above zero where the left cavity is the likelier or the nearer one."""
        found = self.inside > 0
        return nearest_values(self.left_over_right, found) if found.any() else self.left_over_right


def find_cavities(network: Predictor, grid: WorkingGrid, working_hu: Array) -> Cavities:
    hu = resized(working_hu, coarse_shape(grid))
    padding = [(_PADDING_VOXELS, _PADDING_VOXELS + -size % SIZE_MULTIPLE) for size in hu.shape]
    image = padded_input(hu, padding)
    straight, mirrored = in_threads(lambda view: network(view[None])[0], (image, image[..., ::-1]))
    both = (straight + mirrored[_MIRRORED_CHANNELS, ..., ::-1]) / 2
    unpadded = (np.s_[before:-after] for before, after in padding)
    right, left, fluid, free_air = both[:, *unpadded].clip(-CERTAIN_LOGIT, CERTAIN_LOGIT)
    either = np.minimum(probability(right) + probability(left), _CERTAIN)
    inside = np.log(either / (1 - either))
    found = inside > 0
    main = main_pieces(found)
    stray = grown(found & ~main, 2) & ~main
    inside[stray] = -CERTAIN_LOGIT
    return Cavities(inside, left - right, fluid, free_air)
