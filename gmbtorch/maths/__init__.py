"""Divergences, medians, surrogate losses and step sizes. They depend only on torch."""
