"""The target of series: an outcome for each step of the horizon."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from gmbtorch.data.observations import values_of
from gmbtorch.distributions.binned import BinnedDistribution
from gmbtorch.distributions.bins import Bins
from gmbtorch.distributions.scaled import Scaling, SeriesDistribution
from gmbtorch.targets.base import PROBABILITY_FLOOR, floored_softmax, refuse_rows
from gmbtorch.targets.ordered import Ordered
from gmbtorch.targets.outcomes import Outcomes
from gmbtorch.utils.limits import MAX_HORIZON, check_limit

_FARTHEST_BIN = math.asinh(50)  # Outliers fall in the tails, and so do not inflate the mean.
_MAX_LOG_FACTOR = 3


class Steps(Ordered):
    """Each step of a window is a row: a softmax over the lower bound, K bins and the upper bound.

    `y` is the asinh of a value on its window's scale, and infinite where it lies on a bound. A
    learner gives `[batch, horizon * n]`: `n` numbers for the first step, then for the next.

    Args:
        horizon: How many steps a window forecasts.
        body: The arguments of the `Outcomes` between the bounds.
        ends: The shares of all rows that lie on the lower and the upper bound.
        exact_ends: Whether a bound has just the probability that the learner gives it. In models of
            format 1, calibration and rounding change it.
    """

    kind = "series"
    end_logits: Tensor

    def __init__(
        self, horizon: int, body: dict[str, Any], ends: Sequence[float], exact_ends: bool = False
    ) -> None:
        super().__init__()
        check_limit("horizon", horizon, MAX_HORIZON)
        self.body, self.ends, self.exact_ends = Outcomes(**body), list(ends), exact_ends
        shares = torch.tensor([ends[0], max(1 - sum(ends), 1e-3), ends[1]], device="cpu")
        self.register_buffer("end_logits", shares.log(), persistent=False)
        # A bound has no fixed place on this scale, so it counts as a few bins beyond the last.
        gaps = self.body.gaps[:-1]
        gaps = pad(pad(gaps, (1, 1), value=4 / self.body.d), (0, 1))
        self.register_buffer("gaps", gaps, persistent=False)
        self.rows_per_input, self.d = horizon, self.body.d + 2
        self.out_features = horizon * (self.body.out_features + 2)

        edges = self.body.bins.edges
        stretch = edges[[1, -2]].cosh().tolist()
        tails = [s * t for s, t in zip(stretch, self.body.bins.tail_scales, strict=True)]
        self.bins = Bins(edges.sinh(), tails)

    @classmethod
    def from_values(cls, y: Tensor, horizon: int, n_bins: int) -> "Steps":
        """Return the target for rows like `y` `[n]`."""
        ends = [float((y == end).double().mean()) for end in (-math.inf, math.inf)]
        between = torch.cat([y[y.abs() < _FARTHEST_BIN], y.new_tensor([-1, 1])])
        body = Outcomes.from_values(
            between.numpy(),
            n_bins,
            (-math.inf, math.inf),
            find_heavy_tails=False,
            smooth_bell=False,
        )
        return cls(horizon, body.config(), ends, exact_ends=True)

    def branches(self, raw: Tensor) -> Tensor:
        by_step = super().branches(raw).unflatten(-1, (self.rows_per_input, -1))
        return by_step.transpose(1, 2).flatten(0, 1)

    def forward(self, raw: Tensor) -> Tensor:
        body = self.body(raw[..., 2:])
        if not any(self.ends):
            return pad(body, (1, 1), value=PROBABILITY_FLOOR)
        logits = torch.stack([raw[..., 0], torch.zeros_like(raw[..., 0]), raw[..., 1]], dim=-1)
        lower, between, upper = floored_softmax(logits + self.end_logits).split(1, dim=-1)
        return torch.cat([lower, between * body, upper], dim=-1)

    def sharpen(self, points: Tensor, sharpness: float | Tensor) -> Tensor:
        """Widen or narrow the part between the bounds. A rare sale must not become more likely."""
        if not self.exact_ends:
            return super().sharpen(points, sharpness)
        lower, body, upper = points.tensor_split([1, -1], dim=-1)
        between = body.sum(-1, keepdim=True)
        return torch.cat([lower, between * super().sharpen(body / between, sharpness), upper], -1)

    def is_out_of_reach(self, y: Tensor) -> Tensor:
        return values_of(y).isfinite() & (values_of(y).abs() > _FARTHEST_BIN)

    def locate(self, y: Tensor) -> Tensor:
        return (1 + self.body.locate(y)).where(y > -math.inf, 0).where(y < math.inf, self.d - 1)

    def share_from(self, values: Tensor) -> Tensor:
        return self.body.share_from(values).where(values.isfinite(), 1)

    def check(self, y: Tensor) -> None:
        refuse_rows(values_of(y).isnan(), y, "y must be a number")

    def decode(self, points: Tensor) -> tuple[BinnedDistribution, Tensor]:
        """Return the distributions between the bounds, and the probabilities of the two bounds.

        `points` is `[windows * horizon, d]`. The results have the batch shape `[windows, horizon]`.
        """
        points = points.unflatten(0, (-1, self.rows_per_input))
        ends = points[..., [0, -1]] * (points.new_tensor(self.ends) > 0)
        return BinnedDistribution(points[..., 1:-1], self.bins), ends

    def distribution(self, points: Tensor, scaling: Scaling) -> SeriesDistribution:
        """Return the forecasts `[windows, horizon]` in the series' own units, on the CPU."""
        return SeriesDistribution(*self.decode(points.cpu()), scaling, exact_ends=self.exact_ends)

    def tilt(self, points: Tensor, scaling: Scaling, power: Tensor | float) -> Tensor:
        """Multiply each value's probability by about that value to a `power`, and normalise.

        This moves a wide forecast's mean much more than a narrow one's. The power is one number,
        or one for each window `[windows, 1, 1]`.
        """
        anchor, scale, lower, upper, *_ = (field[..., None].to(points.device) for field in scaling)
        z = pad(self.bins.to(points.device).within.mean_minus(0), (1, 1))
        values = (anchor + scale * z).clamp(lower, upper)
        values[..., 0], values[..., -1] = (b[..., 0].nan_to_num(0, 0, 0) for b in (lower, upper))
        level = anchor.abs() + scale
        log_factors = power * ((values / level).asinh() - (anchor / level).asinh())
        factors = log_factors.clamp(-_MAX_LOG_FACTOR, _MAX_LOG_FACTOR).exp().flatten(0, 1)
        tilted = points * factors.to(points.dtype)
        return tilted / tilted.sum(-1, keepdim=True)

    def score(self, name: str, points: Tensor, y: Tensor) -> Tensor:
        """Return the CRPS or the log score. Rows that may be censored only have the latter."""
        if name == self.default_score(y) == "crps":
            return self.calibration_loss(points, self.encode(y).to(points.dtype)).double()
        return self.binned_log_score(points, y)

    def config(self) -> dict[str, Any]:
        ends = {"ends": self.ends, "exact_ends": self.exact_ends}
        return {"horizon": self.rows_per_input, "body": self.body.config(), **ends}
