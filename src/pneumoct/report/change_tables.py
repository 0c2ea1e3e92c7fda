"""The tables of a comparison of two scans, as its page and the terminal show them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pneumoct.analysis.tables import READING_ORDER, number
from pneumoct.followup.document import ChangeDocument, Difference, FocusChange, RegionChange
from pneumoct.followup.foci import VOLUME_NOISE_ML
from pneumoct.measure.bands import ATTENUATION_BANDS, STANDARD_BANDS, band_title
from pneumoct.volume.anatomy import Lobe

_MAPPED = {
    "new_ml": "New ml",
    "resolved_ml": "Resolved ml",
    "persistent_ml": "Persistent ml",
    "consolidated_ml": "Became consolidation ml",
}
# Each with its title and decimals.
_OF_LOBES = {
    "score": ("Points", 0),
    "opacity_percent": ("Opacity %", 1),
    "volume_ml": ("Volume ml", 0),
    "mass_g": ("Mass g", 0),
}
_OF_LUNGS = {
    "score": ("Severity score", 0),
    "opacity_ml": ("Opacity, ml", 0),
    "opacity_percent": ("Opacity, % of the volume", 1),
    "opacity_mass_percent": ("Opacity, % of the weight", 1),
    "ground_glass_percent": ("Ground glass, %", 1),
    "consolidation_percent": ("Consolidation, %", 1),
    "volume_ml": ("Lung volume, ml", 0),
    "mean_hu": ("Mean density, HU", 0),
    "mass_g": ("Lung mass, g", 0),
    "effusion_ml": ("Effusion, ml", 0),
    "pneumothorax_ml": ("Pneumothorax, ml", 0),
}
_LISTED_RANKS = 3
_PERC15 = {
    "perc15_unfiltered_hu": ("Perc15, HU", 0),
    "perc15_adjusted_hu": ("Perc15 at 5 l, HU", 0),
}
_OF_AIRWAYS = {
    "volume_ml": ("Volume, ml", 0),
    "length_mm": ("Length, mm", 0),
    "branches": ("Branches", 0),
    "generations": ("Generations", 0),
    "trachea_diameter_mm": ("Trachea, mm", 1),
    "right_main_diameter_mm": ("Right main bronchus, mm", 1),
    "left_main_diameter_mm": ("Left main bronchus, mm", 1),
}
_OF_VESSELS = {
    "volume_ml": ("Volume, ml", 0),
    "bv5_percent": ("In small vessels (BV5), %", 1),
    "unmeasured_percent": ("Lung too dense to measure, %", 1),
}


class TextTable(NamedTuple):
    headings: list[str]
    rows: list[list[str]]


def shown(value: float | None, digits: int = 0, *, signed: bool = False) -> str:
    """With a plain minus sign, which every terminal has."""
    return number(value, digits, signed=signed).replace("\u2212", "-")


def from_to(figure: Difference, digits: int = 0) -> str:
    return f"{shown(figure.before, digits)} to {shown(figure.after, digits)}"


def region_table(document: ChangeDocument, *, brief: bool = False) -> TextTable:
    """Each lobe, each lung and both. A `brief` one fits a terminal."""
    mapped = {} if document.map_withheld else dict(list(_MAPPED.items())[: 3 if brief else None])
    measured = {"score": _OF_LOBES["score"]} if brief and mapped else _OF_LOBES
    return TextTable(
        ["Region", "Verdict", *mapped.values(), *(title for title, _ in measured.values())],
        [
            [
                title,
                region.verdict,
                *(shown(getattr(region, name)) for name in mapped),
                *(from_to(getattr(region, name), column[1]) for name, column in measured.items()),
            ]
            for title, region in _regions(document)
        ],
    )


def lung_table(document: ChangeDocument) -> TextTable:
    return _figure_table("Both lungs", dict(document.lungs), _OF_LUNGS)


def protocol_tables(document: ChangeDocument, *, brief: bool = False) -> list[TextTable]:
    """Densitometry, airways and vessels of both lungs, as far as they are compared."""
    bands = [*(ATTENUATION_BANDS if brief else STANDARD_BANDS)]
    bands += document.after.provenance.settings.bands
    of_density = {f"{name}_percent": (f"{band_title(name)}, %", 1) for name in bands} | _PERC15
    lungs = document.lungs
    parts = (
        ("Densitometry", lungs.density, of_density),
        ("Airways", lungs.airways, _OF_AIRWAYS),
        ("Vessels", lungs.vessels, _OF_VESSELS),
    )
    return [_figure_table(title, figures, titles) for title, figures, titles in parts if figures]


def not_compared(document: ChangeDocument) -> list[str]:
    """A sentence for each of those tables that is withheld."""
    reasons = {
        "LAA, HAA, Perc15 and the bands of density": document.density_withheld,
        "Airways": document.airways_withheld,
        "Vessels": document.vessels_withheld,
    }
    return [f"{title} are not compared. {why}" for title, why in reasons.items() if why]


def focus_table(foci: Sequence[FocusChange], *, brief: bool = False) -> TextTable:
    more = ["Mean HU", "Earlier number", "Later number"]
    table = [["Focus", "Course", "Volume ml", "Longest mm", *more, "Remark"]]
    table += [
        [
            f"{Lobe[focus.lobe.upper()].title_text} lobe",
            focus.course.replace("_", " "),
            from_to(focus.volume_ml, 1),
            *map(_either, (focus.longest_diameter_mm, focus.mean_hu)),
            *map(_listed, (focus.before, focus.after)),
            ", ".join(_remarks(focus)),
        ]
        for focus in foci
    ]
    headings, *rows = ([*row[:4], row[-1]] if brief else row for row in table)
    return TextTable(headings, rows)


def _either(figure: Difference) -> str:
    """Both values, or the only one."""
    if figure.change is not None:
        return from_to(figure)
    return shown(figure.after if figure.before is None else figure.before)


def _listed(ranks: Sequence[int]) -> str:
    more = f" and {len(ranks) - _LISTED_RANKS} more" * (len(ranks) > _LISTED_RANKS)
    return ", ".join(map(str, ranks[:_LISTED_RANKS])) + more or shown(None)


def _remarks(focus: FocusChange) -> Iterator[str]:
    rounded_mm, were, are = focus.rounded_solid_diameter_mm, len(focus.before), len(focus.after)
    if rounded_mm.before or rounded_mm.after:
        is_whole = rounded_mm == focus.longest_diameter_mm
        when = {(True, False): " before", (False, True): " now"}.get(
            (bool(rounded_mm.before), bool(rounded_mm.after)), ""
        )
        yield "rounded solid" + ("" if is_whole else f" part of {_either(rounded_mm)} mm{when}")
    if were and are and were != are:
        yield "merged" if were > are else "split"
    if focus.course == "not_compared":
        yield "outside the other scan's lungs"
    elif focus.course == "unchanged" and not (were and are):
        yield "marked in one scan only"
    elif focus.course == "unchanged" and VOLUME_NOISE_ML.direction(focus.volume_ml):
        yield "the breath or the outline differs"


def _figure_table(
    corner: str, figures: Mapping[str, Difference], titles: Mapping[str, tuple[str, int]]
) -> TextTable:
    rows = []
    for name, (title, digits) in titles.items():
        if figure := figures.get(name):
            values = (shown(value, digits) for value in (figure.before, figure.after))
            rows.append([title, *values, shown(figure.change, digits, signed=True)])
    return TextTable([corner, "Before", "After", "Change"], rows)


def _regions(document: ChangeDocument) -> Iterator[tuple[str, RegionChange]]:
    yield from ((lobe.title_text, document.lobes[lobe.key]) for lobe in READING_ORDER)
    yield from ((f"{key.capitalize()} lung", side) for key, side in document.sides.items())
    yield "Both lungs", document.lungs
