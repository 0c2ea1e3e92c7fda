"""A result in a few sentences for a radiologist's report. They describe, and never diagnose."""

from collections.abc import Sequence

from pneumoct.analysis.document import ResultDocument
from pneumoct.measure.distribution import Distribution, Zone
from pneumoct.measure.foci import LEAST_FOCUS_ML, Foci, Focus, OpacityPiece
from pneumoct.notes import Code
from pneumoct.volume.anatomy import Lobe, Side

PNEUMOTHORAX, SUSPECTED_PNEUMOTHORAX = "Pneumothorax", "A suspected pneumothorax"
# With these notes the figures of opacity may be far off, so no sentence gives them.
_NOT_DESCRIBED = {
    Code.SEGMENTATION_IMPLAUSIBLE: "The lungs could not be outlined reliably",
    Code.DIFFUSE_DENSITY: "The lungs are diffusely dense, which may be due to expiration",
}
# With these they hold for a part: why, and what the part is called.
_PARTLY_DESCRIBED = {
    Code.LUNGS_INCOMPLETE: ("The scan shows only part of the lungs", "the scanned lung"),
    Code.LUNG_NOT_FOUND: ("Little or nothing of one lung was found", "the lung that was found"),
}
# Front and back are the patient's, so these hold for a prone scan too.
_ZONE_WORDS: dict[Zone, str] = {
    "peripheral": "peripheral",
    "central": "central",
    "front": "anterior",
    "back": "posterior",
    "upper": "in the upper third",
    "middle": "in the middle third",
    "lower": "in the lower third",
    "right": "on the right",
    "left": "on the left",
}
_THIRDS, _SIDES = {"upper", "middle", "lower"}, {"right", "left"}
# From this share of low attenuation, the lobe that has most is named.
_NAMED_EMPHYSEMA_PERCENT = 5.0


def findings(result: ResultDocument) -> list[str]:
    """The sentences, made from the document's figures alone."""
    codes = {note.code for note in result.notes} if result.severity.withheld else set()
    for code, cause in _NOT_DESCRIBED.items():
        if code in codes:
            return [f"{cause}, so opacity is neither described nor scored.", *_pleura(result)]
    limits = [limit for code, limit in _PARTLY_DESCRIBED.items() if code in codes]
    present = [key for key, side in result.sides.items() if side.volume_ml]
    lungs = "the lungs" if len(present) > 1 else f"the {present[0]} lung"
    lungs = limits[0][1] if limits else lungs
    sentences = [f"{cause}, so there is no severity score." for cause, _ in limits[:1]]
    sentences += _absent_parts(result)
    sentences.append(_amount(result, lungs))
    # Specks that earn no point have no pattern.
    floor = result.provenance.settings.score_floor_percent
    if result.distribution and any(
        (lobe.opacity_percent or 0) >= floor for lobe in result.lobes.values()
    ):
        # The thirds of a part are not the thirds of the lungs.
        sentences.append(_place(result, result.distribution, with_thirds=not limits))
    if result.foci and result.foci.count:
        sentences += [_foci(result.foci), *_rounded_solid(result.foci)]
    if result.severity.score is not None:
        score, maximum = result.severity.score, result.severity.maximum
        sentences.append(f"The CT severity score is {score} of {maximum}.")
    return [*sentences, *_pleura(result), _make_up(result, lungs)]


def _absent_parts(result: ResultDocument) -> list[str]:
    sentences: list[str] = []
    for side in Side:
        lobes = [lobe.key for lobe in Lobe if lobe.side is side]
        removed = [key for key in lobes if key in result.provenance.removed]
        missing = [key for key in lobes if key not in removed and not result.lobes[key].volume_ml]
        for keys, sentence in (
            (removed, "The {} is stated to have been removed."),
            (missing, "No {} was outlined."),
        ):
            parts = [f"{side.key} lung"] if keys == lobes else [_lobe_words([key]) for key in keys]
            sentences += map(sentence.format, parts)
    return sentences


def _amount(result: ResultDocument, lungs: str) -> str:
    both = result.lungs
    if not both.opacity_ml:
        return f"No opacity was found in {lungs}."
    ground_glass, consolidation = both.ground_glass_percent, both.consolidation_percent
    if ground_glass and consolidation:
        solid = round(100 * consolidation / (ground_glass + consolidation))
        mixed = f"{100 - solid}% of it ground glass and {solid}% consolidation"
        kinds = {0: "nearly all of it ground glass", 100: "nearly all of it consolidation"}.get(
            solid, mixed
        )
    else:
        kinds = f"all of it {'ground glass' if ground_glass else 'consolidation'}"
    share = _percent(both.opacity_percent)
    return f"Opacity occupies {share} of {lungs} ({_ml(both.opacity_ml)}), {kinds}."


def _place(result: ResultDocument, distribution: Distribution, *, with_thirds: bool) -> str:
    side, left_out = distribution.laterality, set() if with_thirds else _THIRDS
    if side == "both":
        sides = "is bilateral"
    else:
        wholly = result.sides[side].opacity_ml == sum(s.opacity_ml for s in result.sides.values())
        sides = f"lies {'' if wholly else 'chiefly '}in the {side} lung"
        left_out = left_out | _SIDES
    zones = [_ZONE_WORDS[zone] for zone in distribution.predominant if zone not in left_out]
    pattern = f"is predominantly {joined_with_and(zones)}" if zones else "has no predominant zone"
    shares = {key: lobe.opacity_percent or 0 for key, lobe in result.lobes.items()}
    highest = _percent(max(shares.values()))
    worst = [key for key, share in shares.items() if _percent(share) == highest]
    if len(worst) > 1:
        return f"It {sides} and {pattern}."
    return f"It {sides} and {pattern}; the {_lobe_words(worst)} is the most affected ({highest})."


def _foci(foci: Foci) -> str:
    largest = foci.largest[0]
    size, place = _ml(largest.volume_ml), focus_place(largest)
    if foci.count == 1:
        return f"There is one focus, of {size}, in {place}."
    return (
        f"There are {foci.count:,} foci of {LEAST_FOCUS_ML:g} ml or more; "
        f"the largest, of {size}, lies in {place}."
    )


def _rounded_solid(foci: Foci) -> list[str]:
    """So that a mass is not lost among other opacity."""
    if not (pieces := foci.rounded_solid):
        return []
    piece = pieces[0]
    size = (
        f"{piece.longest_diameter_mm:.0f} x {piece.perpendicular_diameter_mm:.0f} mm "
        f"({_ml(piece.volume_ml)})"
    )
    place = focus_place(piece) + ("" if isinstance(piece, Focus) else ", touching other opacity")
    if len(pieces) == 1:
        return [f"A rounded solid opacity of {size} lies in {place}."]
    return [
        f"There are {len(pieces):,} rounded solid opacities; the largest, of {size}, lies in "
        f"{place}."
    ]


def _pleura(result: ResultDocument) -> list[str]:
    """Only what was found: a small collection may be missed, so none is ever ruled out."""
    suspected = any(note.code == Code.PNEUMOTHORAX_SUSPECTED for note in result.notes)
    sentences = []
    for key, noun in (
        ("effusion_ml", "Pleural effusion"),
        ("pneumothorax_ml", SUSPECTED_PNEUMOTHORAX if suspected else PNEUMOTHORAX),
    ):
        volumes = {side: getattr(lung, key) for side, lung in result.sides.items()}
        if found := [f"{_ml(ml)} on the {side}" for side, ml in volumes.items() if ml]:
            sentences.append(f"{noun} measures {joined_with_and(found)}.")
    return sentences


def _make_up(result: ResultDocument, lungs: str) -> str:
    both = result.lungs
    low = {key: lobe.emphysema_percent or 0 for key, lobe in result.lobes.items()}
    most = max(low, key=low.__getitem__)
    plain = both.density.laa_950_percent if both.density else None
    named = low[most] >= _NAMED_EMPHYSEMA_PERCENT
    return (
        f"The volume of {lungs} is {_ml(both.volume_ml)} and the mass {both.mass_g or 0:,.0f} g; "
        f"{_percent(plain)} lies below -950 HU (LAA-950), "
        f"or {_percent(both.emphysema_percent)} once noise and airways are filtered out"
        + (f" ({_percent(low[most])} of the {_lobe_words([most])})." if named else ".")
    )


def focus_place(focus: OpacityPiece) -> str:
    """Such as "the right lower lobe", or "3 lobes of the right lung"."""
    if len(focus.lobes) <= 2:
        return f"the {_lobe_words(focus.lobes)}"
    side, *other = {Lobe[key.upper()].side.key for key in focus.lobes}
    return f"{len(focus.lobes)} lobes of {'both lungs' if other else f'the {side} lung'}"


def _lobe_words(keys: Sequence[str]) -> str:
    """Such as "right upper and right middle lobes"."""
    names = [key.replace("_", " ") for key in keys]
    return f"{joined_with_and(names)} {'lobe' if len(names) == 1 else 'lobes'}"


def joined_with_and(words: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def _percent(value: float | None) -> str:
    return "under 0.1%" if (value or 0) < 0.1 else f"{value:.1f}%"


def _ml(value: float) -> str:
    return "under 0.1 ml" if value < 0.1 else f"{value:,.{1 if value < 10 else 0}f} ml"
