"""The certificate: the paper's Theorem 12, checked on the rows that a model was boosted on."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from gmbtorch.maths.boostability import beta_from_alpha, betas, kl_factor
from gmbtorch.maths.geometry import get_geometry
from gmbtorch.maths.median import geometric_median
from gmbtorch.maths.radii import disagreement_radius
from gmbtorch.maths.steps import VOTE_TIE

_ROUNDING_ROOM = 1 + 1e-5
_SMALL_RESIDUAL = 1e-4  # Below this, the residual adds too little to beta to seek a better one.


@dataclass(frozen=True)
class Certificate:
    """What is proven about the rows that were boosted. It says nothing about new rows.

    The three shares are weighted by the rows' sample weights, and
    `exceedance <= margin_bound <= product_bound`.

    Attributes:
        radius: `beta * epsilon`, in the geometry's divergence. It is `theorem_radius`, enlarged
            if calibration moved the prediction of a certified row beyond that.
        theorem_radius: The radius that the theorem gives for the median before calibration. It
            is None for a calibrated model of format 1, which did not record it.
        exceedance: The share of rows whose prediction lies beyond the radius.
        margin_bound: The share of rows on which at most `alpha` of the vote is within `epsilon`
            of the truth. The other rows are certified: they stay inside the radius, even if
            `gamma / 2` of the vote moves anywhere.
        product_bound: The product of the rounds' potentials, for the steps as applied.
        epsilon: The largest of the members' epsilons.
        alpha: The share of the vote that must be within `epsilon` of the truth.
        gamma: Twice the share of the vote that may be corrupted.
        beta: The geometry's constant for `alpha - gamma / 2`, enlarged where the median's solver
            left a residual or calibration moved a prediction.
        geometry: The name of the geometry.
        rows: How many rows it covers. Censored rows are not among them.
        diameter: The largest divergence that any prediction could have.
        baseline_exceedance: The exceedance of predicting the rows' average for every row. It is
            None for a model of format 1.
    """

    radius: float
    theorem_radius: float | None
    exceedance: float
    margin_bound: float
    product_bound: float
    epsilon: float
    alpha: float
    gamma: float
    beta: float
    geometry: str
    rows: int
    diameter: float | None
    baseline_exceedance: float | None = None

    @property
    def is_informative(self) -> bool:
        """Whether it promises clearly more than predicting the average would achieve anyway."""
        return not self.vacuous and self.exceedance < (self.baseline_exceedance or 0) / 2

    @property
    def vacuous(self) -> bool:
        """Whether the certificate promises nothing."""
        return self._covers_everything or self.product_bound >= 1

    def __str__(self) -> str:
        radius = f"{self.geometry} radius {self.radius:.3g}"
        if self._covers_everything:
            return f"Vacuous: the {radius} covers every possible prediction."
        fault = "are misclassified" if self.geometry == "vote" else f"lie beyond the {radius}"
        facts = (
            f"{self.exceedance:.2%} of the {self.rows} boosted rows {fault} "
            f"(margin bound {self.margin_bound:.2%}, product bound {self.product_bound:.3g})."
        )
        if self.baseline_exceedance is not None:
            facts += f" Predicting their average gives {self.baseline_exceedance:.2%}."
        if self.theorem_radius is not None and self.theorem_radius < self.radius:
            facts += f" Calibration widened the theorem's radius, {self.theorem_radius:.3g}."
        return f"Vacuous: the product bound is not below 1. {facts}" if self.vacuous else facts

    @property
    def _covers_everything(self) -> bool:
        return self.diameter is not None and self.radius >= self.diameter


class Claim(NamedTuple):
    """The terms that a certificate is made on, for points of dimension `d`."""

    geometry: str
    d: int
    one_hot: bool
    epsilon: float
    alpha: float
    gamma: float

    def beta(self) -> float:
        """Return the constant for an exact median. It is infinite where no theorem applies."""
        return beta_from_alpha(
            max(0.0, self.alpha - self.gamma / 2),
            self.geometry,
            self.d,
            ratio_bound=get_geometry(self.geometry).ratio_bound(self.d),
            one_hot=self.one_hot,
        )

    def examine(
        self,
        members: Tensor,
        votes: Tensor,
        truth: Tensor,
        calibrate: Callable[[Tensor], Tensor] | None = None,
    ) -> Tensor:
        """Return `[n, 3]`: each row's error, the vote that hits it, and the beta its median needs.

        `members` is `[n, T, d]`, `votes` `[T]` and `truth` `[n, d]`. The prediction is the
        median, or `calibrate` of it.
        """
        geometry = get_geometry(self.geometry)
        median, residual = geometric_median(members, votes, self.geometry, return_residual=True)
        members, median, truth = members.double(), median.double(), truth.double()
        hits = geometry.divergence(truth[:, None], members) <= self.epsilon
        hit_vote = hits.double() @ votes

        beta = torch.zeros_like(hit_vote)
        if geometry.residual:
            metric, alpha = geometry.metric, torch.full_like(beta, self.alpha)
            beta = betas(alpha, metric, self.d, residual=residual.double())
            if self.geometry == "kl":
                beta = beta * kl_factor(geometry.ratio_bound(self.d))
            # Among near-identical members, rounding leaves a large residual but a tiny radius.
            if (is_loose := ~(residual < _SMALL_RESIDUAL)).any():
                by_radius = self._beta_by_radius(members[is_loose], median[is_loose], votes)
                beta[is_loose] = beta[is_loose].minimum(by_radius)
        error = geometry.divergence(truth, calibrate(median) if calibrate else median)
        return torch.stack([error, hit_vote, beta], dim=1)

    def _beta_by_radius(self, members: Tensor, median: Tensor, votes: Tensor) -> Tensor:
        """Return a beta `[n]` that holds for any `median`, from its distances to the members."""
        geometry = get_geometry(self.geometry)
        distances = get_geometry(geometry.metric).divergence(members, median[:, None])
        radius = disagreement_radius(distances, votes, self.alpha)
        if self.geometry != "kl":
            return 1 + radius / self.epsilon
        return (1 + radius * math.sqrt(2) / self.epsilon) * kl_factor(geometry.ratio_bound(self.d))

    def certify(
        self, examined: Tensor, weights: Tensor, product_bound: float, is_calibrated: bool = False
    ) -> Certificate:
        """Return the certificate, from `examine` of every row and the sample `weights` `[n]`."""
        error, hit_vote, solved_beta = examined.unbind(1)
        certified = hit_vote > self.alpha + VOTE_TIE
        beta = theorem_beta = max(self.beta(), float(solved_beta.where(certified, 0).max()))
        if is_calibrated:  # The theorem ends at the median, so the radius may have to grow.
            beta = max(beta, float(error.where(certified, 0).max()) / self.epsilon * _ROUNDING_ROOM)
        radius, weights = beta * self.epsilon, weights / weights.sum()
        diameter = get_geometry(self.geometry).diameter(self.d)
        return Certificate(
            radius=radius,
            theorem_radius=theorem_beta * self.epsilon,
            exceedance=min(1.0, float(weights.where(error > radius, 0).sum())),
            margin_bound=min(1.0, float(weights.where(~certified, 0).sum())),
            product_bound=product_bound,
            epsilon=self.epsilon,
            alpha=self.alpha,
            gamma=self.gamma,
            beta=beta,
            geometry=self.geometry,
            rows=int(weights.count_nonzero()),
            diameter=diameter if diameter < math.inf else None,
        )
