"""Surrogates: costs C_eps that are at least 1 on a miss, where the divergence exceeds epsilon.

A surrogate maps divergences `[n]` and epsilon to non-negative costs `[n]`.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from gmbtorch.maths.geometry import Geometry

Surrogate = Callable[[Tensor, float], Tensor]


def hinge(divergence: Tensor, epsilon: float) -> Tensor:
    """`max(0, 2 div / eps - 1)`: free up to half of epsilon, 1 at epsilon, then linear."""
    return (2 * divergence / epsilon - 1).relu()


def power(divergence: Tensor, epsilon: float, exponent: float = 2.0) -> Tensor:
    """`(div / eps) ** exponent`: increasing, and 1 at epsilon."""
    return (divergence / epsilon) ** exponent


def smooth_step(divergence: Tensor, epsilon: float) -> Tensor:
    """`2 r^2 / (1 + r^2)` with `r = div / eps`: 1 at epsilon, and under 2 for any outlier."""
    return 2 - 2 / (1 + (divergence / epsilon).square())


SURROGATES: dict[str, Surrogate] = {"hinge": hinge, "power": power, "smooth_step": smooth_step}


def surrogate_cost(
    surrogate: str | Surrogate,
    geometry: Geometry,
    truth: Tensor,
    prediction: Tensor,
    epsilon: float,
) -> Tensor:
    """C_eps of each row: `[n, d]` and `[n, d]` -> `[n]`.

    "log" is the geometry's bound on the squared divergence, over epsilon squared. For Hellinger
    and TV that is `KL / (2 eps^2)`: cross-entropy up to constants, and so a proper score.
    """
    if surrogate == "log":
        return geometry.squared_bound(truth, prediction) / epsilon**2
    cost = SURROGATES[surrogate] if isinstance(surrogate, str) else surrogate
    return cost(geometry.divergence(truth, prediction), epsilon)


def check_surrogate(surrogate: str | Surrogate, epsilon: float) -> None:
    """Refuse an unknown name, or a callable that falls below the miss indicator on a grid."""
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
