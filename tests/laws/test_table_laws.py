"""Simulated tables whose true law is known, fitted with the quick preset."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from support import QUICK, line

import gmbtorch as gmb


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def fit(X, y, estimator=gmb.GeoMedRegressor, **fit_options):
    return estimator(preset="fast", random_state=0).fit(X, y, **fit_options)


def coverage(model, X, y):
    lower, upper = model.predict_interval(X).T
    return ((lower <= y) & (y <= upper)).mean()


def width(model, X):
    return np.diff(model.predict_interval(X)).mean()


def crps(model, X, y):
    return model.predict_dist(X).crps(np.asarray(y)).mean().item()


def test_weighted_claims_add_up_and_the_mean_is_that_of_the_samples(rng):
    X, exposure = rng.normal(size=(4000, 3)), rng.uniform(0.05, 1, 4000)
    claimed = rng.random(4000) < 0.1 * exposure * np.exp(0.5 * X[:, 0])
    y = claimed * rng.lognormal(7, 1.2, 4000) / exposure
    law = fit(X, y, sample_weight=exposure).predict_dist(X)
    assert exposure @ law.mean.numpy() == pytest.approx(exposure @ y, rel=0.01)
    assert exposure @ (1 - law.point_mass(0).numpy()) == pytest.approx(exposure @ claimed, rel=0.01)
    assert law.sample([500]).mean().item() == pytest.approx(law.mean.mean().item(), rel=0.05)


def test_class_rates_add_up(rng):
    X = rng.normal(size=(1000, 3))
    y = np.digitize(X[:, 0] + rng.normal(size=1000), [1.5, 2.8])
    weights = rng.uniform(0.5, 2, 1000)
    stated = gmb.GeoMedClassifier(**QUICK).fit(X, y, weights).predict_proba(X)
    np.testing.assert_allclose(weights @ stated, np.bincount(y, weights), rtol=0.01)


def test_the_mean_and_the_tail_follow_each_rows_scale(rng):
    X = rng.normal(size=(5000, 2))
    model = fit(X, np.exp(1.2 * X[:, 0] + rng.normal(size=5000)))
    new = np.column_stack([[-1.2, 0, 1.2], np.zeros(3)])
    scales = np.exp(1.2 * new[:, 0])
    np.testing.assert_allclose(model.predict(new) / scales, np.exp(0.5), rtol=0.18)
    low, high = model.predict_quantiles(new, [1e-6, 0.999]).T / scales
    assert (low >= 0).all()
    np.testing.assert_allclose(np.log(high), norm.ppf(0.999), atol=np.log(2))


@pytest.mark.parametrize("kind", ["numbers", "counts", "vectors"])
def test_one_wild_value_moves_nothing(kind, rng):
    X = rng.normal(size=(600, 2))
    means = {"numbers": X[:, 0], "counts": np.exp(X[:, 0] / 2), "vectors": X}[kind]
    y = rng.poisson(means) if kind == "counts" else means + 0.2 * rng.normal(size=means.shape)
    y.flat[7] = 99_999
    estimator = gmb.GeoMedVectorRegressor if kind == "vectors" else gmb.GeoMedRegressor
    errors = fit(X, y, estimator).predict(X) - means
    assert abs(errors.mean()) < 0.1
    assert errors.std() < 0.3


@pytest.mark.parametrize("slope", [3, -3])
def test_a_trend_goes_on_beyond_both_ends_and_its_intervals_widen(slope, rng):
    x, new = rng.uniform(0, 10, (800, 1)), np.array([[-3.0], [-1], [11], [13]])
    model = fit(x, slope * x[:, 0] + 0.5 * rng.normal(size=800))
    np.testing.assert_allclose(model.predict(new), slope * new[:, 0], atol=1.5)
    assert width(model, [[5.0]]) < width(model, new[2:3]) < width(model, new[3:])
    np.testing.assert_allclose(model.predict(new[2:3]), model.predict(new)[2], rtol=1e-4)


def test_a_trend_that_the_outer_rows_do_not_support_stops(rng):
    x, new = rng.uniform(0, 10, (800, 1)), rng.uniform(10, 13, (200, 1))
    model = fit(x, 3 * x[:, 0].clip(max=6) + 0.5 * rng.normal(size=800))
    np.testing.assert_allclose(model.predict(new), 18, atol=1)


def test_counts_that_rise_beyond_the_range_stay_counts(rng):
    x = rng.uniform(0, 10, (1500, 1))
    y = rng.binomial(12, 0.06 * x[:, 0])
    law = fit(x, y).predict_dist([[12.0]])
    assert law.mean.item() == pytest.approx(12 * 0.06 * 12, abs=0.7)
    assert law.point_mass(np.arange(13)[:, None]).sum() == pytest.approx(
        law.cdf(12).item(), abs=0.01
    )


def test_ratings_never_leave_their_scale(rng):
    x = rng.uniform(0, 10, (600, 1))
    law = fit(x, (0.5 + 0.5 * x[:, 0] + rng.normal(size=600)).round().clip(1, 5)).predict_dist(
        [[-9.0], [19]]
    )
    np.testing.assert_allclose(law.point_mass(np.arange(1, 6)[:, None]).sum(0), 1, atol=1e-3)
    assert law.mean[0] < 1.5 < 4.5 < law.mean[1]


def test_a_dated_trend_keeps_its_seasons(rng, tmp_path):
    days = np.arange(1400)
    X = pd.DataFrame({"date": pd.Timestamp("2020-03-01") + pd.to_timedelta(days, "D")})
    y = 0.05 * days + 12 * np.sin(2 * np.pi * days / 365.25) + 2 * rng.normal(size=1400)
    fit(X[:1200], y[:1200]).save(tmp_path)
    model = gmb.load(tmp_path)
    assert coverage(model, X[1200:], y[1200:]) > 0.75
    assert crps(model, X[1200:], y[1200:]) < 2


def test_a_level_that_wanders_widens_the_forecasts_as_a_random_walk_would(rng):
    X = pd.DataFrame({"date": pd.date_range("2020-03-01", periods=1200)})
    model = fit(X[:1100], (rng.normal(size=1100).cumsum() + 2 * rng.normal(size=1100)))
    assert 0.75 < width(model, X[-1:]) / (2 * norm.ppf(0.95) * 100**0.5) < 2


@pytest.mark.parametrize("gap", [np.nan, "shop 99"])
def test_an_unknown_cell_widens_the_forecast_as_far_as_its_column_mattered(gap, rng):
    codes = rng.integers(0, 20, (800, 2))
    X = pd.DataFrame(codes, columns=["matters", "idle"])
    X = X.map("shop {}".format) if isinstance(gap, str) else X
    model = fit(X, 2 * codes[:, 0] + rng.normal(size=800))
    known, without_idle = width(model, X[:9]), width(model, X[:9].assign(idle=gap))
    assert without_idle == pytest.approx(known, rel=0.25)
    assert width(model, X[:9].assign(matters=gap)) == pytest.approx(0.9 * 40, rel=0.15)


def test_thirty_rows_give_honest_intervals():
    new, truth = line(1000, seed=99)
    models = [gmb.GeoMedRegressor(random_state=0).fit(*line(30, seed)) for seed in range(3)]
    assert np.mean([coverage(model, new, truth) for model in models]) > 0.82
    assert np.mean([crps(model, new, truth) for model in models]) < 0.55  # Without features, 1.16.


@pytest.mark.parametrize("effect", [3, 0])
def test_thousands_of_codes_are_learned_without_leaking_the_target(effect, rng, tmp_path):
    effects, codes = effect * rng.normal(size=1500), np.arange(6000) % 1500
    X = pd.DataFrame({"sku": [f"k{code}" for code in codes], "x": rng.normal(size=6000)})
    means = effects[codes] + 5 * X.x.to_numpy()
    fit(X, means + rng.normal(size=6000)).save(tmp_path)
    model = gmb.load(tmp_path)
    # A level's own mean has an error of 0.5, and the noise that a leak would learn is as large.
    assert (model.predict(X) - means).std() < (0.7 if effect else 0.3)
    assert coverage(model, X, means + rng.normal(size=6000)) == pytest.approx(0.9, abs=0.07)


def test_a_join_that_repeats_every_row_changes_nothing():
    X, y = line()
    once = gmb.GeoMedRegressor(**QUICK).fit(X, y)
    thrice = gmb.GeoMedRegressor(**QUICK).fit(np.tile(X, (3, 1)), np.tile(y, 3))
    np.testing.assert_allclose(thrice.predict(X), once.predict(X), atol=1e-4)
    assert set(thrice.splits_["fold 1"] % 200) == set(once.splits_["fold 1"])
    assert len(thrice.splits_["fold 1"]) == 3 * len(once.splits_["fold 1"])


def test_rows_that_repeat_by_chance_are_not_copies(rng):
    X = pd.DataFrame({"city": rng.integers(0, 30, 900)}).assign(
        region=lambda f: f.city // 2, code=lambda f: f.city + 7, size=lambda f: f.city**2
    )
    assert gmb.GeoMedClassifier(**QUICK).fit(X, rng.random(900) < 0.3).certificate_.rows == 900


def test_groups_stay_together_and_give_intervals_for_new_groups(rng):
    def draw(n_groups):
        patient = np.repeat(np.arange(n_groups), 8)
        X = rng.normal(size=(n_groups, 5))[patient] + 0.01 * rng.normal(size=(len(patient), 5))
        y = X[:, 0] + rng.normal(size=n_groups)[patient] + 0.1 * rng.normal(size=len(patient))
        return X, y, patient

    X, y, patient = draw(150)
    model = gmb.GeoMedRegressor(preset="fast", validation_fraction=0.2, random_state=0)
    for rows in model.fit(X, y, groups=patient).splits_.values():
        assert np.isin(patient, patient[rows]).sum() == len(rows)
    assert coverage(fit(X, y, groups=patient), *draw(500)[:2]) > 0.8


def test_a_dated_table_is_held_out_in_blocks_of_dates_unless_told_otherwise():
    X, y = line(600)
    X = pd.DataFrame(X).assign(day=pd.date_range("2024-01-01", periods=300).repeat(2))

    def stretches(**options):
        fold = gmb.GeoMedRegressor(**QUICK, **options).fit(X, y).splits_["fold 1"]
        return 1 + (np.diff(fold) > 1).sum()

    assert stretches() <= 6 < 40 < stretches(split="random")


@pytest.mark.parametrize(
    ("groups", "message"), [([1, 2], r"must be \[200\]"), ([1] * 200, "one group")]
)
def test_unusable_groups_are_refused(groups, message):
    with pytest.raises(ValueError, match=message):
        fit(*line(), groups=groups)
