"""What scanners' and radiographers' words say about an acquisition."""

import re
from functools import lru_cache

# The radiomics paper admits slices of 3 mm or thinner.
THIN_SLICE_MM = 3.0

_LONGEST_TEXT = 512
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


class _Words:
    """Whole words in any case, also where capitals alone part them, as in "ThoraxExp"."""

    def __init__(self, *alternatives: str) -> None:
        self._pattern = re.compile(rf"(?<![a-z])({'|'.join(alternatives)})(?![a-z])", re.IGNORECASE)

    def are_in(self, text: str) -> bool:
        text = text[:_LONGEST_TEXT].replace("_", " ")
        return bool(self._pattern.search(text) or self._pattern.search(_WORD_BREAK.sub(" ", text)))


_CHEST = _Words(r"chest\w*", r"thora\w*", r"lung\w*", r"pulm\w*", "hrct", "cap", "torax")
_ELSEWHERE = _Words("head", "brain", "skull", "neck", r"abd\w*", r"pelvi\w*", "liver", r"\w?spine")
_EXPIRATION = _Words("exp", r"exs?pir\w*")


@lru_cache
def may_be_chest(description: str, body_part: str) -> bool:
    for text in (description, body_part):
        if _CHEST.are_in(text):
            return True
        if _ELSEWHERE.are_in(text):
            return False
    return True


def is_expiration(description: str | None) -> bool:
    return _EXPIRATION.are_in(description or "")


# Philips calls the reconstruction from all of a 4D scan's data "untagged".
_AVERAGE = _Words(
    r"aver(age[d]?)?", "avg", "ave", r"(ave?g?|a|mean)[ .-]?ip", "mean", "untag(ged)?"
)


@lru_cache
def is_average(description: str, image_type: tuple[str, ...]) -> bool:
    return _AVERAGE.are_in(" ; ".join((description, *image_type)))


_AGENT = r"(i\.?v\.?[ -]*)?(con(t|tr|traste?|trasto)?|enhanced|ce|c|km|kontrast\w*|inj\w*|mdc)"
_WITHOUT = r"(without|w[/\\ ]?o(ut)?)"
# What a series may be with or without, other than contrast in the veins.
_NOT_ANOTHER_THING = (
    r"(?![ -]*(oral|po\b|[ios][ -]?mar|mar\b|semar|asir|gating|ecg|breath|arms?\b))"
)
_UNENHANCED = _Words(
    rf"(non|no|not|un|pre|ohne|sans|sin|sem|senza)[ -]*({_AGENT}|i\.?v)",
    _WITHOUT + _NOT_ANOTHER_THING,
    *("nati(v|ve|f)", "plain", "nc", "nc?ect", "ncct", "tnc", r"c-(?!\w)", r"(?<!\S)-c"),
    *("simple", "blanco", "basale", "s/c", "平扫", "単純"),
)
_ENHANCED = _Words(
    r"(?<!oral )(contrast[eo]?|kontrast\w*)", "enhanced", "ce", "cect", "km", "ctpa", "cta",
    r"angio\w*", "arteri(al|ell)", "venous", "portal", r"c ?\+", r"\w*\+ ?c", r"post[ -]*con",
    rf"(with|w/|w)[ -]*({_AGENT}|i\.?v)", r"(chest|thorax) w(ith)?/?(?! ?[a-z])",
    "c/c", "增强", "造影",
)  # fmt: skip
_BOTH_PHASES = _Words(
    rf"w(ith)?/? *(/|&|and|\+|-)? *{_WITHOUT}",
    rf"{_WITHOUT} *(/|&|and|\+|-)? *w(ith)?",
    r"pre *(/|&|and|\+) *post",
)
_INJECTED = _Words(
    r"(?<!no )(?<!non-)i\.?v", r"intraven\w*", r"io[dhmpv]\w*", r"\w+paque", "isovue", "ultravist"
)
_NOT_INJECTED = _Words(
    *("no", "none", "not", "nil", "n/?a", r"kein\w*", "ohne", "sans", "sin", "false"),
    *("oral", "po", "rectal", r"bari\w+", r"gastro\w+", r"rea?di-?cat", "volumen"),
    *("water", "saline", "nacl"),
)
_NO_AMOUNT = re.compile(r"[\W_0]*(n|ml|cc)?", re.IGNORECASE)


@lru_cache
def has_contrast(agent: str, description: str, route: str = "") -> bool:
    """Whether the header says that contrast was injected, and not only drunk."""
    injected = not (
        _NO_AMOUNT.fullmatch(agent)
        or _UNENHANCED.are_in(agent)
        or any(_NOT_INJECTED.are_in(text) and not _INJECTED.are_in(text) for text in (agent, route))
    )
    if _BOTH_PHASES.are_in(description):
        return injected
    # Some scanners stamp the agent on every series of a study, the unenhanced one too.
    if _UNENHANCED.are_in(description):
        return False
    return injected or _ENHANCED.are_in(description)


# Kernels with names: GE's, United Imaging's B_SOFT_D and B_VSHARP_C, and the iterative ones.
# Canon's "Body Sharp" is for soft tissue; GE's "BODY FILTER/BONE" and Philips' "Body SharpPlus"
# are not.
_SOFT_KERNEL = _Words("soft", "smooth", r"body(?! filter| ?sharp ?plus)")
_SHARP_KERNEL = _Words(r"(hd)?(lung|bone|edge|ultra)\w*", r"\w*sharp\w*")
# Philips: D, E, L and the Y family. Canon: FC30 to 39 for bone, 50 to 59 for lung, and 80 to 89
# for high resolution.
_SHARP_KERNEL_CODE = re.compile(r"(y[a-f]|[del]|fc[358]\d)(?![a-z\d])", re.IGNORECASE)
# Siemens numbers its kernels by sharpness: B30f is soft, B70f and Br59 are sharp.
_SIEMENS_KERNEL = re.compile(r"(?!f[cl])[a-z]{1,2}(\d\d)[a-z]?(?![a-z\d])", re.IGNORECASE)
_SIEMENS_SHARP_FROM = 50


def is_sharp(kernel: str | None) -> bool:
    kernel = kernel or ""
    if match := _SIEMENS_KERNEL.match(kernel):
        return int(match[1]) >= _SIEMENS_SHARP_FROM
    named_sharp = _SHARP_KERNEL.are_in(kernel) and not _SOFT_KERNEL.are_in(kernel)
    return named_sharp or bool(_SHARP_KERNEL_CODE.match(kernel))


# "MIP" is run together with anything, as in THINMIP and MIPAX.
_PROJECTION = _Words(
    r"(?!semip|ramip)[a-z]*(mip|minip|maxip)[a-z]*",
    *(r"m(ax|in)[ .-]?ip", r"m(ax|in)(imum)?[ .-]*int(ensity)?", r"(?<!back[ -])projection"),
    *("vrt", r"(volume|surface) render\w*"),
)
# The fourth value of an enhanced image's type (PS3.3, C.8.16.1.4).
_PROJECTED_TYPES = {"MAXIMUM", "MINIMUM"}
_COMPUTED_TYPES = {"ADDITION", "SUBTRACTION", "MULTIPLICATION", "DIVISION", "STD_DEVIATION"}
# The standard's multi-energy types (PS3.3, C.8.2.1.1.1), and the vendors' names for the same.
_MATERIAL_MAP = _Words(
    r"mat (specific|removed|fractional|modified|value based)", "eff atomic num", "electron density",
    "vnca?", r"(?<!iso[ -])vue", "vni", r"virtual[ -]*(un|non|nativ)[\w-]*",
    r"(?<!with )(?<!w/ )(?<!w )(?<!iv )(?<!no )iodine(?! (contrast|iv))", "iodinemap", "jodkarte",
    r"water ?\((?=iodine)\w+", r"z[ -]?eff\w*", r"eff\w*[ -]z", "rho/?z", "uric acid",
    r"calcium supp\w*", r"pure ?(lumen|calcium)", "gsi md", r"hu\*",
)  # fmt: skip
# These also name the protocols, and so the original images, from which such maps are made.
_COMPUTED_IF_DERIVED = _Words("pbv", r"subtract\w*", r"(?<!mit )[ij]od")
_MONOENERGETIC = _Words(
    "kev", "vmi", r"mono[ -]?(e|energ\w*|chrom\w*|plus)", r"mono ?(\+|\d{2,3})", "gsi mono"
)
# The standard's other units (PS3.3, C.11.1.1.2) and concentrations. Writers spell HU in many ways.
_OTHER_UNITS = re.compile(r"^(OD|EDW?|PCT)\b|Z.?EFF|EFF.*Z|[MU]G|ML|CM.?3|%|PERCENT|DENSITY")


@lru_cache
def why_not_densities(description: str, image_type: tuple[str, ...], units: str) -> str | None:
    """Why an image's values are not the tissue's own HU, if they are not."""
    words = " ; ".join((description, *image_type))
    if _PROJECTION.are_in(words) or _PROJECTED_TYPES.intersection(image_type):
        return "it is a projection, which does not keep densities"
    # HU_MOD, or Philips' HU*, marks values that were altered, as by taking out the iodine.
    altered = "MOD" in units or "*" in units or _COMPUTED_TYPES.intersection(image_type)
    derived_map = "ORIGINAL" not in image_type and _COMPUTED_IF_DERIVED.are_in(words)
    if altered or derived_map or _MATERIAL_MAP.are_in(words):
        return (
            "it is a spectral or computed image, such as a virtual unenhanced one or an iodine "
            "map, which does not keep densities"
        )
    return f"its values are in {units}, not HU" if _OTHER_UNITS.search(units) else None


@lru_cache
def is_monoenergetic(description: str, image_type: tuple[str, ...]) -> bool:
    return _MONOENERGETIC.are_in(" ; ".join((description, *image_type)))
