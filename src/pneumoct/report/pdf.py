"""The report as a PDF, made without a browser. It has two pages, unless it has much to say."""

import io
import re
from xml.sax.saxutils import escape

from reportlab import platypus
from reportlab.graphics import shapes
from reportlab.lib import colors
from reportlab.lib.pagesizes import A4
from reportlab.lib.units import cm
from reportlab.pdfbase.pdfmetrics import stringWidth
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Flowable

from pneumoct.analysis import NOTICE, Analysis, tables
from pneumoct.analysis.document import Provenance, ResultDocument
from pneumoct.analysis.tables import number
from pneumoct.classify.answer import Classification
from pneumoct.drawing.pictures import DisplayVolume
from pneumoct.report import diagram
from pneumoct.report import pdf_parts as parts
from pneumoct.report.facts import corrected_masks, scan_facts
from pneumoct.report.pdf_parts import BOLD, FONT, MARGIN, WIDTH, aside, heading, text
from pneumoct.version import __version__
from pneumoct.volume.structures import LOBES

_TITLE = "Chest CT opacity report"
_FOOTER_POINTS = 7


def scan_pdf(analysis: Analysis, volume: DisplayVolume) -> bytes:
    parts.prepare()
    document = analysis.document
    story = [*_first_page(analysis, volume), *_details(analysis, volume)]

    def footer(canvas: Canvas, template: platypus.BaseDocTemplate) -> None:
        canvas.setFont(FONT, _FOOTER_POINTS)
        canvas.setFillColor(parts.SOFT)
        last = f"pneumoct {__version__} \u00b7 {NOTICE} \u00b7 Page {template.page} of "
        room = WIDTH - stringWidth(f"{last}0000", FONT, _FOOTER_POINTS)
        canvas.drawRightString(MARGIN + WIDTH - 5, MARGIN - 14, last)
        canvas.doForm("page_count")
        line = canvas.beginText(MARGIN, MARGIN - 14)
        for font, piece in parts.runs(_shortened(document.heading, room)):
            line.setFont(font, _FOOTER_POINTS)
            line.textOut(piece)
        canvas.drawText(line)

    def count_pages(canvas: Canvas) -> None:
        """Every footer refers to this form, which can be filled in only at the end."""
        canvas.beginForm("page_count")
        canvas.setFont(FONT, _FOOTER_POINTS)
        canvas.setFillColor(parts.SOFT)
        canvas.drawString(MARGIN + WIDTH - 5, MARGIN - 14, str(canvas.getPageNumber()))
        canvas.endForm()

    frame = platypus.Frame(MARGIN, MARGIN, WIDTH, A4[1] - 2 * MARGIN, 0, 0, 0, 0)
    platypus.BaseDocTemplate(
        file := io.BytesIO(),
        pagesize=A4,
        pageTemplates=[platypus.PageTemplate(frames=[frame], onPage=footer)],
        title=f"{document.heading} \u00b7 {_TITLE}",
        author="",
    ).build([*story, platypus.CallerMacro(lambda macro: count_pages(macro.canv))])
    return file.getvalue()


def _shortened(words: str, width: float) -> str:
    """The middle gives way, since labels often differ only in their ends."""
    kept, shown = min(len(words), 200) // 2, words
    while sum(stringWidth(run, font, _FOOTER_POINTS) for font, run in parts.runs(shown)) > width:
        kept -= 1
        shown = f"{words[:kept]}\u2026{words[-kept:]}"
    return shown


def _first_page(analysis: Analysis, volume: DisplayVolume) -> list[Flowable]:
    document = analysis.document
    warnings = (note for note in document.notes if note.level == "warning")
    warning_style = {"backColor": colors.HexColor("#fff4e0"), "borderPadding": (1, 3, 2)}
    return [
        text(f"{document.heading} \u00b7 {_TITLE}", 13, fontName=BOLD),
        text(NOTICE, fontName=BOLD, textColor=parts.WARNING, spaceAfter=5),
        *(text(note.message, 8, spaceAfter=4, **warning_style) for note in warnings),
        parts.side_by_side(
            [_summary(document), "", _diagram(document)], (0.64 * WIDTH, 0.03 * WIDTH, 0.33 * WIDTH)
        ),
        parts.figure_table(tables.lobe_table(analysis, wide=True), total=True),
        aside(
            "Opacity is any abnormally dense lung: tumour, fibrosis and collapse count too. "
            "WAVE is the well-aerated share."
        ),
        parts.figure_table(tables.side_table(analysis, wide=True)),
        _legend(
            volume.legend | {part.title.removesuffix(" lobe"): part.colour for part in LOBES.parts}
        ),
        parts.PictureGrid(list(volume.lung_images.items()), 7.4 * cm),
    ]


def _details(analysis: Analysis, volume: DisplayVolume) -> list[Flowable]:
    document = analysis.document
    projections = [(f"{plane} MIP", picture) for plane, picture in volume.projections.items()]
    remarks = " ".join(note.message for note in document.notes if note.level != "warning")
    return [
        *_places(analysis),
        heading("Mass, gas and low attenuation"),
        parts.figure_table(tables.make_up_table(analysis), total=True),
        aside(
            "Emphysema is the share below \u2212950 HU, and Perc15 the density below which 15% of "
            "the lung lies; both without noise and airways."
        ),
        heading("Pleura and lung MIP" if volume.pleura_images else "Lung MIP"),
        parts.PictureGrid([*volume.pleura_images.items(), *projections], 6.4 * cm),
        heading("Aeration"),
        _aeration_table(document),
        *(_classification(document.classification) if document.classification else []),
        *([heading("Notes"), text(remarks, 7.5)] if remarks else []),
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

    def label(words: str, x: int, y: int, size: int = 13, colour: colors.Color = parts.INK) -> None:
        style = {"fontName": FONT, "fontSize": size, "fillColor": colour, "textAnchor": "middle"}
        drawing.add(shapes.String(x, height - y, words, **style))

    draw(diagram.AIRWAY, strokeColor=parts.LINE, strokeWidth=10, fillColor=None)
    cells = diagram.score_cells(document)
    for lobe, (outline, x, y) in diagram.SHAPES.items():
        cell = cells[lobe.key]
        draw(outline, strokeColor=parts.SOFT, fillColor=colors.HexColor(cell.fill))
        ink = colors.white if cell.dark else parts.INK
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
    return parts.marked_up(" \u00a0".join(entries), 7, spaceBefore=9)


def _places(analysis: Analysis) -> list[Flowable]:
    if not (analysis.foci and analysis.foci.count):
        return []
    foci = [
        heading(f"Foci of 0.1 ml or more: {analysis.foci.count:,}"),
        parts.figure_table(tables.focus_table(analysis), 0.6 * WIDTH),
    ]
    zones = [
        heading("Where the opacity lies"),
        *(
            text(", ".join(f"{title} {number(share, 0)}%" for title, share in shares.items()), 8)
            for shares in tables.zone_shares(analysis)
        ),
        aside("Peripheral is within 20 mm of the chest wall."),
    ]
    return [parts.side_by_side([foci, "", zones], (0.6 * WIDTH, 0.04 * WIDTH, 0.36 * WIDTH))]


def _aeration_table(document: ResultDocument) -> Flowable:
    columns = {"volume_ml": 0, "wave_th_percent": 1, "wave_f_percent": 1, "fit_centre_hu": 0}
    rows = [["Region", "Volume ml", "WAVE.th %", "WAVE.f %", "Peak HU", "Method"]]
    for name, region in document.aeration.regions.items():
        figures = (number(getattr(region, key), digits) for key, digits in columns.items())
        rows.append([name.replace("_", " ").capitalize(), *figures, region.method or ""])
    return parts.table(rows)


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
        figures = f"{tested.title}, {tested.patients} patients: {tested.main_text}."
        lines.append(f"{figures} {tested.audit.verdict}")
    return [heading(f"Classifier: {answer.title}"), *map(text, lines)]


def _provenance(source: Provenance) -> Flowable:
    facts = [f"{name}: {fact}" for name, fact in scan_facts(source).items()]
    networks = [
        f"{name.capitalize()} network: SHA-256 {digest}" for name, digest in source.models.items()
    ]
    columns = (
        [text(line, 6.5, spaceBefore=0, spaceAfter=0.5) for line in lines]
        for lines in (facts, networks)
    )
    return parts.side_by_side(list(columns), (WIDTH / 2, WIDTH / 2))
