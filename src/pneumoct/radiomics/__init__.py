"""First-order and texture features that equal PyRadiomics', from compiled kernels."""

from pneumoct.radiomics.row import Features, extract
from pneumoct.radiomics.settings import Settings

__all__ = ["Features", "Settings", "extract"]
