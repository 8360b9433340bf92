"""Every split of the data. Series are split by date, and other rows at random, in whole groups.

Test rows give a command's printed scores, from a fit that never sees them. Tuning rows score the
pilots. Validation rows choose how many members to keep. A fold is left out by a group of members,
which stop early on it and are calibrated on it.

More rounds on a saved model rely on getting its validation rows and folds again from its seed.
"""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gmbtorch.data.rows import Rows, subsample
from gmbtorch.data.series.frames import SortedFrame
from gmbtorch.data.series.panel import Panel
from gmbtorch.data.series.windows import Windowing
from gmbtorch.data.table.grouping import Split, first_copies, row_dates
from gmbtorch.data.table.inputs import Sample

MIN_HELD_OUT_ROWS = 5  # Fewer cannot tell models apart, and are better trained on.
_MAX_SPLIT_ROWS = 20_000
_MAX_FOLD_ROWS, _MAX_TIME_FOLD_ROWS = 2048, 32_000


class Fold(NamedTuple):
    """Rows that a member leaves out.

    Attributes:
        inputs: The numbers of the inputs to score the member on.
        excluded: The numbers of the rows that it must not train on. In series these include the
            rows of other windows that forecast the same values.
    """

    inputs: Tensor
    excluded: Tensor


class Splitter:
    """Splits the rows of one fit, and records which of them served for what.

    Attributes:
        record: For each use, such as "validation" or "fold 1", the ids of the inputs.
    """

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.record: dict[str, Tensor] = {}

    def split(
        self, rows: Rows, use: Literal["tuning", "validation"], share: float
    ) -> tuple[Rows, Rows | None]:
        """Return rows to train on, and about a `share` that is set aside, or None if too few."""
        if not share:
            return rows, None
        if rows.ages is not None:
            held_out, excluded = self._fold_by_time(rows, rows.ages, share)
            ages = rows.ages - _stretch(rows.ages, share, rows.per_input)
            rest = replace(rows, weights=rows.weights.index_fill(0, excluded, 0), ages=ages)
            kept = rest.weights.view(len(rows), -1).any(1).nonzero()[:, 0]
        else:
            rng = np.random.default_rng(self.seed)
            order = torch.from_numpy(rng.permutation(_count_groups(rows)))
            # From opposite ends, so that the tuning and the validation rows are different ones.
            order = order.flip(0) if use == "tuning" else order
            size = _groups_to_hold_out(rows, share, _MAX_SPLIT_ROWS)
            rest, held_out, kept = (
                rows,
                _in_groups(rows, order[:size]),
                _in_groups(rows, order[size:]),
            )
        if len(held_out) * rows.per_input < MIN_HELD_OUT_ROWS or not len(kept):
            return rows, None
        self.record[use] = rows.ids[held_out]
        return rest.take(kept), rows.take(held_out)

    def fold(self, rows: Rows, number: int, share: float) -> Fold:
        """Return a fold of about a `share` of the rows.

        Folds are disjoint until the rows run out, but a fold by time is always the latest rows.
        """
        if rows.ages is not None:
            fold = self._fold_by_time(rows, rows.ages, share)
        else:
            generator = torch.Generator().manual_seed(self.seed)
            order = torch.randperm(_count_groups(rows), generator=generator, device="cpu")
            size = _groups_to_hold_out(rows, share, _MAX_FOLD_ROWS)
            inputs = _in_groups(rows, order.roll(-number * size)[:size])
            fold = Fold(subsample(inputs, _MAX_SPLIT_ROWS, self.seed), rows.rows_of(inputs))
        self.record[f"fold {number + 1}"] = rows.ids[fold.inputs]
        return fold

    def _fold_by_time(self, rows: Rows, ages: Tensor, share: float) -> Fold:
        """Return the inputs after one date, which is the same for all the series."""
        stretch = _stretch(ages, share, rows.per_input)
        inputs = (ages <= stretch).nonzero()[:, 0]
        row_ages = ages[:, None] - torch.arange(rows.per_input, device="cpu")
        excluded = ((row_ages <= stretch) & (stretch > 0)).flatten().nonzero()[:, 0]
        return Fold(subsample(inputs, _MAX_TIME_FOLD_ROWS // rows.per_input, self.seed), excluded)


def split_test_rows(
    sample: Sample, share: float, seed: int | None, split: Split, keep_each_class: bool
) -> tuple[Sample, Sample, str]:
    """Return a table's training and test rows, and a phrase that says which the test rows are."""
    places = np.random.default_rng(seed).permutation(len(sample.y)).argsort()
    dates = row_dates(sample.X) if split == "auto" else None
    # Rows with the same key stay together, and those with the lowest keys are the test rows.
    if sample.groups is not None:
        _, firsts, groups = np.unique(sample.groups, return_index=True, return_inverse=True)
        keys, which = places[firsts][groups], "of groups chosen at random"
    elif dates is not None:
        keys = (
            dates.rank(method="dense", ascending=False, na_option="bottom")
            .to_numpy()
            .astype(np.intp)
        )
        which = f"with the latest {dates.name!r}"
    else:
        keys, which = places[first_copies(sample, split)], "chosen at random"
    order = keys.argsort(kind="stable")
    keys, wanted = keys[order], int(share * len(order))
    cuts = 1 + np.flatnonzero(np.diff(keys))
    size = cuts[np.abs(cuts - wanted).argmin()] if wanted and len(cuts) else 0
    is_test = np.arange(len(order)) < size
    if keep_each_class:
        is_test &= sample.y.iloc[order].duplicated(keep="last").to_numpy()
        is_test &= ~np.isin(keys, keys[~is_test])
    return sample.take(order[~is_test]), sample.take(order[is_test]), which


def origins_of_test_windows(panel: Panel, windowing: Windowing, n_windows: int) -> Tensor:
    """Return the origins of the data's last windows, of those with a known value before them."""
    lengths, horizon = panel.ages(panel.starts), windowing.horizon
    ages = horizon * torch.arange(min(n_windows, int(lengths.max())), 0, -1, device="cpu")
    origins = (panel.starts + lengths)[:, None] - ages
    origins = origins[(origins > panel.starts[:, None]) & (origins < panel.known_stops()[:, None])]
    origins = origins[panel.count_known(origins, -windowing.context) > 0]
    if not len(origins):
        raise ValueError(f"no series has known values before its last {horizon} steps")
    return origins


def before_test_windows(
    rows: SortedFrame, panel: Panel, n_windows: int, horizon: int
) -> NDArray[np.bool_]:
    """Return which of the frame's rows `[n]` precede the data's last windows."""
    lengths = panel.ages(panel.starts) - n_windows * horizon
    cuts = (panel.starts + lengths).clamp(panel.starts, panel.stops)
    is_earlier = rows.times < panel.times(cuts)[rows.series]
    if not is_earlier.any():
        raise ValueError(
            f"no series has rows before {n_windows} windows of {horizon} steps: lower n_windows"
        )
    return is_earlier


def _count_groups(rows: Rows) -> int:
    """Return the number of groups. Without groups, each input is its own."""
    return len(rows if rows.groups is None else rows.groups.unique())


def _groups_to_hold_out(rows: Rows, share: float, max_inputs: int) -> int:
    """Return how many groups hold about a `share` of the inputs, or `max_inputs` if fewer."""
    size = min(int(share * len(rows)), max_inputs)
    return -(-size * _count_groups(rows) // len(rows))


def _in_groups(rows: Rows, chosen: Tensor) -> Tensor:
    """Return the numbers of the inputs in the `chosen` groups, which are counted from 0."""
    if rows.groups is None:
        return chosen
    return torch.isin(rows.groups, rows.groups.unique()[chosen]).nonzero()[:, 0]


def _stretch(ages: Tensor, share: float, horizon: int) -> int:
    """Return the last steps to hold out: a `share` of the inputs, or two horizons if that is more.

    The two horizons are cut to a quarter of the inputs, where series are short.
    """
    ordered = ages.sort().values
    by_share, quarter = (int(ordered[int(part * len(ages))]) for part in (share, 0.25))
    return max(by_share, min(2 * horizon, quarter)) if share else 0
