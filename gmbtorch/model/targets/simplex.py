"""Targets on the simplex itself: distributions, and labels as its corners."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from gmbtorch.maths.divergences import kl
from gmbtorch.maths.geometry import Geometry
from gmbtorch.model.targets.base import Target, check_vectors, corners, floored_softmax, refuse_rows


class _Softmax(Target):
    """A plain softmax over `n_classes`, scored by KL, which for a label is the log loss."""

    def __init__(self, n_classes: int) -> None:
        super().__init__()
        if n_classes < 2:
            raise ValueError(f"the target needs at least 2 classes, got {n_classes}")
        self.d = self.out_features = int(n_classes)

    def forward(self, raw: Tensor) -> Tensor:
        return floored_softmax(raw)

    def score(self, name: str, points: Tensor, y: Tensor) -> Tensor:
        return kl(self.encode(y).double(), points.double())

    def config(self) -> dict[str, Any]:
        return {"n_classes": self.out_features}


class Distributions(_Softmax):
    """Each row's `y` is `n_classes` shares that sum to 1."""

    kind = "distributions"
    scores = ("kl",)
    shrinkage = 0.25

    def encode(self, y: Tensor) -> Tensor:
        return y / y.sum(-1, keepdim=True)

    def for_learner(self, y: Tensor) -> Tensor:
        return (self.encode(y) + 1e-4).log()

    def check(self, y: Tensor) -> None:
        check_vectors(y, self.d)
        # Shares are often saved with two or three decimals.
        rounding = min(0.005 * self.out_features, 0.05) + 1e-6
        off_simplex = (y < 0).any(-1) | ((y.sum(-1) - 1).abs() > rounding)
        refuse_rows(
            off_simplex,
            y,
            "unless its kind is vectors, each row of y must be non-negative and sum to 1",
        )


class Labels(_Softmax):
    """Each row's `y` is a class, numbered from 0. `classes` may name them."""

    kind = "labels"
    geometries = ("hellinger", "tv", "kl", "vote")
    scores = ("log",)
    shrinkage = 0.05  # More would inflate the probabilities of rare classes.
    one_hot = True

    def __init__(self, n_classes: int, classes: Sequence[Any] | None = None) -> None:
        super().__init__(n_classes)
        self.classes = list(range(n_classes) if classes is None else classes)

    def for_learner(self, y: Tensor) -> Tensor:
        return y.long()

    def nonconformity(self, points: Tensor, y: Tensor, geometry: Geometry) -> Tensor:
        return -points.gather(1, y.long()[:, None])[:, 0].double()

    def config(self) -> dict[str, Any]:
        return super().config() | {"classes": self.classes}

    def encode(self, y: Tensor) -> Tensor:
        return corners(y.long(), self.d)

    def check(self, y: Tensor) -> None:
        if y.ndim != 1:
            raise ValueError(f"y must hold one label a row, got shape {list(y.shape)}")
        unknown = (y != y.long()) | (y < 0) | (y >= self.out_features)
        refuse_rows(unknown, y, f"labels must be integers from 0 to {self.out_features - 1}")
