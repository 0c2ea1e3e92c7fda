"""Whether a change is larger than the noise, by figures that a shallower breath does not move.

recipes/change.py measures the noise: how far each figure moves when the disease has not changed.
"""

from typing import NamedTuple

from pneumoct.followup.document import Course, Difference, RegionChange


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


def judged(region: RegionChange, parts: list[Course]) -> Course:
    """`parts` has the verdicts of the lobes or lungs within the region."""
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
