"""The built-in learner for time series."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from gmbtorch.learners.layers import ByteDropout, Dense

_MAX_FADING = 30  # In the log of a weight. Smaller ones are subnormal, which slows a CPU.
_MAX_LAGS = 16  # The most seasons that the decoder looks back.
_MAX_RECENT_STEPS = 256  # The most past values that the encoder reads individually.
_MIXED_CHANNELS = 2  # The encoder sees each step's channels projected down to this many.
_STEP_FEATURES = 8  # The number of features that the encoder produces for each forecast step.


class RecentStatistics(nn.Module):
    """Summarises a long past by moving averages, whose memories double from 1 step to all.

    It averages the values, their changes, and the sizes of both and of the changes over a season.
    From these a small network can tell a trend from a random walk, and either from noise.

    Attributes:
        out_features: How many averages there are.
    """

    weights: Tensor

    def __init__(self, context: int, season: int) -> None:
        super().__init__()
        memories = 2 ** torch.arange(max(context - 1, 1).bit_length())
        ages = torch.arange(context - 1, -1, -1)[:, None]
        weights = (-(ages / memories).clamp_max(_MAX_FADING)).exp()
        self.register_buffer("weights", weights, persistent=False)
        self.season, self.out_features = min(max(season, 2), context), 5 * len(memories)

    def forward(self, values: Tensor, is_known: Tensor) -> Tensor:
        """Map `values` and `is_known`, each `[batch, context]`, to `[batch, out_features]`."""

        def changes(lag: int) -> tuple[Tensor, Tensor]:
            both_known = is_known * pad(is_known, (lag, 0))[:, :-lag]
            return (values - pad(values, (lag, 0))[:, :-lag]) * both_known, both_known

        (step, has_step), (seasonal, has_seasonal) = changes(1), changes(self.season)
        terms = torch.stack([values, values.abs(), step, step.abs(), seasonal.abs()], dim=1)
        masks = torch.stack([is_known, is_known, has_step, has_step, has_seasonal], dim=1)
        return (terms @ self.weights / (masks @ self.weights + 1e-3)).flatten(1)


class SeasonalMLP(nn.Module):
    """The default learner for time series: an MLP encoder, and a decoder shared by all steps.

    The encoder reads the whole window, and the decoder forecasts each step of the horizon from the
    encoder's output. The decoder also sees the input channels at that step and at the adjacent
    steps, and the values a whole number of seasons earlier. So a seasonal pattern or a covariate's
    effect is learned once, rather than separately for each step.

    The forecaster sets `context`, `horizon` and `season`, and turns on `statistics`.

    Args:
        in_features: The number of input channels. Channel 0 holds the series' value, and channel 1
            is 1 where the value is known.
        out_features: The total number of outputs, which is `horizon` times the number per step.
        context: The number of past steps in a window.
        horizon: The number of steps to forecast.
        season: The length of a season, in steps.
        width: The number of units in each encoder layer. The decoder has half as many.
        dropout: The dropout rate in the encoder.
        statistics: Whether the encoder and the decoder also get moving averages of the whole past.

    Examples:
        >>> SeasonalMLP(6, 4 * 3, context=20, horizon=4, season=7)(torch.zeros(2, 24, 6)).shape
        torch.Size([2, 12])
    """

    decayed_parameters = ()  # `places` is a bias for each step, so it gets no weight decay.
    lagged: Tensor

    def __init__(
        self,
        in_features: int,
        out_features: int,
        context: int,
        horizon: int,
        season: int = 1,
        width: int = 192,
        dropout: float = 0.2,
        statistics: bool = False,
    ) -> None:
        super().__init__()
        self.context, self.horizon = context, horizon
        self.cycle = min(max(season, horizon), context)
        self.recent = min(context, _MAX_RECENT_STEPS)
        n_lags = max(1, min(context // season, _MAX_LAGS))
        lagged = context + torch.arange(horizon)[:, None] % season
        lagged = (lagged - season * torch.arange(1, n_lags + 1)).clamp_min(0)
        self.register_buffer("lagged", lagged, persistent=False)

        self.statistics = RecentStatistics(context, season) if statistics else None
        n_summary = 4 * in_features + (self.statistics.out_features if self.statistics else 0)
        self.mix = nn.Linear(in_features, _MIXED_CHANNELS)
        n_inputs = self.recent + _MIXED_CHANNELS * (self.cycle + horizon) + n_summary
        self.encoder = nn.Sequential(
            Dense(n_inputs, width),
            nn.ReLU(),
            ByteDropout(dropout),
            Dense(width, width),
            nn.ReLU(),
            ByteDropout(dropout),
        )
        inner = width // 2
        self.to_steps = nn.Linear(width, horizon * _STEP_FEATURES)
        self.to_all = nn.Linear(width + n_summary, inner)
        self.places = nn.Parameter(torch.zeros(horizon, inner))
        n_own = _STEP_FEATURES + 4 * in_features + 2 * n_lags
        self.to_own = Dense(n_own, inner)
        self.decoder = nn.Sequential(
            nn.ReLU(), Dense(inner, inner), nn.ReLU(), nn.Linear(inner, out_features // horizon)
        )
        self.skip = nn.Linear(n_own, out_features // horizon, bias=False)
        for parameter in (*self.decoder[-1].parameters(), self.skip.weight):
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        """Map `[batch, context + horizon, in_features]` to `[batch, out_features]`."""
        past, ahead = x[:, : self.context], x[:, self.context :]
        summary = torch.cat(
            [past[:, -1], past[:, -self.cycle :].mean(1), past.mean(1), ahead.mean(1)], dim=1
        )
        if self.statistics:
            values, is_known = past[..., :2].movedim(2, 0).contiguous()
            summary = torch.cat([summary, self.statistics(values, is_known)], dim=1)
        mixed = self.mix(x[:, self.context - self.cycle :]).flatten(1)
        state = self.encoder(torch.cat([past[:, -self.recent :, 0], mixed, summary], dim=1))

        own = torch.cat(
            [
                self.to_steps(state).unflatten(1, (self.horizon, -1)),
                ahead,
                x[:, self.context - 1 : -1],
                torch.cat([ahead[:, 1:], ahead[:, -1:]], dim=1),
                past[:, self.lagged[:, 0]],
                past[..., :2][:, self.lagged].flatten(2),
            ],
            dim=2,
        )
        shared = self.to_all(torch.cat([state, summary], dim=1))[:, None] + self.places
        return (self.decoder(self.to_own(own) + shared) + self.skip(own)).flatten(1)
