"""What the names of a file's segments say they are."""

import re

from pneumoct.volume.structures import STRUCTURES, Structure

# In a user's mask: belongs to the structure, but nothing says to which of its parts.
UNNUMBERED = 255

_OTHER_ORGAN = re.compile(r"liver|hepat|kidney|renal|brain|bone|breast|pancrea|colon|pericard")
# "Non-lesion", or radiotherapy's "Lungs-GTV": what is left without the finding.
_WITHOUT = re.compile(r"\b(non?|not|without|minus)\b|\blungs? .*[gcp]tv")
_NO_LESION = re.compile(
    r"background|body|skin|table|heart|aort|arter|vein|vess|airway|trache|bronch(us|i)\b|\brib"
    r"|spin|cord|o?esophag|emphysem|bulla|normal|healthy|aerated|inflated|\b[cp]tv"
)


def meaning_of(name: str) -> tuple[Structure, int] | None:
    """The structure and label of a segment such as "lung_upper_lobe_left", "RLL" or "GGO"."""
    words = _words(name)
    if _OTHER_ORGAN.search(words) or _WITHOUT.search(words):
        return None
    # Findings first, as they come last in the table: "left lung effusion" is no lung.
    for structure in reversed(STRUCTURES.values()):
        parts = [part for part in structure.parts if re.search(part.called, words)]
        if len(parts) == 1:
            return structure, int(parts[0].label)
        if parts or (structure.called and re.search(structure.called, words)):
            return structure, UNNUMBERED
    return None


def may_be_lesion(name: str) -> bool:
    """Whether a segment among lesions is one too, as "Mixed" and Slicer's "Segment_1" are."""
    words = _words(name)
    return not any(pattern.search(words) for pattern in (_OTHER_ORGAN, _WITHOUT, _NO_LESION))


def _words(name: str) -> str:
    # No name is this long, and patterns are slow on long text.
    parted = re.sub(r"(?<=[a-z])(?=[A-Z\d])", " ", name[:120])
    return " ".join(re.findall(r"[^\W_]+", parted.lower()))
