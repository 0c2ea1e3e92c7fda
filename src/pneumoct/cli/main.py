"""The `pneumoct` command. Exit status: 0 done, 1 refused or failed, 2 wrong usage."""

import atexit
import gc
import io
import os
import sys
from typing import Annotated

import typer

from pneumoct.cli import (
    analyze,
    batch,
    change,
    classifiers,
    features,
    inspect,
    listen,
    review,
    slices,
    train,
)
from pneumoct.cli.imports import skip_optional_imports
from pneumoct.cli.terminal import say, tell
from pneumoct.cli.usage import StrictCommand, with_flags
from pneumoct.errors import PneumoctError
from pneumoct.threads import reuse_freed_memory
from pneumoct.version import __version__

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
# These libraries' idle threads spin, and take a core from ours, which share out slices themselves.
_THREAD_SETTINGS = {"OPENBLAS_THREAD_TIMEOUT": "20", "OPENCV_FOR_THREADS_NUM": "1"}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
_MODELS = "Studies and your own models"
for panel, commands in (
    ("Everyday", (analyze.demo, analyze.analyze, batch.batch, change.change, review.review)),
    ("Other input and output", (inspect.inspect, features.features, slices.slices, listen.listen)),
    (_MODELS, (classifiers.evaluate, classifiers.compare, classifiers.predict, review.approved)),
):
    for command in commands:
        app.command(cls=StrictCommand, rich_help_panel=panel)(command)
app.add_typer(train.app, name="train", rich_help_panel=_MODELS)


def _show_version(asked: bool) -> None:
    if asked:
        say(f"pneumoct {__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Lungs, lobes, opacities and severity from a chest CT. Research use only."""


def command_line() -> None:
    """The program's entry, with settings that would be rude inside someone else's process."""
    # Nearly all objects belong to modules and live to the end, so searching them for garbage
    # as they are imported, and again on leaving, only costs time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    reuse_freed_memory()
    skip_optional_imports()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows has a narrow encoding. What it lacks is escaped, as on stderr.
        sys.stdout.reconfigure(errors="backslashreplace")
    for name, value in _THREAD_SETTINGS.items():
        os.environ.setdefault(name, value)
    main()


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="pneumoct")
    except (PneumoctError, OSError) as error:
        tell(f"Error: {with_flags(str(error))}", style="red")
        sys.exit(1)
    except MemoryError:
        tell("Error: there is not enough memory for this input.", style="red")
        sys.exit(1)
