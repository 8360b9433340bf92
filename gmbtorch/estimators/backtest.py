"""Score forecasts from rolling origins, beside the seasonal naive forecast."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from gmbtorch.data.series.anchors import by_phase, latest_known
from gmbtorch.data.series.frames import as_instants
from gmbtorch.data.series.panel import Panel
from gmbtorch.data.series.windows import Windowing
from gmbtorch.data.table.levels import level_name, numeric_key

if TYPE_CHECKING:
    from gmbtorch.estimators.forecaster import GeoMedForecaster

LEVELS = [tenths / 10 for tenths in range(1, 10)]
_CHUNK_WINDOWS = 4096


@dataclass(repr=False)
class Backtest:
    """
    Attributes:
        forecasts: A row for each step of each window: the id, the time, the `mean`, nine deciles,
            the `cutoff` that it was forecast from, its steps `ahead` of that, and the truth.
        model: The forecaster that was scored.
    """

    forecasts: pd.DataFrame
    model: "GeoMedForecaster"
    _terms: dict[str, pd.DataFrame]

    @property
    def scores(self) -> pd.DataFrame:
        """WQL, MASE and the 80% interval's coverage, for the model and the seasonal naive."""
        return pd.DataFrame(
            {name: _scores(t.mean().to_frame().T).iloc[0] for name, t in self._terms.items()}
        )

    @property
    def by_step(self) -> pd.DataFrame:
        """The same, with a row for each step of the horizon."""
        by_name = {name: _scores(t.groupby("step").mean()) for name, t in self._terms.items()}
        return pd.concat(by_name, axis=1)

    @property
    def n_values(self) -> int:
        """How many known values were scored."""
        return int(self._terms["model"]["size"].count())

    def up_to(self, step: int) -> "Backtest":
        """The backtest of a shorter horizon."""
        kept = self._terms["model"]["step"] <= step
        terms = {name: table[kept] for name, table in self._terms.items()}
        return Backtest(self.forecasts[kept], self.model, terms)

    def __repr__(self) -> str:
        return repr(self.scores)


class TrainingCutoffs(NamedTuple):
    """How far training saw each series: hashes of the ids `[S]`, and their last `times` `[S]`."""

    ids: Tensor
    times: Tensor

    @classmethod
    def of(cls, panel: Panel) -> "TrainingCutoffs":
        lasts = (panel.known_stops() - 1).maximum(panel.starts)
        return cls(torch.tensor(_hashes(panel, numeric_key), device="cpu"), _instants(panel, lasts))

    def covers(self, panel: Panel, slots: Tensor) -> Tensor:
        """`[n]`: which of these slots training reached."""
        lasts = pd.Series(self.times.numpy()).groupby(self.ids.numpy()).max()
        # Without an id on both sides, any series could be one that was seen.
        unnamed = panel.ids is None or not self.ids.any()
        default = lasts.max() if unnamed else np.iinfo(np.int64).min
        # Models of release 0.1 hashed an id as it was spelled.
        by_key, by_name = (
            lasts.reindex(_hashes(panel, key_of), fill_value=default).to_numpy()
            for key_of in (numeric_key, level_name)
        )
        by_series = torch.tensor(np.maximum(by_key, by_name), device="cpu")
        return _instants(panel, slots) <= by_series[panel.series_at(slots)]


def last_origins(panel: Panel, windowing: Windowing, n_windows: int) -> Tensor:
    """The origins of each series' last windows, where there is a past to forecast from."""
    n_windows = min(n_windows, int((panel.stops - panel.starts).max()))
    back = windowing.horizon * torch.arange(n_windows, 0, -1, device="cpu")
    origins = panel.known_stops()[:, None] - back
    origins = origins[origins > panel.starts[:, None]]
    origins = origins[panel.count_known(origins, -windowing.context) > 0]
    if not len(origins):
        raise ValueError(f"no series has known values before its last {windowing.horizon} steps")
    return origins


def score_windows(
    model: "GeoMedForecaster", forecasts: pd.DataFrame, panel: Panel, origins: Tensor
) -> Backtest:
    """From the model's `forecasts` of the deciles at these `origins`."""
    windowing = model.windowing_
    y = panel.values[windowing.ahead(origins)].numpy()
    deciles = {
        "model": forecasts[[f"q{level}" for level in LEVELS]].to_numpy().reshape(*y.shape, -1),
        "seasonal naive": torch.cat(
            [_seasonal_naive(panel, windowing, part) for part in origins.split(_CHUNK_WINDOWS)]
        ).numpy(),
    }
    scales = _naive_errors(panel, windowing.season, origins)
    steps = np.tile(np.arange(1, windowing.horizon + 1), len(y))
    terms = {name: _terms(q, y, scales).assign(step=steps) for name, q in deciles.items()}
    cutoffs = panel.times(origins - 1).repeat(windowing.horizon)
    truth = {"cutoff": cutoffs, "ahead": steps, model.encoder_.roles.target: y.ravel()}
    forecasts = pd.concat([forecasts, pd.DataFrame(truth)], axis=1)
    return Backtest(forecasts, model, terms)


def _terms(deciles: NDArray[Any], y: NDArray[Any], scales: NDArray[Any]) -> pd.DataFrame:
    """Each row's part in the scores; NaN where `y` is unknown."""
    errors = y[..., None] - deciles
    terms = {
        "pinball": (errors * LEVELS + np.maximum(-errors, 0)).mean(-1),
        "size": np.abs(y),
        "MASE": np.abs(errors[..., LEVELS.index(0.5)]) / scales[:, None],
        "80% coverage": np.where(np.isnan(y), y, (errors[..., 0] >= 0) & (errors[..., -1] <= 0)),
    }
    return pd.DataFrame({name: term.ravel() for name, term in terms.items()})


def _scores(means: pd.DataFrame) -> pd.DataFrame:
    return means.assign(WQL=2 * means["pinball"] / means["size"])[["WQL", "MASE", "80% coverage"]]


def _seasonal_naive(panel: Panel, windowing: Windowing, origins: Tensor) -> Tensor:
    """Deciles `[windows, horizon, 9]`: the phase's last value, plus the context's seasonal changes.

    The changes are mirrored, and grow with the root of the seasons ahead, as in a random walk.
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


def _naive_errors(panel: Panel, season: int, origins: Tensor) -> NDArray[np.float64]:
    """`[windows]`: the mean seasonal change of each one's series before its first; NaN for none."""
    series = panel.series_at(origins)
    firsts = panel.stops.scatter_reduce(0, series, origins, "amin")
    slots = torch.arange(len(panel.values), device="cpu")
    owners = panel.series_at(slots)
    earlier = (slots - season >= panel.starts[owners]) & (slots < firsts[owners])
    changes = (panel.values - panel.values.roll(season)).abs().where(earlier, torch.nan)
    errors = pd.Series(changes.numpy()).groupby(owners.numpy()).mean()
    return errors.where(errors > 0).to_numpy()[series.numpy()]


def _hashes(panel: Panel, key_of: Callable[[Any], str]) -> NDArray[np.int64]:
    if panel.ids is None:
        return np.zeros(1, dtype=np.int64)
    keys = np.array([key_of(value) for value in panel.ids], dtype=object)
    return pd.util.hash_array(keys).view(np.int64)


def _instants(panel: Panel, slots: Tensor) -> Tensor:
    return torch.tensor(as_instants(panel.times(slots)), device="cpu")
