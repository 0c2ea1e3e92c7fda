"""The masks of a scan, from the networks and from whatever masks the user brings."""

from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING

import numpy as np

from pneumoct.errors import InputError, NoLungsError
from pneumoct.measure.kinds import classify_lesions
from pneumoct.models.cards import AirwaysCard, LobesCard
from pneumoct.models.folder import ModelFolder
from pneumoct.models.runtime import Network
from pneumoct.notes import Code, Note
from pneumoct.segment.inference import Inference
from pneumoct.segment.lobes.placement import find_lobes
from pneumoct.segment.models import shipped_model, shipped_network
from pneumoct.segment.segmentation import Segmentation
from pneumoct.segment.segmenter import Segmenter
from pneumoct.segment.user_masks import reconcile
from pneumoct.segment.user_masks.given import GivenMask
from pneumoct.segment.user_masks.numbering import UNNUMBERED, has_lesion_kinds, renumbered
from pneumoct.segment.user_masks.removed import removed_side, without_lobes, without_side
from pneumoct.segment.user_masks.sides import label_sides
from pneumoct.segment.vessels import find_vessels
from pneumoct.volume.anatomy import Lobe, Side
from pneumoct.volume.geometry import Array
from pneumoct.volume.images import CTVolume, LabelMap, Maker
from pneumoct.volume.structures import REQUIRED, STRUCTURES

if TYPE_CHECKING:
    from pneumoct.measure.trees.centre_lines import CentreLines
    from pneumoct.segment.lobes.bronchi import BronchialTree

# With more than this outside the lungs, or on solid tissue, a mask is of some other scan or organ.
_MAXIMUM_STRAY_SHARE = 0.5


def segment(
    ct: CTVolume,
    given: Mapping[str, GivenMask] = MappingProxyType({}),
    *,
    segmenter: Segmenter | None = None,
    earlier: Segmentation | None = None,
    removed: tuple[Lobe, ...] = (),
    wanted: Collection[str] = (),
    lobe_model: ModelFolder[LobesCard] | None = None,
    airway_model: ModelFolder[AirwaysCard] | None = None,
) -> Segmentation:
    """What is not `given` comes from an `earlier` segmentation if it has it, or else a network.

    An optional structure is in the result if it is `wanted`, given, or in the earlier one.
    """
    steps = _Steps(ct, given, segmenter, earlier, removed)
    present = {*REQUIRED, *wanted, *given, *steps.earlier}
    lungs = steps.lungs()
    labels = {"lungs": lungs, "lesions": steps.lesions(lungs), "pleura": steps.pleura(lungs)}
    if "airways" in present:
        labels["airways"] = steps.airways(lungs, airway_model)
    if "vessels" in present:
        labels["vessels"] = steps.vessels(lungs, labels["lesions"], labels.get("airways"))
    labels["lobes"] = without_lobes(
        steps.lobes(lungs, labels.get("airways"), lobe_model), steps.removed
    )
    masks = {
        name: LabelMap(labels[name], ct.geometry, made_by=steps.maker(name))
        for name in STRUCTURES
        if name in present
    }
    return Segmentation(
        masks,
        steps.models | steps.inference.models,
        steps.notes(),
        steps.seen_percent,
        steps.inference.turn_degrees,
        steps.removed,
    )


class _Steps:
    """Runs each network only if something needs it, and records what was done.

    Where masks overlap, the user's count before any other, and among them the pleura counts first.
    """

    def __init__(
        self,
        ct: CTVolume,
        given: Mapping[str, GivenMask],
        segmenter: Segmenter | None,
        earlier: Segmentation | None,
        removed: tuple[Lobe, ...],
    ) -> None:
        self.ct, self.given = ct, given
        self.inference = Inference(ct, segmenter, earlier.turn_degrees if earlier else None)
        self.spacing_mm = ct.geometry.spacing_mm
        self.lungs_are_given = "lungs" in given or "lobes" in given
        self.removed = removed or (earlier.removed if earlier and not self.lungs_are_given else ())
        self.earlier = earlier.masks if earlier else {}
        self.models = dict(earlier.models) if earlier else {}
        self.seen_percent = earlier.fissures_seen_percent if earlier else None
        self._centre_lines: CentreLines | None = None
        self._notes = [note for mask in given.values() for note in mask.notes]
        kept = {Code.USER_SEGMENTER}
        if "lungs" in self.earlier and self.maker("lungs") == "network":
            kept.add(Code.ORIENTATION_DOUBTFUL)
        if "lobes" not in given and not self.removed:
            kept.add(Code.LOBAR_BRONCHUS_MISSING)
        self._notes += [note for note in (earlier.notes if earlier else ()) if note.code in kept]

    def maker(self, name: str) -> Maker:
        if name in self.given or (name == "lungs" and self.lungs_are_given):
            return "user"
        return self.earlier[name].made_by if name in self.earlier else "network"

    def notes(self) -> tuple[Note, ...]:
        notes = [
            Note(Code.USER_MASK, f"The {structure.noun} mask was supplied by the user.")
            for name, structure in STRUCTURES.items()
            if name in (*self.given, *self.earlier) and self.maker(name) == "user"
        ]
        notes += self.inference.notes
        if degrees := self.inference.turn_degrees:
            message = (
                f"The patient lay {abs(degrees):.0f} degrees from what the header says, towards "
                f"the {'right' if degrees > 0 else 'left'} side. Sides, lobes and pictures follow "
                "the anatomy; the masks lie on the scan's own grid."
            )
            notes.append(Note(Code.TURNED_UPRIGHT, message))
        if self.removed:
            names = ", ".join(lobe.title_text.lower() for lobe in self.removed)
            notes.append(
                Note(Code.REMOVED, f"The user states that these lobes were removed: {names}.")
            )
        if self.seen_percent is None:
            return (*notes, *self._notes)
        seen = ", ".join(
            f"{n.replace('_', ' ')} {percent:.0f}%" for n, percent in self.seen_percent.items()
        )
        message = (
            f"Lobe boundaries follow the fissures where these were seen ({seen}), and are "
            "estimated elsewhere, from the course of the vessels and the shape of the lungs."
        )
        return (*notes, *self._notes, Note(Code.LOBES_ESTIMATED, message))

    def _proposed(self, name: str) -> Array:
        """A mask as it would be without the user's."""
        if name in self.earlier:
            return self.earlier[name].labels
        return getattr(self.inference.contents, name)

    def lungs(self) -> Array:
        if "lungs" in self.given:
            lungs = self.given["lungs"].labels
        elif "lobes" in self.given:
            sides = {lobe.value: lobe.side.value for lobe in Lobe} | {UNNUMBERED: UNNUMBERED}
            lungs = renumbered(self.given["lobes"].labels, sides)
        else:
            lungs = self._found_lungs()
        if "pleura" in self.given:
            lungs = reconcile.without(lungs, self.given["pleura"].labels)
        if not (highest := lungs.max()):
            raise NoLungsError("No lungs found: the lung mask is empty.")
        return self._with_sides(lungs) if highest == UNNUMBERED else lungs

    def _found_lungs(self) -> Array:
        lungs = (
            self._proposed("lungs") if "lungs" in self.earlier else self.inference.checked_lungs()
        )
        if side := removed_side(self.removed):
            lungs = without_side(lungs, side, self.ct.hu)
        if "lesions" not in self.given:
            return lungs
        lesions = self.given["lesions"].labels
        if self._stray_share(lesions, lungs) > _MAXIMUM_STRAY_SHARE:
            _refuse_strays(reconcile.share_outside_chest(lesions, lungs, self.spacing_mm))
        # What a reader marked as lesion is lung, also where the network missed it.
        grown = reconcile.count_outside(lesions, lungs)
        return reconcile.with_unnumbered(lungs, lesions) if grown else lungs

    def _with_sides(self, lungs: Array) -> Array:
        both = all((lungs == side.value).any() for side in Side)
        if both and (numbered := reconcile.numbered_by_nearest(lungs, self.spacing_mm)) is not None:
            return numbered
        upright = self.inference.upright
        sides = upright.back(label_sides(upright.voxels(lungs > 0), *self.inference.working))
        # Turning by an odd angle and back loses a few voxels at the edge.
        return _filled_in(sides, lungs, self.spacing_mm) if upright.degrees else sides

    def lobes(
        self, lungs: Array, airways: Array | None, model: ModelFolder[LobesCard] | None
    ) -> Array:
        if "lobes" in self.given:
            self.seen_percent = None
            self.models.pop("lobes", None)
            self.models.pop("fissures", None)
            lobes, filled = reconcile.complete_lobes(
                self.given["lobes"].labels, lungs, self.spacing_mm
            )
            if filled:
                share = filled / np.count_nonzero(lungs)
                message = f"{share:.1%} of the lungs had no lobe and was given the nearest."
                self._notes.append(Note(Code.LOBES_COMPLETED, message))
            return lobes
        if "lobes" in self.earlier and (kept := self._earlier_lobes(lungs)) is not None:
            return kept
        self.earlier = {name: mask for name, mask in self.earlier.items() if name != "lobes"}
        self.models["lobes"] = (model or shipped_model("lobes")).sha256
        self.models["fissures"] = shipped_model("fissures").sha256
        network = Network(model.network_bytes(), threads=1) if model else shipped_network("lobes")
        upright, hu = self.inference.upright, self.inference.upright_hu
        supine = upright.voxels(lungs)
        tree = None if airways is None else self._bronchial_tree(airways, supine)
        found = find_lobes(network, supine, upright.geometry.spacing_mm, hu, tree)
        self.seen_percent = found.seen_percent
        if not self.removed:
            self._notes += [note for note in found.notes if note not in self._notes]
        if not upright.degrees:
            return found.labels
        return reconcile.complete_lobes(upright.back(found.labels), lungs, self.spacing_mm)[0]

    def _bronchial_tree(self, airways: Array, supine_lungs: Array) -> "BronchialTree":
        from pneumoct.measure.trees.centre_lines import CentreLines
        from pneumoct.segment.lobes.bronchi import BronchialTree

        upright = self.inference.upright
        lines = self._centre_lines or CentreLines.of(upright.voxels(airways), upright.geometry)
        return BronchialTree(lines, supine_lungs, upright.geometry)

    def _earlier_lobes(self, lungs: Array) -> Array | None:
        """The earlier lobes fitted to the lungs, unless those have gained a side."""
        if "lungs" in self.earlier and lungs is self.earlier["lungs"].labels:
            return self.earlier["lobes"].labels
        try:
            lobes, _ = reconcile.complete_lobes(
                self.earlier["lobes"].labels, lungs, self.spacing_mm
            )
        except InputError:
            return None
        return lobes

    def lesions(self, lungs: Array) -> Array:
        lesions = (
            self._given_lesions(lungs) if "lesions" in self.given else self._found_lesions(lungs)
        )
        if lesions.dtype == bool:
            return classify_lesions(self.ct.hu, lesions, self.spacing_mm)
        if lesions.max() < UNNUMBERED:
            return lesions
        by_density = classify_lesions(self.ct.hu, lesions > 0, self.spacing_mm)
        return np.where(lesions == UNNUMBERED, by_density, lesions)

    def _found_lesions(self, lungs: Array) -> Array:
        lesions = self._proposed("lesions")
        if self.lungs_are_given or self.removed or "pleura" in self.given:
            lesions = reconcile.within(lesions, lungs)
        if not self.lungs_are_given:
            return lesions
        masses = reconcile.added_masses(self.ct.hu, lungs, self._proposed("lungs"), self.spacing_mm)
        if np.count_nonzero(masses) > _MAXIMUM_STRAY_SHARE * np.count_nonzero(lungs):
            # Left as clear lung, it has the score withheld for a mask that lies on tissue.
            return lesions
        return (
            lesions | masses
            if lesions.dtype == bool
            else reconcile.with_unnumbered(lesions, masses)
        )

    def _given_lesions(self, lungs: Array) -> Array:
        """Numbered by kind, or a binary mask that is yet to be split."""
        lesions = self.given["lesions"].labels
        if "pleura" in self.given:
            lesions = reconcile.without(lesions, self.given["pleura"].labels)
        if share := self._stray_share(lesions, lungs):
            _refuse_strays(share)
            message = (
                f"{share:.1%} of the lesion mask lies outside the lung mask and is not counted."
            )
            self._notes.append(Note(Code.LESIONS_OUTSIDE_LUNGS, message))
            lesions = reconcile.within(lesions, lungs)
        if self.given["lesions"].stated or has_lesion_kinds(lesions, lungs, self.ct.hu):
            return lesions
        # Its numbers are another tool's, unless it is ours with the kinds that a reader gave it.
        comparable = "lesions" in self.earlier or not self.lungs_are_given
        ours = comparable and reconcile.same_outline(lesions, self._proposed("lesions"))
        return lesions if ours else lesions > 0

    def pleura(self, lungs: Array) -> Array:
        if "pleura" not in self.given:
            if "pleura" not in self.earlier and self.inference.masking_fill_hu is not None:
                # Its lungs and lesions are the user's, and nothing is left of its pleura.
                return np.zeros(lungs.shape, np.uint8)
            # The lungs hold the user's lesions by now.
            return reconcile.without(self._proposed("pleura"), lungs)
        return self.given["pleura"].labels

    def airways(self, lungs: Array, model: ModelFolder[AirwaysCard] | None) -> Array:
        # The centre lines need SciPy, which an analysis without them does not import.
        from pneumoct.segment import airway_tree

        if "airways" in self.given:
            return airway_tree.numbered(self.given["airways"].labels, lungs, self.ct.geometry)
        if "airways" in self.earlier:
            return self.earlier["airways"].labels
        folder = model or shipped_model("airways")
        # Beside a user's, the shipped one still keeps the trachea out of the lungs.
        self.models["bronchi" if model else "airways"] = folder.sha256
        # Not the shared one, which would keep the memory that it takes here.
        network = Network(folder.network_bytes(), threads=1)
        upright, hu = self.inference.upright, self.inference.upright_hu
        tree = airway_tree.find_airways(network, hu, upright.voxels(lungs), upright.geometry)
        self._centre_lines = tree.lines
        return upright.back(tree.labels)

    def vessels(self, lungs: Array, lesions: Array, airways: Array | None) -> Array:
        if "vessels" in self.given:
            return self.given["vessels"].labels
        if "vessels" in self.earlier:
            return self.earlier["vessels"].labels
        vessels = find_vessels(self.ct, lungs, lesions)
        return vessels if airways is None else reconcile.without(vessels, airways)

    @staticmethod
    def _stray_share(lesions: Array, lungs: Array) -> float:
        return reconcile.count_outside(lesions, lungs) / max(int(np.count_nonzero(lesions)), 1)


def _filled_in(sides: Array, lungs: Array, spacing_mm: tuple[float, ...]) -> Array:
    partly = reconcile.with_unnumbered(reconcile.within(sides, lungs), lungs)
    numbered = reconcile.numbered_by_nearest(partly, spacing_mm)
    return sides if numbered is None else numbered


def _refuse_strays(share: float) -> None:
    if share > _MAXIMUM_STRAY_SHARE:
        raise InputError(
            f"{share:.0%} of the lesion mask lies outside the lungs. Is it this scan's?"
        )
