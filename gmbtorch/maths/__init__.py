"""Divergences, medians, surrogate losses and step sizes. They depend only on torch."""

from gmbtorch.maths import divergences, surrogates  # noqa: F401
