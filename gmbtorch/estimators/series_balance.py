"""Make the forecasts of series add up and hold, whether their history is long or short.

A mean depends on the far tail, which a learner's loss hardly sees. The shorter the history, the
less certain the scale, and the more that tail and the width are off. So the training windows are
cut to several lengths, and each length gets its own correction.
"""

from typing import cast

import torch
from torch import Tensor

from gmbtorch.boosting.booster import Booster
from gmbtorch.data.series.anchors import unknown_at_end
from gmbtorch.data.series.rows import WindowRows
from gmbtorch.distributions.scaled import Scaling
from gmbtorch.maths.outliers import winsorise
from gmbtorch.model.balance import chance_part, nearest_root
from gmbtorch.model.calibration import fit_sharpness
from gmbtorch.model.ensemble import BoostedEnsemble
from gmbtorch.targets import Steps
from gmbtorch.utils.modules import State

_MAX_ROWS, _CHUNK_WINDOWS = 12_000, 256
_SHORT_LENGTHS = 1, 2, 4, 8, 16
_MAX_POWER = 1.0
_MAX_WILD_SHARE = 0.02  # One wild value is among the errors of many windows.


def fit_by_length(rows: WindowRows, booster: Booster, ensemble: BoostedEnsemble) -> State:
    """Return `[3, k]`: lengths of history, and at each a sharpness and a power for `Steps.tilt`."""
    if not booster.config.balance:
        return {}
    windowing, train = rows.windowing, booster.train
    origins = train.ids[train.numbers(_MAX_ROWS // windowing.horizon)]
    usual = int((~windowing.past(rows.panel, origins).isnan()).sum(1).median())
    lengths = [length for length in _SHORT_LENGTHS if 2 * length <= usual]
    fitted = [(length, *_fit_correction(rows, origins, length, ensemble)) for length in lengths]
    fitted.append((usual, *_fit_correction(rows, origins, None, ensemble)))
    return {"by_length": booster.worker.first(rows.panel.values.new_tensor(fitted).T)}


def _fit_correction(
    rows: WindowRows, origins: Tensor, length: int | None, ensemble: BoostedEnsemble
) -> tuple[float, float]:
    """Return the sharpness and the power for windows that are cut to `length`, or are not cut."""
    panel, windowing, target = rows.panel, rows.windowing, cast(Steps, ensemble.target)
    parts, scalings = [], []
    for chunk in origins.split(_CHUNK_WINDOWS):
        past = windowing.past(panel, chunk)
        lengths = unknown_at_end(past) + (length or windowing.context)
        x, scaling = windowing.inputs(panel, chunk, past, lengths)
        parts.append(ensemble(x.to(ensemble.votes.device)))
        scalings.append(scaling)
    points, scaling = torch.cat(parts), Scaling.cat(scalings)
    truth = panel.values[windowing.ahead(origins)]

    sharpness = 1.0  # Whole windows were trained on, and so cannot show how wide to be.
    if length:
        outcomes = windowing.outcomes(origins, truth, scaling).flatten().to(points.device)
        sharpness = fit_sharpness(target, points, outcomes, (~truth.isnan()).flatten().to(outcomes))
    points = target.sharpen(points, sharpness).cpu()

    series = panel.series_at(origins)  # Each counts alike, whatever its size.
    sizes = series.bincount((scaling.anchor.abs() + scaling.scale).mean(1)) / series.bincount()

    def errors(power: float) -> Tensor:
        """Return each window's total error `[windows]`."""
        forecast = target.distribution(target.tilt(points, scaling, power), scaling)
        by_step = ((forecast.mean - truth) / sizes[series, None]).nan_to_num(0)
        return winsorise(by_step.sum(1), _MAX_WILD_SHARE)

    untilted = errors(0)
    kept_bias = chance_part(untilted.mean(), untilted.std() / len(untilted) ** 0.5)
    if kept_bias == untilted.mean():
        return sharpness, 0.0
    # Values that vary little around their level need a high power to move at all.
    variation = float((scaling.scale / (scaling.anchor.abs() + scaling.scale)).median())
    return sharpness, nearest_root(
        lambda power: float(errors(power).mean() - kept_bias), _MAX_POWER / variation
    )
