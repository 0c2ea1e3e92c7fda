"""The editor's addresses, below the token."""

import mimetypes
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from pneumoct.batch.case import write_thumbnail
from pneumoct.errors import PneumoctError
from pneumoct.io.result_files import REPORT
from pneumoct.io.stored_json import first_problem
from pneumoct.models.document import Document
from pneumoct.report.pages import TEMPLATES
from pneumoct.results.folder import ResultFolder
from pneumoct.results.reader_work import Rating, Remark
from pneumoct.review.case import ChangedElsewhereError, OpenCase
from pneumoct.review.messages import list_message, scene_message, setup_message, state_message
from pneumoct.review.tools import Tool
from pneumoct.review.workspace import Workspace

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
