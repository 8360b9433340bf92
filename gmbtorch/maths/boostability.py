"""Boostability constants, which bound the median's error in terms of the members' errors.

If members with more than a share `alpha` of the vote lie within `epsilon` of the truth, then their
median lies within `beta * epsilon` of it. "The paper" is *Boosting for Vector-Valued Prediction and
Conditional Density Estimation*; docs/method.md compares its constants with the sharper ones here.
"""

import math
from typing import Any, Literal

import torch
from torch import Tensor

Constants = Literal["sharp", "paper"]


def beta_from_alpha(
    alpha: float,
    geometry: str,
    d: int | None = None,
    *,
    ratio_bound: float | None = None,
    one_hot: bool = False,
    residual: float = 0.0,
    constants: Constants = "sharp",
) -> float:
    """Return the smallest proven error factor `beta` for a vote share `alpha`.

    If members with more than `alpha` of the vote lie within `epsilon` of the truth, then their
    `geometric_median` lies within `beta * epsilon` of it. The result is infinite if no such bound
    is proven.

    Args:
        alpha: The share of the vote that lies within `epsilon` of the truth.
        geometry: "hellinger", "tv", "kl", "l2", "l1" or "vote".
        d: The dimension of the points. By default the result holds in every dimension.
        ratio_bound: A number `V` with `truth <= V * member` for every member. "kl" requires it.
        one_hot: Whether the truth is a one-hot vector.
        residual: The solver's error, as `geometric_median` reports it with `return_residual`.
        constants: "sharp" for this library's constants, or "paper" for those of the GeoMedBoost
            paper, which ignore `one_hot` and `residual`.

    Examples:
        >>> round(beta_from_alpha(0.75, "hellinger"), 3)
        1.375
    """
    if not 0 <= alpha <= 1:
        raise ValueError(f"alpha must be between 0 and 1, got {alpha}")
    if constants not in ("sharp", "paper"):
        raise ValueError(f"constants must be 'sharp' or 'paper', got {constants!r}")
    factor = 1.0
    if geometry == "kl":
        geometry, factor = "hellinger", kl_factor(ratio_bound)
    share = torch.tensor(alpha, dtype=torch.float64, device="cpu")
    if constants == "paper":
        return factor * float(_paper_betas(share, geometry, d or math.inf))
    return factor * float(betas(share, geometry, d or math.inf, one_hot, residual))


def alpha_from_beta(beta: float, geometry: str, d: int | None = None, **options: Any) -> float:
    """Return the smallest vote share `alpha` for which `beta_from_alpha` is at most `beta`.

    Args:
        beta: The largest acceptable error of the median, as a multiple of `epsilon`.
        geometry: "hellinger", "tv", "kl", "l2", "l1" or "vote".
        d: The dimension of the points. By default the result holds in every dimension.
        **options: Keyword arguments for `beta_from_alpha`.

    Examples:
        >>> round(alpha_from_beta(2, "hellinger", constants="paper"), 6) == round(8 / 11, 6)
        True
    """
    if not beta >= (least := beta_from_alpha(1, geometry, d, **options)):
        raise ValueError(f"beta must be at least {least:.6g} in this geometry, got {beta}")
    low, high = 0.0, 1.0
    for _ in range(60):
        middle = (low + high) / 2
        enough = beta_from_alpha(middle, geometry, d, **options) <= beta
        low, high = (low, middle) if enough else (middle, high)
    return high


def kl_factor(ratio_bound: float | None) -> float:
    """Return the factor that turns the Hellinger beta into the sqrt-KL beta.

    The factor follows from `2 H^2 <= KL <= 2 (2 + log V) H^2`, where `V` is `ratio_bound`.
    """
    if ratio_bound is None or not ratio_bound >= 1:
        raise ValueError(f"geometry 'kl' needs a ratio_bound of at least 1, got {ratio_bound}")
    return math.sqrt(2 + math.log(ratio_bound))


def betas(
    alpha: Tensor, geometry: str, d: float, one_hot: bool = False, residual: Tensor | float = 0.0
) -> Tensor:
    """Return the sharp beta for each `alpha` and `residual`, in any geometry except "kl"."""
    any_metric = _where(alpha > 0.5, 2 * alpha / (2 * alpha - 1))
    # The pull on the median from the misses and the solver's error, per unit of vote that hits.
    opposition = (1 - alpha + residual) / alpha
    match geometry:
        case "vote":
            return _where(alpha >= 0.5, torch.ones_like(alpha))
        case "l1":
            return _where(alpha >= 0.5, any_metric.clamp_max(d))
        case "tv":
            return _where(
                alpha >= 0.5, (any_metric / (2 if one_hot else 1)).clamp_max(max(d - 1, 1))
            )
        case "l2" if d == 1:
            return _where(opposition <= 1, torch.ones_like(opposition))
        case "l2":
            return _where(opposition < 1, (1 - opposition.square()).rsqrt())
        case "hellinger":
            opposition = math.sqrt(2) * opposition
            stationary = torch.ones_like(opposition) if d <= 2 else (1 - opposition).rsqrt()
            # The solver never does worse than the best member, which gives a bound in any metric.
            best_member = _where(alpha > 0.5, (2 * alpha + 1) / (2 * alpha - 1))
            return _where(opposition < 1, stationary).minimum(best_member)
    raise ValueError(f"no constants are known for geometry {geometry!r}")


def _paper_betas(alpha: Tensor, geometry: str, d: float) -> Tensor:
    """Return the paper's betas. Only those of Propositions 3, 5 and 6 are not sharp."""
    match geometry:
        case "l1":
            return _where(alpha > 0.5, torch.full_like(alpha, d))
        case "tv":
            return _where(alpha > 0.5, torch.full_like(alpha, 2 * (d - 1)))
        case "hellinger":
            beta = torch.ones_like(alpha) if d <= 2 else (alpha / (3 * alpha - 2)).sqrt()
            return _where(alpha > 2 / 3, beta)
    return betas(alpha, geometry, d)


def _where(proven: Tensor, beta: Tensor) -> Tensor:
    return beta.where(proven, math.inf)
