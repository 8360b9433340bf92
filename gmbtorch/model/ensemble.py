"""The trained model."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from gmbtorch.maths.median import GeometricMedian
from gmbtorch.model.blueprint import Blueprint, State, snapshot
from gmbtorch.model.learners import LearnerFactory
from gmbtorch.model.storage import PathLike, write_model
from gmbtorch.model.targets import TARGETS, Target

_CHUNK_ROWS = 2048


class BoostedEnsemble(nn.Module):
    """Frozen members, joined by their weighted geometric median.

    Attributes:
        members: The T learners. They stay in eval mode.
        votes: `[T]`, summing to 1.
        target: The head that turns a learner's output into a point.
    """

    votes: Tensor

    def __init__(
        self,
        blueprint: Blueprint,
        states: Sequence[State],
        votes: Tensor,
        target: Target,
        geometry: str,
    ) -> None:
        super().__init__()
        self.blueprint = blueprint
        self.members = nn.ModuleList(blueprint.restore(state) for state in states)
        self.register_buffer("votes", votes.clone())
        self.target = target
        self.median = GeometricMedian(geometry)
        self.eval()

    @torch.no_grad()
    def forward(self, x: Tensor) -> Tensor:
        """The median of the members' points: `[batch, ...]` -> `[batch, d]`."""
        chunks = x.split(_CHUNK_ROWS)
        return torch.cat([self.median(self.member_points(rows), self.votes) for rows in chunks])

    @torch.no_grad()
    def member_points(self, x: Tensor) -> Tensor:
        """Each member's point: `[batch, ...]` -> `[batch, T, d]`."""
        raw = torch.stack([member(x) for member in self.members], dim=1)
        return self.target(raw.flatten(0, 1)).unflatten(0, raw.shape[:2])

    def train(self, mode: bool = True) -> Self:
        """Stay in eval mode: a parent's `train()` must not wake the members' dropout."""
        return super().train(False)

    def save(self, path: PathLike, **sections: Any) -> None:
        """Write `model.safetensors` into the folder `path`, with any further JSON `sections`."""
        description = {
            "learner": self.blueprint.config(),
            "target": {"kind": self.target.kind, "arguments": self.target.config()},
            "geometry": self.median.geometry,
        }
        write_model(path, snapshot(self), {"ensemble": description, **sections})

    @classmethod
    def from_saved(
        cls, tensors: State, description: dict[str, Any], learner: LearnerFactory | None
    ) -> Self:
        """The inverse of `save`."""
        target = TARGETS[description["target"]["kind"]](**description["target"]["arguments"])
        states = [_under(f"members.{t}.", tensors) for t in range(len(tensors["votes"]))]
        blueprint = Blueprint.from_config(description["learner"], learner)
        return cls(blueprint, states, tensors["votes"], target, description["geometry"])


def _under(prefix: str, tensors: State) -> State:
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix)
    }
