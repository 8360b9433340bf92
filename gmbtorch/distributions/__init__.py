"""Predictive distributions of a number, and the bins that they are built on."""
