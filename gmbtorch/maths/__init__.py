"""Divergences, medians, surrogates and step sizes, on torch alone."""
