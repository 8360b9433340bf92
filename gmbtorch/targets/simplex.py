"""Targets whose points are plain probability vectors: distributions and class labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gmbtorch.data.table.levels import find_levels
from gmbtorch.maths.divergences import hellinger, kl, tv, zero_one
from gmbtorch.maths.geometry import Geometry
from gmbtorch.targets.base import (
    Target,
    Totals,
    check_vectors,
    floored_softmax,
    one_hot,
    refuse_rows,
)
from gmbtorch.utils.limits import MAX_CLASSES, check_limit

_CHUNK_ROWS = 8192
_MIN_SHARE = 1e-4  # Keeps the log of an empty share finite.
_MAX_LOGIT_GAP = 20


class _Softmax(Target):
    """A plain softmax over `n_classes`, scored by KL, which for a label is the log loss."""

    def __init__(self, n_classes: int) -> None:
        super().__init__()
        if n_classes < 2:
            raise ValueError(f"the target needs at least 2 classes, got {n_classes} class")
        check_limit("the number of classes", n_classes, MAX_CLASSES)
        self.d = self.out_features = int(n_classes)

    def forward(self, raw: Tensor) -> Tensor:
        return floored_softmax(_within_reach(raw))

    def sharpen(self, points: Tensor, sharpness: float | Tensor) -> Tensor:
        """Apply temperature scaling. `sharpness` is the inverse temperature."""
        return floored_softmax(sharpness * points.log())

    def totals(self, y: Tensor, weights: Tensor) -> Totals:
        parts = zip(y.split(_CHUNK_ROWS), (weights / weights.sum()).split(_CHUNK_ROWS), strict=True)
        return Totals(torch.stack([w @ self.encode(part).double() for part, w in parts]).sum(0))

    def trend_values(self, points: Tensor) -> Tensor:
        """Return the log probabilities. Those near zero are noisy, and so are floored."""
        return (points.double() + _MIN_SHARE).log()

    def move(self, points: Tensor, shift: Tensor, spread: Tensor) -> Tensor:
        return floored_softmax(points.log() + shift.to(points.dtype))

    def decode(self, points: Tensor) -> Tensor:
        return points.double() / points.double().sum(-1, keepdim=True)

    def score(self, name: str, points: Tensor, y: Tensor) -> Tensor:
        return kl(self.encode(y).double(), points.double())

    def config(self) -> dict[str, Any]:
        return {"n_classes": self.out_features}


class Distributions(_Softmax):
    """Each row's `y` is `n_classes` shares that sum to 1.

    Args:
        n_classes: How many shares a row has.
        typical: The average shares, which `Distributions.from_values(y)` measures; by default
            equal ones. The learner gives each share's log ratio to these.
    """

    kind = "distributions"
    output_name = "shares"
    scores = ("kl",)
    log_typical: Tensor

    def __init__(self, n_classes: int, typical: Sequence[float] | None = None) -> None:
        super().__init__(n_classes)
        self.typical = [1.0] * self.d if typical is None else list(typical)
        if len(self.typical) != self.d or not all(share > 0 for share in self.typical):
            raise ValueError(f"typical must be {self.d} positive numbers, got {typical}")
        log_typical = torch.tensor(self.typical, dtype=torch.float32, device="cpu").log()
        self.register_buffer("log_typical", log_typical, persistent=False)

    @classmethod
    def from_values(cls, y: ArrayLike) -> "Distributions":
        """Return the target for shares like `y` `[n, d]`."""
        values = torch.from_numpy(np.array(y, dtype=np.float64))
        cls(values.shape[-1]).check(values)
        return cls(values.shape[-1], (values.mean(0) + _MIN_SHARE).tolist())

    def forward(self, raw: Tensor) -> Tensor:
        return floored_softmax(_within_reach(raw + self.log_typical))

    def sharpen(self, points: Tensor, sharpness: float | Tensor) -> Tensor:
        return self(sharpness * (points.log() - self.log_typical))

    def config(self) -> dict[str, Any]:
        return super().config() | {"typical": self.typical}

    def encode(self, y: Tensor) -> Tensor:
        return y / y.sum(-1, keepdim=True)

    def report_scores(self, points: Tensor, y: Tensor, geometry: str) -> dict[str, Tensor]:
        pair = self.encode(y).double(), points.double()
        return {"KL": kl(*pair), "Hellinger": hellinger(*pair), "TV": tv(*pair)}

    def for_learner(self, y: Tensor) -> Tensor:
        return (self.encode(y) + _MIN_SHARE).log() - self.log_typical.to(y.device)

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
    """Each row's `y` is a class, numbered from 0.

    Args:
        n_classes: How many classes there are.
        classes: Their labels in a table; by default their numbers.
    """

    kind = "labels"
    output_name = "probabilities"
    geometries = ("hellinger", "tv", "kl", "vote")
    scores = ("log",)
    is_one_hot, is_numeric = True, False

    def __init__(self, n_classes: int, classes: Sequence[Any] | None = None) -> None:
        super().__init__(n_classes)
        self.classes = list(range(n_classes) if classes is None else classes)
        self.is_text = isinstance(self.classes[0], str)

    def read(self, y: pd.DataFrame) -> Tensor:
        labels = y.iloc[:, 0]
        positions = find_levels(labels, self.classes)
        if unknown := labels[positions < 0].drop_duplicates().tolist():
            raise ValueError(f"y has classes that the model was not trained on: {unknown[:5]}")
        return torch.from_numpy(positions)

    def column_names(self, target_names: list[str]) -> list[str]:
        return [str(label).strip() for label in self.classes]

    def tabulate(self, forecast: Any, names: list[str], levels: Sequence[float]) -> pd.DataFrame:
        table = super().tabulate(forecast, names, levels).add_prefix("p_")
        table.insert(0, "label", np.array(self.classes)[table.to_numpy().argmax(axis=1)])
        return table

    def report_scores(self, points: Tensor, y: Tensor, geometry: str) -> dict[str, Tensor]:
        # Shares of a vote are not probabilities, so they have no log loss.
        scores = {} if geometry == "vote" else {"log loss": self.score("log", points, y)}
        return scores | {"error rate": zero_one(self.encode(y), points)}

    def for_learner(self, y: Tensor) -> Tensor:
        return y.long()

    def nonconformity(self, points: Tensor, y: Tensor, geometry: Geometry) -> Tensor:
        return -points.gather(1, y.long()[:, None])[:, 0].double()

    def config(self) -> dict[str, Any]:
        return super().config() | {"classes": self.classes}

    def encode(self, y: Tensor) -> Tensor:
        return one_hot(y.long(), self.d)

    def check(self, y: Tensor) -> None:
        if y.ndim != 1:
            raise ValueError(f"y must hold one label a row, got shape {list(y.shape)}")
        unknown = (y != y.long()) | (y < 0) | (y >= self.out_features)
        refuse_rows(unknown, y, f"labels must be integers from 0 to {self.out_features - 1}")


def _within_reach(logits: Tensor) -> Tensor:
    """In training, lift the logits `[..., d]` that lie far below the largest, keeping gradients.

    A probability under the floor has no gradient, so a learner that was once sure of the wrong
    class would never recover.
    """
    if not logits.requires_grad:
        return logits
    fixed = logits.detach().float()
    lift = (fixed.amax(-1, keepdim=True) - _MAX_LOGIT_GAP - fixed).clamp_min(0)
    return logits + lift.nan_to_num(posinf=0)  # A class that the learner has masked stays so.
