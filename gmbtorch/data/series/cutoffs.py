"""How far training saw each series, so that a backtest never scores rows that were trained on."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from gmbtorch.data.series.frames import as_instants
from gmbtorch.data.series.panel import Panel
from gmbtorch.data.table.levels import level_name, numeric_key


class TrainingCutoffs(NamedTuple):
    """The end of each of the S series that a model was trained on.

    Attributes:
        ids: `[S]`, a hash of each id; 0 for a single series without one.
        times: `[S]`, the time of its last known value, as an integer.
    """

    ids: Tensor
    times: Tensor

    @classmethod
    def of(cls, panel: Panel) -> Self:
        lasts = (panel.known_stops() - 1).maximum(panel.starts)
        return cls(torch.tensor(_hashes(panel, numeric_key), device="cpu"), _instants(panel, lasts))

    def covers(self, panel: Panel, slots: Tensor) -> Tensor:
        """Return which of the panel's `slots` `[n]` are no later than their series' cutoff."""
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

    def find(self, panel: Panel) -> Tensor:
        """Return the position `[S]` of each of the panel's series in training, or -1 if new."""
        positions = {key: position for position, key in enumerate(self.ids.tolist())}
        keys = _hashes(panel, numeric_key).tolist()
        return torch.tensor([positions.get(key, -1) for key in keys], device="cpu")


class CensoredRows(NamedTuple):
    """The censored rows of training, for a model whose frames have no column that marks them.

    Attributes:
        keys: `[n]`, a hash of each row's id and time.
    """

    keys: Tensor

    @classmethod
    def of(cls, panel: Panel, is_censored: Tensor) -> Self:
        return cls(_row_keys(panel, is_censored.nonzero()[:, 0]))

    def find(self, panel: Panel) -> Tensor:
        """Return which of the panel's slots `[N]` are among the rows."""
        slots = torch.arange(len(panel.values), device="cpu")
        return torch.isin(_row_keys(panel, slots), self.keys)


def _row_keys(panel: Panel, slots: Tensor) -> Tensor:
    ids = torch.tensor(_hashes(panel, numeric_key), device="cpu")
    return ids[panel.series_at(slots)] ^ _instants(panel, slots)


def _hashes(panel: Panel, key_of: Callable[[Any], str]) -> NDArray[np.int64]:
    if panel.ids is None:
        return np.zeros(1, dtype=np.int64)
    keys = np.array([key_of(value) for value in panel.ids], dtype=object)
    return pd.util.hash_array(keys).view(np.int64)


def _instants(panel: Panel, slots: Tensor) -> Tensor:
    return torch.tensor(as_instants(panel.times(slots)), device="cpu")
