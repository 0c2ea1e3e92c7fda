"""The report as a PDF of two pages, made without a browser."""

import io
import re
from importlib.metadata import distribution
from typing import Any
from xml.sax.saxutils import escape

from reportlab import platypus
from reportlab.graphics import shapes
from reportlab.lib import colors
from reportlab.lib.pagesizes import A4
from reportlab.lib.styles import ParagraphStyle
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFont

from pneumoct.analysis import NOTICE, Analysis
from pneumoct.classify.classifier import verdict_text
from pneumoct.measure.aeration import REGIONS
from pneumoct.report import diagram, pictures
from pneumoct.report.pages import encoded, number
from pneumoct.version import __version__
from pneumoct.volume.geometry import Array

_MARGIN = 42
_WIDTH, _HEIGHT = A4[0] - 2 * _MARGIN - 12, A4[1] - 2 * _MARGIN - 14
# PDF's built-in fonts know Western letters only. Matplotlib carries one that knows more.
_FONT, _BOLD = "DejaVuSans", "DejaVuSans-Bold"
_INK, _SOFT, _LINE, _WARNING = map(colors.HexColor, ("#1b2530", "#566472", "#dbe1e7", "#8a4b00"))


def scan_pdf(analysis: Analysis, document: dict[str, Any], volume: pictures.DisplayVolume) -> bytes:
    fonts = distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf")
    for name in (_FONT, _BOLD):
        pdfmetrics.registerFont(TTFont(name, str(fonts / f"{name}.ttf")))
    first = [
        _text("Chest CT opacity report", 15, _BOLD),
        _text(NOTICE, font=_BOLD, colour=_WARNING),
        platypus.Table(
            [[_summary(document), _diagram(document)]],
            (0.58 * _WIDTH, 0.42 * _WIDTH),
            style=[("VALIGN", (0, 0), (-1, -1), "MIDDLE")],
        ),
        _lobe_table(document),
        _text(
            "Opacity is any abnormally dense lung: tumour, fibrosis and collapse count too.",
            7.5,
            colour=_SOFT,
        ),
        _heading(
            "Key images (yellow: ground glass; red: consolidation; the patient's right is on the "
            "left)"
        ),
        _images(volume.key_images(), 112),
        _heading("Notes"),
        *(
            _text(note["message"], 8, colour=_WARNING if note["level"] == "warning" else _INK)
            for note in document["notes"]
        ),
    ]
    second = [
        _heading("Lung MIP"),
        _images(pictures.projections(analysis), 200),
        _heading("Aeration"),
        _aeration_table(document),
    ]
    second += [*_classification(document), _heading("Provenance"), *_provenance(document)]

    def footer(canvas: Any, _: Any) -> None:
        canvas.setFont(_FONT, 7.5)
        canvas.drawString(_MARGIN + 6, _MARGIN - 14, f"pneumoct {__version__} \u00b7 {NOTICE}")

    pages = [platypus.KeepInFrame(_WIDTH, _HEIGHT, page, mode="shrink") for page in (first, second)]
    margins = dict.fromkeys(("leftMargin", "rightMargin", "topMargin", "bottomMargin"), _MARGIN)
    template = platypus.SimpleDocTemplate(
        file := io.BytesIO(), pagesize=A4, title="Chest CT opacity report", author="", **margins
    )
    template.build(
        [pages[0], platypus.PageBreak(), pages[1]], onFirstPage=footer, onLaterPages=footer
    )
    return file.getvalue()


def _text(
    text: str, size: float = 9, font: str = _FONT, colour: Any = _INK, before: float = 3
) -> Any:
    style = ParagraphStyle(
        "",
        fontName=font,
        fontSize=size,
        leading=1.3 * size,
        textColor=colour,
        spaceBefore=before,
        spaceAfter=2,
    )
    return platypus.Paragraph(escape(text), style)


def _heading(text: str) -> Any:
    return _text(text, 9, _BOLD, before=14)


def _summary(document: dict[str, Any]) -> list[Any]:
    severity, lungs = document["severity"], document["lungs"]
    share, volume = number(lungs["opacity_percent"]), number(lungs["volume_ml"], 0)
    score = "Withheld" if severity["withheld"] else f"{severity['score']} / {severity['maximum']}"
    low, high = severity["score_range"] or (0, 0)
    shifted = f"{low} to {high} with a plausible shift of the lobe boundaries."
    return [
        _heading("Severity score"),
        _text(score, 36, _BOLD),
        _text(
            severity["withheld"] or f"{share}% of {volume} ml of lung is opaque.",
            10,
        ),
        *([_text(shifted)] if low < high else []),
    ]


def _diagram(document: dict[str, Any]) -> Any:
    scale, (width, height) = 0.6, diagram.SIZE
    drawing = shapes.Drawing(scale * width, scale * height)
    drawing.scale(scale, scale)

    def draw(outline: str, **style: Any) -> None:
        path = shapes.Path(**style)
        commands = {"M": path.moveTo, "L": path.lineTo, "C": path.curveTo, "Z": path.closePath}
        for command, numbers in re.findall(r"([MLCZ])([\d ]*)", outline):
            # PDF counts from the bottom.
            commands[command](
                *(
                    height - int(n) if index % 2 else int(n)
                    for index, n in enumerate(numbers.split())
                )
            )
        drawing.add(path)

    def label(text: str, x: int, y: int, size: int = 12, colour: Any = _INK) -> None:
        drawing.add(
            shapes.String(
                x,
                height - y,
                text,
                fontName=_FONT,
                fontSize=size,
                fillColor=colour,
                textAnchor="middle",
            )
        )

    draw(diagram.AIRWAY, strokeColor=_LINE, strokeWidth=10, fillColor=None)
    for lobe, (outline, x, y) in diagram.SHAPES.items():
        own = document["lobes"][lobe.key]
        draw(
            outline,
            strokeColor=_SOFT,
            fillColor=colors.white
            if own["score"] is None
            else colors.HexColor(diagram.FILLS[own["score"]]),
        )
        ink = colors.white if (own["score"] or 0) >= diagram.LIGHT_TEXT_FROM else _INK
        label(number(own["score"], 0), x, y, 20, ink)
        label(
            f"{number(own['opacity_percent'])}%" if own["volume_ml"] else "absent",
            x,
            y + 16,
            colour=ink,
        )
    label("Right", 28, 44)
    label("Left", 312, 44)
    return drawing


def _table(rows: list[list[str]]) -> Any:
    style = [
        ("FONT", (0, 0), (-1, -1), _FONT, 8),
        ("TEXTCOLOR", (0, 0), (-1, 0), _SOFT),
        ("ALIGN", (1, 0), (-1, -1), "RIGHT"),
        ("LINEBELOW", (0, 0), (-1, -1), 0.5, _LINE),
    ]
    return platypus.Table(rows, _WIDTH / len(rows[0]), style=style)


def _lobe_table(document: dict[str, Any]) -> Any:
    columns = {
        "score": 0,
        "volume_ml": 0,
        "opacity_percent": 1,
        "ground_glass_percent": 1,
        "consolidation_percent": 1,
        "mean_hu": 0,
    }
    regions = {lobe.title_text: document["lobes"][lobe.key] for lobe in diagram.READING_ORDER}
    regions["Both lungs"] = document["lungs"] | {"score": document["severity"]["score"]}
    headings = [
        "Lobe",
        "Points",
        "Volume\nml",
        "Opacity\n%",
        "Ground glass\n%",
        "Consolidation\n%",
        "Mean\nHU",
    ]
    return _table(
        [
            headings,
            *(
                [name, *(number(own[c], d) for c, d in columns.items())]
                for name, own in regions.items()
            ),
        ]
    )


def _aeration_table(document: dict[str, Any]) -> Any:
    columns = {"volume_ml": 0, "wave_th_percent": 1, "wave_f_percent": 1, "fit_centre_hu": 0}
    rows = [["Region", "Volume ml", "WAVE.th %", "WAVE.f %", "Peak HU", "Method"]]
    for name in REGIONS:
        own = document["aeration"][name]
        rows.append(
            [
                name.replace("_", " ").capitalize(),
                *(number(own[c], d) for c, d in columns.items()),
                own["method"] or "",
            ]
        )
    return _table(rows)


def _images(captioned: dict[str, Array], height: float) -> Any:
    width = _WIDTH / len(captioned)
    row = [
        platypus.Image(io.BytesIO(encoded(picture)), width - 4, height, kind="proportional")
        for picture in captioned.values()
    ]
    style = [
        ("FONT", (0, 0), (-1, -1), _FONT, 7.5),
        ("ALIGN", (0, 0), (-1, -1), "CENTER"),
        ("VALIGN", (0, 0), (-1, 0), "MIDDLE"),
        ("BACKGROUND", (0, 0), (-1, 0), colors.black),
    ]
    return platypus.Table([row, list(captioned)], width, style=style)


def _classification(document: dict[str, Any]) -> list[Any]:
    if not (answer := document["classification"]):
        return []
    lines = [
        f"The model abstains: {answer['abstained']}."
        if answer["abstained"]
        else verdict_text(answer)
    ]
    if slices := answer.get("slices"):
        votes = "; ".join(
            f"{own['slice']}: {number(own['probability'], 2)} "
            f"({number(own['votes'], 0)}/{own['voters']})"
            for own in slices
        )
        lines.append(
            f"Mean probability of {answer['positive']} and votes, in {len(slices)} of the "
            f"{answer['lung_slices']} slices with lung. {votes}."
        )
    for own in answer["results"].values():
        auc = "{} ({} to {})".format(*(number(value, 2) for value in own["auc"].values()))
        lines.append(
            f"{own['title']}, {own['patients']} patients: AUC {auc}. {own['audit']['verdict']}"
        )
    return [
        _heading(f"Classifier: {answer['positive']} against {answer['negative']}"),
        *map(_text, lines),
    ]


def _provenance(document: dict[str, Any]) -> list[Any]:
    source = document["provenance"]
    facts = {
        "Series": source["series_number"],
        "Description": source["series_description"],
        "Scanner": source["scanner"],
        "Kernel": source["kernel"] or "not recorded",
        "Slice thickness": f"{source['slice_thickness_mm']:.3g} mm",
    } | {
        f"{name.capitalize()} network": f"SHA-256 {digest}"
        for name, digest in source["models"].items()
    }
    return [
        _text(f"{name}: {value}", 7.5, before=0)
        for name, value in facts.items()
        if value is not None
    ]
