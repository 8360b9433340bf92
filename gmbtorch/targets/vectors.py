"""Vectors: points of R^d."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gmbtorch.maths.divergences import l2
from gmbtorch.maths.geometry import Geometry
from gmbtorch.maths.outliers import fences
from gmbtorch.targets.base import Target, at_least_float32, check_vectors
from gmbtorch.utils.devices import constant

_MAX_WILD_SHARE = 0.005


class Vectors(Target):
    """Each row's `y` is a vector. `Vectors.from_values(y)` measures its columns.

    The learner predicts `(y - centre) / spread`.

    Args:
        centre: The mean of each column.
        spread: The standard deviation of each column.
        standardize: If True, a point is `(y - centre) / spread`. If False, it is `y - centre`.
        limits: `[2, d]`, each column's least and greatest value that is not wild. Training takes a
            value beyond them to be on them.
    """

    kind = output_name = "vectors"
    geometries = ("l2", "l1")
    scores = ("l2",)
    is_density = False

    def __init__(
        self,
        centre: Sequence[float],
        spread: Sequence[float],
        standardize: bool = True,
        limits: Sequence[Sequence[float]] | None = None,
    ) -> None:
        super().__init__()
        if len(centre) != len(spread) or not all(value > 0 for value in spread):
            raise ValueError(f"spread must be {len(centre)} positive numbers, got {spread}")
        # Not buffers, which a cast such as `.float()` would round.
        self.centre, self.spread, self.standardize = list(centre), list(spread), standardize
        self.unit = self.spread if standardize else [1.0] * len(spread)
        self.limits = limits
        self.d = self.out_features = len(centre)

    @classmethod
    def from_values(cls, y: ArrayLike, standardize: bool = True) -> "Vectors":
        """Return the target for vectors like `y` `[n, d]`."""
        values = np.array(y, dtype=np.float64)
        check_vectors(torch.from_numpy(values), values.shape[-1])
        limits = np.array([fences(c, _MAX_WILD_SHARE) for c in torch.from_numpy(values).T]).T
        tame = values.clip(*limits)
        deviation = (tame - tame[0]).std(axis=0)
        spread = np.where(deviation > 0, deviation, 1e-6)  # A constant stays nearly exact.
        return cls(
            tame.mean(axis=0).tolist(),
            spread.tolist(),
            standardize,
            None if (tame == values).all() else limits.tolist(),
        )

    def forward(self, raw: Tensor) -> Tensor:
        raw = at_least_float32(raw)
        return raw if self.standardize else raw * constant(self.spread, like=raw)

    def encode(self, y: Tensor) -> Tensor:
        return self._offsets(y, self.unit)

    def decode(self, points: Tensor) -> Tensor:
        """Return `points` `[..., d]` in the units of `y`, in float64."""
        points = points.double()
        return points * constant(self.unit, like=points) + constant(self.centre, like=points)

    def for_learner(self, y: Tensor) -> Tensor:
        return self._offsets(self._tame(y), self.spread)

    def log_loss(self, points: Tensor, y: Tensor, geometry: Geometry) -> Tensor:
        return super().log_loss(points, self._tame(y), geometry)

    def move(self, points: Tensor, shift: Tensor, spread: Tensor) -> Tensor:
        return points + shift.to(points.dtype)

    def check(self, y: Tensor) -> None:
        check_vectors(y, self.d)

    def score(self, name: str, points: Tensor, y: Tensor) -> Tensor:
        return l2(self.encode(y), points.double())

    def report_scores(self, points: Tensor, y: Tensor, geometry: str) -> dict[str, Tensor]:
        errors = points.double() - self.encode(y)
        distances = {"l2": errors.norm(dim=1), "l1": errors.abs().sum(1)}
        return distances | {"bias": errors, "RMSE": errors.square().mean(1)}

    def config(self) -> dict[str, Any]:
        config = {"centre": self.centre, "spread": self.spread, "standardize": self.standardize}
        return config | ({"limits": self.limits} if self.limits else {})

    def _tame(self, y: Tensor) -> Tensor:
        return y.double().clamp(*constant(self.limits, like=y.double())) if self.limits else y

    def _offsets(self, y: Tensor, unit: list[float]) -> Tensor:
        y = y.double()
        return (y - constant(self.centre, like=y)) / constant(unit, like=y)
