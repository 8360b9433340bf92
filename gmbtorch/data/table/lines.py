"""Draw a line from each row beyond the training range into that range, to read a trend along.

A date's line goes back by whole years, or whole periods of its longest cycle. Every knot is then in
the same season, so that the seasons are not mistaken for a trend.
"""

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from gmbtorch.data.chunks import Lines
from gmbtorch.data.table.features import DateEncoder, EncodedTable, NumberEncoder, TableEncoder
from gmbtorch.data.table.level_effects import ridge_residuals
from gmbtorch.maths.outliers import winsorise

Floats = NDArray[np.float64]

_KNOT_LEVELS = np.linspace(0, 2 / 3, 9)
_MIN_CLOCK_CORRELATION = 0.85
_DATE_BLOCKS, _FAR_BLOCKS = 60, 5
_NORMAL_MEDIAN = 0.6745  # Of the size of a standard normal value.


def fit_knots(table: EncodedTable, encoder: TableEncoder) -> Floats:
    """Return `[C, 2, knots]`: values from each edge inwards, leaving out any that are wild."""
    knots = np.full((len(encoder.columns), 2, len(_KNOT_LEVELS)), np.nan)
    for column, (values, period) in enumerate(zip(table.numbers.T, _periods(encoder), strict=True)):
        present = torch.from_numpy(values[~np.isnan(values)])
        distinct = np.unique(winsorise(present) if len(present) else present)
        if len(distinct) < 2:
            continue
        low, high = distinct[[0, -1]]
        if period:
            depths = period * np.ceil(_KNOT_LEVELS * max(1, (high - low) // period))
            knots[column] = low + depths, high - depths
        else:
            places = np.ceil(_KNOT_LEVELS * (len(distinct) - 1)).astype(np.intp)
            knots[column] = distinct[places], distinct[::-1][places]
    return knots


def fit_drifts(table: EncodedTable, encoder: TableEncoder) -> Floats:
    """Return `[dates, C]`: the slope against each date of any column that follows it closely."""
    dates = np.flatnonzero(_periods(encoder))
    if not len(dates):
        return np.zeros((0, len(encoder.columns)))
    is_known = ~np.isnan(table.numbers)
    centred = np.nan_to_num(table.numbers - np.nansum(table.numbers, 0) / is_known.sum(0).clip(1))
    squares, products = np.square(centred).sum(0), centred[:, dates].T @ centred
    is_clock = products**2 > _MIN_CLOCK_CORRELATION**2 * squares[dates, None] * squares
    return is_clock * products / squares[dates, None]


def fit_diffusions(table: EncodedTable, encoder: TableEncoder, y: Floats | None) -> Floats:
    """Return `[C]`: the variance that the level of `y` gains in a second of each date, or 0.

    Noise adds the same to the change between any two blocks of dates. A random walk adds more the
    further apart they are.
    """
    diffusions, dates = np.zeros(len(encoder.columns)), np.flatnonzero(_periods(encoder))
    if y is None or not len(dates):
        return diffusions
    residuals = pd.Series(ridge_residuals(table.features, y[:, None], np.ones(len(y)))[:, 0])
    for column in dates:
        seconds = table.numbers[:, column]
        blocks, edges = pd.cut(seconds, _DATE_BLOCKS, retbins=True)
        means = residuals.groupby(pd.Series(blocks), observed=False).mean()
        # Medians keep a holiday's peak from looking like a walk.
        near, far = (
            (means.diff(lag).abs().median() / _NORMAL_MEDIAN) ** 2 for lag in (1, _FAR_BLOCKS)
        )
        diffusions[column] = np.fmax(far - near, 0) / ((_FAR_BLOCKS - 1) * (edges[2] - edges[1]))
    return diffusions


def find_lines(
    table: EncodedTable, encoder: TableEncoder, knots: Floats, drifts: Floats, diffusions: Floats
) -> Lines | None:
    """Return the lines of the rows beyond the range, or None if there are none."""
    lows, highs = knots[:, 0, 0], knots[:, 1, 0]
    excess = np.nan_to_num(table.numbers - table.numbers.clip(lows, highs))
    if not len(rows := np.flatnonzero(excess.any(1))):
        return None
    numbers, excess, periods = table.numbers[rows], excess[rows], _periods(encoder)

    # One column leads, by stepping through its knots: a date, or else the one that is furthest out.
    sides, spans = (excess > 0).astype(np.intp), np.abs(knots[..., -1] - knots[..., 0])
    by_column = np.nan_to_num(np.abs(excess) / spans[np.arange(len(knots)), sides])
    by_date = by_column * (periods > 0)
    has_date = by_date.any(1)
    leading = np.where(has_date, by_date.argmax(1), by_column.argmax(1))
    cells = np.arange(len(rows)), leading
    along, distances = knots[leading, sides[cells]], by_column[cells]
    lengths = along[:, 0] - along[:, -1]  # Negative at a lower edge.
    positions = (along - along[:, :1]) / lengths[:, None]

    # A date starts from the same time in the last cycle that training saw.
    start = np.zeros(len(rows))
    start[has_date] = distances[has_date] % -(periods[leading] / np.abs(lengths))[has_date]
    steps = np.column_stack([start, positions])[..., None]

    # Other columns beyond the range keep pace, and one that tells the time follows the date.
    paces = excess / np.maximum(by_column, distances[:, None])
    keeping_pace = (numbers - excess)[:, None] + steps * paces[:, None]
    clock_paces = np.zeros_like(excess)
    date_numbers = np.flatnonzero(periods).searchsorted(leading[has_date])
    clock_paces[has_date] = lengths[has_date, None] * drifts[date_numbers]
    as_clocks = numbers[:, None] + (steps - distances[:, None, None]) * clock_paces[:, None]
    values = np.where(clock_paces[:, None] != 0, as_clocks, keeping_pace).clip(lows, highs)
    is_moved = ((excess != 0) | (clock_paces != 0)) & ~np.isnan(numbers)
    x = _encode_lines(table.features[rows], table.owners, encoder, values, is_moved)

    # A random walk also leaves the slope in doubt, which matters more the further out the row is.
    walks = np.sqrt(np.abs(excess) @ diffusions * (1 + distances))
    return Lines(*map(torch.from_numpy, (rows, x, start, positions, distances, has_date, walks)))


def _encode_lines(
    features: NDArray[np.float32],
    owners: NDArray[np.intp],
    encoder: TableEncoder,
    values: Floats,
    is_moved: NDArray[np.bool_],
) -> NDArray[np.float32]:
    """Return `[m, points, features]`: the rows, with moved cells at `values` `[m, points, C]`."""
    x = np.repeat(features[:, None], values.shape[1], axis=1)
    for column, encode in enumerate(encoder.columns.values()):
        if not len(moved := np.flatnonzero(is_moved[:, column])):
            continue
        assert isinstance(encode, NumberEncoder | DateEncoder)
        own = np.ix_(moved, np.arange(x.shape[1]), np.flatnonzero(owners == column))
        encoded = encode(values[moved, :, column].ravel()).reshape(x[own].shape)
        if isinstance(encode, DateEncoder):  # A row keeps its weekday and hour all along the line.
            shorter = encode.shorter_phases(int((owners == column).sum()))
            encoded[..., shorter] = x[own][..., shorter]
        x[own] = encoded
    return x


def _periods(encoder: TableEncoder) -> Floats:
    """Return the seconds `[C]` in each column's longest cycle, or 0 if it has none."""
    return np.array([max(getattr(e, "periods", []), default=0.0) for e in encoder.columns.values()])
