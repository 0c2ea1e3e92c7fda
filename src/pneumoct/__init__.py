"""Lungs, lobes, opacities, severity score, aeration and radiomics from a chest CT."""

import lazy_loader

# The exports stand in __init__.pyi. Each is loaded on first use, so that `pneumoct --help` does not
# wait for NumPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
