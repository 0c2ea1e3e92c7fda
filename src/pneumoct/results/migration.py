"""What earlier releases stored, in today's terms. Format 1 is version 0.2's."""

import json
import re
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from markupsafe import escape

from pneumoct.analysis.document import Inputs
from pneumoct.analysis.result import Result
from pneumoct.io.output import file_sha256, json_text, publish_file
from pneumoct.io.result_files import REPORT, RESULT
from pneumoct.measure.severity import Opacity, combined
from pneumoct.notes import Code
from pneumoct.volume.anatomy import Lobe, Side
from pneumoct.volume.images import ReadOptions

# Format 1 named the files, and a file's name may be a patient's.
_WITHOUT_NAMES = "Files in other folders could not be read."
_REWORDED = {Code.UNREADABLE_FILES: {"message": _WITHOUT_NAMES}}
_NUMBER = r"(-?[\d.]+(?:e[-+]\d+)?)"


def from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """What format 1 did not measure is None. Its consolidation is today's high opacity."""

    def with_high_opacity(region: dict[str, Any]) -> dict[str, Any]:
        return region | {"high_opacity_percent": region["consolidation_percent"]}

    def of_side(side: Side) -> dict[str, Any]:
        parts = (lobes[lobe.key] for lobe in Lobe if lobe.side is side)
        return vars(combined(Opacity(*(lobe[f.name] for f in fields(Opacity))) for lobe in parts))

    lobes = {key: with_high_opacity(lobe) for key, lobe in stored["lobes"].items()}
    no_pleura = dict.fromkeys(("effusion_ml", "pneumothorax_ml"))
    provenance, settings = stored["provenance"], stored["provenance"]["settings"]
    # Only the notes tell which masks were the user's. A lobe mask gives the lungs too.
    supplied = " ".join(n["message"] for n in stored["notes"] if n["code"] == "user_mask")
    signs = {"lungs": ("lung", "lobe"), "lobes": ("lobe",), "lesions": ("lesion",)}
    masks = {
        name: "user" if any(f"The {noun} mask" in supplied for noun in nouns) else "network"
        for name, nouns in signs.items()
    }
    return stored | {
        "format_version": 2,
        "lungs": with_high_opacity(stored["lungs"]),
        "sides": {side.key: of_side(side) | no_pleura for side in Side},
        "lobes": lobes,
        "notes": [note | _REWORDED.get(note["code"], {}) for note in stored["notes"]],
        "fissures_seen_percent": stored.get("fissures_seen_percent"),
        "classification": stored.get("classification"),
        "provenance": provenance
        | {
            "masks": masks,
            "settings": settings
            | {
                "high_opacity_from_hu": settings["consolidation_from_hu"],
                "consolidation_smoothing_mm": settings["smoothing_mm"],
            },
        },
    }


def strike_file_names(folder: Path) -> None:
    """Take file names out of a result of format 1 that cannot be made again."""
    stored = json.loads((folder / RESULT).read_bytes())
    notes = [note for note in stored["notes"] if note["code"] == Code.UNREADABLE_FILES]
    messages = {note["message"] for note in notes} - {_WITHOUT_NAMES}
    if stored["format_version"] != 1 or not messages:
        return
    if (report := folder / REPORT).is_file():
        untouched, page = stored["files"].get(REPORT) == file_sha256(report), report.read_bytes()
        for message in messages:
            page = page.replace(escape(message).encode(errors="replace"), _WITHOUT_NAMES.encode())
        publish_file(report, page, overwrite=True)
        if untouched:
            stored["files"][REPORT] = file_sha256(report)
    for note in notes:
        note["message"] = _WITHOUT_NAMES
    publish_file(folder / RESULT, json_text(stored), overwrite=True)


def read_options_from_notes(result: Result) -> ReadOptions:
    """Up to version 0.4, only a result's notes and features told what the user had stated."""
    features: Mapping[str, Any] = result.radiomics or {}
    options = ReadOptions(age_years=features.get("age"), sex=features.get("sex"))
    for note in result.notes:
        if note.code == Code.ORIENTATION_STATED and (axes := re.search("[A-Z]{3}", note.message)):
            options = replace(options, orientation=axes[0])
        elif note.code == Code.INTENSITY_STATED:
            if window := re.search(f"level {_NUMBER} and width {_NUMBER}", note.message):
                options = replace(options, window=(float(window[1]), float(window[2])))
            elif offset := re.match(f"{_NUMBER} was added", note.message):
                options = replace(options, hu_offset=float(offset[1]))
    return options


def key_in_version_0_4(result: Result) -> str:
    """Under this key lie the scan's path and the classifier's inputs of all runs that are alike."""
    answer, lungs = result.classification, result.lungs
    return json.dumps([lungs.volume_ml, lungs.mean_hu, answer and answer.model_sha256])


def inputs_in_version_0_4(hint: dict[str, Any], options: ReadOptions) -> Inputs:
    options = replace(options, age_years=hint.get("age_years"), sex=hint.get("sex"))
    return Inputs(read_options=options, covariates=hint.get("covariates", {}))
