"""`pneumoct review`: the editor's server, which lets in only the browser that has its address."""

import os
import secrets
import socket
import threading
import time
import webbrowser
from collections.abc import Callable
from pathlib import Path
from typing import Self

import uvicorn
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pneumoct.classify.classifier import open_classifier
from pneumoct.errors import InputError
from pneumoct.progress import Progress, silent
from pneumoct.results.reader_work import has_draft
from pneumoct.review.routes import Editor
from pneumoct.review.workspace import Workspace

LOOPBACK = "127.0.0.1"
LARGEST_REQUEST_BYTES = 2**18

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Every path starts with the token. A cookie would also be sent to the machine's other ports.

    Other users can read a browser's command line, so the browser is started with an address that
    works once and leads to the real one.
    """

    def __init__(self, app: ASGIApp, port: int, token: str) -> None:
        self._app, self._port, self._token = app, port, token
        self._ticket: str | None = None

    @property
    def address(self) -> str:
        return f"http://{LOOPBACK}:{self._port}/{self._token}/"

    def address_for_once(self) -> str:
        self._ticket = secrets.token_urlsafe()
        return f"http://{LOOPBACK}:{self._port}/{self._ticket}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await (self._turning_away(scope) or self._app)(scope, receive, send_with_headers)

    def _turning_away(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host = headers.get("host")
        if host not in (f"{LOOPBACK}:{self._port}", f"localhost:{self._port}"):
            return PlainTextResponse("This server answers only at its own address.", 403)
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("This server answers only its own pages.", 403)
        given = scope["path"].removeprefix("/").partition("/")[0].encode(errors="replace")
        if self._ticket and secrets.compare_digest(given, self._ticket.encode()):
            self._ticket = None
            return RedirectResponse(self.address)
        if not secrets.compare_digest(given, self._token.encode()):
            return PlainTextResponse("Open the whole address that pneumoct review printed.", 403)
        if "transfer-encoding" in headers:
            return PlainTextResponse("A request must state its length.", 411)
        if int(headers.get("content-length", 0)) > LARGEST_REQUEST_BYTES:
            return PlainTextResponse(f"The limit is {LARGEST_REQUEST_BYTES:,} bytes.", 413)
        return None


_POLL_SECONDS = 0.2


class ReviewServer:
    """A running editor. Leaving its `with` block stops it.

    Attributes:
        address: What to open in a browser. Whoever has it can see and change the cases.

    >>> import pneumoct
    >>> from pneumoct.demo.simulation import SAMPLE_CT
    >>> _ = pneumoct.analyze_scan(SAMPLE_CT, "out")
    >>> server = pneumoct.review_results("out")
    >>> server.stop()
    """

    def __init__(self, editor: Editor, port: int) -> None:
        self._workspace = editor.workspace
        try:
            listening = socket.create_server((LOOPBACK, port))
        except (OSError, OverflowError) as error:
            raise InputError(
                f"Port {port} cannot be used: {error}. Give another `port`."
            ) from error
        # Otherwise the end of each slice waits for the browser to acknowledge its start.
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        token = secrets.token_urlsafe()
        self._guard = Guard(editor.application(token), listening.getsockname()[1], token)
        self.address = self._guard.address
        # Its log of requests would hold the token.
        config = uvicorn.Config(
            self._guard,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listening],), daemon=True)
        self._thread.start()

    def open_browser(self) -> None:
        """Show the editor in the user's browser."""
        # A browser in a terminal does not return until it is closed.
        address = self._guard.address_for_once()
        threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()

    def unsaved_cases(self) -> list[str]:
        """The cases with edits that are kept, but are not yet in their reports and tables."""
        return [
            name for name in self._workspace.names if has_draft(self._workspace.result_folder(name))
        ]

    def wait(self) -> None:
        """Serve until `stop` is called or the user interrupts."""
        while self._thread.is_alive():
            time.sleep(_POLL_SECONDS)

    def stop(self) -> None:
        """Stop, once any save that is under way has ended."""
        self._server.should_exit = True
        self._thread.join()
        self._workspace.wait_for_saves()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def review_results(
    folder: str | os.PathLike[str],
    *,
    scan: str | os.PathLike[str] | None = None,
    model: str | os.PathLike[str] | None = None,
    port: int = 0,
    overwrite: bool = False,
    explain: Callable[[str], str] = str,
    progress: Progress = silent,
) -> ReviewServer:
    """Start the editor for a result or a batch, as `pneumoct review` does, and return at once.

    Args:
        folder: What `analyze_scan` or `run_batch` wrote.
        scan: The scan, or the batch's input, if it has moved or was analysed by someone else.
        model: The classifier that the results were made with, in the same cases.
        port: The default is any free one.
        overwrite: Let a save replace a report or a table that was edited by hand.
        explain: Rewords each error before the browser shows it.
        progress: Called before the scan is looked for, and afterwards.

    >>> import pneumoct
    >>> from pneumoct.demo.simulation import SAMPLE_CT
    >>> _ = pneumoct.analyze_scan(SAMPLE_CT, "out")
    >>> with review_results("out") as server:
    ...     server.address.startswith("http://127.0.0.1:")
    True
    """
    if model:
        open_classifier(model).require_scans()
    progress(0, 1, "Finding the scan")
    workspace = Workspace(folder, scan, overwrite=overwrite)
    workspace.require_scans()
    workspace.start_opening(workspace.names[0])
    progress(1, 1)
    classifier = Path(model).absolute() if model else None
    editor = Editor(workspace, model=classifier, explain=explain)
    return ReviewServer(editor, port)
