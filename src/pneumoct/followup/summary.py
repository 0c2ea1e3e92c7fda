"""The one sentence that sums a change up."""

from pneumoct.followup.regions import Regions
from pneumoct.followup.verdict import (
    MAP_NOISE_ML,
    MASS_SHARE_NOISE_PERCENT,
    covered_pleura,
    is_heavier,
    pleura_directions,
)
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


def interval(days: float | None) -> str:
    """Such as "after 12 days", or nothing."""
    if days is None:
        return ""
    whole = round(days)
    return f"after {whole:,} day{'s' * (whole > 1)}" if whole else "within a day"


def summary(regions: Regions, days: float | None, withheld: str | None) -> str:
    lungs = regions.lungs
    opening = f"{TITLES[lungs.verdict]} {interval(days)}".strip()
    if withheld:
        return f"{opening}: {withheld[0].lower()}{withheld[1:]}"
    if lungs.verdict == "unchanged":
        share = lungs.opacity_percent
        return f"{opening}: the lungs were {share.before:.1f}% opaque, and are {share.after:.1f}%."
    clauses = [*_opacity_clauses(regions), *_pleura_clauses(regions)]
    if lungs.verdict == "mixed" and is_heavier(lungs):
        clauses.append(f"the lungs are {lungs.mass_g.change:,.0f} g heavier")
    *others, last = clauses
    return f"{opening}: {', '.join(others)}{' and ' * bool(others)}{last}."


def _opacity_clauses(regions: Regions) -> list[str]:
    lungs = regions.lungs
    weight = lungs.opacity_mass_percent
    by_weight = (
        f"opacity went from {weight.before:.1f}% to {weight.after:.1f}% of the lungs' weight"
    )
    if lungs.new_ml is None:
        return [by_weight]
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
    if lungs.verdict == "mixed" and MASS_SHARE_NOISE_PERCENT.direction(weight) > 0:
        clauses.append(by_weight)
    return clauses or ([] if _pleura_clauses(regions) else [by_weight])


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
