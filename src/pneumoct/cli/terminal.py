"""Printing. Results go to stdout and progress to stderr; text from files is never markup."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pneumoct.cli.usage import with_flags
from pneumoct.notes import Note

# A pipe has no width, and its reader wants whole lines.
_PIPE_COLUMNS = 240


def _console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = _PIPE_COLUMNS
    return console


def _plain(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in text)


def say(text: str = "", *, style: str = "") -> None:
    _console().print(_plain(text), style=style)


def tell(text: str, *, style: str = "dim") -> None:
    _console(stderr=True).print(_plain(text), style=style)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, left: int = 1) -> None:
    """The first `left` columns are aligned left, the others right."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(
            _plain(heading), justify="left" if index < left else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(_plain("-" if cell is None else str(cell))) for cell in row))
    _console().print(table, soft_wrap=False)


def figure(value: float | None, digits: int = 1) -> str | None:
    return None if value is None else f"{value:z.{digits}f}"


def show_notes(notes: Iterable[Note]) -> None:
    for note in notes:
        say(
            f"{note.level} [{note.code}]: {with_flags(note.message)}",
            style="yellow" if note.level == "warning" else "",
        )


def show_step(done: int, total: int, remark: str = "", /) -> None:
    """The progress of work that has a few named steps."""
    if remark:
        tell(remark)


@contextmanager
def progress(task: str) -> Iterator[Callable[..., None]]:
    """A function of (done, total, remark) that draws a bar or, into a log, a line each 5%."""
    from rich.progress import MofNCompleteColumn, Progress, TextColumn

    console = _console(stderr=True)
    columns = (
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[remark]}", markup=False),
    )
    with Progress(
        *columns, console=console, disable=not console.is_terminal, speed_estimate_period=300
    ) as bar:
        handle = bar.add_task(task, total=None, remark="", visible=False)

        def advance(done: int, total: int, remark: str = "") -> None:
            bar.update(handle, completed=done, total=total, remark=_plain(remark), visible=True)
            if not console.is_terminal and (done % max(1, total // 20) == 0 or done == total):
                left = bar.tasks[0].time_remaining
                estimate = f", about {left / 60:.1f} min left" if left else ""
                tell(f"{task} {done}/{total}{estimate}  {remark}".rstrip())

        yield advance
