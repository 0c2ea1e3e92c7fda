"""Testing a mask model on the cases of a manifest that it has not seen."""

from collections.abc import Callable
from pathlib import Path

from pneumoct.errors import InputError
from pneumoct.io.reading import read_ct
from pneumoct.models.cards import LobesCard, MaskCard
from pneumoct.models.folder import ModelFolder
from pneumoct.models.runtime import Network
from pneumoct.models.seen import voxel_digest
from pneumoct.progress import Progress
from pneumoct.segment.segmenter import Segmenter
from pneumoct.studies.datasets.cases import LabelledCase, read_cases, split
from pneumoct.studies.evaluate.segmentation import (
    MaskEvaluation,
    Row,
    score_lobes,
    score_segmentation,
)
from pneumoct.volume.geometry import Array


def evaluate_masks(
    model: ModelFolder[MaskCard], manifest: Path, *, fold: int | None, progress: Progress
) -> MaskEvaluation:
    is_lobes, seen = isinstance(model.card, LobesCard), model.card.seen
    cases = read_cases(manifest, needs="lobes" if is_lobes else "path")
    if fold is None and seen.among(case.patient for case in cases):
        fold = model.card.settings.hold_out
    if fold is not None:
        _, cases = split(cases, fold)
    if known := seen.among(case.patient for case in cases):
        raise InputError(
            f"The model was trained on {len(known)} of these patients, such as '{known[0]}'. "
            "Test on others, or train with `hold_out`."
        )
    cases = [case for case in cases if is_lobes or case.has_masks]
    if not cases:
        raise InputError(
            f"{manifest.name} has no 'lungs', 'lesions' or 'pleura' mask to test against."
        )
    score = _lobe_scorer(model) if is_lobes else _segmentation_scorer(model)
    rows = []
    for case in cases:
        identity = {"case": case.name, "patient": case.patient, "source": case.source}
        rows.append(identity | score(case))
        progress(len(rows), len(cases))
    return MaskEvaluation.of(model, rows)


def _lobe_scorer(model: ModelFolder[MaskCard]) -> Callable[[LabelledCase], Row]:
    network = Network(model.network_bytes())

    def score(case: LabelledCase) -> Row:
        reference, geometry = case.lobe_labels()
        _refuse_if_seen(model.card, case, reference)
        return score_lobes(network, reference, geometry)

    return score


def _segmentation_scorer(model: ModelFolder[MaskCard]) -> Callable[[LabelledCase], Row]:
    segmenter = Segmenter.open(model.path)

    def score(case: LabelledCase) -> Row:
        ct = read_ct(case.ct)
        _refuse_if_seen(model.card, case, ct.hu)
        return score_segmentation(segmenter, ct, case.masks_on(ct))

    return score


def _refuse_if_seen(card: MaskCard, case: LabelledCase, voxels: Array) -> None:
    if voxel_digest(voxels) in card.seen.images:
        raise InputError(
            f"{case.name}: the model was trained on this very image, under another patient id."
        )
