"""Score forecasts from rolling origins, beside the seasonal naive forecast."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from gmbtorch.data.series.anchors import by_phase, latest_known
from gmbtorch.data.series.panel import Panel
from gmbtorch.data.series.windows import Windowing
from gmbtorch.distributions.scores import is_inside, outcome_columns, pinball_loss
from gmbtorch.model.predictor import Predictor

Model = TypeVar("Model")

LEVELS = [tenths / 10 for tenths in range(1, 10)]
_CHUNK_WINDOWS = 4096


class AllWindowsSeenError(ValueError):
    """A model was trained on every window that a backtest would score."""


@dataclass(repr=False)
class Backtest(Generic[Model]):
    """The forecasts of a backtest, and their scores.

    Attributes:
        forecasts: A row for each step of each window: the id, the time, the `mean`, nine deciles,
            the `cutoff` that it was forecast from, its steps `ahead` of that, and the truth.
        model: The forecaster that was scored.
    """

    forecasts: pd.DataFrame
    _terms: dict[str, pd.DataFrame]
    model: Model

    @property
    def scores(self) -> pd.DataFrame:
        """WQL, MASE, 80% coverage, and the mean's bias and RMSE, for the model and the naive."""
        return pd.DataFrame(
            {name: _scores(t.mean().to_frame().T).iloc[0] for name, t in self._terms.items()}
        )

    @property
    def by_step(self) -> pd.DataFrame:
        """The scores, with a row for each step of the horizon."""
        by_name = {name: _scores(t.groupby("step").mean()) for name, t in self._terms.items()}
        return pd.concat(by_name, axis=1)

    @property
    def n_values(self) -> int:
        """How many known values were scored."""
        return int(self._terms["model"]["size"].count())

    @property
    def outcomes(self) -> pd.DataFrame:
        """For each known value: "y", and its forecast's "mean", "variance" and "pit"."""
        terms = self._terms["model"]
        return terms.loc[terms["y"].notna(), ["y", "mean", "variance", "pit"]].assign(weight=1.0)

    @property
    def window_losses(self) -> pd.DataFrame:
        """Each window's part in the WQL, for the model and the seasonal naive forecast."""
        size = self._terms["model"]["size"].sum()
        by_name = {name: t.groupby("window")["pinball"].sum() for name, t in self._terms.items()}
        return 2 * pd.DataFrame(by_name) / size

    def up_to(self, step: int) -> "Backtest[Model]":
        """Return the backtest of the first steps alone."""
        kept = self._terms["model"]["step"] <= step
        terms = {name: table[kept] for name, table in self._terms.items()}
        return Backtest(self.forecasts[kept], terms, self.model)

    def __repr__(self) -> str:
        return repr(self.scores)


def score_windows(
    predictor: Predictor, panel: Panel, windowing: Windowing, origins: Tensor
) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    """Return each step's forecast and cutoff, and each forecaster's terms of the scores."""
    y, generator = panel.values[windowing.ahead(origins)], torch.Generator().manual_seed(0)
    tables, outcomes = [], []
    forecasts = predictor.forecasts(windowing.chunks(panel, origins))
    for forecast, truth in zip(forecasts, y.split(windowing.chunk_size), strict=True):
        tables.append(predictor.target.tabulate(forecast, [], LEVELS))
        outcomes.append(pd.DataFrame(outcome_columns(forecast, truth, generator)))
    table = pd.concat(tables, ignore_index=True)

    model = torch.from_numpy(table.to_numpy().copy()).unflatten(0, y.shape)
    naive = torch.cat([_seasonal_naive(panel, windowing, o) for o in origins.split(_CHUNK_WINDOWS)])
    scales = _naive_errors(panel, windowing.season, origins)
    terms = {
        "model": _terms(model[..., 0], model[..., 1:], y, scales).join(
            pd.concat(outcomes, ignore_index=True)
        ),
        "seasonal naive": _terms(naive[..., LEVELS.index(0.5)], naive, y, scales),
    }
    cutoffs = panel.times(origins - 1).repeat(windowing.horizon)
    return table.assign(cutoff=cutoffs, ahead=terms["model"]["step"]), terms


def _terms(mean: Tensor, deciles: Tensor, y: Tensor, scales: Tensor) -> pd.DataFrame:
    """Return each row's part in the scores. It is NaN where `y` `[windows, horizon]` is unknown."""
    terms = {
        "pinball": pinball_loss(deciles, LEVELS, y),
        "size": y.abs(),
        "MASE": (y - deciles[..., LEVELS.index(0.5)]).abs() / scales[:, None],
        "80% coverage": y.where(y.isnan(), is_inside(deciles[..., [0, -1]], y)),
        "bias": mean - y,
        "squared error": (mean - y).square(),
    }
    windows, steps = np.divmod(np.arange(y.numel()), y.shape[1])
    columns = {name: term.flatten().numpy() for name, term in terms.items()}
    return pd.DataFrame(columns | {"window": windows, "step": steps + 1})


def _scores(means: pd.DataFrame) -> pd.DataFrame:
    scores = means.assign(
        WQL=2 * means["pinball"] / means["size"], RMSE=means["squared error"] ** 0.5
    )
    return scores[["WQL", "MASE", "80% coverage", "bias", "RMSE"]]


def _seasonal_naive(panel: Panel, windowing: Windowing, origins: Tensor) -> Tensor:
    """Return the seasonal naive forecast's deciles `[windows, horizon, 9]`.

    The median is the last value at the same point of the season. The spread is that of the
    context's seasonal changes, and grows with the root of the seasons ahead, as in a random walk.
    """
    past, season = windowing.past(panel, origins), windowing.season
    steps = torch.arange(windowing.horizon, device="cpu")
    lasts = latest_known(by_phase(past, season), dim=1)[:, 0]
    centres = lasts.where(~lasts.isnan(), latest_known(past, dim=1))[:, steps % season]
    changes = pad(past[:, season:] - past[:, :-season], (0, 1), value=torch.nan)
    spread = torch.cat([changes, -changes], 1).nanquantile(past.new_tensor(LEVELS), dim=1).T
    return (
        centres[..., None] + spread.nan_to_num(0)[:, None] * (steps // season + 1).sqrt()[:, None]
    )


def _naive_errors(panel: Panel, season: int, origins: Tensor) -> Tensor:
    """Return MASE's scale `[windows]`: the series' mean seasonal change before its first window."""
    series = panel.series_at(origins)
    firsts = panel.stops.scatter_reduce(0, series, origins, "amin")
    slots = torch.arange(len(panel.values), device="cpu")
    owners = panel.series_at(slots)
    earlier = (slots - season >= panel.starts[owners]) & (slots < firsts[owners])
    changes = (panel.values - panel.values.roll(season)).abs().where(earlier, torch.nan)
    errors = pd.Series(changes.numpy()).groupby(owners.numpy()).mean()
    return torch.from_numpy(errors.where(errors > 0).to_numpy()[series.numpy()])
