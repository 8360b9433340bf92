"""Tune and boost on a table's rows."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import TensorDataset

from gmbtorch.boosting.booster import NoUsableMemberError
from gmbtorch.estimators.options import EstimatorOptions
from gmbtorch.estimators.plan import Plan
from gmbtorch.estimators.running import Run, run
from gmbtorch.estimators.screening import related
from gmbtorch.estimators.tuning import Trial, tune
from gmbtorch.model.calibration import calibrated_scores
from gmbtorch.targets import Target
from gmbtorch.training.data import BoostingData
from gmbtorch.utils.serialisation import digest

_MIN_VALIDATION_ROWS = 5
_MAX_VALIDATION_ROWS = 20_000
_PILOT_FRACTION = 0.25
_MIN_PILOT_STEPS = 150


class Encoded(NamedTuple):
    """Rows as the learner and the target take them."""

    x: Tensor
    y: Tensor
    weights: Tensor


def boost(
    given: EstimatorOptions, target: Target, train: Encoded, val: Encoded | None, plan: Plan
) -> Run:
    given.resolve(target)  # Refuses a wrong option before any pilot runs.
    fingerprint = digest(target.config(), (*train, *(val or ())))
    options = plan.earlier.options if plan.earlier else _tuned(given, target, train, val)
    if val is None:
        train, val = _split(train, options.validation_share(target), options.draw_seed())
    return run(options, target, _data(options, train, val), plan, fingerprint)


def _tuned(
    given: EstimatorOptions, target: Target, train: Encoded, val: Encoded | None
) -> EstimatorOptions:
    options = given.replace(random_state=(seed := given.draw_seed()))
    pilot_train, pilot_val = (train, val) if val else _split(train, _PILOT_FRACTION, seed)
    pilot = partial(_pilot, target, pilot_train, pilot_val)
    screen = partial(related, pilot_train.x, pilot_train.y, target)
    return tune(options, target, train.x, pilot, screen)


def _data(options: EstimatorOptions, train: Encoded, val: Encoded | None = None) -> BoostingData:
    return BoostingData(
        TensorDataset(train.x, train.y),
        TensorDataset(val.x, val.y) if val else None,
        batch_size=options.batch_size,
        steps_per_round=options.steps_per_round,
        sample_weight=train.weights,
        val_weight=val.weights if val else None,
    )


def _pilot(target: Target, train: Encoded, val: Encoded | None, options: EstimatorOptions) -> Trial:
    """Train one member briefly, and score it on `val`."""
    assert val is not None  # Pilots only run on enough rows to split.
    steps = int(options.steps_per_round)
    brief = options.replace(
        steps_per_round=min(steps, max(steps // 3, _MIN_PILOT_STEPS)),
        n_rounds=1,
        shrinkage=0.0,
        geometry="auto",
        calibrate=False,
    )
    try:
        finished = run(brief, target, _data(brief, train), Plan())
    except NoUsableMemberError:
        return Trial(options, torch.full_like(val.weights, math.inf), math.inf)
    ensemble = finished.booster.ensemble
    x, y, weights = (tensor.to(ensemble.votes.device) for tensor in val)
    points, truth = ensemble(x), ensemble.target.encode(y).double()
    left, total = (
        weights @ ensemble.geometry.divergence(truth, guess.double()).square()
        for guess in (points, (weights / weights.sum()) @ truth)
    )
    scores = weights * calibrated_scores(ensemble.target, points, y, weights)
    return Trial(options, *finished.ranks.first((scores.cpu(), float(left / total))))


def _split(rows: Encoded, fraction: float, seed: int) -> tuple[Encoded, Encoded | None]:
    """Training and validation rows. Too few to tell models apart are better trained on."""
    size = min(int(fraction * len(rows.x)), _MAX_VALIDATION_ROWS)
    if size < _MIN_VALIDATION_ROWS:
        return rows, None
    order = torch.from_numpy(np.random.default_rng(seed).permutation(len(rows.x)))
    train, val = (Encoded(*(t[part] for t in rows)) for part in (order[size:], order[:size]))
    return train, val
