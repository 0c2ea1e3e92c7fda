"""The report as a PDF, made without a browser. The first page has what a reader needs first."""

import io
import math
import re
import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import distribution
from itertools import groupby
from xml.sax.saxutils import escape

from reportlab import platypus, rl_config
from reportlab.graphics import shapes
from reportlab.lib import colors
from reportlab.lib.pagesizes import A4
from reportlab.lib.styles import ParagraphStyle
from reportlab.lib.units import cm
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.pdfmetrics import stringWidth
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Flowable

from pneumoct.analysis import NOTICE, Analysis, tables
from pneumoct.analysis.document import Provenance, ResultDocument, StoredNote
from pneumoct.analysis.tables import FigureTable, number
from pneumoct.classify.answer import Classification
from pneumoct.drawing import DisplayVolume, encoded
from pneumoct.notes import PROTOCOL, Code
from pneumoct.report import diagram, sections
from pneumoct.report.facts import corrected_masks, protocol_facts, scan_facts, with_options
from pneumoct.report.sections import Section
from pneumoct.version import __version__
from pneumoct.volume.geometry import Array
from pneumoct.volume.structures import LOBES

_TITLE = "Chest CT opacity report"
_FOOTER_POINTS = 7
_TITLE_LETTERS = 14

MARGIN = 1.4 * cm
WIDTH = A4[0] - 2 * MARGIN
_HALF = 0.48 * WIDTH
# PDF's built-in fonts know Western letters only. Matplotlib carries one that knows more.
FONT, BOLD = "DejaVuSans", "DejaVuSans-Bold"
# It has no Chinese, Japanese or Korean. These are PDF's standard fonts for them, which viewers
# bring, each with the encoding whose characters it has.
_EAST_ASIAN = {"STSong-Light": "gbk", "HeiseiKakuGo-W5": "cp932", "HYGothic-Medium": "cp949"}
INK, SOFT, LINE, WARNING = map(colors.HexColor, ("#1b2530", "#566472", "#dbe1e7", "#8a4b00"))


def scan_pdf(analysis: Analysis, volume: DisplayVolume) -> bytes:
    prepare()
    document = analysis.document
    story = [*_first_page(analysis, volume), *_details(analysis)]

    def footer(canvas: Canvas, template: platypus.BaseDocTemplate) -> None:
        canvas.setFont(FONT, _FOOTER_POINTS)
        canvas.setFillColor(SOFT)
        last = f"pneumoct {__version__} \u00b7 {NOTICE} \u00b7 Page {template.page} of "
        room = WIDTH - stringWidth(f"{last}0000", FONT, _FOOTER_POINTS)
        canvas.drawRightString(MARGIN + WIDTH - 5, MARGIN - 14, last)
        canvas.doForm("page_count")
        line = canvas.beginText(MARGIN, MARGIN - 14)
        for font, piece in runs(_shortened(document.heading, room)):
            line.setFont(font, _FOOTER_POINTS)
            line.textOut(piece)
        canvas.drawText(line)

    frame = platypus.Frame(MARGIN, MARGIN, WIDTH, A4[1] - 2 * MARGIN, 0, 0, 0, 0)
    platypus.BaseDocTemplate(
        file := io.BytesIO(),
        pagesize=A4,
        pageTemplates=[platypus.PageTemplate(frames=[frame], onPage=footer)],
        title=f"{document.heading} \u00b7 {_TITLE}",
        author="",
    ).build(story, canvasmaker=_CountingCanvas)
    return file.getvalue()


class _CountingCanvas(Canvas):
    def save(self) -> None:
        """Every footer refers to this form, which can be filled in only at the end."""
        pages = self.getPageNumber() - 1
        self.beginForm("page_count")
        self.setFont(FONT, _FOOTER_POINTS)
        self.setFillColor(SOFT)
        self.drawString(MARGIN + WIDTH - 5, MARGIN - 14, str(pages))
        self.endForm()
        super().save()


def _shortened(words: str, width: float) -> str:
    """The middle gives way, since labels often differ only in their ends."""
    kept, shown = min(len(words), 200) // 2, words
    while sum(stringWidth(run, font, _FOOTER_POINTS) for font, run in runs(shown)) > width:
        kept -= 1
        shown = f"{words[:kept]}\u2026{words[-kept:]}"
    return shown


def _first_page(analysis: Analysis, volume: DisplayVolume) -> list[Flowable]:
    document = analysis.document
    warnings = (note for note in document.notes if note.level == "warning")
    protocol = protocol_facts(document)
    projections = [(f"{plane} MIP", picture) for plane, picture in volume.projections.items()]
    return [
        text(f"{document.heading} \u00b7 {_TITLE}", 13, fontName=BOLD),
        text(NOTICE, fontName=BOLD, textColor=WARNING, spaceAfter=5),
        *map(_warning, warnings),
        *([aside(protocol)] if protocol else []),
        side_by_side(
            [_summary(document), "", _diagram(document)], (0.64 * WIDTH, 0.03 * WIDTH, 0.33 * WIDTH)
        ),
        *_section(sections.opacity_section(analysis)),
        *_places(analysis),
        _legend(
            volume.legend | {part.title.removesuffix(" lobe"): part.colour for part in LOBES.parts}
        ),
        PictureGrid([*volume.key_images.items(), *projections]),
    ]


def _warning(note: StoredNote) -> Flowable:
    grave = note.code == Code.RATED_UNUSABLE
    style = {"backColor": colors.HexColor("#fde7e5" if grave else "#fff4e0")}
    style |= {"fontName": BOLD if grave else FONT, "borderPadding": (1, 3, 2), "spaceAfter": 4}
    return text(with_options(note.message), 8, **style)


def _section(section: Section, width: float = WIDTH) -> list[Flowable]:
    figures = figure_table(section.table, width, total=section.total)
    return [heading(section.heading), figures, aside(section.explanation)]


def _details(analysis: Analysis) -> list[Flowable]:
    document = analysis.document
    remarks = " ".join(
        note.message
        for note in document.notes
        if note.level != "warning" and note.code not in PROTOCOL
    )
    return [
        *(part for section in sections.density_sections(analysis) for part in _section(section)),
        *_in_halves(sections.tree_sections(analysis)),
        *_transposed(sections.wave_section(analysis)),
        *(_classification(document.classification) if document.classification else []),
        *([heading("Notes"), text(with_options(remarks), 7.5)] if remarks else []),
        heading("Provenance"),
        _provenance(document.provenance),
    ]


def _summary(document: ResultDocument) -> list[Flowable]:
    severity, corrected = document.severity, corrected_masks(document.provenance)
    score = "Withheld" if severity.withheld else f"{severity.score} / {severity.maximum}"
    low, high = severity.score_range or (0, 0)
    shifted = f"{low} to {high} with a plausible shift of the lobe boundaries."
    return [
        heading("Severity score"),
        text(score, 28, fontName=BOLD, spaceBefore=0, spaceAfter=0),
        *([aside(shifted)] if low < high else []),
        *([text(f"Corrected by a reader: {corrected}.", fontName=BOLD)] if corrected else []),
        heading("Findings"),
        text(" ".join(document.findings or ()), 8),
    ]


def _diagram(document: ResultDocument) -> Flowable:
    scale, (width, height) = 0.5, diagram.SIZE
    drawing = shapes.Drawing(scale * width, scale * height)
    drawing.scale(scale, scale)

    def draw(outline: str, **style: object) -> None:
        path = shapes.Path(**style)
        commands = {"M": path.moveTo, "L": path.lineTo, "C": path.curveTo, "Z": path.closePath}
        for command, numbers in re.findall(r"([MLCZ])([\d ]*)", outline):
            points = [int(n) for n in numbers.split()]
            # PDF counts from the bottom.
            points[1::2] = [height - y for y in points[1::2]]
            commands[command](*points)
        drawing.add(path)

    def label(words: str, x: int, y: int, size: int = 13, colour: colors.Color = INK) -> None:
        style = {"fontName": FONT, "fontSize": size, "fillColor": colour, "textAnchor": "middle"}
        drawing.add(shapes.String(x, height - y, words, **style))

    draw(diagram.AIRWAY, strokeColor=LINE, strokeWidth=10, fillColor=None)
    cells = diagram.score_cells(document)
    for lobe, (outline, x, y) in diagram.SHAPES.items():
        cell = cells[lobe.key]
        draw(outline, strokeColor=SOFT, fillColor=colors.HexColor(cell.fill))
        ink = colors.white if cell.dark else INK
        label(cell.big, x, y, 20, ink)
        label(cell.small, x, y + 16, colour=ink)
    label("Right", 28, 44)
    label("Left", 312, 44)
    return drawing


def _legend(colours: dict[str, tuple[int, int, int]]) -> Flowable:
    entries = (
        f'<font color="#{bytes(colour).hex()}">\u25a0</font>\u00a0{escape(title)}'
        for title, colour in colours.items()
    )
    return marked_up(" \u00a0".join(entries), 7, spaceBefore=9)


def _places(analysis: Analysis) -> list[Flowable]:
    if not (foci := sections.foci_section(analysis)):
        return []
    brief = {title: row for title, row in foci.table.rows.items() if row["brief"]}
    zones = "; ".join(
        ", ".join(f"{title.lower()} {number(share, 0)}%" for title, share in shares.items())
        for shares in tables.zone_shares(analysis)
    )
    return [
        *_section(replace(foci, table=replace(foci.table, rows=brief))),
        text(f"Where the opacity lies: {zones}. {sections.ZONES_EXPLAINED}", 7),
    ]


def _transposed(section: Section) -> list[Flowable]:
    """For a table of few columns, which then takes few lines."""
    figures = section.table
    rows = [["", *(title.replace(" ", "\n") for title in figures.rows)]]
    for key, title, unit, digits in figures.columns:
        rows.append(
            [f"{title} {unit}", *(number(row[key], digits) for row in figures.rows.values())]
        )
    return [heading(section.heading), table(rows), aside(section.explanation)]


def _in_halves(narrow: list[Section]) -> list[Flowable]:
    left, right = [*(_section(section, _HALF) for section in narrow), [], []][:2]
    return [side_by_side([left, "", right], (_HALF, WIDTH - 2 * _HALF, _HALF))] if left else []


def _classification(answer: Classification) -> list[Flowable]:
    lines = [f"The model abstains: {answer.abstained}." if answer.abstained else answer.verdict]
    if slices := answer.slices:
        votes = "; ".join(
            f"{vote.slice}: {number(vote.probability, 2)} ({number(vote.votes, 0)}/{vote.voters})"
            for vote in slices
        )
        lines.append(
            f"Mean probability of {answer.shown_class} and votes, in {len(slices)} of the "
            f"{answer.lung_slices} slices with lung. {votes}."
        )
    for tested in answer.results.values():
        lines.append(f"{tested.title}, {tested.patients} patients: {tested.main_text}.")
    lines.append(answer.model_verdict)
    return [heading(f"Classifier: {answer.title}"), *map(text, lines)]


def _provenance(source: Provenance) -> Flowable:
    facts = [f"{name}: {fact}" for name, fact in scan_facts(source).items()]
    networks = [
        f"{name.capitalize()} network: SHA-256 {digest}" for name, digest in source.models.items()
    ]
    columns = (
        [text(line, 6, spaceBefore=0, spaceAfter=0.5) for line in lines]
        for lines in (facts, networks)
    )
    return side_by_side(list(columns), (0.34 * WIDTH, 0.66 * WIDTH))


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
    return text(with_options(words), 7, textColor=SOFT)


def heading(words: str) -> Flowable:
    return text(words, 9, fontName=BOLD, spaceBefore=9, keepWithNext=True)


def table(rows: list[list[str]], width: float = WIDTH, *, total: bool = False) -> Flowable:
    """The first row is the head. Columns share the spare width evenly."""
    size, padding = 7, 1
    needed = [
        max(pdfmetrics.stringWidth(line, FONT, size) for cell in cells for line in cell.split("\n"))
        for cells in zip(*rows, strict=True)
    ]
    spare = (width - sum(needed)) / len(needed)
    style = [
        ("FONT", (0, 0), (-1, -1), FONT, size, 1.2 * size),
        ("FONT", (0, -1), (-1, -1), BOLD if total else FONT, size, 1.2 * size),
        ("TEXTCOLOR", (0, 0), (-1, 0), SOFT),
        ("VALIGN", (0, 0), (-1, 0), "BOTTOM"),
        ("ALIGN", (1, 0), (-1, -1), "RIGHT"),
        ("LINEBELOW", (0, 0), (-1, -1), 0.5, LINE),
        *((f"{side}PADDING", (0, 0), (-1, -1), padding) for side in ("TOP", "BOTTOM")),
        *((f"{side}PADDING", (0, 0), (-1, -1), 0) for side in ("LEFT", "RIGHT")),
    ]
    return platypus.Table(rows, [least + spare for least in needed], style=style, splitByRow=False)


def figure_table(figures: FigureTable, width: float = WIDTH, *, total: bool = False) -> Flowable:
    columns = figures.columns
    titles = ("\n".join([*textwrap.wrap(one.title, _TITLE_LETTERS), one.unit]) for one in columns)
    rows = [[figures.corner, *titles]]
    for title, row in figures.rows.items():
        rows.append(
            [title, *(number(row[column.key], column.digits) for column in figures.columns)]
        )
    return table(rows, width, total=total)


def side_by_side(
    columns: Sequence[Flowable | list[Flowable] | str], widths: Sequence[float]
) -> Flowable:
    style = [
        ("VALIGN", (0, 0), (-1, -1), "TOP"),
        *((f"{side}PADDING", (0, 0), (-1, -1), 0) for side in ("LEFT", "RIGHT", "BOTTOM")),
    ]
    return platypus.Table([list(columns)], widths, style=style, spaceBefore=4, spaceAfter=4)


class PictureGrid(Flowable):
    """Captioned pictures on black, in two rows.

    Rows shrink a little to fill the rest of a page, and otherwise run on to the next.
    """

    _GAP, _CAPTION, _LOWEST_ROW, _HIGHEST_ROW = 4, 12, 3.8 * cm, 5.2 * cm

    def __init__(self, captioned: Sequence[tuple[str, Array]], across: int | None = None) -> None:
        super().__init__()
        self._captioned, self._across = captioned, across or math.ceil(len(captioned) / 2)

    def wrap(self, width: float, height: float) -> tuple[float, float]:
        rows = math.ceil(len(self._captioned) / self._across)
        self._row = min(
            max(height / rows, self._LOWEST_ROW), self._HIGHEST_ROW, width / self._across
        )
        self.width, self.height = width, rows * self._row
        return self.width, self.height

    def split(self, width: float, height: float) -> list[Flowable]:
        if not (fitting := self._across * int(height // self._LOWEST_ROW)):
            return []
        parts = self._captioned[:fitting], self._captioned[fitting:]
        return [PictureGrid(part, self._across) for part in parts]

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
