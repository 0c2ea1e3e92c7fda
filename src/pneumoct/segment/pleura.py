"""Post-processing of the networks' pleural fluid and free air. Both take and give logits."""

from collections.abc import Iterator

import numpy as np

from pneumoct.segment.slices import CERTAIN_LOGIT
from pneumoct.volume.components import labelled, large_pieces, piece_boxes
from pneumoct.volume.filters import box_maximum, box_mean, box_minimum, grown
from pneumoct.volume.geometry import Array, Box, bounding_box

# A smaller collection cannot be told from thickened pleura or from a bulla.
SMALLEST_COLLECTION_ML = 10.0
# So much fluid shows its own density, whatever its edges blur into.
_MEASURABLE_ML, _AIRLESS_FROM_HU = 60.0, -150
# Simple fluid measures 0 to 20 HU, and airless lung about 20 HU more.
_FLUID_TO_HU, _FLUID_SPREAD_HU = 20, 6
_AIR_BELOW_HU = -955
# Of their border with lung, painted pneumothoraces have under 20% in open air, and the parts of
# giant bullae that the network takes for one have about half or more.
_MOST_OPEN_BORDER = 0.4
_MOST_MISSED_VOXELS = 12


def effusions(logits: Array, hu: Array, room: Array, voxel_ml: float) -> Array:
    """Fluid has one density. Airless "lung" that adjoins it and has that density is fluid too."""
    found = np.minimum(logits, -1)
    for box, piece in _collections(room & (logits > 0), voxel_ml):
        np.copyto(found[box], logits[box], where=_widened(piece, 1))
    if np.count_nonzero(fluid := found > 0) * voxel_ml < _MEASURABLE_ML:
        return found
    airless = room & (hu > _AIRLESS_FROM_HU)
    # Edges blur into lung or wall, so densities are read within them.
    core = box_minimum(airless, (1, 3, 3))
    if not (core & fluid).any() or (fluid_hu := np.median(hu[core & fluid])) > _FLUID_TO_HU:
        return found
    pieces, _ = labelled(core & ~fluid, corners=True)
    for label, tight in enumerate(piece_boxes(pieces), 1):
        box = tuple(slice(max(side.start - 3, 0), side.stop + 3) for side in tight)
        piece = pieces[box] == label
        is_alike = abs(np.median(hu[box][piece]) - fluid_hu) < _FLUID_SPREAD_HU
        if is_alike and (box_maximum(piece, (3, 7, 7)) & fluid[box]).any():
            found[box][_widened(piece, 2) & airless[box]] = CERTAIN_LOGIT
    return found


def free_air(logits: Array, hu: Array, room: Array, voxel_ml: float) -> Array:
    """Air ends at a lung's edge. A collection that mostly ends in more air is part of a bulla."""
    found = np.minimum(logits, -1)
    for box, piece in _collections(room & (logits > 0), voxel_ml):
        air = room[box] & (box_mean(hu[box], (1, 3, 3)) < _AIR_BELOW_HU)
        border = room[box] & _widened(piece, 2) & ~_widened(piece, 1)
        if np.count_nonzero(border & air) <= _MOST_OPEN_BORDER * np.count_nonzero(border):
            np.copyto(found[box], logits[box], where=_widened(piece, 1))
            reached = grown(piece, _MOST_MISSED_VOXELS, within=air)
            found[box][_widened(reached & ~piece, 1)] = CERTAIN_LOGIT
    return found


def _collections(mask: Array, voxel_ml: float) -> Iterator[tuple[Box, Array]]:
    """Each piece that is large enough, in a box with room to grow."""
    if np.count_nonzero(mask) * voxel_ml < SMALLEST_COLLECTION_ML:
        return
    large = large_pieces(mask, voxels=SMALLEST_COLLECTION_ML / voxel_ml, corners=True)
    pieces, count = labelled(large, corners=True)
    for label in range(1, count + 1):
        box = bounding_box(pieces == label, margin=_MOST_MISSED_VOXELS)
        yield box, pieces[box] == label


def _widened(mask: Array, pixels: int) -> Array:
    return box_maximum(mask, (1, 2 * pixels + 1, 2 * pixels + 1))
