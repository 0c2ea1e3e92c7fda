"""Shape, first-order and texture features that equal PyRadiomics', from compiled kernels."""

import logging

import lazy_loader

from pneumoct.version import __version__ as __version__

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# By PyRadiomics' names. The extractor logs what it has to leave out.
logger = logging.getLogger(__name__)
setVerbosity = logger.setLevel  # noqa: N816
