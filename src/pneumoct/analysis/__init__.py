"""One scan, start to finish or step by step, and its result."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Loaded on first use, so that the features under a user's mask do not wait for the networks.
if TYPE_CHECKING:
    from pneumoct.analysis.document import NOTICE
    from pneumoct.analysis.result import Analysis, Result
    from pneumoct.analysis.steps import analyze, classify, measure, segment

__all__ = [
    "NOTICE",
    "Analysis",
    "Result",
    "analyze",
    "classify",
    "measure",
    "segment",
]
_HOMES = ("document", "result", "steps")


def __getattr__(name: str) -> Any:
    for home in _HOMES if name in __all__ else ():
        if hasattr(module := import_module(f"{__name__}.{home}"), name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
