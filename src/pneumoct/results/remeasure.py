"""Measuring a stored result again, with the masks as a reader left them. No network runs."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pneumoct.analysis.document import Edit
from pneumoct.analysis.result import Analysis
from pneumoct.analysis.steps import classify, measure, segment
from pneumoct.errors import InputError
from pneumoct.notes import Code, Note
from pneumoct.radiomics.settings import Settings
from pneumoct.results.corrections import is_corrected, original_result
from pneumoct.results.scans import as_scan_of
from pneumoct.results.stored import StoredResult, read_result
from pneumoct.segment.segmentation import Segmentation
from pneumoct.volume.geometry import Array
from pneumoct.volume.images import CTVolume, LabelMap, Maker
from pneumoct.volume.structures import LOBES, STRUCTURES


def stored_masks(ct: CTVolume, stored: StoredResult) -> dict[str, Array]:
    """A result's masks, voxel for voxel with the scan.

    Masks that were edited in another program are fitted to the rest, and missing ones are found.
    """
    if stored.edited or stored.masks.keys() != STRUCTURES.keys():
        return {name: mask.labels for name, mask in segment(ct, earlier=stored).masks.items()}
    return {name: ct.aligned(mask) for name, mask in stored.masks.items()}


def remeasure(
    ct: CTVolume,
    stored: StoredResult,
    masks: Mapping[str, Array] | None = None,
    *,
    radiomics: Settings | bool = False,
    region_mask: Any = None,
) -> Analysis:
    """Measure `masks`, or else the result's own, exactly as they are, and say what was edited.

    The checks on a network's mask go on applying to it, so a withheld score is given when its
    cause is mended, and not after any one stroke.
    """
    masks = masks or stored_masks(ct, stored)
    original = original_result(stored)
    first = _first_segmentation(ct, original)
    edits = _earlier_edits(original)
    for name, mask in first.masks.items():
        if edit := _edit(mask, masks[name], edits.get(name), outline_counts=name != LOBES.name):
            edits[name] = edit
    found = replace(
        first, masks={name: replace(own, labels=masks[name]) for name, own in first.masks.items()}
    )
    result = measure(
        ct, _noting(found, edits), radiomics=radiomics, region_mask=region_mask, earlier=stored
    ).revised(label=stored.document.label)
    return _with_edits(result, edits) if edits else _with_score_ranges(result, original)


def kept_corrections(
    ct: CTVolume,
    folder: Path,
    *,
    radiomics: Settings | bool = False,
    model: Any = None,
    region_mask: Any = None,
    covariates: Mapping[str, Any] | None = None,
) -> Analysis | None:
    """If a reader has corrected the result in `folder`, their masks under these settings."""
    if not is_corrected(folder):
        return None
    stored = read_result(folder)
    try:
        ct = as_scan_of(stored, ct)
    except InputError as error:
        raise InputError(
            "The result that is there holds a reader's corrections of another scan, and is kept. "
            "Give another folder."
        ) from error
    result = remeasure(ct, stored, radiomics=radiomics, region_mask=region_mask)
    return classify(result, model, covariates=covariates) if model else result


def _first_segmentation(ct: CTVolume, original: StoredResult) -> Segmentation:
    """With the notes on how its masks were made, as they were written then."""
    found = segment(ct, earlier=original)
    codes = {Code.LOBES_COMPLETED, Code.LESIONS_OUTSIDE_LUNGS, *(own.code for own in found.notes)}
    then = [note for note in original.notes if note.code in codes]
    since = [note for note in found.notes if note.code not in {own.code for own in then}]
    return replace(found, notes=(*then, *since))


def _earlier_edits(original: StoredResult) -> dict[str, Edit]:
    """A reader's work that the oldest masks at hand already hold, and that no run may replace.

    Another program leaves no first mask behind, so its edits have no volumes.
    """
    source = original.document.provenance
    elsewhere = {name: _no_edit(source.masks[name]) for name in sorted(original.edited)}
    return elsewhere | source.edits


def _no_edit(first_made_by: Maker) -> Edit:
    return Edit(first_made_by=first_made_by, added_ml=0, removed_ml=0, relabelled_ml=0)


def _edit(
    first: LabelMap, labels: Array, earlier: Edit | None, *, outline_counts: bool
) -> Edit | None:
    """The lobes' outline is the lungs', and is counted there."""
    added = removed = relabelled = 0
    for before, after in zip(first.labels, labels, strict=True):
        if (changed := before != after).any():
            before, after = before[changed], after[changed]
            added += int(np.count_nonzero(before == 0)) * outline_counts
            removed += int(np.count_nonzero(after == 0)) * outline_counts
            relabelled += int(np.count_nonzero((before > 0) & (after > 0)))
    if not added + removed + relabelled:
        return None
    voxel_ml, earlier = first.geometry.voxel_ml, earlier or _no_edit(first.made_by)
    return Edit(
        first_made_by=earlier.first_made_by,
        added_ml=earlier.added_ml + added * voxel_ml,
        removed_ml=earlier.removed_ml + removed * voxel_ml,
        relabelled_ml=earlier.relabelled_ml + relabelled * voxel_ml,
    )


def _noting(found: Segmentation, edits: Mapping[str, Edit]) -> Segmentation:
    if LOBES.name in edits:
        notes = tuple(note for note in found.notes if note.code != Code.LOBES_ESTIMATED)
        found = replace(found, notes=notes, fissures_seen_percent=None)
    added = (
        Note(Code.CORRECTED, f"A reader corrected the {STRUCTURES[name].noun} mask: {_said(edit)}.")
        for name, edit in edits.items()
    )
    return replace(found, notes=(*added, *found.notes))


def _said(edit: Edit) -> str:
    volumes_ml = {
        "added": edit.added_ml,
        "removed": edit.removed_ml,
        "relabelled": edit.relabelled_ml,
    }
    said = ", ".join(
        f"{ml:,.1f} ml {verb}" if ml >= 0.1 else f"under 0.1 ml {verb}"
        for verb, ml in volumes_ml.items()
        if ml
    )
    return said or "it was edited in another program"


def _with_edits(result: Analysis, edits: dict[str, Edit]) -> Analysis:
    masks = {
        name: replace(mask, made_by="user") if name in edits else mask
        for name, mask in result.segmentation.masks.items()
    }
    provenance = result.document.provenance.model_copy(
        update={"edits": edits, "masks": {name: mask.made_by for name, mask in masks.items()}}
    )
    result = replace(result, segmentation=replace(result.segmentation, masks=masks))
    return result.revised(provenance=provenance)


def _with_score_ranges(result: Analysis, original: StoredResult) -> Analysis:
    """Only the lobe network can work them out, and they hold while the masks are its own."""
    before, now = original.lobes, result.lobes
    if any(now[key].score != before[key].score for key in now):
        return result
    return result.revised(
        severity=replace(result.severity, score_range=original.severity.score_range),
        lobes={key: replace(now[key], score_range=before[key].score_range) for key in now},
    )
