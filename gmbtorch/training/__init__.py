"""Adapters that run the boosting rounds in Lightning."""
