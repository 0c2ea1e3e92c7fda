"""The editor's addresses below the token, and what each tells the browser."""

import math
import mimetypes
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from pneumoct.analysis import NOTICE
from pneumoct.analysis.tables import READING_ORDER
from pneumoct.batch.case import write_thumbnail
from pneumoct.drawing import SUPINE_LETTERS, Layer, busiest_voxel, viewer_box
from pneumoct.errors import InputError, PneumoctError
from pneumoct.io.result_files import REPORT
from pneumoct.io.stored_json import first_problem
from pneumoct.measure.severity import POINTS_PER_LOBE, lobe_points
from pneumoct.models.document import Document
from pneumoct.report.pages import TEMPLATES
from pneumoct.results import reader_work
from pneumoct.results.folder import ResultFolder
from pneumoct.results.reader_work import Rating, Remark, has_draft
from pneumoct.review.case import ChangedElsewhereError, OpenCase
from pneumoct.review.codes import ALL_CODES, FIELDS, LESION, LOBE, PLEURA
from pneumoct.review.tools import LARGEST_RADIUS_MM, PAINTS, Tool
from pneumoct.review.workspace import Workspace
from pneumoct.segment.lobes.fissure_clicks import FISSURES
from pneumoct.volume.anatomy import Lesion, Pleura
from pneumoct.volume.geometry import Array
from pneumoct.volume.structures import LOBES, STRUCTURES, WINDOWS

_STATIC = Path(__file__).with_name("static")
# A folder may come from someone else, so its report gets no access to the editor.
_REPORT_POLICY = (
    "sandbox allow-scripts allow-modals; default-src 'none'; img-src data:; "
    "style-src 'unsafe-inline'; script-src 'unsafe-inline' data:"
)


class _Seen(Document):
    version: str


class _EditRequest(_Seen):
    edit: Tool


class _RatingRequest(_Seen):
    before: Rating | None
    rating: Rating | None


class _RemarkRequest(Document):
    before: str
    remark: Remark


Body = TypeVar("Body", bound=Document)


class Editor:
    """`explain` words an error for the user."""

    def __init__(
        self,
        workspace: Workspace,
        *,
        model: Path | None,
        overwrite: bool,
        explain: Callable[[str], str],
    ) -> None:
        self.workspace, self._model, self._overwrite = workspace, model, overwrite
        self._explain = explain

    def application(self, token: str) -> Starlette:
        # Windows' registry may call scripts plain text, which browsers refuse as modules.
        mimetypes.add_type("text/javascript", ".js")
        actions = {
            "edit": self._action(
                _EditRequest, lambda case, body: case.edit(body.version, body.edit)
            ),
            "undo": self._action(_Seen, lambda case, body: case.undo(body.version)),
            "redo": self._action(_Seen, lambda case, body: case.redo(body.version)),
            "discard": self._action(_Seen, lambda case, body: case.discard(body.version)),
            "restore": self._action(_Seen, lambda case, body: case.restore(body.version)),
            "save": self._action(_Seen, self._save),
            "rating": self._action(
                _RatingRequest, lambda case, body: case.rate(body.version, body.before, body.rating)
            ),
            "remark": self._action(
                _RemarkRequest, lambda case, body: case.remark(body.before, body.remark)
            ),
        }
        routes = [
            Route("/setup", lambda _: JSONResponse(setup_message())),
            Route("/cases", lambda _: JSONResponse(list_message(self.workspace))),
            Route("/cases/{case}", self._open),
            Route("/cases/{case}/state", lambda request: self._state(self._case(request))),
            Route("/cases/{case}/planes/{axis:int}/{index:int}", self._plane),
            Route(f"/cases/{{case}}/{REPORT}", self._report),
            *(Route(f"/cases/{{case}}/{n}", act, methods=["POST"]) for n, act in actions.items()),
            *(_file_route(path) for path in TEMPLATES.glob("viewer-view.*")),
            Mount("/", StaticFiles(directory=_STATIC, html=True)),
        ]
        refused = dict.fromkeys((PneumoctError, OSError, ValidationError), self._refusal)
        return Starlette(routes=[Mount(f"/{token}", routes=routes)], exception_handlers=refused)

    def _folder(self, request: Request) -> Path:
        try:
            return self.workspace.result_folder(request.path_params["case"])
        except LookupError:
            raise HTTPException(404, "There is no such case.") from None

    def _case(self, request: Request) -> OpenCase:
        self._folder(request)
        return self.workspace.case(request.path_params["case"])

    def _open(self, request: Request) -> Response:
        case, names = self._case(request), self.workspace.names
        with case.current():
            message = {"scene": scene_message(case), "state": state_message(case)}
        following = names[names.index(request.path_params["case"]) + 1 :]
        ahead = BackgroundTask(self.workspace.start_opening, following[0]) if following else None
        return JSONResponse(message, background=ahead)

    def _state(self, case: OpenCase, afterwards: BackgroundTask | None = None) -> Response:
        problem = self.workspace.cohort and self.workspace.cohort.problem
        with case.current():
            message = state_message(case) | {"problem": problem and self._explain(problem)}
        return JSONResponse(message, background=afterwards)

    def _plane(self, request: Request) -> Response:
        axis, index = request.path_params["axis"], request.path_params["index"]
        return Response(
            self._case(request).plane(axis, index), media_type="application/octet-stream"
        )

    def _report(self, request: Request) -> Response:
        path = self._folder(request) / REPORT
        if path.is_symlink() or not path.is_file():
            raise HTTPException(404, "The case has no report.")
        return FileResponse(path, headers={"Content-Security-Policy": _REPORT_POLICY})

    def _action(
        self, kind: type[Body], act: Callable[[OpenCase, Body], BackgroundTask | None]
    ) -> Callable[[Request], Awaitable[Response]]:
        """An endpoint that acts on a case, and answers with the case's new state."""

        def answer(request: Request, body: Body) -> Response:
            case = self._case(request)
            afterwards = act(case, body)
            if cohort := self.workspace.cohort:
                # Not only a rating or a remark: an edit makes a rating outdated.
                afterwards = afterwards or BackgroundTask(cohort.refresh, case.folder.name)
            return self._state(case, afterwards)

        async def endpoint(request: Request) -> Response:
            body = kind.model_validate_json(await request.body())
            return await run_in_threadpool(answer, request, body)

        return endpoint

    def _save(self, case: OpenCase, body: _Seen) -> BackgroundTask | None:
        if not (cohort := self.workspace.cohort):
            case.save(body.version, ResultFolder(case.folder, self._overwrite), self._model)
            return None
        name, index = case.folder.name, cohort.folder.index_link
        output = ResultFolder(case.folder, self._overwrite, label=name, index=index)
        write_thumbnail(case.save(body.version, output, self._model), cohort.folder, name)
        cohort.refresh(name)
        return BackgroundTask(cohort.compare_again, name, self.workspace.locations)

    def _refusal(self, request: Request, error: Exception) -> Response:
        text = first_problem(error) if isinstance(error, ValidationError) else str(error)
        status = 409 if isinstance(error, ChangedElsewhereError) else 422
        return JSONResponse({"error": self._explain(text)}, status)


def _file_route(path: Path) -> Route:
    return Route(f"/{path.name}", lambda _: FileResponse(path))


_LISTED = ("case", "score", "score_maximum", "opacity_percent", "warnings", "corrected")
_SAMPLE_STRIDE = 4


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
        kinds = {
            kind: int(counts[region & (LESION.of(ALL_CODES) == kind)].sum()) for kind in Lesion
        }
        voxels = {"opacity": sum(kinds.values())} | {k.name.lower(): n for k, n in kinds.items()}
        shares = {
            f"{name}_percent": 100 * n / total if total else None for name, n in voxels.items()
        }
        return {"volume_ml": total * voxel_ml} | shares

    lobes: list[dict[str, Any]] = []
    for lobe in READING_ORDER:
        lobe_figures = figures(LOBE.of(ALL_CODES) == lobe)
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
        "lungs": {"title": "Both lungs", "score": score} | figures(LOBE.of(ALL_CODES) > 0),
        "pleura_ml": {
            kind.name.lower(): int(counts[PLEURA.of(ALL_CODES) == kind].sum()) * voxel_ml
            for kind in Pleura
        },
    }


def side_letters(turn_degrees: float) -> tuple[str, ...]:
    """The scan is edited as it lies, so the letters turn with a patient who lay on one side."""
    along, rows, columns = SUPINE_LETTERS
    for _ in range(math.floor(turn_degrees / 90 + 0.5) % 4):
        rows, columns = columns[::-1], rows
    return along, rows, columns
