"""The kinds of target. Rounds, medians and storage know only the `Target` interface."""

from gmbtorch.targets.base import Target
from gmbtorch.targets.outcomes import Outcomes
from gmbtorch.targets.simplex import Distributions, Labels
from gmbtorch.targets.steps import Steps
from gmbtorch.targets.vectors import Vectors

__all__ = ["TARGETS", "Distributions", "Labels", "Outcomes", "Steps", "Target", "Vectors"]

TARGETS: dict[str, type[Target]] = {
    Outcomes.kind: Outcomes,
    Distributions.kind: Distributions,
    Labels.kind: Labels,
    Vectors.kind: Vectors,
    Steps.kind: Steps,
}
