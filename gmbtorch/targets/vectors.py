"""Vectors: points of R^d."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gmbtorch.maths.divergences import l1, l2
from gmbtorch.targets.base import Target, at_least_float32, check_vectors


class Vectors(Target):
    """Each row's `y` is a vector. `Vectors.from_values(y)` measures its columns.

    The learner predicts `(y - centre) / spread`.

    Args:
        centre: The mean of each column.
        spread: The standard deviation of each column.
        standardize: If True, a point is `(y - centre) / spread`. If False, it is `y - centre`.
    """

    kind = "vectors"
    geometries = ("l2", "l1")
    scores = ("l2",)
    is_density = False

    def __init__(
        self, centre: Sequence[float], spread: Sequence[float], standardize: bool = True
    ) -> None:
        super().__init__()
        if len(centre) != len(spread) or not all(value > 0 for value in spread):
            raise ValueError(f"spread must be {len(centre)} positive numbers, got {spread}")
        # Not buffers, which a cast such as `.float()` would round.
        self.centre, self.spread, self.standardize = list(centre), list(spread), standardize
        self.unit = self.spread if standardize else [1.0] * len(spread)
        self.d = self.out_features = len(centre)

    @classmethod
    def from_values(cls, y: ArrayLike, standardize: bool = True) -> "Vectors":
        """Return the target for vectors like `y` `[n, d]`."""
        values = np.array(y, dtype=np.float64)
        check_vectors(torch.from_numpy(values), values.shape[-1])
        deviation = (values - values[0]).std(axis=0)
        spread = np.where(deviation > 0, deviation, 1e-6)  # A constant stays nearly exact.
        return cls(values.mean(axis=0).tolist(), spread.tolist(), standardize)

    def forward(self, raw: Tensor) -> Tensor:
        raw = at_least_float32(raw)
        return raw if self.standardize else raw * raw.new_tensor(self.spread)

    def encode(self, y: Tensor) -> Tensor:
        return self._offsets(y, self.unit)

    def decode(self, points: Tensor) -> Tensor:
        """Return `points` `[..., d]` in the units of `y`, in float64."""
        points = points.double()
        return points * points.new_tensor(self.unit) + points.new_tensor(self.centre)

    def for_learner(self, y: Tensor) -> Tensor:
        return self._offsets(y, self.spread)

    def check(self, y: Tensor) -> None:
        check_vectors(y, self.d)

    def score(self, name: str, points: Tensor, y: Tensor) -> Tensor:
        return l2(self.encode(y), points.double())

    def report_scores(self, points: Tensor, y: Tensor, geometry: str) -> dict[str, Tensor]:
        return {"l2": self.score("l2", points, y), "l1": l1(self.encode(y), points.double())}

    def config(self) -> dict[str, Any]:
        return {"centre": self.centre, "spread": self.spread, "standardize": self.standardize}

    def _offsets(self, y: Tensor, unit: list[float]) -> Tensor:
        y = y.double()
        return (y - y.new_tensor(self.centre)) / y.new_tensor(unit)
