"""The editor's addresses below the token."""

import mimetypes
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, ValidationError
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from pneumoct.analysis import Analysis
from pneumoct.batch.case import write_thumbnail
from pneumoct.batch.reviewing import advice
from pneumoct.errors import OutputError, PneumoctError
from pneumoct.io.result_files import REPORT
from pneumoct.io.stored_json import first_problem
from pneumoct.models.document import Document
from pneumoct.notes import Code
from pneumoct.report.pages import TEMPLATES
from pneumoct.results.folder import ResultFolder
from pneumoct.results.reader_work import Rating, Remark
from pneumoct.review.case import ChangedElsewhereError, OpenCase
from pneumoct.review.growing import REACHES
from pneumoct.review.messages import list_message, scene_message, setup_message, state_message
from pneumoct.review.tools import Erasable, Tool
from pneumoct.review.workspace import Workspace
from pneumoct.segment.qc.segmentation import WITHHOLDING
from pneumoct.volume.geometry import Array
from pneumoct.volume.images import CTVolume

_STATIC = Path(__file__).with_name("static")
# A folder may come from someone else, so its report gets no access to the editor.
_REPORT_POLICY = (
    "sandbox allow-scripts allow-modals; default-src 'none'; img-src data:; "
    "style-src 'unsafe-inline'; script-src 'unsafe-inline' data:"
)


class _Seen(Document):
    version: str


class _Shown(_Seen):
    hidden: list[Literal["lobes", Erasable]] = Field(default=[], max_length=5)


class _EditRequest(_Shown):
    edit: Tool


class _ReachRequest(_Shown):
    reach: Annotated[int, Field(ge=0, lt=len(REACHES))]


class _SettlingRequest(_Seen):
    doubt: Literal["free_air", "score"]
    settled: bool


class _RatingRequest(_Seen):
    before: Rating | None
    rating: Rating | None


class _RemarkRequest(Document):
    before: str
    remark: Remark


Body = TypeVar("Body", bound=Document)


@dataclass
class _Writer:
    """Writes a case's result, and then whatever its cohort holds of it."""

    workspace: Workspace
    folder: Path
    model: Path | None
    written: Analysis | None = None

    def rewrite(
        self,
        ct: CTVolume,
        masks: dict[str, Array] | None,
        settled: Collection[str],
        unusable: bool | None,
    ) -> None:
        cohort, name = self.workspace.cohort, self.folder.name
        label, index = (name, cohort.folder.index_link) if cohort else (None, None)
        output = ResultFolder(self.folder, self.workspace.overwrite, label=label, index=index)
        self.written = output.save(ct, masks, model=self.model, settled=settled, unusable=unusable)

    def finish(self) -> None:
        if not (cohort := self.workspace.cohort):
            return
        if self.written:
            # The case is saved, and the tables will tell if their folder cannot be written.
            with suppress(OutputError):
                write_thumbnail(self.written, cohort.folder, self.folder.name)
            self.workspace.start_comparing(self.folder.name)
        cohort.refresh(self.folder.name)


class Editor:
    """`explain` words an error for the user."""

    def __init__(
        self, workspace: Workspace, *, model: Path | None, explain: Callable[[str], str]
    ) -> None:
        self.workspace, self._model, self._explain = workspace, model, explain

    def application(self, token: str) -> Starlette:
        # Windows' registry may call scripts plain text, which browsers refuse as modules.
        mimetypes.add_type("text/javascript", ".js")
        actions = {
            "edit": self._action(
                _EditRequest, lambda case, body: case.edit(body.version, body.edit, body.hidden)
            ),
            "reach": self._action(
                _ReachRequest,
                lambda case, body: case.change_reach(body.version, body.reach, body.hidden),
            ),
            "undo": self._action(_Seen, lambda case, body: case.undo(body.version)),
            "redo": self._action(_Seen, lambda case, body: case.redo(body.version)),
            "discard": self._action(_Seen, lambda case, body: case.discard(body.version)),
            "restore": self._action(_Seen, lambda case, body: case.restore(body.version)),
            "save": self._action(
                _Seen, lambda case, body: case.save(body.version, self._writer(case))
            ),
            "settle": self._action(_SettlingRequest, self._settle),
            "rating": self._action(_RatingRequest, self._rate),
            "remark": self._action(
                _RemarkRequest, lambda case, body: case.remark(body.before, body.remark)
            ),
        }
        routes = [
            Route("/setup", lambda _: JSONResponse(setup_message())),
            Route("/cases", lambda _: JSONResponse(list_message(self.workspace))),
            Route("/cases/{case}", self._open),
            Route("/cases/{case}/state", self._catch_up),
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
            message = {"scene": scene_message(case), "state": self._state(case)}
        following = names[names.index(request.path_params["case"]) + 1 :]
        ahead = BackgroundTask(self.workspace.start_opening, following[0]) if following else None
        return JSONResponse(message, background=ahead)

    def _catch_up(self, request: Request) -> Response:
        case, cohort = self._case(request), self.workspace.cohort
        # The reader may be back from moving a table out of the way.
        if cohort and cohort.problem and not case.saving:
            cohort.refresh(case.folder.name)
        return JSONResponse(self._state(case))

    def _state(self, case: OpenCase) -> dict[str, Any]:
        problem = self.workspace.cohort and self.workspace.cohort.problem
        with case.current():
            failure = case.failure and advice(case.failure)
            return state_message(case) | {
                "problem": problem and self._explain(problem),
                "failure": failure and self._explain(failure),
            }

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
        self, kind: type[Body], act: Callable[[OpenCase, Body], str | None]
    ) -> Callable[[Request], Awaitable[Response]]:
        """An endpoint that acts on a case, and answers with its new state and the act's notice."""

        def answer(request: Request, body: Body) -> Response:
            case, cohort = self._case(request), self.workspace.cohort
            notice = act(case, body)
            # Not only a rating or a remark: an edit makes a rating outdated.
            afterwards = BackgroundTask(cohort.refresh, case.folder.name) if cohort else None
            return JSONResponse(self._state(case) | {"notice": notice}, background=afterwards)

        async def endpoint(request: Request) -> Response:
            body = kind.model_validate_json(await request.body())
            return await run_in_threadpool(answer, request, body)

        return endpoint

    def _writer(self, case: OpenCase) -> _Writer:
        return _Writer(self.workspace, case.folder, self._model)

    def _rate(self, case: OpenCase, body: _RatingRequest) -> None:
        case.rate(body.version, body.before, body.rating, writer := self._writer(case))
        if not case.saving:
            # Before the answer, which then tells if the tables could not follow.
            writer.finish()

    def _settle(self, case: OpenCase, body: _SettlingRequest) -> None:
        codes = {Code.PNEUMOTHORAX_SUSPECTED} if body.doubt == "free_air" else set(WITHHOLDING)
        if body.settled and body.doubt == "score":
            # A cause that arises later withholds the score again.
            codes &= {note.code for note in case.stored.notes}
        values = {code.value for code in codes}
        case.settle(body.version, values, self._writer(case), settled=body.settled)

    def _refusal(self, request: Request, error: Exception) -> Response:
        text = first_problem(error) if isinstance(error, ValidationError) else str(error)
        status = 409 if isinstance(error, ChangedElsewhereError) else 422
        return JSONResponse({"error": self._explain(text)}, status)


def _file_route(path: Path) -> Route:
    return Route(f"/{path.name}", lambda _: FileResponse(path))
