"""Boost on the windows of a panel."""

from torch import Tensor

from gmbtorch.data.series.panel import Panel
from gmbtorch.data.series.windows import Windowing
from gmbtorch.distributions.copula import fit_correlation
from gmbtorch.estimators.options import PRESETS, EstimatorOptions
from gmbtorch.estimators.plan import Plan
from gmbtorch.estimators.running import Run, run
from gmbtorch.learners import SeasonalMLP
from gmbtorch.targets import Steps
from gmbtorch.training.callback import GeoMedBoost
from gmbtorch.training.data import BoostingData, default_steps
from gmbtorch.training.rows import Rows
from gmbtorch.training.series import WindowRows, choose_origins
from gmbtorch.utils.serialisation import digest

_SAMPLED_ROWS = 50_000
_BATCH_WINDOWS = 64
_LEARNING_RATE = 0.005
_DECAY = 900  # The weight decay times a member's steps.


def boost_series(
    given: EstimatorOptions, panel: Panel, windowing: Windowing, n_bins: int, plan: Plan
) -> tuple[Run, Tensor]:
    """The finished run, and the steps' correlation."""
    given = plan.earlier.options if plan.earlier else given
    seed = given.draw_seed()
    train = WindowRows(panel, windowing, choose_origins(panel, windowing, seed))
    sample = train.sample(_SAMPLED_ROWS // train.per_input)
    y = train.map(lambda _, y: y, inputs=sample)[train.weights[train.rows_of(sample)] > 0]
    target = Steps.from_values(y, windowing.horizon, n_bins)
    given.resolve(target)
    options = _sized(given.replace(random_state=seed), windowing, len(train))

    val = None
    if share := options.validation_share(target):
        train, val = train.split(share, seed)
    data = BoostingData(
        train, val, batch_size=options.batch_size, steps_per_round=options.steps_per_round
    )
    tensors = (t for name, t in vars(panel).items() if isinstance(t, Tensor) and name[0] != "_")
    finished = run(options, target, data, plan, digest([n_bins, windowing.config()], tensors))
    return finished, _correlation(finished.booster, train)


def _sized(options: EstimatorOptions, windowing: Windowing, n_windows: int) -> EstimatorOptions:
    preset, shape = PRESETS[options.preset], {}
    if (learner := options.blueprint()).built_in:
        if learner.factory is not SeasonalMLP:
            raise ValueError(f"learner {learner.name} is for tables, and cannot read series")
        shape = {name: getattr(windowing, name) for name in ("context", "horizon", "season")}
    # Windows overlap, so a few dozen are soon memorised.
    steps = min(default_steps(n_windows), 10 + n_windows // 2)
    options = options.filled(
        n_rounds=preset.n_rounds,
        batch_size=_BATCH_WINDOWS,
        steps_per_round=round(preset.effort * steps),
        learning_rate=_LEARNING_RATE,
        learner_args=shape,
    )
    return options.filled(weight_decay=_DECAY / max(int(options.steps_per_round), default_steps(0)))


def _correlation(booster: GeoMedBoost, train: Rows) -> Tensor:
    ensemble, horizon = booster.ensemble, train.per_input
    forecasts = booster.unseen_forecasts()
    if forecasts is None or not forecasts[2].view(-1, horizon).any(0).all():
        # The series are too short to validate every step.
        inputs = train.sample(_SAMPLED_ROWS // train.per_input)
        rows = train.rows_of(inputs)
        points = train.map(lambda x, _: ensemble(x), ensemble.votes.device, inputs)
        forecasts = points, train.y[rows], train.weights[rows]
    points, y, weights = (tensor.cpu() for tensor in forecasts)
    by_row = points, ensemble.target.encode(y), weights > 0
    return fit_correlation(*(tensor.unflatten(0, (-1, horizon)) for tensor in by_row))
