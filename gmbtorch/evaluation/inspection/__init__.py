"""Why a fitted model forecasts what it does, which columns it relies on, and its hardest rows."""

from gmbtorch.evaluation.inspection.dependence import partial_dependence
from gmbtorch.evaluation.inspection.explanations import explain
from gmbtorch.evaluation.inspection.importance import (
    covariate_importance,
    permutation_importance,
    row_scores,
)

__all__ = [
    "covariate_importance",
    "explain",
    "partial_dependence",
    "permutation_importance",
    "row_scores",
]
