"""Reading what the user gives to an analysis: masks, and an earlier result to correct."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pneumoct.analysis.result import Analysis, Result
from pneumoct.errors import InputError
from pneumoct.io.masks import MaskSource, read_mask_layers
from pneumoct.io.reading import read_mask
from pneumoct.io.result_files import RESULT
from pneumoct.segment.segmentation import Segmentation
from pneumoct.segment.user_masks.given import GivenMask, given_mask
from pneumoct.segment.user_masks.numbering import UNNUMBERED, renumbered
from pneumoct.segment.user_masks.reconcile import same_outline
from pneumoct.segment.user_masks.removed import removed_lobes
from pneumoct.volume.anatomy import Lesion
from pneumoct.volume.images import CTVolume
from pneumoct.volume.structures import LESIONS, STRUCTURES

LesionKinds = Literal["drawn", "density"]


def given_masks(
    ct: CTVolume, sources: Mapping[str, MaskSource], lesion_kinds: LesionKinds | None
) -> dict[str, GivenMask]:
    """`sources` has a path or an image for some structures, by name."""
    given = {
        name: given_mask(STRUCTURES[name], read_mask_layers(source, ct), ct)
        for name, source in sources.items()
    }
    if not (lesions := given.get(LESIONS.name)):
        return given
    if lesion_kinds == "density":
        unsplit = renumbered(lesions.labels, dict.fromkeys((*Lesion, UNNUMBERED), UNNUMBERED))
        lesions = replace(lesions, labels=unsplit, stated=True)
    elif lesion_kinds == "drawn" or _corrects_our_mask(ct, lesions, sources):
        lesions = replace(lesions, stated=True)
    return given | {LESIONS.name: lesions}


def _corrects_our_mask(ct: CTVolume, lesions: GivenMask, sources: Mapping[str, MaskSource]) -> bool:
    """Whether an unnamed mask was made from the lesions of a result in which a given mask lies."""
    if lesions.stated or lesions.labels.max() not in tuple(Lesion):
        return False
    folders = {
        Path(mask).parent for mask in sources.values() if isinstance(mask, str | os.PathLike)
    }
    for folder in folders:
        if (folder / RESULT).is_file():
            try:
                ours = ct.aligned(read_mask(folder / LESIONS.file_name))
            except InputError:
                # That result is of another scan, or has lost its masks.
                continue
            if same_outline(lesions.labels, ours):
                return True
    return False


def earlier_segmentation(ct: CTVolume, earlier: Result) -> Segmentation:
    """Its masks, but for those that were edited in its folder, which count as the user's."""
    if isinstance(earlier, Analysis) and earlier.ct.geometry.matches(ct.geometry):
        return earlier.segmentation
    masks = {
        name: replace(mask, labels=ct.aligned(mask, "The earlier result"), geometry=ct.geometry)
        for name, mask in earlier.masks.items()
        if name not in earlier.edited
    }
    stored = earlier.document
    return Segmentation(
        masks,
        stored.provenance.models,
        earlier.notes,
        stored.fissures_seen_percent,
        turn_degrees=stored.provenance.turn_degrees,
        removed=removed_lobes(stored.provenance.removed),
    )
