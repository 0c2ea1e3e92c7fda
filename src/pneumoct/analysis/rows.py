"""A result's figures laid flat: by region, and as its row of cohort.csv."""

from typing import Any

from pneumoct.analysis.document import RegionFigures, ResultDocument
from pneumoct.io.cohort_columns import (
    BAND_PREFIX,
    BOTH_LUNGS,
    FIGURES,
    column_name,
    is_band,
    is_measurement,
)
from pneumoct.measure.density import Density, MakeUp

_FIXED = frozenset(FIGURES)


def figures_by_region(result: ResultDocument, *, zones: bool = True) -> dict[str, dict[str, Any]]:
    """The lobes, the sides and last both lungs. `zones` adds the thirds and the histograms."""
    regions = {key: _flat(lobe) for key, lobe in result.lobes.items()}
    regions |= {f"{key}_lung": _flat(side) for key, side in result.sides.items()}
    histograms = {name: _of_histogram(one) for name, one in result.aeration.regions.items()}
    of_both = histograms.pop(BOTH_LUNGS)
    if zones:
        regions |= {f"{key}_third": _flat(third) for key, third in (result.thirds or {}).items()}
        regions |= histograms
    else:
        of_both = {name: value for name, value in of_both.items() if name.startswith("wave_")}
    regions[BOTH_LUNGS] = of_both | _flat(result.lungs)
    regions[BOTH_LUNGS] |= {"score": result.severity.score} | _ends(result.severity.score_range)
    for name, tree in (("airways", result.airways), ("vessels", result.vessels)):
        for region, part in ({**tree.lobes, BOTH_LUNGS: tree} if tree else {}).items():
            figures = {f"{name}_{key}": value for key, value in vars(part).items()}
            regions[region] |= {key: value for key, value in figures.items() if key in _FIXED}
    return regions


def _flat(region: MakeUp) -> dict[str, Any]:
    figures, density = dict(vars(region)), region.density
    del figures["density"]
    if "score_range" in figures:
        figures |= _ends(figures["score_range"])
    figures |= {key: density and getattr(density, key) for key in Density.model_fields}
    of_user = density.model_extra if density else None
    return figures | {f"{BAND_PREFIX}{key}": value for key, value in (of_user or {}).items()}


def _ends(score_range: list[int] | None) -> dict[str, Any]:
    low, high = score_range or (None, None)
    return {"score_range": score_range and [low, high], "score_low": low, "score_high": high}


def _of_histogram(region: RegionFigures) -> dict[str, Any]:
    """Its mean and its bands are of resliced lungs, and so are kept apart from the plain ones."""
    names = {name: name for name in ("volume_ml", "wave_th_percent", "wave_f_percent")}
    names["method"] = "wave_method"
    return {names.get(key, f"histogram_{key}"): value for key, value in region}


def cohort_figures(result: ResultDocument) -> dict[str, Any]:
    """All that the result says of the lungs, by the columns of cohort.csv."""
    row = {
        column_name(region, name): value
        for region, figures in figures_by_region(result).items()
        for name, value in figures.items()
    }
    row |= result.aeration.ratios | {
        "score_maximum": result.severity.maximum,
        "findings": " ".join(result.findings or ()),
        "bands": " ".join(
            f"{name}={band.option_text}" for name, band in result.provenance.settings.bands.items()
        ),
        "emphysema_filter_passes": result.provenance.settings.emphysema_filter_passes,
    }
    for fissure, percent in (result.fissures_seen_percent or {}).items():
        row[f"{fissure}_fissure_seen_percent"] = percent
    if spread := result.distribution:
        row |= {f"opacity_{name}": value for name, value in vars(spread).items()}
        row |= {"laterality": spread.laterality, "predominant": " ".join(spread.predominant)}
    if foci := result.foci:
        largest_ml = max((focus.volume_ml for focus in foci.largest), default=0.0)
        row |= {"foci_count": foci.count, "largest_focus_ml": largest_ml}
    return dict.fromkeys(FIGURES) | {
        name: value for name, value in row.items() if name in _FIXED or is_band(name)
    }


def measurements(result: ResultDocument) -> dict[str, float | None]:
    """The numbers among those: None if withheld or not measured."""
    return {name: value for name, value in cohort_figures(result).items() if is_measurement(name)}
