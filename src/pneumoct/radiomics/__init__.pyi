import logging

from .featureextractor import RadiomicsFeatureExtractor as RadiomicsFeatureExtractor
from .names import FeatureName as FeatureName
from .row import Features as Features
from .scans.extraction import extract as extract
from .settings import Settings as Settings

__version__: str
logger: logging.Logger

def setVerbosity(level: int | str) -> None: ...  # noqa: N802
