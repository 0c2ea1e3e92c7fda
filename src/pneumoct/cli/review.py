"""pneumoct review, and pneumoct approved"""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pneumoct.cli import options
from pneumoct.cli.terminal import progress, say, show_step, tell
from pneumoct.cli.usage import with_flags

Folder = Annotated[Path, Argument(metavar="OUT", help="A folder of `analyze` or `batch`.")]
Scan = Annotated[
    Path | None,
    Option(help="The scan, or the batch's input, if it has moved or someone else analysed it."),
]
ThenReview = Annotated[bool, Option("--review", help="Then open the result in the editor.")]
NoBrowser = Annotated[bool, Option("--no-browser", help="Only print the editor's address.")]


def review(
    folder: Folder,
    scan: Scan = None,
    model: Annotated[
        Path | None, Option(help="The classifier that the results were made with, if it has moved.")
    ] = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")] = 0,
    no_browser: NoBrowser = False,
    overwrite: options.Overwrite = False,
) -> None:
    """See, correct and rate the masks of a result or a batch, in the browser."""
    serve(folder, no_browser, scan=scan, model=model, port=port, overwrite=overwrite)


def serve_result(folder: Path, no_browser: bool, **keywords: Any) -> None:
    """The result that was just written, even if its folder holds a batch too."""
    from pneumoct.io.result_files import RESULT

    serve(folder / RESULT, no_browser, **keywords)


def serve(folder: Path, no_browser: bool, **keywords: Any) -> None:
    from pneumoct.review.server import review_results

    server = review_results(folder, explain=with_flags, progress=show_step, **keywords)
    with server, suppress(KeyboardInterrupt):
        say(server.address)
        tell("The editor is at this address. Ctrl+C stops it; every edit is kept in the folder.")
        if not no_browser:
            server.open_browser()
        server.wait()
    if unsaved := server.unsaved_cases():
        tell(
            f"Edits that are not yet in the reports and tables: {', '.join(unsaved)}. They are "
            "kept. Open the editor again to save or discard them."
        )


def approved(
    folder: Folder, output: options.Output, scan: Scan = None, overwrite: options.Overwrite = False
) -> None:
    """Turn the cases that were approved in `review` into a manifest for `train segmentation`."""
    from pneumoct.review.training_set import export_approved

    with progress("Copying") as advance:
        manifest = export_approved(folder, output, scan=scan, overwrite=overwrite, progress=advance)
    say(f"Manifest: {manifest}")
    tell(f"Next: pneumoct train segmentation {manifest} --from shipped -o model")
