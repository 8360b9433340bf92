"""Boosted neural conditional densities, joined by geometric medians.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that loading a
model and forecasting never wait for Lightning.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
