"""Scoring a segmentation or lobe model against the reference masks of unseen cases."""

from pathlib import Path
from typing import Any

import numpy as np

from pneumoct.analysis import analyze
from pneumoct.errors import InputError, NoLungsError
from pneumoct.evaluate.documents import MaskMetrics, MeanScore
from pneumoct.measure.overlap import dice
from pneumoct.models.cards import LobesCard, MaskCard
from pneumoct.models.folder import ModelFolder
from pneumoct.models.runtime import Network
from pneumoct.models.seen import voxel_digest
from pneumoct.progress import Progress
from pneumoct.segment.lobes.placement import find_lobes
from pneumoct.segment.models import digest_of_run
from pneumoct.segment.segmenter import Segmenter
from pneumoct.studies.assessment.intervals import Z_95, mean_estimate
from pneumoct.train.masks.cases import LabelledCase, read_cases, split
from pneumoct.volume.anatomy import SIDE_OF_LOBE, Lobe, Pleura
from pneumoct.volume.geometry import Array, Geometry
from pneumoct.volume.images import CTVolume

# Dice says little about a lesion of a few voxels, so its mean leaves out scans under this.
LESION_DICE_FROM_PERCENT = 1.0
IDENTITY = ("case", "patient", "source")

Row = dict[str, Any]


def evaluate_masks(
    model: ModelFolder[MaskCard], manifest: Path, *, fold: int | None, progress: Progress
) -> tuple[MaskMetrics, list[Row]]:
    """The means, and each scan's identity and scores."""
    is_lobes, seen = isinstance(model.card, LobesCard), model.card.seen
    cases = read_cases(manifest, needs="lobes" if is_lobes else "path")
    if fold is None and seen.among(case.patient for case in cases):
        fold = model.card.settings.hold_out
    if fold is not None:
        _, cases = split(cases, fold)
    seen.refuse_patients((case.patient for case in cases), "Or train with `hold_out`.")
    cases = [case for case in cases if is_lobes or case.has_masks]
    if not cases:
        raise InputError(
            f"{manifest.name} has no 'lungs', 'lesions' or 'pleura' mask to test against."
        )
    network = Network(model.network_bytes()) if is_lobes else Segmenter.open(model.path)
    rows, by_source = [], dict[str, list[Row]]()
    for case in cases:
        if isinstance(network, Network):
            reference, geometry = case.lobe_labels()
            _refuse_if_seen(model.card, case, reference)
            scores = score_lobes(network, reference, geometry)
        else:
            ct = case.read_scan()
            _refuse_if_seen(model.card, case, ct.hu)
            scores = score_segmentation(network, ct, case.masks_on(ct))
        rows.append({"case": case.name, "patient": case.patient, "source": case.source} | scores)
        by_source.setdefault(case.source, []).append(rows[-1])
        progress(len(rows), len(cases))
    metrics = MaskMetrics(
        kind=model.card.kind,
        model_sha256=digest_of_run(model),
        scans=len(rows),
        patients=len({case.patient for case in cases}),
        by_source={name: mean_scores(of_source) for name, of_source in by_source.items()},
        **mean_scores(rows),  # type: ignore[arg-type]
    )
    return metrics, rows


def _refuse_if_seen(card: MaskCard, case: LabelledCase, voxels: Array) -> None:
    if voxel_digest(voxels) in card.seen.images:
        raise InputError(
            f"{case.name}: the model was trained on this very image, under another patient id."
        )


def mean_scores(rows: list[Row]) -> dict[str, MeanScore]:
    """The mean over scans of each Dice, IoU and error, with its interval and count."""
    summary = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        counted = [row for row in rows if row.get(name) is not None]
        if name in ("lesion_dice", "lesion_iou"):
            counted = [
                row
                for row in counted
                if row.get("reference_percent", 100) >= LESION_DICE_FROM_PERCENT
            ]
        if counted and name.endswith(("dice", "iou", "error", "bias")):
            values, patients = ([row[column] for row in counted] for column in (name, "patient"))
            limits = None
            if name.endswith("bias") and len(values) > 1:
                reach = Z_95 * np.std(values, ddof=1)
                limits = (np.mean(values) - reach, np.mean(values) + reach)
            mean = mean_estimate(values, patients)
            summary[name] = MeanScore(**dict(mean), n=len(counted), limits_of_agreement=limits)
    return summary


def score_lobes(network: Network, reference: Array, geometry: Geometry) -> Row:
    found = find_lobes(network, SIDE_OF_LOBE[reference], geometry.spacing_mm).labels
    scores = {
        f"{lobe.key}_dice": dice(found == lobe.value, reference == lobe.value) for lobe in Lobe
    }
    return {"lobe_dice": float(np.mean(list(scores.values())))} | scores


def score_segmentation(segmenter: Segmenter, ct: CTVolume, true: tuple[Array | None, ...]) -> Row:
    """What `analyze` makes of a scan, against its true lung, lesion, effusion and pneumothorax.

    A scan in which no lungs are found counts, with empty masks.
    """
    true_lung, true_lesion, *true_pleura = true
    try:
        result = analyze(ct, segmenter=segmenter)
        found = result.segmentation
        lungs, lesions, pleura = found.lungs, found.lesions, found.pleura
    except NoLungsError:
        result, lungs = None, np.zeros(ct.hu.shape, np.uint8)
        lesions = pleura = lungs
    row = _overlap("lung", lungs > 0, true_lung) | _overlap("lesion", lesions > 0, true_lesion)
    for kind, mask in zip(Pleura, true_pleura, strict=True):
        if mask is not None:
            row |= _score_collection(kind.name.lower(), pleura == kind, mask, lesions, ct.geometry)
    if result is None:
        return row
    percent, score = result.lungs.opacity_percent or 0, result.severity.score
    worst = max(lobe.opacity_percent or 0 for lobe in result.lobes.values())
    row |= {"predicted_percent": percent, "predicted_score": score, "worst_lobe_percent": worst}
    if true_lesion is None:
        return row
    # Without a reference lung mask, the predicted one is the denominator on both sides.
    whole = true_lesion | (lungs > 0 if true_lung is None else true_lung)
    reference = analyze(
        ct, earlier=result, lungs=ct.to_input_grid(whole), lesions=ct.to_input_grid(true_lesion)
    )
    return (
        row
        | _difference("percent", percent, reference.lungs.opacity_percent)
        | _difference("score", score, reference.severity.score)
    )


def _overlap(name: str, found: Array, true: Array | None) -> Row:
    if true is None:
        return {}
    score = dice(found, true)
    return {f"{name}_dice": score, f"{name}_iou": score / (2 - score)}


def _score_collection(
    name: str, found: Array, true: Array, lesions: Array, geometry: Geometry
) -> Row:
    found_ml, true_ml = (np.count_nonzero(mask) * geometry.voxel_ml for mask in (found, true))
    row = {f"predicted_{name}_ml": found_ml} | _difference(f"{name}_ml", found_ml, true_ml)
    if not true_ml:
        return row
    as_opacity = 100 * float(np.mean(lesions[true] > 0))
    return row | {f"{name}_dice": dice(found, true), f"{name}_as_opacity_percent": as_opacity}


def _difference(name: str, found: float | None, true: float | None) -> Row:
    """A withheld score has no error, so the count beside the mean tells how many were given."""
    row: Row = {f"reference_{name}": true}
    if found is None or true is None:
        return row
    return row | {f"{name}_error": abs(found - true), f"{name}_bias": found - true}
