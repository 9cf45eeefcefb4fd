"""Explain a transformer's hidden states as sparse sums of factors, with one dictionary for all layers.

Names are imported on first use, so that reading a run never waits for torch or a compiler.
"""

import lazy_loader as _lazy_loader

__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
