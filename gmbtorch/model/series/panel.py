"""Many series, end to end in flat tensors."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from gmbtorch.model.columns import as_labels
from gmbtorch.model.features import NumberEncoder, TableEncoder
from gmbtorch.model.series.clock import Clock, Integers
from gmbtorch.model.series.frames import Layout, Long, id_keys, name_series

_MOST_SLOTS = 200_000_000
_MOST_SLOTS_PER_ROW = 50
_ROLES = ("static", "past", "future")


@dataclass
class Panel:
    """S series in N slots: one for each step from a series' first row to `ahead` past its last.

    Attributes:
        values: `[N]`, float64, NaN where unknown.
        starts, stops: `[S]`, each series' first slot, and the one after its last row.
        static, past, future: The encoded covariates: `[S, features]` and twice `[N, features]`.
        calendar: `[len(grid), features]`.
        shifts: `[S]`, which turn a series' slots into steps of the grid.
        lags: `[S]`, how far a series' times lag those steps.
        zone: The frame's time zone.
    """

    ids: pd.Index | None
    values: Tensor
    starts: Tensor
    stops: Tensor
    static: Tensor
    past: Tensor
    future: Tensor
    calendar: Tensor
    shifts: Tensor
    clock: Clock
    grid: pd.Index
    lags: NDArray[Any]
    zone: Any

    def series_at(self, slots: Tensor) -> Tensor:
        return torch.searchsorted(self.starts, slots, right=True) - 1

    def known_stops(self) -> Tensor:
        """`[S]`: the slot after each series' last known value, or its start if it has none."""
        counts = self._known_before
        return torch.searchsorted(counts, counts[self.stops]).maximum(self.starts)

    def count_known(self, slots: Tensor, steps: int) -> Tensor:
        """`[n]`: the known values in so many `steps` from each slot on; if negative, before it."""
        series = self.series_at(slots)
        others = (slots + steps).clamp(self.starts[series], self.stops[series])
        return (self._known_before[others] - self._known_before[slots]).abs()

    @cached_property
    def _known_before(self) -> Tensor:
        return pad((~self.values.isnan()).cumsum(0), (1, 0))

    def times(self, slots: Tensor) -> pd.Index:
        """The times of these slots `[n]`, as the frame would have them."""
        series = self.series_at(slots)
        plain = self.grid[(slots + self.shifts[series]).numpy()] + self.lags[series.numpy()]
        return self.clock.restore(plain, self.zone)

    def describe(self, slot: Tensor) -> str:
        """The series and the time of one slot, for a message."""
        slots = slot.reshape(1)
        return f"{name_series(self.ids, int(self.series_at(slots)))} at {self.times(slots)[0]}"


@dataclass
class PanelEncoder:
    """Turns long frames into panels, as it learned from the training frame."""

    layout: Layout
    clock: Clock
    static: TableEncoder
    past: TableEncoder
    future: TableEncoder

    @classmethod
    def fit(cls, rows: Long, layout: Layout, freq: str | int | None) -> Self:
        # A static value counts once for each row, so that a level of one series is not rare.
        encoders = [
            TableEncoder.fit(rows.table[names]) if names else TableEncoder({})
            for names in (layout.static, layout.past, layout.future)
        ]
        return cls(layout, Clock.fit(rows.times, rows.follows, freq), *encoders)

    def __call__(self, rows: Long, ahead: int) -> Panel:
        grid = self.clock.grid(rows.times, ahead)
        ticks, lags = self.clock.place(rows.times, grid)
        firsts = np.flatnonzero(np.append(True, ~rows.follows))
        self._refuse_strays(rows, ticks, lags)
        lengths = ticks[np.append(firsts[1:], len(ticks)) - 1] - ticks[firsts] + 1
        if lengths.sum() > max(_MOST_SLOTS, _MOST_SLOTS_PER_ROW * len(ticks)):
            raise ValueError(
                f"{len(ticks)} rows are spread over {lengths.sum()} steps of {self.clock.freq}: "
                f"check the times of {name_series(rows.ids, lengths.argmax())}, or set freq"
            )
        ends = (lengths + ahead).cumsum()
        starts = ends - lengths - ahead
        shifts = ticks[firsts] - starts
        slots = ticks - shifts[rows.series]

        def spread(by_row: NDArray[Any], fill: float) -> Tensor:
            by_slot = np.full((ends[-1], *by_row.shape[1:]), fill, dtype=by_row.dtype)
            by_slot[slots] = by_row
            return torch.from_numpy(by_slot)

        zone = getattr(rows.times, "tz", None)
        return Panel(
            rows.ids,
            spread(self.layout.read_target(rows.table), np.nan),
            torch.from_numpy(starts),
            torch.from_numpy(starts + lengths),
            torch.from_numpy(self.static(self._static_table(rows, len(firsts)))),
            spread(self.past(rows.table), 0),
            spread(self.future(rows.table), 0),
            torch.from_numpy(self.clock.calendar(grid, zone)),
            torch.from_numpy(shifts),
            self.clock,
            grid,
            lags[firsts],
            zone,
        )

    def add_future(self, panel: Panel, slots: Tensor, rows: Long | None) -> None:
        """Fill in the future covariates of these `slots` `[n]`, from `rows`."""
        names = self.layout.future
        found = np.full(len(slots), -1)
        if rows is not None:
            if (rows.ids is None) != (panel.ids is None):
                raise ValueError(f"only one of history and future has {self.layout.id!r}")
            series = rows.series
            if rows.ids is not None and panel.ids is not None:
                series = id_keys(panel.ids).get_indexer(id_keys(rows.ids))[series]
            given = pd.MultiIndex.from_arrays([series, rows.times])
            wanted = pd.MultiIndex.from_arrays([panel.series_at(slots).numpy(), panel.times(slots)])
            (known,) = np.nonzero(series >= 0)
            found = np.append(known, -1)[given[known].get_indexer(wanted)]
        if rows is None or (found < 0).any():
            raise ValueError(
                f"future must give {names} for each step after a series' last row of history, "
                f"but lacks {panel.describe(slots[int(found.argmin())])}"
            )
        table = rows.table.iloc[found]
        for name, column in self.future.columns.items():
            needed = isinstance(column, NumberEncoder) and not column.flag_missing
            if needed and (empty := table[name].isna().to_numpy()).any():
                where = panel.describe(slots[int(empty.argmax())])
                raise ValueError(f"future has no value of {name!r} for {where}")
        panel.future[slots] = torch.from_numpy(self.future(table))

    @property
    def columns(self) -> dict[str, Any]:
        """Each covariate's encoder."""
        return self.static.columns | self.past.columns | self.future.columns

    def remember_missing(self, markers: list[float]) -> None:
        """Take these numbers as missing from now on, as they were in the training file."""
        self.layout.missing_markers = markers
        for role in _ROLES:
            getattr(self, role).remember_missing(markers)

    def config(self) -> dict[str, Any]:
        encoders = {role: getattr(self, role).config() for role in _ROLES}
        return {"layout": asdict(self.layout), "clock": asdict(self.clock), **encoders}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        encoders = [TableEncoder.from_config(config[role]) for role in _ROLES]
        return cls(Layout(**config["layout"]), Clock(**config["clock"]), *encoders)

    def _refuse_strays(self, rows: Long, ticks: Integers, lags: NDArray[Any]) -> None:
        stray = rows.follows & ((lags[1:] != lags[:-1]) | (ticks[1:] == ticks[:-1]))
        if stray.any():
            row = int(stray.argmax())
            raise ValueError(
                f"{name_series(rows.ids, rows.series[row])} goes from {rows.times[row]} to "
                f"{rows.times[row + 1]}, which is no whole number of steps of {self.clock.freq}: "
                "resample it, or fit with another freq"
            )

    def _static_table(self, rows: Long, n_series: int) -> pd.DataFrame:
        if not self.layout.static:
            return pd.DataFrame(index=range(n_series))
        for name in self.layout.static:
            codes, labels = as_labels(rows.table[name])
            levels = pd.Series(pd.factorize(pd.Series(labels).replace("", None))[0][codes])
            counts = levels.mask(levels < 0).groupby(rows.series).nunique()
            if counts.max() > 1:
                raise ValueError(
                    f"static covariate {name!r} changes within "
                    f"{name_series(rows.ids, counts.idxmax())}: make it a past or future one"
                )
        return rows.table[self.layout.static].groupby(rows.series).first()
