"""The schematic of the lobes, seen from the front, as the page and the PDF both draw it."""

from typing import NamedTuple

from pneumoct.analysis.document import ResultDocument
from pneumoct.analysis.tables import number
from pneumoct.volume.anatomy import Lobe

SIZE = (340, 296)
AIRWAY = "M170 10L170 88L146 116M170 88L196 118"
# An SVG outline, and where its label goes. As radiologists read: the patient's right first.
SHAPES = {
    Lobe.RIGHT_UPPER: ("M124 26C92 22 48 72 30 142L148 136C150 96 152 30 124 26Z", 102, 92),
    Lobe.RIGHT_MIDDLE: (
        "M30 142L148 136C147 166 140 196 142 232C140 238 136 240 130 240C100 206 62 170 30 142Z",
        110,
        164,
    ),
    Lobe.RIGHT_LOWER: (
        "M30 142C62 170 100 206 130 240C92 240 52 256 18 284C8 250 16 190 30 142Z",
        54,
        216,
    ),
    Lobe.LEFT_UPPER: (
        "M216 26C248 22 286 66 304 122C280 160 250 204 234 244C222 240 226 218 218 200"
        "C208 180 192 168 192 140C190 96 188 30 216 26Z",
        238,
        104,
    ),
    Lobe.LEFT_LOWER: (
        "M304 122C322 176 332 250 322 288C296 262 266 248 234 244C250 204 280 160 304 122Z",
        289,
        212,
    ),
}
# By points. From `_DARK_FROM` on, the fill is dark.
FILLS = ("#e9eff4", "#fdeec4", "#fbcb7e", "#f39a52", "#c94a2b", "#8c1d22")
_DARK_FROM = 4


class Cell(NamedTuple):
    """How one lobe is drawn: two lines of text on a fill. `dark` asks for light text."""

    big: str
    small: str
    fill: str
    dark: bool = False
    absent: bool = False


def score_cells(result: ResultDocument) -> dict[str, Cell]:
    """Each lobe's points and affected share, by its key."""
    return {
        key: Cell(
            number(lobe.score, 0),
            f"{number(lobe.opacity_percent)}%" if lobe.volume_ml else "absent",
            "#ffffff" if lobe.score is None else FILLS[lobe.score],
            dark=(lobe.score or 0) >= _DARK_FROM,
            absent=not lobe.volume_ml,
        )
        for key, lobe in result.lobes.items()
    }
