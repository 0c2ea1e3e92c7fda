"""The verdict on a change, and its sentence, by figures that a shallower breath does not move.

recipes/change.py measures the noise: how far each figure moves when the disease has not changed.
"""

from collections.abc import Sequence
from typing import NamedTuple

from pneumoct.followup.document import Course, Difference, FocusChange, RegionChange, Regions
from pneumoct.volume.anatomy import Lobe

TITLES = {
    "worse": "Worse",
    "better": "Better",
    "mixed": "Mixed",
    "unchanged": "No change beyond the noise",
    "withheld": "No verdict",
}
# A lobe or lung is named if it has more than this share of a change.
_MOSTLY = 2 / 3
# A volume is given if it has this share of the largest.
_WORTH_SAYING = 0.2


class Noise(NamedTuple):
    """A change counts if it passes both `least` and this `share` of the larger value."""

    least: float
    share: float

    def limit(self, figure: Difference) -> float:
        return max(self.least, self.share * max(figure.before or 0, figure.after or 0))

    def direction(self, figure: Difference | None) -> int:
        """1 for a rise beyond the noise, -1 for such a fall, and otherwise 0."""
        if figure is None or figure.change is None or abs(figure.change) <= self.limit(figure):
            return 0
        return 1 if figure.change > 0 else -1


MAP_NOISE_ML = Noise(5, 0.1)
FOCUS_NOISE_ML = 7
MASS_SHARE_NOISE_PERCENT = Noise(2, 0.3)
PLEURA_NOISE_ML = Noise(50, 0.25)
# Of the lungs' weight and of their density, both at once: a breath moves only one of them.
HEAVIER_SHARE = 0.15
# Worsening outweighs an improvement that is this much smaller. The reverse never holds.
_OUTWEIGHS = 3


def is_heavier(region: RegionChange) -> bool:
    mass, volume = region.mass_g, region.volume_ml
    if not (mass.before and mass.after and volume.before and volume.after):
        return False
    ratio = mass.after / mass.before
    return min(ratio, ratio * volume.before / volume.after) > 1 + HEAVIER_SHARE


def covered_pleura(region: RegionChange) -> dict[str, Difference]:
    """As far as both scans cover it."""
    figures = {
        "effusion": region.covered_effusion_ml or region.effusion_ml,
        "pneumothorax": region.covered_pneumothorax_ml or region.pneumothorax_ml,
    }
    return {name: figure for name, figure in figures.items() if figure}


def pleura_directions(region: RegionChange) -> dict[str, int]:
    return {
        name: PLEURA_NOISE_ML.direction(figure) for name, figure in covered_pleura(region).items()
    }


def focus_sign(focus: FocusChange) -> Course:
    """A rounded solid focus counts however small it is. Other opacity counts by its volume."""
    if not (focus.has_changed and focus.is_rounded_solid):
        return "unchanged"
    return "worse" if focus.course in ("new", "grown") else "better"


def judged(region: RegionChange, parts: list[Course]) -> Course:
    """`parts` has the verdicts of the foci, lobes or lungs within the region."""
    by_weight = MASS_SHARE_NOISE_PERCENT.direction(region.opacity_mass_percent)
    pleura = pleura_directions(region).values()
    if region.noise_ml is None:
        worse, better, outweighed = by_weight > 0, by_weight < 0, False
    else:
        worsened_ml = (region.new_ml or 0) + (region.denser_ml or 0)
        improved_ml = (region.resolved_ml or 0) + (region.fainter_ml or 0)
        worse = worsened_ml > region.noise_ml or (region.largest_new_ml or 0) > FOCUS_NOISE_ML
        better = improved_ml > region.noise_ml or (region.largest_resolved_ml or 0) > FOCUS_NOISE_ML
        outweighed = worse and worsened_ml > _OUTWEIGHS * improved_ml
        # Without a map, opacity may only seem to have passed from one lobe to the next.
        worse |= bool({"worse", "mixed"} & set(parts))
        better |= bool({"better", "mixed"} & set(parts))
    worse |= 1 in pleura
    better = (better and not outweighed) or -1 in pleura
    if better:
        # Any sign against it is enough: a sicker chest must never be called better.
        return "mixed" if worse or by_weight > 0 or is_heavier(region) else "better"
    return "worse" if worse else "unchanged"


def interval(days: float | None) -> str:
    """Such as "after 12 days", or nothing."""
    if days is None:
        return ""
    whole = round(days)
    return f"after {whole:,} day{'s' * (whole > 1)}" if whole else "within a day"


def summary(
    regions: Regions, foci: Sequence[FocusChange], days: float | None, withheld: str | None
) -> str:
    """The one sentence that sums a change up."""
    lungs = regions.lungs
    opening = f"{TITLES[lungs.verdict]} {interval(days)}".strip()
    if withheld:
        return f"{opening}: {withheld[0].lower()}{withheld[1:]}"
    if lungs.verdict == "unchanged":
        share = lungs.opacity_percent
        return f"{opening}: the lungs were {share.before:.1f}% opaque, and are {share.after:.1f}%."
    clauses = [*_opacity_clauses(regions), *_focus_clauses(foci), *_pleura_clauses(regions)]
    clauses = clauses or [_by_weight(lungs)]
    if lungs.verdict == "mixed" and is_heavier(lungs):
        clauses.append(f"the lungs are {lungs.mass_g.change:,.0f} g heavier")
    *others, last = clauses
    return f"{opening}: {', '.join(others)}{' and ' * bool(others)}{last}."


def _by_weight(lungs: RegionChange) -> str:
    weight = lungs.opacity_mass_percent
    return f"opacity went from {weight.before:.1f}% to {weight.after:.1f}% of the lungs' weight"


def _opacity_clauses(regions: Regions) -> list[str]:
    lungs = regions.lungs
    if lungs.new_ml is None:
        return [_by_weight(lungs)]
    verbs = {
        "new_ml": "is new",
        "denser_ml": "has grown denser",
        "resolved_ml": "has resolved",
        "fainter_ml": "has grown fainter",
    }
    volumes_ml = {name: getattr(lungs, name) for name in verbs}
    least_ml = max(MAP_NOISE_ML.least / 2, _WORTH_SAYING * max(volumes_ml.values()))
    said = {name for name, ml in volumes_ml.items() if ml >= least_ml}
    if lungs.verdict == "mixed":
        # Both directions are told, however unequal they are.
        for pair in (("new_ml", "denser_ml"), ("resolved_ml", "fainter_ml")):
            said |= {
                name for name in [max(pair, key=volumes_ml.__getitem__)] if volumes_ml[name] >= 1
            }
    clauses: list[str] = []
    for name in sorted(said, key=lambda name: (-volumes_ml[name], name)):
        subject = f"{volumes_ml[name]:,.0f} ml{'' if clauses else ' of opacity'}"
        # A longer sentence would be no plain one.
        place = _place(regions, name) if len(said) <= 2 or not clauses else ""
        if clauses:
            # One place is named once, at the end.
            clauses[-1] = clauses[-1].removesuffix(place)
        clauses.append(f"{subject} {verbs[name]}{place}")
    if (
        lungs.verdict == "mixed"
        and MASS_SHARE_NOISE_PERCENT.direction(lungs.opacity_mass_percent) > 0
    ):
        clauses.append(_by_weight(lungs))
    return clauses


def _focus_clauses(foci: Sequence[FocusChange]) -> list[str]:
    """The first focus that speaks for worse, and the first for better."""
    clauses = []
    for sign in ("worse", "better"):
        if focus := next((focus for focus in foci if focus_sign(focus) == sign), None):
            before, after = focus.longest_diameter_mm.before, focus.longest_diameter_mm.after
            course = (
                f"has {focus.course} from {before:.0f} to {after:.0f} mm"
                if before and after
                else f"of {before or after:.0f} mm is {focus.course}"
            )
            clauses.append(f"a rounded solid focus {course}")
    return clauses


def _place(regions: Regions, name: str) -> str:
    places = {f"{lobe.title_text.lower()} lobe": regions.lobes[lobe.key] for lobe in Lobe}
    places |= {f"{key} lung": side for key, side in regions.sides.items()}
    for title, region in places.items():
        if getattr(region, name) > _MOSTLY * getattr(regions.lungs, name):
            return f" (mostly in the {title})"
    return ""


def _pleura_clauses(regions: Regions) -> list[str]:
    found = [(f"{key} ", side) for key, side in regions.sides.items()]
    if not any(any(pleura_directions(side).values()) for _, side in found):
        found = [("", regions.lungs)]
    return [
        f"the {where}{name} has {'grown' if direction > 0 else 'shrunk'} by "
        f"{abs(covered_pleura(region)[name].change or 0):,.0f} ml"
        for where, region in found
        for name, direction in pleura_directions(region).items()
        if direction
    ]
