"""A linear mixed model, which predicts new cases from groups and features, with its uncertainty.

Each grouping adds an effect for each of its groups, and each block of features adds slopes. How
large a term's effects are is learned from the data, by backfitting with MacKay's updates. So a
group that was never seen is as uncertain as the groups are different.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

_SWEEPS = 40


class Prediction(NamedTuple):
    """The predictions of n new cases.

    Attributes:
        mean: `[n]`.
        variances: `[n, groupings + 2]`: the error's parts. One comes from each of its groups, the
            next from what all the cases share, and the last is the case's own.
        degrees_of_freedom: `[n]`, those of the error's Student distribution.
        residuals: `[known]`, what the model leaves unexplained in the known cases.
    """

    mean: Tensor
    variances: Tensor
    degrees_of_freedom: Tensor
    residuals: Tensor


class _Term(NamedTuple):
    """One term's fit to the known cases.

    Attributes:
        values: `[cases]`, what it adds to each.
        errors: `[cases]`, the variance of each of those.
        squares: The sum of its squared coefficients.
        n_parameters: Its effective number of parameters.
    """

    values: Tensor
    errors: Tensor
    squares: Tensor
    n_parameters: Tensor


def predict_new_cases(
    y: Tensor, groups: Tensor, feature_blocks: Sequence[Tensor], prior_variance: float
) -> Prediction:
    """Fit the model to the first cases, whose values are `y` `[known]`, and predict the others.

    Args:
        y: The known values, in float64.
        groups: `[cases, groupings]`, each case's group in each grouping, counted from 0.
        feature_blocks: `[cases, features]` each. The features of a block have like units.
        prior_variance: The variance of `y` to expect, which matters if very few are known.
    """
    known, doubt = len(y), 1 / len(y) ** 2
    total = ((y - y.mean()).square().sum() + doubt * prior_variance) / (known - 1 + doubt)
    blocks = [(b - b[:known].mean(0)) * (b[:known] != b[0]).any(0) for b in feature_blocks]
    designs = [*groups.T, *blocks]
    # Each variance starts from one imagined value, as if the terms and the noise had equal parts.
    prior = total / (len(designs) + 1)
    variances, noise = [prior] * len(designs), total
    terms = [_Term(*[y.new_zeros(len(groups))] * 4) for _ in designs]

    intercept, residuals = y.mean(), y - y.mean()
    for _ in range(_SWEEPS):
        for k, design in enumerate(designs):
            residuals = residuals + terms[k].values[:known]
            fit_term = _fit_groups if design.ndim == 1 else _fit_slopes
            terms[k] = fit_term(design, residuals, noise, variances[k])
            variances[k] = (terms[k].squares + prior) / (terms[k].n_parameters + 1)
            residuals = residuals - terms[k].values[:known]
        intercept, residuals = intercept + residuals.mean(), residuals - residuals.mean()
        n_free = max(known - 1 - sum(float(term.n_parameters) for term in terms), 0) + 1
        noise = (residuals.square().sum() + prior / n_free) / (n_free - 1 + 1 / n_free)

    ones, n_groupings = y.new_ones(len(groups) - known), groups.shape[1]
    by_group = [term.errors[known:] for term in terms[:n_groupings]]
    shared = sum((term.errors[known:] for term in terms[n_groupings:]), ones * noise / known)
    parts = torch.stack([*by_group, shared, ones * noise], dim=1)
    # Satterthwaite's rule: each part is only as certain as the evidence for its variance.
    evidence = [float(term.n_parameters) + 1 for term in terms[:n_groupings]] + [n_free] * 2
    freedom = parts.sum(1).square() / (parts.square() / y.new_tensor(evidence)).sum(1)
    mean = sum((term.values[known:] for term in terms), ones * intercept)
    return Prediction(mean, parts, freedom.clamp_max(known), residuals)


def _fit_groups(groups: Tensor, y: Tensor, noise: Tensor, variance: Tensor) -> _Term:
    n_groups, known_groups = int(groups.max()) + 1, groups[: len(y)]
    counts = known_groups.bincount(minlength=n_groups)
    precisions = counts + noise / variance
    effects, n_seen = known_groups.bincount(y, n_groups) / precisions, counts.count_nonzero()
    # The mean of the groups is itself estimated. That costs a parameter, and a new group's error
    # includes it.
    errors = noise / precisions * (1 + (counts == 0) / n_seen)
    n_parameters = (counts / precisions).sum() * (1 - 1 / n_seen)
    return _Term(effects[groups], errors[groups], effects.square().sum(), n_parameters)


def _fit_slopes(features: Tensor, y: Tensor, noise: Tensor, variance: Tensor) -> _Term:
    design = features[: len(y)]
    gram = design.T @ design
    inverse = torch.linalg.inv(gram + torch.diag(noise / variance * gram.new_ones(len(gram))))
    slopes = inverse @ design.T @ y
    errors = noise * (features @ inverse * features).sum(1)
    return _Term(features @ slopes, errors, slopes.square().sum(), (inverse * gram).sum())
