"""What the registration sees of a chest: the lungs' outline and the pattern of their vessels.

Opacity has no say. Clear and opaque lung are each freed of their own local mean and contrast, and
the border between them is left out, so a focus that comes, grows or goes leaves no edge to pull at.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pneumoct.followup.chest import COARSEST, WorkingChest
from pneumoct.followup.registration.transform import Spline
from pneumoct.volume.filters import blurred
from pneumoct.volume.geometry import Array
from pneumoct.volume.resample import halved, sampled_together

FINEST = 2
_LOCAL_VOXELS = 2.0
# Vessels vary the density by more than this, in g/ml, and the noise of a scan by less.
_LEAST_CONTRAST = 0.015
# The texture of an opacity may have changed from one scan to the next.
_OPAQUE_TRUST = 0.5
# Where solid lung or fluid meets the chest wall no edge shows, and each scan's mask is a guess.
_SOLID_DENSITY, _UNSEEN_EDGE_TRUST = 0.75, 0.02


class Channels(NamedTuple):
    outline: Array
    vessels: Array
    outline_trust: Array
    vessel_trust: Array


@dataclass(frozen=True, eq=False)
class Level:
    """A chest at a scale that is `factor` times coarser. `clear` is lung well away from opacity."""

    factor: int
    channels: Channels
    seen: Array
    clear: Array
    pleura: Array

    def with_pleura(self) -> Level:
        """With the outline of the cavities, which fluid and air beside the lungs do not move."""
        outline = self.channels.outline + self.pleura
        return replace(self, channels=self.channels._replace(outline=outline))

    def warped(self, spline: Spline, *volumes: Array) -> Array:
        """Up to four volumes of this level, on the grid of the other chest's level."""
        positions = (spline.positions(self.factor) + 0.5) / self.factor - 0.5
        return sampled_together(volumes, positions)


Pyramid = dict[int, Level]


def pyramid_of(chest: WorkingChest) -> Pyramid:
    """By their factors."""
    clear, opaque = (
        # 1 deep within the part, and 0 from a voxel short of its border.
        (4 * blurred(part * chest.seen, 0.7) - 3).clip(0, 1)
        for part in (chest.lungs - chest.opacity, chest.opacity)
    )
    solid = (chest.opacity + chest.pleura) * (chest.density > _SOLID_DENSITY)
    volumes = [chest.lungs, chest.pleura, solid, chest.seen, clear, opaque]
    volumes += [clear * chest.density, opaque * chest.density]
    pyramid = {}
    for factor in (FINEST, 4, COARSEST):
        volumes = [halved(volume) for volume in volumes]
        lungs, pleura = (blurred(volume, 0.8) for volume in volumes[:2])
        seen, clear, opaque, clear_mass, opaque_mass = (
            blurred(volume, 0.5) for volume in volumes[3:]
        )
        vessels = _pattern(clear_mass, clear) + _pattern(opaque_mass, opaque)
        edge_shows = (1 - 8 * blurred(volumes[2], 1.5)).clip(_UNSEEN_EDGE_TRUST)
        seen **= 4
        channels = Channels(lungs, vessels, seen * edge_shows, clear + _OPAQUE_TRUST * opaque)
        pyramid[factor] = Level(factor, channels, seen, clear, pleura)
    return pyramid


def _pattern(mass: Array, weight: Array) -> Array:
    """How far the density lies from that around it, in units of the local contrast."""
    around = blurred(weight, _LOCAL_VOXELS) + 1e-4
    detail = mass - weight * blurred(mass, _LOCAL_VOXELS) / around
    variance = blurred(detail**2, _LOCAL_VOXELS) / around
    return detail / np.sqrt(variance + _LEAST_CONTRAST**2)
