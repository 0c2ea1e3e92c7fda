"""What the browser is told about the editor, a case and the work list."""

import math
from typing import Any

import numpy as np

from pneumoct.analysis import NOTICE
from pneumoct.analysis.tables import READING_ORDER
from pneumoct.drawing.layers import SUPINE_LETTERS, Layer, busiest_voxel, viewer_box
from pneumoct.errors import InputError
from pneumoct.measure.severity import POINTS_PER_LOBE, lobe_points
from pneumoct.results import reader_work
from pneumoct.results.draft import CODE_COUNT, has_draft
from pneumoct.review.case import OpenCase
from pneumoct.review.codes import FIELDS, LESION, LOBE, PLEURA
from pneumoct.review.tools import LARGEST_RADIUS_MM, PAINTS
from pneumoct.review.workspace import Workspace
from pneumoct.segment.lobes.fissure_clicks import FISSURES
from pneumoct.volume.anatomy import Lesion, Pleura
from pneumoct.volume.geometry import Array
from pneumoct.volume.structures import LOBES, STRUCTURES, WINDOWS

_LISTED = ("case", "score", "score_maximum", "opacity_percent", "warnings", "corrected")
_SAMPLE_STRIDE = 4
_CODES = np.arange(CODE_COUNT)


def setup_message() -> dict[str, Any]:
    layers = {name: Layer.of(STRUCTURES[name], np.empty(0)).description() for name in FIELDS}
    return {
        "notice": NOTICE,
        "layers": [layers[name] | field._asdict() for name, field in FIELDS.items()],
        "windows": {title: list(window) for title, window in WINDOWS.items()},
        "paints": {name: vars(paint) for name, paint in PAINTS.items()},
        "fissures": {name: fissure.title for name, fissure in FISSURES.items()},
        "largest_radius_mm": LARGEST_RADIUS_MM,
        "ratings": reader_work.RATINGS,
        "approved_from": min(reader_work.APPROVING_RATINGS),
        "longest_remark": reader_work.LONGEST_REMARK,
    }


def list_message(workspace: Workspace) -> dict[str, Any]:
    cases = []
    for row in workspace.rows():
        folder = workspace.result_folder(str(row["case"]))
        try:
            verdict = reader_work.read_verdict(folder)
        except (InputError, OSError):
            # The case says why when it is opened, and the others can still be worked on.
            verdict = reader_work.Verdict()
        cases.append(
            {column: row.get(column) for column in _LISTED}
            | {"verdict": verdict.model_dump(), "draft": has_draft(folder)}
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
    lesions = LESION.of(sample)
    return {
        "shape": grid.shape,
        "spacing": grid.spacing_mm,
        "letters": side_letters(case.stored.document.provenance.turn_degrees),
        "box": (strides[:, None] * [(side.start, side.stop) for side in box]).tolist(),
        "cursor": (strides * busiest_voxel(lesions if lesions.any() else LOBE.of(sample))).tolist(),
    }


def state_message(case: OpenCase) -> dict[str, Any]:
    document, history = case.stored.document, case.history
    withheld, verdict = document.severity.withheld, reader_work.read_verdict(case.folder)
    return {
        "version": case.version,
        "heading": document.heading,
        "figures": live_figures(history.counts, case.ct.geometry.voxel_ml, withheld=bool(withheld)),
        "saved_score": document.severity.score,
        "withheld": withheld,
        "notes": [note.model_dump() for note in document.notes if not verdict.settles(note.code)],
        "corrected": bool(document.provenance.edits),
        "unsaved": bool(history.unsaved) or case.edited_outside,
        "undoable": len(history.undoable),
        "redoable": len(history.redoable),
        "verdict": verdict.model_dump(),
    }


def live_figures(counts: Array, voxel_ml: float, *, withheld: bool) -> dict[str, Any]:
    """The score and the table that follow each edit. They need only the count of each code."""

    def figures(region: Array) -> dict[str, Any]:
        total = int(counts[region].sum())
        kinds = {kind: int(counts[region & (LESION.of(_CODES) == kind)].sum()) for kind in Lesion}
        voxels = {"opacity": sum(kinds.values())} | {k.name.lower(): n for k, n in kinds.items()}
        shares = {
            f"{name}_percent": 100 * n / total if total else None for name, n in voxels.items()
        }
        return {"volume_ml": total * voxel_ml} | shares

    lobes: list[dict[str, Any]] = []
    for lobe in READING_ORDER:
        lobe_figures = figures(LOBE.of(_CODES) == lobe)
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
        "lungs": {"title": "Both lungs", "score": score} | figures(LOBE.of(_CODES) > 0),
        "pleura_ml": {
            kind.name.lower(): int(counts[PLEURA.of(_CODES) == kind].sum()) * voxel_ml
            for kind in Pleura
        },
    }


def side_letters(turn_degrees: float) -> tuple[str, ...]:
    """The scan is edited as it lies, so the letters turn with a patient who lay on one side."""
    along, rows, columns = SUPINE_LETTERS
    for _ in range(math.floor(turn_degrees / 90 + 0.5) % 4):
        rows, columns = columns[::-1], rows
    return along, rows, columns
