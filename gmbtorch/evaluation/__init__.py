"""Metrics, inspection and the report of a fitted model."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["inspection", "metrics"])
