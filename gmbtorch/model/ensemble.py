"""The trained model."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Self

import torch
from torch import Tensor, nn

from gmbtorch.learners import LearnerFactory
from gmbtorch.maths.certificate import Certificate
from gmbtorch.maths.geometry import Geometry, get_geometry
from gmbtorch.maths.median import GeometricMedian
from gmbtorch.maths.radii import disagreement_radius, shift_radius
from gmbtorch.members.spec import LearnerSpec, State, snapshot
from gmbtorch.model.calibration import Sharpness, sharpen
from gmbtorch.model.storage import write_model
from gmbtorch.targets import TARGETS, Target
from gmbtorch.utils.files import PathLike
from gmbtorch.utils.limits import MAX_ROUNDS, check_limit

_CHUNK_ROWS = 1024


class BoostedEnsemble(nn.Module):
    """Frozen members, joined by their weighted geometric median.

    Attributes:
        members: The T learners. They stay in eval mode.
        votes: `[T]`, summing to 1.
        target: The head that turns a learner's output into a point.
        alpha: The share of the vote that boosting aimed to put on the truth.
        sharpness: The calibration that follows the median. 1 leaves the median as it is. Series
            have one for each step of the horizon.
        certificate: What is proven about the boosted rows, if anything.
    """

    votes: Tensor

    def __init__(
        self,
        blueprint: LearnerSpec,
        states: Sequence[State],
        votes: Tensor,
        target: Target,
        geometry: str,
        alpha: float,
    ) -> None:
        super().__init__()
        self.blueprint = blueprint
        self.members = nn.ModuleList(blueprint.restore(state) for state in states)
        self.register_buffer("votes", votes.clone())
        self.target = target
        self.median = GeometricMedian(geometry)
        self.alpha = alpha
        self.sharpness: Sharpness = 1.0
        self.certificate: Certificate | None = None
        self.eval()

    @property
    def geometry(self) -> Geometry:
        return get_geometry(self.median.geometry)

    @torch.no_grad()
    def forward(self, x: Tensor) -> Tensor:
        """The calibrated median of the members' points: `[batch, ...]` -> `[batch, d]`.

        For series, each input gives a row for each step: `[batch * horizon, d]`.
        """
        chunks = x.split(max(1, _CHUNK_ROWS // self.target.rows_per_input))
        medians = (self.median(self.member_points(chunk), self.votes) for chunk in chunks)
        return torch.cat([self.calibrate(median) for median in medians])

    def calibrate(self, points: Tensor) -> Tensor:
        """Points `[batch, d]` at the ensemble's `sharpness`."""
        if self.sharpness == 1:
            return points
        return self.geometry.floored(sharpen(self.target, points, self.sharpness))

    @torch.no_grad()
    def member_points(self, x: Tensor) -> Tensor:
        """Each member's point: `[batch, ...]` -> `[batch, T, d]`."""
        points = self.target.member_points(torch.cat([member(x) for member in self.members]))
        by_member = len(self.members), len(x) * self.target.rows_per_input
        return self.geometry.floored(points).unflatten(0, by_member).transpose(0, 1).contiguous()

    def prefix(self, n_members: int) -> "BoostedEnsemble":
        """The first members alone, with the same calibration and no certificate."""
        if not 1 <= n_members <= len(self.members):
            raise ValueError(f"n_members must be from 1 to {len(self.members)}, got {n_members}")
        votes = self.votes[:n_members] / self.votes[:n_members].sum()
        first = BoostedEnsemble(
            self.blueprint, [], votes, self.target, self.median.geometry, self.alpha
        )
        first.members, first.sharpness = nn.ModuleList(self.members[:n_members]), self.sharpness
        return first

    def get_extra_state(self) -> Tensor:
        """The calibration is part of the `state_dict`."""
        return torch.tensor(self.sharpness, dtype=torch.float64, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        self.sharpness = state.tolist()

    def disagreement(self, x: Tensor) -> Tensor:
        """`[batch]`: the radius around the median that holds over `1 - alpha` of the vote."""
        return disagreement_radius(self._distances(x), self.votes, self.alpha)

    def shift(self, x: Tensor, gamma: float) -> Tensor:
        """`[batch]`: how far the median could move if `gamma / 2` of the vote went anywhere."""
        metric, d = self.geometry.metric, self.target.d
        bound = shift_radius(self._distances(x), self.votes, gamma, metric, d)
        return bound.clamp_max(get_geometry(metric).diameter(d))

    def train(self, mode: bool = True) -> Self:
        """Stay in eval mode: a parent's `train()` must not wake the members' dropout."""
        return super().train(False)

    def save(self, path: PathLike) -> None:
        """Write `model.safetensors` into the folder `path`, replacing any that is there."""
        write_model(path, *self.to_saved())

    def to_saved(self) -> tuple[State, dict[str, Any]]:
        """The model file's tensors and document."""
        description = {
            "learner": self.blueprint.config(),
            "target": {"kind": self.target.kind, "arguments": self.target.config()},
            "geometry": self.median.geometry,
            "alpha": self.alpha,
            "sharpness": self.sharpness,
            "certificate": self.certificate and asdict(self.certificate),
        }
        tensors = snapshot(self)
        del tensors["_extra_state"]  # The description has it.
        return tensors, {"ensemble": description}

    @classmethod
    def from_saved(
        cls, tensors: State, description: dict[str, Any], learner: LearnerFactory | None
    ) -> Self:
        """The inverse of `save`."""
        kind = description["target"]["kind"]
        target = TARGETS[kind](**description["target"]["arguments"])
        states = _member_states(tensors)
        blueprint = LearnerSpec.from_config(description["learner"], learner)
        geometry, alpha = description["geometry"], description["alpha"]
        ensemble = cls(blueprint, states, tensors["votes"], target, geometry, alpha)
        ensemble.sharpness = description["sharpness"]
        ensemble.certificate = description["certificate"] and Certificate(
            **description["certificate"]
        )
        return ensemble

    def _distances(self, x: Tensor) -> Tensor:
        """From the median to each member, `[batch, T]`, in the metric that the median minimises."""
        members = self.member_points(x)
        median = self.median(members, self.votes)
        return get_geometry(self.geometry.metric).divergence(
            members.double(), median.double()[:, None]
        )


def _member_states(tensors: State) -> list[State]:
    check_limit("the number of members", len(tensors["votes"]), MAX_ROUNDS)
    states: list[State] = [{} for _ in range(len(tensors["votes"]))]
    for key, tensor in tensors.items():
        if key.startswith("members."):
            _, member, name = key.split(".", 2)
            states[int(member)][name] = tensor
    return states
