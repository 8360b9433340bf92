"""Metrics, inspection and the report of a fitted model."""
