"""A comparison's tables, as the terminal and the page both show them."""

from collections.abc import Iterator
from typing import NamedTuple

from pneumoct.analysis.tables import READING_ORDER, number
from pneumoct.followup.document import ChangeDocument, Difference, RegionChange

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
    rows = []
    for name, (title, digits) in _OF_LUNGS.items():
        figure = getattr(document.lungs, name)
        values = (shown(value, digits) for value in (figure.before, figure.after))
        rows.append([title, *values, shown(figure.change, digits, signed=True)])
    return TextTable(["Both lungs", "Before", "After", "Change"], rows)


def _regions(document: ChangeDocument) -> Iterator[tuple[str, RegionChange]]:
    yield from ((lobe.title_text, document.lobes[lobe.key]) for lobe in READING_ORDER)
    yield from ((f"{key.capitalize()} lung", side) for key, side in document.sides.items())
    yield "Both lungs", document.lungs
