"""The interface that each kind of target implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import pandas as pd
import torch
from torch import Tensor, nn

from gmbtorch.data.table.columns import as_matrix
from gmbtorch.maths.geometry import Geometry

# No bin or class is ever impossible, so log scores and their gradients stay finite.
PROBABILITY_FLOOR = 1e-12

# Each subclass that sets a `kind` adds itself, so that a model file can name it.
TARGETS: dict[str, type["Target"]] = {}


class Totals(NamedTuple):
    """The averages of the data that the forecasts must match.

    Attributes:
        rates: `[d]`, each class's or point mass's share of the weight. It is NaN for other bins.
        deviations: `[d]`, each bin's mean minus the data's mean, if the bins have values.
    """

    rates: Tensor
    deviations: Tensor | None = None


class Target(nn.Module, ABC):
    """Turns both `y` and a learner's raw output into points, which a geometry can compare.

    A subclass sets `kind`, `scores`, `d` and `out_features`, and implements `forward`, `encode`,
    `score` and `config`. The other attributes and methods have defaults.

    Attributes:
        kind: The name that a saved model knows it by.
        scores: The names that `score` takes, the default first.
        d: The dimension of a point.
        out_features: How many numbers a learner must give for each input.
        geometries: The geometries that it can be boosted in, the default first.
        output_name: What an exported model calls the result of `decode`.
        is_density: Whether a point is a probability vector, which `sharpen` can calibrate.
        is_one_hot: Whether `y` is a single value, whose point is a one-hot vector.
        is_ordered: Whether a point gives the probabilities of bins on the real line.
        is_numeric: Whether `y` is a quantity, as opposed to a label.
        is_text: Whether a file's `y` must be read as text.
        needs_exposure: Whether a point is only a forecast once a row's exposure is given.
        rows_per_input: How many rows each input has: the horizon for series, and else 1.
        atom_share: The share of the rows on the largest point mass, such as zero among claims.
    """

    kind: ClassVar[str]
    scores: ClassVar[tuple[str, ...]]
    d: int
    out_features: int
    geometries: ClassVar[tuple[str, ...]] = ("hellinger", "tv", "kl")
    output_name: ClassVar[str] = "prediction"
    is_density = is_numeric = True
    is_one_hot = is_ordered = is_text = needs_exposure = False
    rows_per_input = 1
    atom_share = 0.0

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            TARGETS[cls.kind] = cls

    @property
    def is_mostly_one_value(self) -> bool:
        """Whether all other outcomes are rare, so that their rate is easily distorted."""
        return self.atom_share >= 0.8

    @abstractmethod
    def forward(self, raw: Tensor) -> Tensor:
        """Apply the head, which turns a learner's outputs `[..., n]` into points `[..., d]`."""

    @abstractmethod
    def encode(self, y: Tensor) -> Tensor:
        """Return the true points `[n, d]` of `y` `[n, ...]`."""

    @abstractmethod
    def score(self, name: str, points: Tensor, y: Tensor) -> Tensor:
        """Return each row's score `[n]` for predicted `points` `[n, d]`. Lower is better."""

    @abstractmethod
    def config(self) -> dict[str, Any]:
        """Return the constructor's arguments, as JSON values."""

    def is_censored(self, y: Tensor) -> Tensor:
        """Return which rows `[n]` give only a bound on their outcome, and so have no true point."""
        return y.new_zeros(len(y), dtype=torch.bool)

    def complete(self, points: Tensor, y: Tensor) -> Tensor:
        """Return the true points `[n, d]`. Where `y` leaves one open, the `points` fill it in."""
        return self.encode(y)

    def default_score(self, y: Tensor) -> str:
        """Return the name of the score that forecasts of rows like `y` are judged by."""
        return self.scores[0]

    def decode(self, points: Tensor) -> Any:
        """Return the forecasts that `points` `[n, d]` stand for; by default `[n, columns]`."""
        return points.double()

    def read(self, y: pd.DataFrame) -> Tensor:
        """Return the target columns of a table as the tensor that `encode` takes."""
        self.check(values := torch.from_numpy(as_matrix(y)))
        return values

    def check(self, y: Tensor) -> None:
        """Raise a ValueError that names the cause, unless `y` `[n, ...]` can be encoded."""
        refuse_rows(~y.isfinite().reshape(len(y), -1).all(-1), y, "y must be finite")

    def column_names(self, target_names: list[str]) -> list[str]:
        """Return a name for each column that `decode` gives, from the names of the `y` columns."""
        return target_names

    def tabulate(self, forecast: Any, names: list[str], levels: Sequence[float]) -> pd.DataFrame:
        """Return a decoded forecast as the predict command writes it.

        Args:
            forecast: The result of `decode`.
            names: The names of the `y` columns.
            levels: The levels of the quantiles to give, if the forecast has quantiles.
        """
        return pd.DataFrame(forecast.cpu().numpy(), columns=self.column_names(names))

    def report_scores(self, points: Tensor, y: Tensor, geometry: str) -> dict[str, Tensor]:
        """Return each row's scores `[n]`, by their headings in a report, which shows their means.

        A score `[n, k]` holds k signed errors. The report shows the mean size of their k means.
        "RMSE" holds squared errors. The first score is the one that a verdict rests on.
        """
        return {name: self.score(name, points, y) for name in self.scores}

    def branches(self, raw: Tensor) -> Tensor:
        """Reshape a learner's output to `[rows, branches, n]`, as the head takes it."""
        return raw if raw.ndim == 3 else raw[:, None]

    def head(self, raw: Tensor, rows: Tensor | None = None) -> Tensor:
        """Return the points `[rows, branches, d]` of a learner's output, or only some `rows`."""
        raw = self.branches(raw)
        return self(raw if rows is None else raw.index_select(0, rows))

    def output_loss(self, raw: Tensor, y: Tensor) -> Tensor | float:
        """Return any term of the log surrogate that needs the learner's own output `raw`."""
        return 0.0

    def project(self, cdf: Callable[[Tensor], Tensor]) -> Tensor:
        """Return the points `[n, d]` of forecasts whose `cdf` maps values `[K]` to `[n, K]`."""
        raise ValueError(f"a learner with predict_cdf needs outcomes, but this is {self.kind}")

    def for_learner(self, y: Tensor) -> Tensor:
        """Return `y` as a learner's `fit_weighted` takes it: labels, or the outputs to aim for."""
        raise ValueError(f"a learner with fit_weighted cannot be fitted to {self.kind}")

    def log_loss(self, points: Tensor, y: Tensor, geometry: Geometry) -> Tensor:
        """Return the training loss of `points` `[n, branches, d]` under the log surrogate."""
        return geometry.squared_bound(self.encode(y).to(points.dtype)[:, None], points).mean()

    def sharpen(self, points: Tensor, sharpness: float | Tensor) -> Tensor:
        """Make densities `[n, d]` narrower if `sharpness` is above 1, and wider if it is below."""
        return points

    def calibration_loss(self, points: Tensor, truth: Tensor) -> Tensor:
        """Return the proper score `[...]` of densities `[..., d]` that calibration minimises."""
        return -(truth * points.log()).sum(-1)

    def is_out_of_reach(self, y: Tensor) -> Tensor:
        """Return which rows `[n]` are so far out that they say nothing about how wide to be."""
        return y.new_zeros(len(y), dtype=torch.bool)

    def selection_score(self, points: Tensor, y: Tensor) -> Tensor:
        """Return the score `[n]` that pilots and early stopping compare."""
        return self.score(self.default_score(y), points, y)

    def totals(self, y: Tensor, weights: Tensor) -> Totals | None:
        """Return what balanced forecasts of the rows average to, or None not to balance them."""
        return None

    def rebalance(self, points: Tensor, factors: Tensor) -> Tensor:
        """Return the probabilities `[n, d]`, multiplied by `factors` `[d]` and normalised again."""
        scaled = points * factors.to(points.dtype)
        return (scaled / scaled.sum(-1, keepdim=True)).clamp_min(PROBABILITY_FLOOR)

    def bin_means(self, device: torch.device) -> Tensor | None:
        """Return the value `[d]` that each coordinate of a point stands for, if it has one."""
        return None

    def trend_values(self, points: Tensor) -> Tensor:
        """Return the numbers `[n, m]` whose trend may go on beyond the training range."""
        return points.double()

    def move(self, points: Tensor, shift: Tensor, spread: Tensor) -> Tensor:
        """Return `points` with `shift` `[n, m]` added to their trend values, give or take `spread`.

        By default they stay, so a row beyond the training range gets the forecast at its edge.
        """
        return points

    @property
    def extended(self) -> "Target":
        """The target whose points have room for values beyond the training range."""
        return self

    def extend(self, points: Tensor) -> Tensor:
        """Return `points` as points of the `extended` target."""
        return points

    def nonconformity(self, points: Tensor, y: Tensor, geometry: Geometry) -> Tensor:
        """Return how surprising each `y` is `[n]`, for conformal prediction."""
        return geometry.divergence(self.encode(y).double(), points.double())


def at_least_float32(raw: Tensor) -> Tensor:
    """Widen half-precision outputs, since mixed precision is only for the learner."""
    return raw.float() if raw.element_size() < 4 else raw


def floored_softmax(logits: Tensor) -> Tensor:
    return at_least_float32(logits).softmax(-1) + PROBABILITY_FLOOR


def one_hot(index: Tensor, d: int) -> Tensor:
    """Return float vectors `[n, d]` that are 1 at `index` `[n]`, and 0 elsewhere."""
    return torch.zeros(len(index), d, device=index.device).scatter_(1, index[:, None], 1.0)


def check_vectors(y: Tensor, d: int) -> None:
    if y.shape[1:] != (d,) or len(y) == 0:
        raise ValueError(f"y must be [n, {d}], got {list(y.shape)}")
    refuse_rows(~y.isfinite().all(-1), y, "y must be finite")


def refuse_rows(bad: Tensor, y: Tensor, rule: str) -> None:
    """Raise if `bad` `[n]` marks any row. The message quotes the first such row of `y`."""
    if bad.any():
        row = int(bad.nonzero()[0])
        raise ValueError(
            f"{rule}, but row {row} is {y[row].tolist()} ({int(bad.sum())} of {len(y)} rows fail)"
        )
