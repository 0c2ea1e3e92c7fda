"""What the editor's server tells the browser."""

import math
from typing import Any

import numpy as np

from pneumoct.analysis import NOTICE
from pneumoct.analysis.tables import READING_ORDER
from pneumoct.drawing import SUPINE_LETTERS, Layer, busiest_voxel, slice_interest, viewer_box
from pneumoct.errors import InputError
from pneumoct.measure.severity import POINTS_PER_LOBE, lobe_points
from pneumoct.notes import Code
from pneumoct.results import reader_work
from pneumoct.results.reader_work import has_draft
from pneumoct.review.case import OpenCase
from pneumoct.review.codes import LABELS, LESION, LOBE, PLEURA
from pneumoct.review.growing import AERATED_BELOW_HU, REACHES
from pneumoct.review.history import History
from pneumoct.review.tools import LARGEST_RADIUS_MM, PAINTS, Fill, Grow
from pneumoct.review.workspace import Workspace
from pneumoct.segment.lobes.fissure_clicks import FISSURES
from pneumoct.segment.qc.segmentation import WITHHOLDING
from pneumoct.volume.anatomy import Lesion, Pleura
from pneumoct.volume.geometry import Array
from pneumoct.volume.structures import LOBES, OPTIONAL, STRUCTURES, WINDOWS

_LISTED = ("case", "score", "score_maximum", "opacity_percent", "warnings", "corrected")
_SAMPLE_STRIDE = 4


def setup_message() -> dict[str, Any]:
    layers = {name: Layer.of(STRUCTURES[name], np.empty(0)).description() for name in LABELS}
    return {
        "notice": NOTICE,
        "layers": [layers[name] | {"labelOfCode": LABELS[name].tolist()} for name in LABELS],
        "windows": {title: list(window) for title, window in WINDOWS.items()},
        "paints": {name: vars(paint) for name, paint in PAINTS.items()},
        "fissures": {name: fissure.title for name, fissure in FISSURES.items()},
        "largest_radius_mm": LARGEST_RADIUS_MM,
        "aerated_below_hu": AERATED_BELOW_HU,
        "reaches": len(REACHES),
        "ratings": reader_work.RATINGS,
        "approved_from": min(reader_work.APPROVING_RATINGS),
        "longest_remark": reader_work.LONGEST_REMARK,
    }


def list_message(workspace: Workspace) -> dict[str, Any]:
    cases = []
    for row in workspace.rows():
        folder = workspace.result_folder(name := str(row["case"]))
        saving = workspace.saving().get(name)
        try:
            verdict = saving.verdict if saving else reader_work.read_verdict(folder)
        except (InputError, OSError):
            # The case says why when it is opened, and the others can still be worked on.
            verdict = reader_work.Verdict()
        cases.append(
            {column: row.get(column) for column in _LISTED}
            | {
                "verdict": verdict.model_dump(),
                "draft": saving.unsaved if saving else has_draft(folder),
            }
        )
    return {"is_batch": workspace.is_batch, "cases": cases}


def scene_message(case: OpenCase) -> dict[str, Any]:
    """The grid, the box around the masks, and where to look first."""
    grid = case.ct.geometry
    strides = np.maximum(np.rint(np.divide(_SAMPLE_STRIDE, grid.spacing_mm)), 1).astype(int)
    sample = case.history.codes[tuple(np.s_[::stride] for stride in strides)]
    # Lungs of a few voxels may fall between the samples.
    sample = sample if sample.any() else np.ones_like(sample)
    box = viewer_box([Layer.of(LOBES, sample)], (strides * grid.spacing_mm).tolist())
    lobes, lesions = LOBE[sample], LESION[sample]
    step_mm = strides[0] * grid.spacing_mm[0]
    index = slice_interest(lobes, lesions, PLEURA[sample], step_mm).argmax()
    marked = next(part for part in (lesions[index], lobes[index], sample[index] + 1) if part.any())
    return {
        "structures": case.structures,
        "shape": grid.shape,
        "spacing": grid.spacing_mm,
        "letters": side_letters(case.stored.document.provenance.turn_degrees),
        "box": (strides[:, None] * [(side.start, side.stop) for side in box]).tolist(),
        "cursor": (strides * (index, *busiest_voxel(marked[None])[1:])).tolist(),
    }


def state_message(case: OpenCase) -> dict[str, Any]:
    document, history = case.stored.document, case.history
    withheld, verdict = document.severity.withheld, case.verdict
    standing = verdict.warnings(note.code for note in document.notes)
    has_air = bool(history.counts[np.equal(PLEURA, Pleura.PNEUMOTHORAX)].any())
    confirmed = Code.PNEUMOTHORAX_SUSPECTED in case.settled
    overruled = not case.settled.isdisjoint(WITHHOLDING) and (
        case.saving or Code.SCORE_OVERRULED in standing
    )
    grown = Grow.last_in(history)
    return {
        "version": case.version,
        "heading": document.heading,
        "figures": live_figures(history.counts, case.ct.geometry.voxel_ml, withheld=bool(withheld)),
        "saved_score": document.severity.score,
        "withheld": withheld,
        "notes": [note.model_dump() for note in document.notes if note.code in standing],
        "corrected": bool(document.provenance.edits),
        "air_suspected": has_air and not confirmed and Code.PNEUMOTHORAX_SUSPECTED in standing,
        "air_confirmed": has_air and confirmed,
        "overruled": overruled,
        "unsaved": case.unsaved,
        "saving": case.saving,
        "clicks": {name: fissure.clicks for name, fissure in history.fissures.items()},
        "drawn_slices": _drawn_slices(history),
        "reach": grown and grown.reach,
        "undoable": len(history.undoable),
        "redoable": len(history.redoable),
        "verdict": verdict.model_dump(),
    }


def _drawn_slices(history: History) -> dict[str, int]:
    """How many slices a fill would join, for each paint and for the eraser."""
    run, _ = Fill().drawn(history)
    paints = {tool.get("paint") for tool in run}
    return {paint or "eraser": len(Fill(paint=paint).drawn(history)[1]) for paint in paints}


def live_figures(counts: Array, voxel_ml: float, *, withheld: bool) -> dict[str, Any]:
    """The score and the table that follow each edit. They need only the count of each code."""

    def figures(region: Array) -> dict[str, Any]:
        total = int(counts[region].sum())
        kinds = {kind: int(counts[region & np.equal(LESION, kind)].sum()) for kind in Lesion}
        voxels = {"opacity": sum(kinds.values())} | {k.name.lower(): n for k, n in kinds.items()}
        shares = {
            f"{name}_percent": 100 * n / total if total else None for name, n in voxels.items()
        }
        return {"volume_ml": total * voxel_ml} | shares

    lobes: list[dict[str, Any]] = []
    for lobe in READING_ORDER:
        lobe_figures = figures(np.equal(LOBE, lobe))
        points = (
            lobe_points(lobe_figures["opacity_percent"])
            if lobe_figures["volume_ml"] and not withheld
            else None
        )
        lobes.append({"label": lobe, "title": lobe.title_text, "score": points} | lobe_figures)
    score = None if withheld else sum(lobe["score"] or 0 for lobe in lobes)
    return {
        "maximum": POINTS_PER_LOBE * sum(lobe["volume_ml"] > 0 for lobe in lobes),
        "lobes": lobes,
        "lungs": {"title": "Both lungs", "score": score} | figures(LOBE > 0),
        "trees_ml": {name: int(counts[LABELS[name] > 0].sum()) * voxel_ml for name in OPTIONAL},
        "pleura_ml": {
            kind.name.lower(): int(counts[np.equal(PLEURA, kind)].sum()) * voxel_ml
            for kind in Pleura
        },
    }


def side_letters(turn_degrees: float) -> tuple[str, ...]:
    """The scan is edited as it lies, so the letters turn with a patient who lay on one side."""
    along, rows, columns = SUPINE_LETTERS
    for _ in range(math.floor(turn_degrees / 90 + 0.5) % 4):
        rows, columns = columns[::-1], rows
    return along, rows, columns
