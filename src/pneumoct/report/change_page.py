"""report.html for a comparison of two scans."""

from pneumoct.analysis.tables import number
from pneumoct.followup import verdict
from pneumoct.followup.document import RegionChange
from pneumoct.followup.result import Change
from pneumoct.followup.summary import interval
from pneumoct.report import change_tables as tables
from pneumoct.report import diagram
from pneumoct.report.change_viewer import FATE_PARTS, change_viewers
from pneumoct.report.pages import render
from pneumoct.segment.upright import Upright

VERDICT_FILLS = {
    "worse": "#f6a58f",
    "better": "#a5d5f5",
    "mixed": "#d9c2ec",
    "unchanged": diagram.FILLS[0],
    "withheld": "#fff",
}
_LISTED_FOCI, _LEAST_LISTED_ML = 6, 1


def change_page(change: Change, *, label: str | None = None, index: str | None = None) -> str:
    earlier, later = change_viewers(change)
    foci = change.tally.foci[:_LISTED_FOCI] if change.tally else []
    upright = Upright(change.after.ct.geometry, change.after.segmentation.turn_degrees)
    return render(
        "change.html",
        change=change.document,
        label=label or f"{change.document.before.heading} to {change.document.after.heading}",
        index=index,
        tables=tables,
        noise=verdict,
        interval=interval(change.days),
        diagram=diagram,
        cells={key: _cell(lobe) for key, lobe in change.lobes.items()},
        fills=VERDICT_FILLS,
        parts=FATE_PARTS,
        earlier=earlier,
        later=later,
        foci=[
            (focus, upright.place(focus.voxel))
            for focus in foci
            if focus.volume_ml >= _LEAST_LISTED_ML
        ],
    )


def _cell(lobe: RegionChange) -> diagram.Cell:
    """The net volume of new opacity or, without a map, the change in the opaque share."""
    if lobe.opacity_percent.change is None:
        figure = number(None)
    elif lobe.new_ml is None or lobe.resolved_ml is None:
        figure = f"{number(lobe.opacity_percent.change, 1, signed=True)}%"
    else:
        figure = f"{number(lobe.new_ml - lobe.resolved_ml, 0, signed=True)} ml"
    absent = not lobe.volume_ml.after
    word = (
        "absent"
        if absent
        else {"unchanged": "same", "withheld": ""}.get(lobe.verdict, lobe.verdict)
    )
    return diagram.Cell(figure, word, VERDICT_FILLS[lobe.verdict], absent=absent)
