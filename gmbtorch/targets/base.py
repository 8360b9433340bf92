"""What the engine needs to know about a kind of target."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from gmbtorch.maths.geometry import Geometry

# No bin or class is ever impossible, so log scores and their gradients stay finite.
PROBABILITY_FLOOR = 1e-12


class Target(nn.Module, ABC):
    """Turns both `y` and a learner's raw output into points of one geometry.

    Attributes:
        kind: Its name in a saved model.
        geometries: Those it can be boosted in, the default first.
        scores: The names that `score` takes, the default first.
        can_be_exact: Whether a good enough learner could put its point on the truth.
        is_one_hot: Whether `y` is one value a row, and so a corner of the simplex.
        is_density: Whether points are probabilities, which `sharpen` can calibrate.
        atom_share: The share of the rows on the largest point mass, such as zero among claims.
        d: The points' dimension.
        out_features: How many numbers a learner must give for each input.
        rows_per_input: How many rows, each with its own point and weight, those numbers hold.
    """

    kind: ClassVar[str]
    geometries: ClassVar[tuple[str, ...]] = ("hellinger", "tv", "kl")
    scores: ClassVar[tuple[str, ...]]
    can_be_exact: ClassVar[bool] = True
    is_one_hot: ClassVar[bool] = False
    is_density: ClassVar[bool] = True
    d: int
    out_features: int
    rows_per_input = 1
    atom_share = 0.0

    @property
    def is_mostly_one_value(self) -> bool:
        """Whether the other outcomes are rare, which calls for care with their rate."""
        return self.atom_share >= 0.8

    @abstractmethod
    def forward(self, raw: Tensor) -> Tensor:
        """The head: a row's outputs `[..., n]` -> its point `[..., d]`."""

    @abstractmethod
    def encode(self, y: Tensor) -> Tensor:
        """The true points `[n, d]`."""

    @abstractmethod
    def check(self, y: Tensor) -> None:
        """Raise a ValueError that names the cause unless `y` `[n, ...]` can be encoded."""

    @abstractmethod
    def score(self, name: str, points: Tensor, y: Tensor) -> Tensor:
        """Each row's score `[n]` for the predicted `points` `[n, d]`; lower is better."""

    @abstractmethod
    def config(self) -> dict[str, Any]:
        """The constructor's arguments, as JSON values."""

    def branches(self, raw: Tensor) -> Tensor:
        """A learner's output as the head takes it: `[rows, branches, ...]`."""
        return raw if raw.ndim == 3 else raw[:, None]

    def member_points(self, raw: Tensor) -> Tensor:
        """A learner's output as points `[n, d]`: the mean over its branches, if it has any."""
        points = self(self.branches(raw))
        return points.mean(1) if points.shape[1] > 1 else points[:, 0]

    def sharpen(self, points: Tensor, sharpness: float | Tensor) -> Tensor:
        """Densities `[n, d]`, made surer by a `sharpness` above 1 and less sure by one below."""
        return points

    def calibration_loss(self, points: Tensor, truth: Tensor) -> Tensor:
        """A quick proper score `[...]` of densities `[..., d]`, which calibration minimises."""
        return -(truth * points.log()).sum(-1)

    def log_loss(self, points: Tensor, y: Tensor, geometry: Geometry) -> Tensor:
        """What a batch's `points` `[n, branches, d]` train on under the log surrogate."""
        return geometry.squared_bound(self.encode(y).to(points.dtype)[:, None], points).mean()

    def nonconformity(self, points: Tensor, y: Tensor, geometry: Geometry) -> Tensor:
        """How surprising each `y` is `[n]`, for conformal prediction."""
        return geometry.divergence(self.encode(y).double(), points.double())

    def for_learner(self, y: Tensor) -> Tensor:
        """`y` as a learner's `fit_weighted` takes it: labels, or the raw outputs to aim for."""
        raise ValueError(f"a learner with fit_weighted cannot be fitted to {self.kind}")


def at_least_single(raw: Tensor) -> Tensor:
    """Mixed precision is for the learner; points are float32 or wider."""
    return raw.float() if raw.element_size() < 4 else raw


def floored_softmax(logits: Tensor) -> Tensor:
    return at_least_single(logits).softmax(-1) + PROBABILITY_FLOOR


def one_hot(index: Tensor, d: int) -> Tensor:
    """The simplex's corners `[n, d]` with these numbers `[n]`."""
    return torch.zeros(len(index), d, device=index.device).scatter_(1, index[:, None], 1.0)


def check_vectors(y: Tensor, d: int) -> None:
    if y.shape[1:] != (d,) or len(y) == 0:
        raise ValueError(f"y must be [n, {d}], got {list(y.shape)}")
    refuse_rows(~y.isfinite().all(-1), y, "y must be finite")


def refuse_rows(bad: Tensor, y: Tensor, rule: str) -> None:
    """Raise if any of `bad` `[n]` is set, quoting the first such row of `y`."""
    if bad.any():
        row = int(bad.nonzero()[0])
        raise ValueError(
            f"{rule}, but row {row} is {y[row].tolist()} ({int(bad.sum())} of {len(y)} rows fail)"
        )
