"""Measuring corrected masks, and writing everything that the result held again."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pneumoct.analysis import Analysis, classify
from pneumoct.batch.reviewing import batch_of, index_link
from pneumoct.classify.answer import Classification
from pneumoct.classify.kinds import open_classifier
from pneumoct.errors import PneumoctError
from pneumoct.io.output import file_sha256
from pneumoct.io.result_files import DICOM_OBJECTS, PDF
from pneumoct.radiomics.stored import StoredSettings
from pneumoct.results import corrections
from pneumoct.results.remeasure import remeasure
from pneumoct.results.result_folder import publish_result
from pneumoct.results.scans import ScanPlace, remember_scan, remembered_places
from pneumoct.results.stored import StoredResult
from pneumoct.volume.geometry import Array
from pneumoct.volume.images import CTVolume
from pneumoct.volume.structures import STRUCTURES

_NO_MODEL = "the masks were corrected, and the classifier was not at hand to apply again"


def save_masks(
    ct: CTVolume,
    stored: StoredResult,
    masks: Mapping[str, Array],
    *,
    model: Path | None,
    overwrite: bool,
) -> Analysis:
    """The caller holds the result's lock."""
    folder, files = stored.folder, stored.document.files
    settings = stored.document.provenance.settings.radiomics
    radiomics = StoredSettings.model_validate(settings).settings if settings else False
    result, places = remeasure(ct, stored, masks, radiomics=radiomics), remembered_places(stored)
    model = model or next((place.model for place in places if place.model), None)
    if answer := stored.classification:
        first = corrections.original_result(stored).classification
        # A later run may have applied another classifier to the corrected masks.
        same = first if first and first.model_sha256 == answer.model_sha256 else None
        stands = None if result.document.provenance.edits or stored.edited else same
        result = result.revised(classification=stands or _answer(result, answer, model, places))
    index = None
    if batch := batch_of(folder):
        result, index = (
            result.revised(label=result.document.label or batch[1]),
            index_link(batch[0]),
        )
    verdict = corrections.read_verdict(folder)
    corrections.keep_original(folder)
    for place in reversed(places):
        remember_scan(result, replace(place, model=model))
    publish_result(
        result,
        folder,
        # Masks that were edited in another program are among those being saved.
        overwrite=overwrite or (bool(stored.edited) and _reports_are_untouched(stored)),
        pdf=PDF in files,
        dicom=DICOM_OBJECTS[0] in files,
        index=index,
    )
    if verdict != corrections.Verdict():
        corrections.write_verdict(folder, verdict)
    return result


def _answer(
    result: Analysis, before: Classification, model: Path | None, places: list[ScanPlace]
) -> Classification:
    """The same classifier's answer for the new masks. Without that classifier there is none."""
    with suppress(PneumoctError):
        if model:
            classifier = open_classifier(model).given(places[0].covariates if places else {})
            answer = classify(result, classifier).classification
            if answer and answer.model_sha256 == before.model_sha256:
                return answer
    return before.model_copy(
        update={
            "probability": None,
            "label": None,
            "members": [],
            "slices": [],
            "abstained": _NO_MODEL,
        }
    )


def _reports_are_untouched(stored: StoredResult) -> bool:
    masks = {structure.file_name for structure in STRUCTURES.values()}
    return all(
        name in masks or not path.exists() or file_sha256(path) == digest
        for name, digest in stored.document.files.items()
        for path in [stored.folder / name]
    )
