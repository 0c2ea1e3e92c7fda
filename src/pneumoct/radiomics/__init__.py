"""Shape, first-order and texture features that equal PyRadiomics', from compiled kernels."""

import logging
from typing import TYPE_CHECKING, Any

from pneumoct.radiomics.names import FeatureName
from pneumoct.radiomics.row import Features
from pneumoct.radiomics.settings import Settings
from pneumoct.version import __version__ as __version__

if TYPE_CHECKING:
    from pneumoct.radiomics.extraction import extract
    from pneumoct.radiomics.featureextractor import RadiomicsFeatureExtractor

__all__ = ["FeatureName", "Features", "RadiomicsFeatureExtractor", "Settings", "extract"]

# By PyRadiomics' names. The extractor logs what it has to leave out.
logger = logging.getLogger(__name__)
setVerbosity = logger.setLevel  # noqa: N816


def __getattr__(name: str) -> Any:
    if name == "extract":
        # It is the analysis that knows a mask of the lungs, and adds their aeration.
        from pneumoct.radiomics.extraction import extract

        return extract
    if name == "RadiomicsFeatureExtractor":
        from pneumoct.radiomics.featureextractor import RadiomicsFeatureExtractor

        return RadiomicsFeatureExtractor
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
