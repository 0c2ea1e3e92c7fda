"""Opening a stored JSON document, with a clear error for whatever is wrong with it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pneumoct.errors import InputError, PneumoctError


def first_problem(error: ValidationError) -> str:
    """Such as "`settings.steps`: Field required"."""
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    return f"`{place}`: {problem['msg']}" if place else problem["msg"]


def refuse_later_format(
    path: Path, version: int, latest_version: int, error: type[PneumoctError] = InputError
) -> None:
    """The one check, for every stored format, that this release can understand a file."""
    if version > latest_version:
        raise error(f"{path} was written by a later version of pneumoct. Upgrade it.")


@contextmanager
def stored_json(path: Path, format_name: str, latest_version: int, noun: str) -> Iterator[Any]:
    """The file's content, to be migrated and validated within the context.

    `noun` says what it should be, such as "the result of a scan".
    """
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] != format_name:
            raise InputError(f"{path} is not {noun}.")
        refuse_later_format(path, stored["format_version"], latest_version)
        yield stored
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except ValidationError as error:
        raise InputError(f"{path} is damaged. {first_problem(error)}.") from error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is not {noun} ({error!r}).") from error
