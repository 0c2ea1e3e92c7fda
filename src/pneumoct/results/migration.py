"""Bringing the content of an earlier release's result.json to today's format."""

from dataclasses import fields
from typing import Any

from pneumoct.measure.severity import Opacity, combined
from pneumoct.volume.anatomy import Lobe, Side

# Format 1 named the files, and a file's name may be a patient's.
_REWORDED = {"unreadable_files": {"message": "Files in other folders could not be read."}}


def from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """What format 1 did not measure is None. Its consolidation is today's high opacity."""

    def with_high_opacity(region: dict[str, Any]) -> dict[str, Any]:
        return region | {"high_opacity_percent": region["consolidation_percent"]}

    def of_side(side: Side) -> dict[str, Any]:
        own = (lobes[lobe.key] for lobe in Lobe if lobe.side is side)
        return vars(combined(Opacity(*(lobe[f.name] for f in fields(Opacity))) for lobe in own))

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
