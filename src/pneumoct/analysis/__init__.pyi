from .document import NOTICE as NOTICE
from .result import Analysis as Analysis
from .result import Result as Result
from .steps import analyze as analyze
from .steps import classify as classify
from .steps import measure as measure
from .steps import segment as segment
