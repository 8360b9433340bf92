"""The kinds of target. The rest of the library uses them only through the `Target` interface."""

from gmbtorch.targets.amounts import Amounts
from gmbtorch.targets.base import Target
from gmbtorch.targets.counts import Counts
from gmbtorch.targets.outcomes import Outcomes
from gmbtorch.targets.simplex import Distributions, Labels
from gmbtorch.targets.steps import Steps
from gmbtorch.targets.vectors import Vectors

__all__ = ["Amounts", "Counts", "Distributions", "Labels", "Outcomes", "Steps", "Target", "Vectors"]
