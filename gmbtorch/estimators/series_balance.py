"""Make the forecasts of series add up and hold, whether their history is long or short.

A mean depends on the far tail, which a learner's loss hardly sees. The shorter the history, the
less certain the scale, and the more that tail and the width are off: a spike makes the scale too
large, and a calm spell too small. So the training windows are cut to several lengths, and sorted by
their volatility. Each length gets its own width, and each group its own tilt.
"""

from typing import cast

import torch
from torch import Tensor

from gmbtorch.boosting.booster import Booster
from gmbtorch.data.series.anchors import row_mean, unknown_at_end
from gmbtorch.data.series.rows import WindowRows
from gmbtorch.distributions.scaled import Scaling
from gmbtorch.maths.outliers import winsorise
from gmbtorch.model.balance import chance_part, nearest_root
from gmbtorch.model.calibration import fit_sharpness
from gmbtorch.model.corrections import WindowCorrections
from gmbtorch.model.ensemble import BoostedEnsemble
from gmbtorch.targets import Steps
from gmbtorch.utils.modules import State
from gmbtorch.utils.threads import map_on

_MAX_ROWS, _CHUNK_WINDOWS = 12_000, 256
_SHORT_LENGTHS = 1, 2, 3, 4, 5, 8, 16
_MAX_POWER = 1.0
_MAX_GROUPS, _MIN_GROUP_WINDOWS = 4, 100
_MAX_WILD_SHARE = 0.02  # One wild value is among the errors of many windows.


def fit_window_corrections(rows: WindowRows, booster: Booster, ensemble: BoostedEnsemble) -> State:
    """Return the tensors of the `WindowCorrections`."""
    if not booster.config.balance:
        return {}
    windowing, train = rows.windowing, booster.train
    origins = train.ids[train.numbers(_MAX_ROWS // windowing.horizon)]
    usual = int((~windowing.past(rows.panel, origins).isnan()).sum(1).median())
    lengths = [length for length in _SHORT_LENGTHS if 2 * length <= usual]
    fitted = map_on(
        ensemble.votes.device,
        lambda n: _fit_correction(rows, origins, n, ensemble),
        [*lengths, None],
    )
    columns = [*lengths, usual], *zip(*fitted, strict=True)
    corrections = WindowCorrections(*map(rows.panel.values.new_tensor, columns))
    return booster.worker.first(corrections._asdict())


def _fit_correction(
    rows: WindowRows, origins: Tensor, length: int | None, ensemble: BoostedEnsemble
) -> tuple[float, list[float], list[float]]:
    """Return the sharpness, volatilities and powers for windows that are cut to any `length`."""
    panel, windowing, target = rows.panel, rows.windowing, cast(Steps, ensemble.target)
    parts, scalings, averages = [], [], []
    for chunk in origins.split(_CHUNK_WINDOWS):
        past = windowing.past(panel, chunk)
        lengths = unknown_at_end(past) + (length or windowing.context)
        x, scaling = windowing.inputs(panel, chunk, past, lengths)
        parts.append(ensemble(x.to(ensemble.votes.device)))
        scalings.append(scaling)
        is_kept = torch.arange(windowing.context, 0, -1, device="cpu") <= lengths[:, None]
        averages.append(row_mean(past.where(is_kept, torch.nan)))
    points, scaling = torch.cat(parts), Scaling.cat(scalings)
    slots = windowing.ahead(origins)
    truth, weights = panel.values[slots], panel.weights_at(slots)
    is_censored = panel.censored_at(slots)

    outcomes = windowing.outcomes(origins, truth, scaling, is_censored).to(points.device)
    # The first windows of each series have their own corrections.
    is_typical = scaling.n_known >= (0 if length else scaling.n_known.median() / 2)
    sharpness = fit_sharpness(
        target, points, outcomes, (weights * is_typical).flatten().to(outcomes)
    )
    if length is None:
        # Windows that were trained on can only show that forecasts are too narrow.
        sharpness = min(sharpness, 1.0)
    points = target.sharpen(points, sharpness)
    drifts = truth - torch.cat(averages)  # Any censoring caps both terms alike.
    if is_censored is not None:
        beyond_bounds = target.distribution(target.complete(points, outcomes), scaling)
        truth = beyond_bounds.mean.maximum(truth).where(is_censored, truth)

    series = panel.series_at(origins)  # Each counts alike, whatever its size.
    sizes = series.bincount((scaling.anchor.abs() + scaling.scale).mean(1)) / series.bincount()
    is_short = scaling.n_known.median() <= _SHORT_LENGTHS[-1]  # A long history has a sound scale.
    if is_short:
        dates = panel.ages(origins)[:, None] - torch.arange(windowing.horizon, device="cpu")
        truth = truth - _chance_drift(drifts / sizes[series, None], dates) * sizes[series, None]
    by_window, volatility = points.cpu().unflatten(0, truth.shape), scaling.volatility[:, 0]

    def power(windows: Tensor) -> float:
        own = Scaling(*(field[windows] for field in scaling))
        medians = by_window[windows].flatten(0, 1)
        shares = weights[windows] / sizes[series[windows], None]
        return _fit_power(target, medians, own, truth[windows], shares)

    # Ties share a group. Where groups are fewer, the last is repeated to keep the shape.
    n_groups = min(max(len(origins) // _MIN_GROUP_WINDOWS, 1), _MAX_GROUPS) if is_short else 1
    ranks = torch.searchsorted(volatility.float().sort().values, volatility.float())
    groups = ranks * n_groups // len(ranks)
    present = groups.unique().tolist()
    fitted = [(float(volatility[groups == g].median()), power(groups == g)) for g in present]
    volatilities, powers = zip(*fitted, *fitted[-1:] * (_MAX_GROUPS - len(fitted)), strict=True)
    return sharpness, list(volatilities), list(powers)


def _chance_drift(drifts: Tensor, dates: Tensor) -> Tensor:
    """Return how much of the values' mean rise over their past may be the luck of a few dates.

    All the series may share a busy week, so the evidence is in the number of dates, not of rows.
    """
    is_known = ~drifts.isnan()
    drifts, (_, groups) = (
        winsorise(drifts[is_known], _MAX_WILD_SHARE),
        dates[is_known].unique(return_inverse=True),
    )
    by_date = groups.bincount(drifts - drifts.mean()) / len(drifts)
    if len(by_date) < 3:
        return drifts.mean()
    return chance_part(drifts.mean(), by_date.norm() * len(by_date) / (len(by_date) - 1))


def _fit_power(
    target: Steps, points: Tensor, scaling: Scaling, truth: Tensor, weights: Tensor
) -> float:
    """Return the tilt that removes as much of the windows' bias as is beyond chance."""
    wild_share = max(_MAX_WILD_SHARE, 3 * truth.shape[1] / len(truth))

    def errors(power: float) -> Tensor:
        """Return each window's total error `[windows]`."""
        forecast = target.distribution(target.tilt(points, scaling, power), scaling)
        return winsorise(((forecast.mean - truth) * weights).nansum(1), wild_share)

    untilted = errors(0)
    kept_bias = chance_part(untilted.mean(), untilted.std(correction=0) / len(untilted) ** 0.5)
    if kept_bias == untilted.mean():
        return 0.0
    # Values that vary little around their level need a high power to move at all.
    limit = _MAX_POWER / float(scaling.volatility.median())
    return nearest_root(lambda power: float(errors(power).mean() - kept_bias), limit)
