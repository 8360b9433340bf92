"""Every split of the data. Rows with a timeline are split by time, and others at random.

Test rows give a command's printed scores, and the fit never sees them. Tuning rows score the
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

from gmbtorch.data.rows import Rows, Timeline, subsample
from gmbtorch.data.series.frames import SortedFrame
from gmbtorch.data.series.panel import Panel
from gmbtorch.data.series.windows import Windowing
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
        if rows.timeline:
            held_out, excluded = self._fold_by_time(rows, rows.timeline, 0, share)
            stretches = _stretches(rows.timeline, share, rows.per_input)
            timeline = Timeline(*(part - stretches for part in rows.timeline))
            rest = replace(rows, weights=rows.weights.index_fill(0, excluded, 0), timeline=timeline)
            kept = (timeline.ages > 0) & rest.weights.view(len(rows), -1).any(1)
            kept = kept.nonzero()[:, 0]
        else:
            order = torch.from_numpy(np.random.default_rng(self.seed).permutation(len(rows)))
            # From opposite ends, so that the tuning and the validation rows are different ones.
            order = order.flip(0) if use == "tuning" else order
            size = min(int(share * len(rows)), _MAX_SPLIT_ROWS)
            rest, held_out, kept = rows, order[:size], order[size:]
        if len(held_out) * rows.per_input < MIN_HELD_OUT_ROWS or not len(kept):
            return rows, None
        self.record[use] = rows.ids[held_out]
        return rest.take(kept), rows.take(held_out)

    def fold(self, rows: Rows, number: int, share: float) -> Fold:
        """Return a fold of about a `share` of the rows. Folds are disjoint until rows run out."""
        if rows.timeline:
            fold = self._fold_by_time(rows, rows.timeline, number, share)
        else:
            generator = torch.Generator().manual_seed(self.seed)
            order = torch.randperm(len(rows), generator=generator, device="cpu")
            size = min(int(share * len(rows)), _MAX_FOLD_ROWS)
            inputs = order.roll(-number * size)[:size]
            fold = Fold(inputs, rows.rows_of(inputs))
        self.record[f"fold {number + 1}"] = rows.ids[fold.inputs]
        return fold

    def _fold_by_time(self, rows: Rows, timeline: Timeline, number: int, share: float) -> Fold:
        """Return the last stretch of each series if `number` is even, and else the one before."""
        stretches = _stretches(timeline, share, rows.per_input)
        ages = timeline.ages - number % 2 * stretches
        inputs = ((ages > 0) & (ages <= stretches)).nonzero()[:, 0]
        # The fold's windows forecast its stretch, and up to a horizon beyond.
        reach = (stretches > 0) * (stretches + rows.per_input - 1)
        depths = (stretches - ages)[:, None] + torch.arange(rows.per_input, device="cpu")
        excluded = ((depths >= 0) & (depths < reach[:, None])).flatten().nonzero()[:, 0]
        return Fold(subsample(inputs, _MAX_TIME_FOLD_ROWS // rows.per_input, self.seed), excluded)


def split_test_rows(
    sample: Sample, share: float, seed: int | None, keep_each_class: bool
) -> tuple[Sample, Sample]:
    """Return the training and the test rows of a table, chosen at random."""
    order = np.random.default_rng(seed).permutation(len(sample.y))
    is_test = np.arange(len(order)) < int(share * len(order))
    if keep_each_class:
        is_test &= sample.y.iloc[order].duplicated(keep="last").to_numpy()
    return sample.take(order[~is_test]), sample.take(order[is_test])


def origins_of_test_windows(panel: Panel, windowing: Windowing, n_windows: int) -> Tensor:
    """Return the origins of each series' last windows, of those with a known value before them."""
    n_windows, horizon = min(n_windows, int((panel.stops - panel.starts).max())), windowing.horizon
    origins = panel.known_stops()[:, None] - horizon * torch.arange(n_windows, 0, -1, device="cpu")
    origins = origins[origins > panel.starts[:, None]]
    origins = origins[panel.count_known(origins, -windowing.context) > 0]
    if not len(origins):
        raise ValueError(f"no series has known values before its last {horizon} steps")
    return origins


def before_test_windows(
    rows: SortedFrame, panel: Panel, n_windows: int, horizon: int
) -> NDArray[np.bool_]:
    """Return which of the frame's rows `[n]` precede the last windows of their series."""
    cuts = (panel.known_stops() - n_windows * horizon).maximum(panel.starts)
    is_earlier = rows.times < panel.times(cuts)[rows.series]
    if not is_earlier.any():
        raise ValueError(
            f"no series has rows before {n_windows} windows of {horizon} steps: lower n_windows"
        )
    return is_earlier


def _stretches(timeline: Timeline, share: float, horizon: int) -> Tensor:
    """Return the steps `[inputs]` to hold out: the `share`, or two horizons if that is more.

    The two horizons are cut to a quarter of a short series.
    """
    shortest = (timeline.lengths // 4).clamp_max(2 * horizon) * (share > 0)
    return (share * timeline.lengths).long().maximum(shortest)
