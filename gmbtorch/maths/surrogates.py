"""Surrogate losses: differentiable upper bounds on the 0-1 loss `divergence > epsilon`.

A surrogate maps divergences `[n]` and `epsilon` to non-negative costs `[n]`. The cost must be at
least 1 on a miss, which is a row whose divergence exceeds `epsilon`.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from gmbtorch.maths.geometry import Geometry

Surrogate = Callable[[Tensor, float], Tensor]


def hinge(divergence: Tensor, epsilon: float) -> Tensor:
    """Return the hinge loss, `max(0, 2 * divergence / epsilon - 1)`.

    The cost is zero up to `epsilon / 2`, and then rises linearly through 1 at `epsilon`.
    """
    return (2 * divergence / epsilon - 1).relu()


def power(divergence: Tensor, epsilon: float, exponent: float = 2.0) -> Tensor:
    """Return `(divergence / epsilon) ** exponent`, which rises through 1 at `epsilon`."""
    return (divergence / epsilon) ** exponent


def smooth_step(divergence: Tensor, epsilon: float) -> Tensor:
    """Return `2 r^2 / (1 + r^2)`, where `r = divergence / epsilon`.

    The cost is 1 at `epsilon`, and stays below 2 even for an outlier.
    """
    return 2 - 2 / (1 + (divergence / epsilon).square())


SURROGATES: dict[str, Surrogate] = {"hinge": hinge, "power": power, "smooth_step": smooth_step}


def surrogate_cost(
    surrogate: str | Surrogate,
    geometry: Geometry,
    truth: Tensor,
    prediction: Tensor,
    epsilon: float,
) -> Tensor:
    """Return each row's surrogate cost `[n]`, given `truth` and `prediction`, both `[n, d]`.

    The "log" surrogate is the geometry's upper bound on the squared divergence, divided by
    `epsilon^2`. For Hellinger and TV it is `KL / (2 epsilon^2)`, which is cross-entropy up to
    constants, and therefore a proper scoring rule.
    """
    if surrogate == "log":
        return geometry.squared_bound(truth, prediction) / epsilon**2
    cost = SURROGATES[surrogate] if isinstance(surrogate, str) else surrogate
    return cost(geometry.divergence(truth, prediction), epsilon)


def check_surrogate(surrogate: str | Surrogate, epsilon: float) -> None:
    """Raise if `surrogate` is an unknown name, or a callable that is not a valid surrogate.

    A callable is tested on a grid of divergences. Its costs must be differentiable, non-negative,
    and at least 1 beyond `epsilon`.
    """
    if not callable(surrogate):
        if surrogate not in (names := ["log", *SURROGATES]):
            raise ValueError(f"surrogate must be one of {names} or a callable, got {surrogate!r}")
        return
    ratios = torch.logspace(-3, 3, 600, dtype=torch.float64, device="cpu")
    divergence = (epsilon * ratios).requires_grad_()
    with torch.enable_grad():
        cost = surrogate(divergence, epsilon)
    if not isinstance(cost, Tensor) or cost.shape != divergence.shape or not cost.requires_grad:
        raise ValueError("surrogate must return one differentiable cost for each divergence")
    too_low = ~(cost >= (ratios > 1).double())
    if too_low.any():
        raise ValueError(
            "surrogate must be at least 0, and at least 1 beyond epsilon, but it gives "
            f"{cost[too_low][0]:.3g} at {ratios[too_low][0]:.3g} times epsilon"
        )
