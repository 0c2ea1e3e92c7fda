"""Measuring a stored result again, with the masks as a reader left them. No network runs."""

import math
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from pneumoct.analysis.document import Edit, Inputs
from pneumoct.analysis.result import Analysis, stored_notes
from pneumoct.analysis.steps import classify, measure, segment
from pneumoct.classify.answer import Classification
from pneumoct.classify.classifier import Classifier, FeatureModel, open_classifier
from pneumoct.errors import InputError, PneumoctError
from pneumoct.io.demographics import parse_sex
from pneumoct.io.masks import MaskSource
from pneumoct.measure.bands import BandSource
from pneumoct.notes import Code, Note
from pneumoct.radiomics.settings import Settings
from pneumoct.radiomics.stored import StoredSettings
from pneumoct.results.migration import inputs_in_version_0_4, key_in_version_0_4
from pneumoct.results.reader_work import is_rated_unusable, original_result
from pneumoct.results.scans import hints
from pneumoct.results.stored import StoredResult, read_result
from pneumoct.segment.lobes.fissure_clicks import FISSURES
from pneumoct.segment.qc.segmentation import WITHHOLDING
from pneumoct.segment.segmentation import Segmentation
from pneumoct.volume.anatomy import Lobe, Pleura
from pneumoct.volume.geometry import Array
from pneumoct.volume.images import CTVolume, LabelMap, Maker, ReadOptions
from pneumoct.volume.structures import LOBES, PLEURA, REQUIRED, STRUCTURES

_NO_CLASSIFIER = "the masks were corrected, and the classifier was not at hand to apply again"
_NO_INPUTS = (
    "the masks were corrected, and the earlier version that made this result did not record the "
    "patient's values. Run the first command again, which keeps the corrections"
)
# Two machines round a network's output differently by less.
_SAME_ANSWER = 1e-5
_UNUSABLE = Note(
    Code.RATED_UNUSABLE, "A reader rated these masks 1, Unusable. Do not rely on the figures."
)
_OVERRULED = Note(
    Code.SCORE_OVERRULED, "Quality control withholds this score. A reader has overruled that."
)
_CONFIRMED = Note(Code.PNEUMOTHORAX_CONFIRMED, "A reader has confirmed the pneumothorax.")


def stored_masks(ct: CTVolume, stored: StoredResult) -> dict[str, Array]:
    """A result's masks, voxel for voxel with the scan.

    Masks that were edited in another program are fitted to the rest, and missing ones are found.
    """
    if stored.edited or stored.masks.keys() != {*REQUIRED, *stored.document.provenance.masks}:
        return {name: mask.labels for name, mask in segment(ct, earlier=stored).masks.items()}
    return {name: ct.aligned(mask) for name, mask in stored.masks.items()}


def remeasure(
    ct: CTVolume,
    stored: StoredResult,
    masks: Mapping[str, Array] | None = None,
    *,
    bands: BandSource | None = None,
    radiomics: Settings | bool = False,
    region_mask: MaskSource | None = None,
    settled: Collection[str] | None = None,
    with_trees: Segmentation | None = None,
) -> Analysis:
    """Measure `masks`, or else the result's own, exactly as they are, and say what was edited.

    The checks on a network's mask go on applying to it, so a withheld score is given when its
    cause is mended or `settled`, and not after any one stroke. What is settled stays so by default.
    `with_trees` has the stored masks, and trees that were found since.
    """
    masks = masks or stored_masks(ct, stored)
    original = original_result(stored)
    first = _first_segmentation(ct, original)
    edits = recorded_edits(original)
    # Trees may have been added since the first correction.
    if later := masks.keys() - first.masks.keys():
        with_trees = with_trees or segment(ct, earlier=stored)
        edits |= {name: edit for name, edit in recorded_edits(stored).items() if name in later}
    if with_trees:
        models = {**with_trees.models, **first.models}
        first = replace(first, masks={**with_trees.masks, **first.masks}, models=models)
        masks = {name: mask.labels for name, mask in first.masks.items()} | dict(masks)
    for name, mask in first.masks.items():
        if edit := _edit(mask, masks[name], edits.get(name), outline_counts=name != LOBES.name):
            edits[name] = edit
    edited = replace(
        first, masks={name: replace(mask, labels=masks[name]) for name, mask in first.masks.items()}
    )
    result = measure(
        ct,
        _noting(edited, first, edits),
        bands=bands,
        radiomics=radiomics,
        region_mask=region_mask,
        earlier=stored,
        settled=stored.document.provenance.settled if settled is None else settled,
    )
    result = _noting_settled(result).revised(label=stored.document.label)
    return _with_edits(result, edits) if edits else result


def with_rating(analysis: Analysis, folder: Path, *, unusable: bool | None = None) -> Analysis:
    """With a warning if its masks are `unusable`: by default, if they are rated so in `folder`."""
    if unusable is None:
        with suppress(InputError):
            unusable = is_rated_unusable(folder) and all(
                np.array_equal(analysis.ct.aligned(mask), analysis.segmentation.masks[name].labels)
                for name, mask in read_result(folder).masks.items()
                if name in analysis.segmentation.masks
            )
    others = [note for note in analysis.notes if note.code != Code.RATED_UNUSABLE]
    return analysis.revised(notes=stored_notes([_UNUSABLE, *others] if unusable else others))


def remeasure_as_before(
    ct: CTVolume,
    stored: StoredResult,
    masks: Mapping[str, Array] | None,
    model: Path | None,
    *,
    settled: Collection[str] | None = None,
) -> Analysis:
    """As `remeasure`, with the features, the classifier and the inputs that the result had."""
    settings, answer = stored.document.provenance.settings.radiomics, stored.classification
    radiomics = StoredSettings.model_validate(settings).settings if settings else False
    if answer is None:
        return remeasure(ct, stored, masks, radiomics=radiomics, settled=settled)
    original, classifier = original_result(stored), _find_classifier(stored, answer, model)
    inputs = stored.document.provenance.inputs
    if classifier and not inputs:
        inputs = _recovered_inputs(ct, dict.fromkeys((stored, original)), classifier)
    ct = _as_stated(ct, inputs.read_options) if inputs else ct
    result = remeasure(ct, stored, masks, radiomics=radiomics, settled=settled)
    result = result.with_provenance(inputs=inputs)
    if classifier and inputs:
        return classify(result, classifier, covariates=inputs.covariates)
    if masks is None and not stored.edited:
        return result.revised(classification=answer)
    if not result.document.provenance.edits and _question(original) == _question(stored):
        return result.revised(classification=original.classification)
    no_answer = dict.fromkeys(("probability", "probabilities", "label", "value")) | {
        "members": [],
        "slices": [],
        "abstained": _NO_INPUTS if classifier else _NO_CLASSIFIER,
    }
    return result.revised(classification=answer.model_copy(update=no_answer))


def _question(stored: StoredResult) -> tuple[str | None, Inputs | None]:
    answer = stored.classification
    return answer.model_sha256 if answer else None, stored.document.provenance.inputs


def _find_classifier(
    stored: StoredResult, answer: Classification, given: Path | None
) -> Classifier | None:
    """The very one that gave the answer, wherever it may lie."""
    inputs = stored.document.provenance.inputs
    paths = [given, stored.folder.resolve() / inputs.model if inputs and inputs.model else None]
    paths += [hint["path"] for hint in hints(answer.model_sha256)]
    paths += [hint.get("model") for hint in hints(key_in_version_0_4(original_result(stored)))]
    paths += [hint.get("model") for hint in hints(key_in_version_0_4(stored))]
    for path in filter(None, paths):
        with suppress(PneumoctError):
            if (classifier := open_classifier(path)).folder.sha256 == answer.model_sha256:
                return classifier
    return None


def _recovered_inputs(
    ct: CTVolume, results: Iterable[StoredResult], classifier: Classifier
) -> Inputs | None:
    """Version 0.4 kept the inputs of all runs on a scan together. Those that give a result's
    answer again, under its masks, are its own."""
    if not isinstance(classifier, FeatureModel):
        return Inputs(read_options=ct.read_options)
    for result in results:
        if (answer := result.classification) is None or answer.abstained:
            continue
        remembered = hints(key_in_version_0_4(result))
        runs = [inputs_in_version_0_4(hint, ct.read_options) for hint in remembered]
        for inputs in (*runs, Inputs(read_options=ct.read_options)):
            with suppress(InputError):
                stated = remeasure(_as_stated(ct, inputs.read_options), result)
                again = classify(stated, classifier, covariates=inputs.covariates).classification
                if again and _same_answer(again, answer):
                    return inputs
    return None


def _same_answer(first: Classification, second: Classification) -> bool:
    return all(
        math.isclose(one, other, rel_tol=_SAME_ANSWER, abs_tol=_SAME_ANSWER)
        if isinstance(one, float) and isinstance(other, float)
        else one == other
        for one, other in zip(first.to_row().values(), second.to_row().values(), strict=False)
    )


def _as_stated(ct: CTVolume, options: ReadOptions) -> CTVolume:
    facts, age_years = ct.acquisition, options.age_years
    facts = replace(
        facts,
        age_years=facts.age_years if age_years is None else age_years,
        sex=parse_sex(options.sex) if options.sex else facts.sex,
    )
    return replace(ct, acquisition=facts, read_options=options)


def _first_segmentation(ct: CTVolume, original: StoredResult) -> Segmentation:
    """With the notes on how its masks were made, as they were written then."""
    found = segment(ct, earlier=original)
    codes = {Code.LOBES_COMPLETED, Code.LESIONS_OUTSIDE_LUNGS, *(note.code for note in found.notes)}
    then = [note for note in original.notes if note.code in codes]
    since = [note for note in found.notes if note.code not in {first.code for first in then}]
    return replace(found, notes=(*then, *since))


def recorded_edits(stored: StoredResult) -> dict[str, Edit]:
    """The corrections that a result's masks hold. Those by another program have no volumes."""
    source = stored.document.provenance
    elsewhere = {name: _no_edit(source.masks[name]) for name in sorted(stored.edited)}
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


def _noting(found: Segmentation, first: Segmentation, edits: Mapping[str, Edit]) -> Segmentation:
    air = Pleura.PNEUMOTHORAX.value
    if PLEURA.name in edits and any(
        ((before == air) != (after == air)).any()
        for before, after in zip(first.pleura, found.pleura, strict=True)
    ):
        # Free air that a reader has redrawn is no longer only suspected.
        pleura = replace(found.masks[PLEURA.name], made_by="user")
        found = replace(found, masks={**found.masks, PLEURA.name: pleura})
    if LOBES.name in edits:
        notes = tuple(note for note in found.notes if note.code != Code.LOBES_ESTIMATED)
        redrawn = _redrawn_fissures(first.lobes, found.lobes)
        # The others are still estimates, and give the score its range.
        seen = {n: p for n, p in (found.fissures_seen_percent or {}).items() if n not in redrawn}
        found = replace(found, notes=notes, fissures_seen_percent=seen or None)
    added = (
        Note(Code.CORRECTED, f"A reader corrected the {STRUCTURES[name].noun} mask: {_said(edit)}.")
        for name, edit in edits.items()
    )
    return replace(found, notes=(*added, *found.notes))


def _redrawn_fissures(first: Array, lobes: Array) -> set[str]:
    """Those across which a reader has moved lung."""
    moved = np.zeros((len(Lobe) + 1,) * 2, bool)
    for before, after in zip(first, lobes, strict=True):
        changed = before != after
        moved[before[changed], after[changed]] = True
    moved |= moved.T
    return {name for name, f in FISSURES.items() if moved[f.below, list(f.above)].any()}


def _noting_settled(result: Analysis) -> Analysis:
    settled, notes = result.document.provenance.settled, list(result.notes)
    if not result.severity.withheld and any(
        note.code in settled for note in notes if note.code in WITHHOLDING
    ):
        notes.insert(0, _OVERRULED)
    if Code.PNEUMOTHORAX_SUSPECTED in settled and any(
        side.pneumothorax_ml for side in result.sides.values()
    ):
        notes.append(_CONFIRMED)
    return result.revised(notes=stored_notes(notes))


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
    result = replace(result, segmentation=replace(result.segmentation, masks=masks))
    return result.with_provenance(edits=edits, masks={name: masks[name].made_by for name in masks})
