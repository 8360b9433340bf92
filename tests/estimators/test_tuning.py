"""The choices, first from scripted pilots and then from real ones."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.base import clone
from support import Tiny, line

import gmbtorch as gmb
from gmbtorch.estimators.config import resolve
from gmbtorch.estimators.options import EstimatorOptions
from gmbtorch.estimators.screening import related
from gmbtorch.estimators.trials import Trial
from gmbtorch.estimators.tuning import tune

X = torch.stack([torch.linspace(-1, 1, 1000), torch.arange(1000) % 2, torch.zeros(1000)], dim=1)
SHARES = gmb.targets.Distributions(3)


def tuned(
    loss=lambda arguments: 0.0,
    unexplained=0.5,
    target=SHARES,
    x=X,
    floor=0,
    by_steps=lambda _: 0,
    **given,
):
    tried = []

    def pilot(options):
        tried.append(options)
        left = floor + unexplained * (tried[0].steps_per_round / options.steps_per_round) ** 2
        score = loss(options.learner_args[0]) + by_steps(
            options.steps_per_round / tried[0].steps_per_round
        )
        return Trial(options, torch.full([50], float(score)), left)

    pilots = SimpleNamespace(
        run=lambda candidates: map(pilot, candidates),
        related_features=lambda: [7],
        unexplained_by_line=lambda: unexplained,
    )
    return resolve(tune(EstimatorOptions(**given), pilots, target, x), target, seed=0), tried


@pytest.mark.parametrize("dropout", [0, 0.1, 0.3])
@pytest.mark.parametrize("bandwidth", [0.1, 1, 3])
def test_the_search_finds_the_best_settings(dropout, bandwidth):
    def loss(arguments):
        return abs(arguments["dropout"] - dropout) + abs(arguments.get("bandwidth", 1) - bandwidth)

    config, tried = tuned(loss)
    assert loss(config.learners[0].arguments) == 0
    assert config.learners[0].arguments["embedded"] == [0]
    assert len(tried) <= 5


@pytest.mark.parametrize("helps", [True, False])
def test_a_wide_table_is_narrowed_only_if_that_helps(helps):
    config, _ = tuned(lambda arguments: ("used" in arguments) != helps, x=X.repeat(1, 20))
    assert config.learners[0].arguments.get("used") == ([7] if helps else None)


@pytest.mark.parametrize("kind", ["outcomes", "labels", "vectors"])
def test_screening_finds_lines_bends_and_rare_indicators_among_noise(kind):
    x = torch.randn(800, 500)
    x[:, 2], x[:, 3] = x[:, 2] > 1.5, 0
    signal = x[:, 0] + x[:, 1] ** 2 + 3 * x[:, 2]
    y, target = {
        "outcomes": (signal, gmb.targets.Outcomes.from_values(signal.numpy())),
        "labels": (signal > 1.5, gmb.targets.Labels(2)),
        "vectors": (signal[:, None].expand(-1, 2), gmb.targets.Vectors([0, 0], [1, 1])),
    }[kind]
    found = related(x, y, target)
    assert found[:3] == [0, 1, 2]
    assert len(found) < 8


def test_a_gain_within_the_noise_changes_nothing():
    base, noise = torch.ones(100), torch.tensor([1.0, -1.0] * 50)
    assert not Trial(None, base + noise - 0.01, 1).beats(Trial(None, base, 1))
    assert Trial(None, base + noise - 0.2, 1).beats(Trial(None, base, 1))
    assert Trial(None, base, 1).beats(Trial(None, base * torch.inf, 1))


@pytest.mark.parametrize(
    ("target", "unexplained", "shrinkage", "warm", "set_aside"),
    [
        (SHARES, 0.5, 0.05, False, 0),
        (SHARES, 0.02, 0.25, False, 0),
        (SHARES, 1e-4, 5, True, 0.1),
        (gmb.targets.Labels(3), 1e-4, 0.25, False, 0),
        (gmb.targets.Outcomes.from_values(line()[1]), 1e-4, 0.05, False, 0),
    ],
)
def test_reweighting_follows_the_noise(target, unexplained, shrinkage, warm, set_aside):
    config, _ = tuned(unexplained=unexplained, target=target)
    assert config.shrinkage == shrinkage
    assert (config.start == "warm") == warm
    assert config.validation_fraction == set_aside


@pytest.mark.parametrize(
    ("by_steps", "start"),
    [
        (lambda steps: steps**-0.3, "warm"),
        (lambda steps: max(steps**-0.3, 0.7), "fresh"),
        (lambda steps: steps**-0.03, "fresh"),
    ],
    ids=["keeps falling", "levels off", "hardly falls"],
)
def test_members_continue_only_while_longer_pilots_score_better(by_steps, start):
    config, _ = tuned(unexplained=0.01, by_steps=by_steps)
    fresh, _ = tuned(unexplained=0.01, by_steps=by_steps, start="fresh")
    assert config.start == start
    steps, fresh_steps = (
        (c.head_start + c.n_rounds - 1) * c.steps_per_round for c in (config, fresh)
    )
    assert steps == pytest.approx(fresh_steps, rel=0.01)


def test_faint_noise_is_not_taken_for_none():
    assert tuned(unexplained=1e-4, floor=5e-4)[0].start != "warm"


@pytest.mark.parametrize("unexplained", [0.5, 1e-4])
def test_what_the_user_sets_is_kept_and_not_searched(unexplained):
    arguments = {"dropout": 0.2, "input_dropout": 0, "bandwidth": 2, "n_branches": 3}
    given = {"learning_rate": 1, "weight_decay": 0, "shrinkage": 0, "start": "fresh", "n_rounds": 2}
    config, tried = tuned(unexplained=unexplained, learner_args=arguments, **given)
    assert vars(config).items() >= given.items()
    assert config.learners[0].arguments.items() >= arguments.items()
    assert len(tried) == (1 if unexplained == 0.5 else 2)


@pytest.mark.parametrize("case", [{"preset": "fast"}, {"learner": Tiny}, {"x": X[:50]}])
def test_no_pilots_run_where_they_cannot_pay(case):
    assert tuned(**case)[1] == []


def test_presets_are_in_order_of_effort():
    presets = [tuned(preset=name)[0] for name in ("fast", "balanced", "best")]
    fast, balanced, best = (config.n_rounds * config.steps_per_round for config in presets)
    assert 2 * fast < balanced < best / 2


def test_real_pilots_boost_an_exact_target_hard_and_a_noisy_one_gently():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (400, 2))
    model = gmb.GeoMedVectorRegressor(n_rounds=1, steps_per_round=300, random_state=0)
    assert model.fit(x, x[:, ::-1] + x**2).tuned_params_["start"] == "warm"
    assert "shrinkage" not in model.fit(x, x + rng.normal(size=x.shape)).tuned_params_


def test_the_tuned_options_repeat_the_fit_and_are_saved(tmp_path):
    x, y = line()
    model = gmb.GeoMedRegressor(n_rounds=2, steps_per_round=30).fit(x, y)
    assert (model.learner_args, model.weight_decay) == (None, "auto")
    model.save(tmp_path)
    loaded = gmb.load(tmp_path)
    assert loaded.get_params() == model.get_params() | {"learner_args": {}, "bounds": [None, None]}
    again = clone(loaded).set_params(**loaded.tuned_params_).fit(x, y)
    np.testing.assert_array_equal(again.predict(x), model.predict(x))
