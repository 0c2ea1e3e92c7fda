"""Quality control of a segmented scan: its warnings, and whether it may be scored."""

from collections.abc import Collection, Mapping

import numpy as np

from pneumoct.measure.aeration import BOTH_LUNGS, FIT_FROM_HU, Aeration
from pneumoct.measure.noise import NOISY_FROM_HU
from pneumoct.measure.severity import LobeOpacity
from pneumoct.notes import Code, Note
from pneumoct.segment.qc import segmentation as plausibility
from pneumoct.segment.qc.acquisition import acquisition_notes, is_child
from pneumoct.segment.qc.mass import LungWeight, diffuse_density_notes
from pneumoct.segment.qc.orientation import heart_notes, outline_notes
from pneumoct.segment.qc.signs import Signs
from pneumoct.segment.segmentation import Segmentation
from pneumoct.segment.user_masks.removed import removed_side
from pneumoct.volume.images import CTVolume

# Less clear lung than this says nothing of the breath, or of where a mask lies.
_LEAST_JUDGED_SHARE = 0.2
_FINEST_STEP_MM = 2.0
_LUNG_LACKING = {Code.LUNGS_INCOMPLETE, Code.LUNG_NOT_FOUND, Code.SEGMENTATION_IMPLAUSIBLE}


class QualityControl:
    """`withheld` is the reason, if there is one, why the scan must get no score.

    `whole` tells whether the masks hold all of both lungs, as far as the checks can see.
    `settled` has the codes of the warnings that a reader has confirmed or overruled.
    """

    def __init__(self, ct: CTVolume, found: Segmentation, settled: Collection[str] = ()) -> None:
        self._ct, self._lungs, spacing_mm = ct, found.lungs, ct.geometry.spacing_mm
        self._signs = signs = Signs.of(ct.hu, found.lungs, spacing_mm)
        lung_weight = LungWeight.of(ct.hu, found.lungs, found.lesions, ct.geometry.voxel_ml)
        judged = lung_weight.clear_share > _LEAST_JUDGED_SHARE
        self._clear_lung_hu = lung_weight.clear_hu if judged else -np.inf
        self._child = is_child(ct, signs)
        notes = plausibility.coverage_notes(ct.hu, found.lungs, signs)
        by_user = found.masks["lungs"].made_by == "user"
        if not by_user and not removed_side(found.removed):
            notes += plausibility.missing_lung_notes(signs, found.lungs, found.lesions)
        whole = all(note.code != Code.LUNGS_INCOMPLETE for note in notes)
        if by_user:
            notes += outline_notes(ct, signs, whole=whole)
            notes += plausibility.misplaced_mask_notes(self._clear_lung_hu)
        else:
            if found.pleura.max():
                # Air that is marked as pneumothorax is no lung that the network missed.
                signs = _signs_with_pleura(ct, found)
            volume_ml = np.count_nonzero(found.lungs) * ct.geometry.voxel_ml
            notes += plausibility.failure_notes(
                signs, volume_ml, self._clear_lung_hu, child=self._child
            )
        if found.masks["lesions"].made_by == "network":
            notes += diffuse_density_notes(lung_weight)
            if not by_user:
                notes += plausibility.central_opacity_notes(self._signs, found.lesions)
        if (
            found.masks["pleura"].made_by == "network"
            and Code.PNEUMOTHORAX_SUSPECTED not in settled
        ):
            notes += plausibility.free_air_notes(found.pleura)
        self._on_masks = notes + (heart_notes(self._signs) if whole else [])
        withholding = set(plausibility.WITHHOLDING).difference(settled)
        self.whole = not found.removed and _LUNG_LACKING.isdisjoint(note.code for note in notes)
        self.withheld = next((note.message for note in notes if note.code in withholding), None)

    def notes(
        self, lobes: Mapping[str, LobeOpacity], aeration: Aeration, noise_hu: float | None
    ) -> list[Note]:
        """The warnings about the masks, and those that the measurements raise."""
        return [
            *self._on_masks,
            *plausibility.shape_notes(dict(lobes), child=self._child),
            *acquisition_notes(self._ct, self._lungs, self._signs, self._clear_lung_hu),
            *_aeration_notes(aeration),
            *_noise_notes(noise_hu),
        ]


def _signs_with_pleura(ct: CTVolume, found: Segmentation) -> Signs:
    """Thin slices are skipped, since a joint mask of them all would be large."""
    slice_mm, *pixel_mm = ct.geometry.spacing_mm
    every = max(1, int(_FINEST_STEP_MM / slice_mm))
    both = np.maximum(found.lungs[::every], found.pleura[::every])
    return Signs.of(ct.hu[::every], both, (every * slice_mm, *pixel_mm))


def _noise_notes(noise_hu: float | None) -> list[Note]:
    if noise_hu is None or noise_hu < NOISY_FROM_HU:
        return []
    message = (
        f"The noise is {noise_hu:.0f} HU, as with a sharp kernel or a low dose. It raises LAA and "
        "over-inflated lung, and lowers Perc15 and the well-aerated share by threshold (WAVE.th). "
        "For those, use a smooth series."
    )
    return [Note(Code.NOISY_IMAGE, message)]


def _aeration_notes(aeration: Aeration) -> list[Note]:
    both = aeration.regions[BOTH_LUNGS]
    if both.counts.any() and not both.method:
        message = (
            "Much of the lung lies well below the rest, as with emphysema or a very sharp kernel. "
            "No one peak stands for healthy lung, so the fitted well-aerated share (WAVE.f) is "
            "withheld."
        )
        return [Note(Code.LOW_AERATION_PEAK, message)]
    peak = both.peak
    if peak is None or peak.centre_hu >= FIT_FROM_HU:
        return []
    message = (
        f"The lungs' density peaks at {peak.centre_hu:.0f} HU, as in emphysema or very deep "
        "inspiration. The fitted well-aerated share (WAVE.f) counts that peak, and the share from "
        "-950 to -700 HU (WAVE.th) leaves most of it out."
    )
    return [Note(Code.LOW_AERATION_PEAK, message)]
