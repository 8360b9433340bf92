"""Scores and calibration of a prefix, from its members' stored points on rows they never saw."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from gmbtorch.boosting.booster import Ledger
from gmbtorch.boosting.options import Resolved
from gmbtorch.maths.geometry import get_geometry
from gmbtorch.maths.median import geometric_median
from gmbtorch.model.calibration import Sharpness, fit_calibration, fit_sharpness
from gmbtorch.training.data import BoostingData
from gmbtorch.training.module import BoostingModule

_TAIL_SHARE = 0.05
_MAX_STORED_NUMBERS = 2**26  # 256 MiB, for all the members' points on the validation rows.

Forecasts = tuple[Tensor, Tensor, Tensor]  # Medians `[n, d]`, `y`, and the rows' weights `[n]`.


@dataclass
class Evidence:
    """The validation rows if there are any, and else the folds that members held out."""

    ledger: Ledger
    module: BoostingModule
    data: BoostingData
    holdout: float
    options: Resolved

    @property
    def validation_inputs(self) -> Tensor:
        """The numbers of those that are used: all, or as many as the memory budget allows."""
        assert self.data.val is not None
        per_input = self.data.val.per_input * self.module.target.d * self.options.n_rounds
        return self.data.val.sample(_MAX_STORED_NUMBERS // per_input)

    def sharpness(self, n_members: int) -> Sharpness:
        """The calibration for the first `n_members`."""
        forecasts = self.options.calibrate and self.forecasts(n_members)
        sharpness = fit_calibration(self.module.target, *forecasts) if forecasts else 1.0
        return self.data.train.ranks.first(sharpness)

    def forecasts(self, n_members: int) -> Forecasts | None:
        """That prefix's, for all the rows that it can be judged on."""
        if not (parts := list(self._forecasts(n_members))):
            return None
        points, y, weights = map(torch.cat, zip(*parts, strict=True))
        return points, y, weights

    def score(self, n_members: int) -> float:
        """The monitor's score of that prefix, calibrated, on the validation rows."""
        target, monitor = self.module.target, self.options.monitor
        ((points, y, weights),) = self._forecasts(n_members)
        if self.options.calibrate:
            points = target.sharpen(points, fit_sharpness(target, points, y, weights))
        if monitor in target.scores:
            scores = target.score(monitor, points, y)
        else:
            divergence = get_geometry(self.options.geometry).divergence
            scores = divergence(target.encode(y).double(), points.double())
        weights = weights / weights.sum()
        if monitor == "tail":
            scores, order = scores.sort(descending=True)
            in_tail = weights[order].cumsum(0).clamp_max(_TAIL_SHARE) / _TAIL_SHARE
            weights = in_tail.diff(prepend=in_tail.new_zeros(1))
        return self.data.train.ranks.first(float(torch.dot(weights, scores)))

    def _forecasts(self, n_members: int) -> Iterator[Forecasts]:
        votes, train = self.ledger.votes(n_members), self.data.train
        if val := self.data.val:
            points = self.ledger.validation_points[:n_members]
            rows = val.rows_of(self.validation_inputs)
            yield self._join(points, votes, val.y[rows], val.weights[rows])
            return
        unseen = {t: held for t, held in enumerate(self.ledger.unseen[:n_members]) if held}
        for fold in sorted({fold for fold, _ in unseen.values()}):
            members = [t for t in unseen if unseen[t][0] == fold]
            if votes[members].any():
                points = [unseen[t][1] for t in members]
                rows = train.rows_of(train.fold(fold, self.holdout, self.ledger.seed).inputs)
                yield self._join(points, votes[members], train.y[rows], train.weights[rows])

    def _join(self, points: list[Tensor], votes: Tensor, y: Tensor, weights: Tensor) -> Forecasts:
        device = self.module.device
        medians = geometric_median(torch.stack(points, 1).to(device), votes, self.options.geometry)
        return medians, y.to(device), weights.to(device)
