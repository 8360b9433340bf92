"""The estimators, and the pipeline that fits them. Importing each registers it for `load`."""

from gmbtorch.estimators import classifier, forecaster, regressor, simplex, vector  # noqa: F401
