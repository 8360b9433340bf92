"""What a pretrained forecaster must do, and how a model names the one that it builds on."""

from collections.abc import Sequence
from dataclasses import asdict
from os import PathLike
from typing import Any, Protocol

import torch
from torch import Tensor

from gmbtorch.pretrained.chronos import Chronos


class QuantileForecaster(Protocol):
    """A callable that forecasts each series from its own past."""

    def __call__(self, past: Tensor, horizon: int, levels: Sequence[float], /) -> Any:
        """Return a tensor or an array `[n, horizon, len(levels)]` of quantiles.

        `past` `[n, context]` is float64, with the latest values last, and NaN where one is unknown
        or the series had not begun. Each row has a known value.
        """


# A name on the Hugging Face Hub, a folder, or a forecaster of the user's own.
Pretrained = str | PathLike[str] | QuantileForecaster


def find_forecaster(pretrained: Pretrained) -> QuantileForecaster:
    """Return the forecaster that the option `pretrained` stands for."""
    if isinstance(pretrained, str | PathLike):
        return Chronos.find(pretrained)
    if not callable(pretrained):
        raise TypeError(f"pretrained must be a name, a folder or a function, got {pretrained!r}")
    return pretrained


def describe(forecaster: QuantileForecaster) -> dict[str, Any]:
    """Return JSON values that name the forecaster. The user's own code is only named."""
    if isinstance(forecaster, Chronos):
        return asdict(forecaster)
    return {"name": getattr(forecaster, "__name__", type(forecaster).__name__)}


def restore(saved: dict[str, Any], given: Pretrained | None) -> QuantileForecaster:
    """Undo `describe`. Nothing is read or downloaded, unless the user has `given` another name."""
    if callable(given):
        return given
    if "sha256" not in saved:
        raise ValueError(
            f"the model builds on your forecaster {saved['name']}: pass it to load as pretrained="
        )
    return Chronos(**saved).moved_to(given or saved["name"])


def checked_quantiles(
    forecaster: QuantileForecaster, past: Tensor, horizon: int, levels: Sequence[float]
) -> Tensor:
    """Return the forecaster's quantiles `[n, horizon, len(levels)]` on the CPU, in order."""
    with torch.no_grad():
        answer = forecaster(past, horizon, levels)
    quantiles = torch.asarray(answer, dtype=torch.float64, device="cpu", copy=True)
    name, shape = describe(forecaster)["name"], [len(past), horizon, len(levels)]
    if list(quantiles.shape) != shape:
        raise ValueError(
            f"the pretrained {name} must return [n, horizon, levels] = {shape}, "
            f"got {list(quantiles.shape)}"
        )
    if not quantiles.isfinite().all():
        raise ValueError(f"the pretrained {name} gave NaN or inf. Note that a past may hold NaN")
    return quantiles.sort().values
