"""What scanners' and radiographers' words say about an acquisition."""

import re

# The radiomics paper admits slices of 3 mm or thinner.
THIN_SLICE_MM = 3.0


def _words(*alternatives: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])({'|'.join(alternatives)})(?![a-z])", re.IGNORECASE)


_NO_AGENT = re.compile(r"(no|none|n|nil|n/?a|0|-|no contrast|native?)?", re.IGNORECASE)
_UNENHANCED = _words(
    r"(non|no|un|pre|without|w/?o(ut)?)[\s_-]*(iv[\s_-]*)?(contrast|enhanced|ce)",
    "native?",
    "plain",
    "nc",
)
_ENHANCED = _words(
    "contrast", "enhanced", "ctpa", "cta", r"angio\w*", "arterial", "venous", "portal", "ce",
    r"c\+", r"\+ ?c",
)  # fmt: skip
_BOTH_PHASES = _words(r"w(ith)?\s*(/|&|and)\s*(w/?o|without)")
_CHEST = _words(r"chest\w*", r"thora\w*", r"lung\w*", r"pulm\w*", "hrct", "cap", r"torax")
_ELSEWHERE = _words("head", "brain", "skull", "neck", r"abd\w*", r"pelvi\w*", "liver", r"\w?spine")
_EXPIRATION = _words("exp", r"exs?pir\w*")
_PROJECTION = _words("mip", "minip", "max_ip", "min_ip", "vrt", "projection")
_SHARP_NAMES = _words(
    "lung", r"bone\w*", "edge", r"\w*sharp\w*", "y[a-d]", "[del]", r"fc(3[01]|[58]\d)"
)
# Siemens numbers its kernels by sharpness: B30f is soft, B70f and Br59 are sharp.
_SIEMENS_KERNEL = re.compile(r"(?!f[cl])[a-z]{1,2}(\d\d)[a-z]?\b", re.IGNORECASE)
_SIEMENS_SHARP_FROM = 50


def has_contrast(agent: str, description: str) -> bool:
    if _BOTH_PHASES.search(description):
        return not _NO_AGENT.fullmatch(agent)
    # Some scanners stamp the agent on every series of a study, the unenhanced one too.
    if _UNENHANCED.search(description):
        return False
    return not _NO_AGENT.fullmatch(agent) or bool(_ENHANCED.search(description))


def is_sharp(kernel: str | None) -> bool:
    if match := _SIEMENS_KERNEL.match(kernel or ""):
        return int(match[1]) >= _SIEMENS_SHARP_FROM
    return bool(_SHARP_NAMES.search(kernel or ""))


def may_be_chest(description: str, body_part: str) -> bool:
    for text in (description, body_part):
        if _CHEST.search(text):
            return True
        if _ELSEWHERE.search(text):
            return False
    return True


def is_expiration(description: str | None) -> bool:
    return bool(_EXPIRATION.search(description or ""))


def is_projection(description: str | None, image_type: tuple[str, ...]) -> bool:
    return bool(_PROJECTION.search(" ".join((description or "", *image_type))))
