"""The masks of a scan, with what is known of how they were made."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from pneumoct.notes import Note
from pneumoct.segment.upright import Upright
from pneumoct.volume.anatomy import Lobe
from pneumoct.volume.geometry import Array, read_only
from pneumoct.volume.images import AIR_HU, CTVolume, LabelMap
from pneumoct.volume.structures import STRUCTURES, Structure


@dataclass(frozen=True, eq=False)
class Segmentation:
    """A read-only mask of each structure, voxel for voxel with the CT's `hu`.

    Of the optional structures, `masks` has only those that were asked for or given.
    `models` has the digest of each network that was used. `fissures_seen_percent` is None where
    the lobes are the user's.
    `turn_degrees` is how far the patient lay from supine, and `removed` is as the user stated.
    """

    masks: Mapping[str, LabelMap]
    models: Mapping[str, str]
    notes: tuple[Note, ...] = ()
    fissures_seen_percent: Mapping[str, float] | None = None
    turn_degrees: float = 0.0
    removed: tuple[Lobe, ...] = ()
    _supine: dict[CTVolume, tuple[CTVolume, Segmentation]] = field(
        default_factory=dict, init=False, repr=False
    )

    def __post_init__(self) -> None:
        frozen = {
            name: replace(mask, labels=read_only(mask.labels), names=STRUCTURES[name].names)
            for name, mask in self.masks.items()
        }
        object.__setattr__(self, "masks", frozen)

    @property
    def lungs(self) -> Array:
        return self.masks["lungs"].labels

    @property
    def lobes(self) -> Array:
        return self.masks["lobes"].labels

    @property
    def lesions(self) -> Array:
        return self.masks["lesions"].labels

    @property
    def pleura(self) -> Array:
        return self.masks["pleura"].labels

    @property
    def airways(self) -> Array | None:
        return self.masks["airways"].labels if "airways" in self.masks else None

    @property
    def vessels(self) -> Array | None:
        return self.masks["vessels"].labels if "vessels" in self.masks else None

    @property
    def drawn(self) -> tuple[Structure, ...]:
        """Those of its structures that pictures and the SEG show, in the table's order."""
        return tuple(s for name, s in STRUCTURES.items() if s.drawn and name in self.masks)

    def supine(self, ct: CTVolume) -> tuple[CTVolume, Segmentation]:
        """The scan and its masks with the patient's back down, to tell front from side."""
        if not self.turn_degrees:
            return ct, self
        if ct not in self._supine:
            self._supine[ct] = self._turned(ct)
        return self._supine[ct]

    def _turned(self, ct: CTVolume) -> tuple[CTVolume, Segmentation]:
        upright = Upright(ct.geometry, self.turn_degrees)
        masks = {
            name: replace(mask, labels=upright.voxels(mask.labels), geometry=upright.geometry)
            for name, mask in self.masks.items()
        }
        hu = upright.voxels(ct.hu, AIR_HU)
        turned = replace(ct, hu=hu, geometry=upright.geometry, unknown=None, bridged_mm=None)
        return turned, replace(self, masks=masks, turn_degrees=0.0)
