"""The kinds of target. Rounds, medians and storage know only the `Target` interface."""

from gmbtorch.model.targets.base import Target
from gmbtorch.model.targets.outcomes import Outcomes
from gmbtorch.model.targets.simplex import Distributions, Labels
from gmbtorch.model.targets.steps import Steps
from gmbtorch.model.targets.vectors import Vectors

__all__ = ["TARGETS", "Distributions", "Labels", "Outcomes", "Steps", "Target", "Vectors"]

TARGETS: dict[str, type[Target]] = {
    Outcomes.kind: Outcomes,
    Distributions.kind: Distributions,
    Labels.kind: Labels,
    Vectors.kind: Vectors,
    Steps.kind: Steps,
}
