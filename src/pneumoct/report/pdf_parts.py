"""The text, tables and grids of pictures that the PDF is made of."""

import io
import math
import unicodedata
from collections.abc import Sequence
from functools import cache
from importlib.metadata import distribution
from itertools import groupby
from xml.sax.saxutils import escape

from reportlab import platypus, rl_config
from reportlab.lib import colors
from reportlab.lib.pagesizes import A4
from reportlab.lib.styles import ParagraphStyle
from reportlab.lib.units import cm
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.platypus import Flowable

from pneumoct.analysis.tables import FigureTable, number
from pneumoct.drawing.pictures import encoded
from pneumoct.volume.geometry import Array

MARGIN = 1.4 * cm
WIDTH = A4[0] - 2 * MARGIN
# PDF's built-in fonts know Western letters only. Matplotlib carries one that knows more.
FONT, BOLD = "DejaVuSans", "DejaVuSans-Bold"
# It has no Chinese, Japanese or Korean. These are PDF's standard fonts for them, which viewers
# bring, each with the encoding whose characters it has.
_EAST_ASIAN = {"STSong-Light": "gbk", "HeiseiKakuGo-W5": "cp932", "HYGothic-Medium": "cp949"}
INK, SOFT, LINE, WARNING = map(colors.HexColor, ("#1b2530", "#566472", "#dbe1e7", "#8a4b00"))


@cache
def prepare() -> None:
    # Spelling pictures out in ASCII would take longer than all the rest.
    rl_config.useA85 = 0
    fonts = distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf")
    for name in (FONT, BOLD):
        pdfmetrics.registerFont(TTFont(name, str(fonts / f"{name}.ttf")))


def runs(words: str, font: str = FONT) -> list[tuple[str, str]]:
    """The text in pieces, each after the font that has its characters."""
    return [(name, "".join(run)) for name, run in groupby(words, lambda c: _font_for(c) or font)]


@cache
def _font_for(character: str) -> str | None:
    if unicodedata.east_asian_width(character) in ("W", "F", "H"):
        for name, encoding in _EAST_ASIAN.items():
            if character.encode(encoding, "ignore"):
                pdfmetrics.registerFont(UnicodeCIDFont(name))
                return name
    return None


def marked_up(markup: str, size: float = 8.5, **style: object) -> Flowable:
    usual = {"fontName": FONT, "textColor": INK, "spaceBefore": 2, "spaceAfter": 2}
    return platypus.Paragraph(
        markup, ParagraphStyle("", fontSize=size, leading=1.3 * size, **usual | style)
    )


def text(words: str, size: float = 8.5, **style: object) -> Flowable:
    pieces = runs(words, str(style.get("fontName", FONT)))
    markup = "".join(f'<font name="{font}">{escape(piece)}</font>' for font, piece in pieces)
    return marked_up(markup, size, **style)


def aside(words: str) -> Flowable:
    return text(words, 7, textColor=SOFT)


def heading(words: str) -> Flowable:
    return text(words, 9, fontName=BOLD, spaceBefore=9, keepWithNext=True)


def table(rows: list[list[str]], width: float = WIDTH, *, total: bool = False) -> Flowable:
    """The first row is the head. Columns share the spare width evenly."""
    size, padding = 7, 1.5
    needed = [
        max(pdfmetrics.stringWidth(line, FONT, size) for cell in cells for line in cell.split("\n"))
        for cells in zip(*rows, strict=True)
    ]
    spare = (width - sum(needed)) / len(needed)
    style = [
        ("FONT", (0, 0), (-1, -1), FONT, size, 1.2 * size),
        ("FONT", (0, -1), (-1, -1), BOLD if total else FONT, size, 1.2 * size),
        ("TEXTCOLOR", (0, 0), (-1, 0), SOFT),
        ("ALIGN", (1, 0), (-1, -1), "RIGHT"),
        ("LINEBELOW", (0, 0), (-1, -1), 0.5, LINE),
        *((f"{side}PADDING", (0, 0), (-1, -1), padding) for side in ("TOP", "BOTTOM")),
        *((f"{side}PADDING", (0, 0), (-1, -1), 0) for side in ("LEFT", "RIGHT")),
    ]
    return platypus.Table(rows, [least + spare for least in needed], style=style, splitByRow=False)


def figure_table(figures: FigureTable, width: float = WIDTH, *, total: bool = False) -> Flowable:
    rows = [[figures.corner, *(f"{column.title}\n{column.unit}" for column in figures.columns)]]
    for title, row in figures.rows.items():
        rows.append(
            [title, *(number(row[column.key], column.digits) for column in figures.columns)]
        )
    return table(rows, width, total=total)


def side_by_side(
    columns: Sequence[Flowable | list[Flowable] | str], widths: Sequence[float], align: str = "TOP"
) -> Flowable:
    style = [
        ("VALIGN", (0, 0), (-1, -1), align),
        *((f"{side}PADDING", (0, 0), (-1, -1), 0) for side in ("LEFT", "RIGHT", "BOTTOM")),
    ]
    return platypus.Table([list(columns)], widths, style=style, spaceBefore=4, spaceAfter=4)


class PictureGrid(Flowable):
    """Captioned pictures on black: two across, or three if there are just three.

    Rows shrink a little to fill the rest of a page, and otherwise run on to the next.
    """

    _GAP, _CAPTION, _LOWEST_ROW = 4, 12, 5.2 * cm

    def __init__(self, captioned: Sequence[tuple[str, Array]], highest_row: float) -> None:
        super().__init__()
        self._captioned, self._highest_row = captioned, highest_row
        self._across = 3 if len(captioned) == 3 else 2

    def wrap(self, width: float, height: float) -> tuple[float, float]:
        rows = math.ceil(len(self._captioned) / self._across)
        self._row = min(max(height / rows, self._LOWEST_ROW), self._highest_row)
        self.width, self.height = width, rows * self._row
        return self.width, self.height

    def split(self, width: float, height: float) -> list[Flowable]:
        if not (fitting := self._across * int(height // self._LOWEST_ROW)):
            return []
        # What runs on takes little room, since the next page has its own content.
        rest = PictureGrid(self._captioned[fitting:], self._LOWEST_ROW)
        return [PictureGrid(self._captioned[:fitting], self._highest_row), rest]

    def draw(self) -> None:
        canvas, step = self.canv, (self.width + self._GAP) / self._across
        size = (step - self._GAP, self._row - self._CAPTION)
        canvas.setFont(FONT, 7)
        for position, (caption, picture) in enumerate(self._captioned):
            row, column = divmod(position, self._across)
            left, bottom = column * step, self.height - (row + 1) * self._row + self._CAPTION
            canvas.setFillColor(colors.black)
            canvas.rect(left, bottom, *size, stroke=0, fill=1)
            image = ImageReader(io.BytesIO(encoded(picture)))
            canvas.drawImage(image, left, bottom, *size, preserveAspectRatio=True)
            canvas.setFillColor(SOFT)
            canvas.drawString(left, bottom - 8, caption)
