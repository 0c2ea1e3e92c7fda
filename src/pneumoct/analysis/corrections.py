"""The public path of a reader's verdict. Nothing in the package imports it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    "pneumoct.results", submod_attrs={"reader_work": ["Verdict", "write_verdict"]}
)
