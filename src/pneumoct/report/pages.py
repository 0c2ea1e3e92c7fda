"""Rendering the HTML templates. Everything that is put into them is escaped."""

import base64
import re
from functools import cache
from pathlib import Path

import cv2
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from pneumoct.analysis.document import NOTICE
from pneumoct.version import __version__
from pneumoct.volume.geometry import Array

TEMPLATES = Path(__file__).with_name("templates")
_JPEG_QUALITY = 82


def number(value: float | None, digits: int = 1, *, signed: bool = False) -> str:
    if value is None:
        return "\u2013"
    sign = "+" if signed and round(value, digits) else ""
    return f"{value:{sign}z,.{digits}f}".replace("-", "\u2212")


def _css_text(text: str) -> str:
    """Text for a CSS string, in which no sign can end the string or the style sheet."""
    return re.sub(r"[^\w.,:-]", lambda sign: f"\\{ord(sign[0]):06x} ", text)


def render(template: str, **values: object) -> str:
    return environment().get_template(template).render(notice=NOTICE, version=__version__, **values)


def compile_templates(*names: str) -> None:
    """Ahead of `render`, so that it can be done while other threads draw."""
    for name in names:
        environment().get_template(name)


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
    jinja.filters |= {"number": number, "data_url": data_url, "css_text": _css_text}
    jinja.globals["script_text"] = _script_text
    return jinja


def _script_text(name: str) -> Markup:
    """A script as it is written, which Jinja must not read as a template."""
    return Markup((TEMPLATES / name).read_text("utf-8"))


def encoded(picture: Array, *, lossless: bool = False, quality: int = _JPEG_QUALITY) -> bytes:
    """A grey or RGB picture as a JPEG or PNG file."""
    blue_first = picture[..., ::-1] if picture.ndim == 3 else picture
    if lossless:
        return cv2.imencode(".png", blue_first)[1].tobytes()
    return cv2.imencode(".jpg", blue_first, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def data_url(picture: Array, *, lossless: bool = False) -> str:
    content = base64.b64encode(encoded(picture, lossless=lossless)).decode()
    return f"data:image/{'png' if lossless else 'jpeg'};base64,{content}"
