"""Rendering the HTML templates. Everything that is put into them is escaped."""

import base64
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemBytecodeCache, PackageLoader, StrictUndefined
from jinja2.bccache import Bucket
from markupsafe import Markup, escape

from pneumoct.analysis.document import NOTICE
from pneumoct.analysis.tables import number
from pneumoct.drawing import data_url
from pneumoct.report.facts import with_options
from pneumoct.version import __version__

TEMPLATES = Path(__file__).with_name("templates")


def _css_text(text: str) -> str:
    """Text for a CSS string, in which no sign can end the string or the style sheet."""
    return re.sub(r"[^\w.,:-]", lambda sign: f"\\{ord(sign[0]):06x} ", text)


def _message(text: str | None) -> Markup:
    """An error or a note, which names a setting as `hu_offset`, with the command's spelling."""
    return Markup(with_options(escape(text or ""), '<code class="option">{}</code>'))


def render(template: str, **values: object) -> str:
    return environment().get_template(template).render(notice=NOTICE, version=__version__, **values)


class _CompiledTemplates(FileSystemBytecodeCache):
    """Kept in a private temporary folder, since compiling takes a quarter of a report's time."""

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


@cache
def environment() -> Environment:
    """One for the process, since it keeps the templates that it has compiled."""
    jinja = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.filters |= {"number": number, "data_url": data_url}
    jinja.filters |= {"css_text": _css_text, "message": _message}
    jinja.globals |= {"file_text": _file_text, "import_map": _import_map}
    # A temporary folder that is not private is refused.
    with suppress(OSError, RuntimeError):
        jinja.bytecode_cache = _CompiledTemplates(pattern=f"pneumoct-{__version__}-%s")
    return jinja


def _file_text(name: str) -> Markup:
    """A script or a style sheet as it is written, which Jinja need not compile."""
    return Markup((TEMPLATES / name).read_text("utf-8"))


def _import_map(*modules: str) -> dict[str, dict[str, str]]:
    """A page that is opened as a file cannot import other files, so it carries them as URLs."""
    texts = {name: base64.b64encode((TEMPLATES / f"{name}.js").read_bytes()) for name in modules}
    start = "data:text/javascript;charset=utf-8;base64,"
    return {"imports": {name: start + text.decode() for name, text in texts.items()}}
