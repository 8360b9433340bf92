"""Series that are only in `future`."""

import numpy as np
import pandas as pd
import pytest
import torch
from support import forecaster, waves

import gmbtorch as gmb
from gmbtorch.maths.mixed_model import predict_new_cases

DAYS = pd.date_range("2023-01-02", periods=91)
END = DAYS[-8]


def range_of_goods(n_series, level=3.0, seed=0):
    """Counts whose size follows the brand and the shelf space. Brand 0 sells most at weekends."""
    rng = np.random.default_rng(seed)
    brand, space = np.arange(n_series) % 6, rng.normal(size=n_series)
    size = level + np.linspace(-1, 1, 6)[brand] + 0.3 * space + rng.normal(0, 0.3, n_series)
    promotion = rng.random((n_series, len(DAYS))) < 0.15
    weekend = 0.7 * (brand[:, None] == 0) * (DAYS.day_of_week >= 5)
    mean = np.exp(size[:, None] + weekend + 0.6 * promotion)
    index = pd.MultiIndex.from_product([range(n_series), DAYS], names=["unique_id", "ds"])
    columns = {"y": rng.poisson(mean), "truth": mean, "promotion": promotion}
    frame = pd.DataFrame({name: v.ravel() for name, v in columns.items()}, index).reset_index()
    return frame.assign(
        brand=[f"b{b}" for b in brand[frame.unique_id]], space=space[frame.unique_id]
    )


def split(frame, n_known):
    is_past = frame.ds <= END
    return frame[is_past & (frame.unique_id < n_known)], frame[~is_past].drop(columns="y")


def fit(history, **options):
    roles = {"static_covariates": ["brand", "space"], "future_covariates": ["promotion"]}
    return forecaster(n_rounds=1, steps_per_round=120, **roles | options).fit(history)


@pytest.fixture(scope="module")
def goods():
    frame = range_of_goods(240)
    history, future = split(frame, 90)
    return frame[frame.ds > END], history, future, fit(history)


def assert_calibrated(law, y, atol=0.05):
    y = torch.tensor(y.to_numpy().reshape(law.batch_shape))
    pit = law.cdf(y) - torch.rand(y.shape) * law.point_mass(y)
    levels = torch.tensor([0.05, 0.25, 0.5, 0.75, 0.95])
    np.testing.assert_allclose((pit[..., None] < levels).double().mean((0, 1)), levels, atol=atol)


def test_new_series_get_honest_forecasts_that_follow_their_covariates(goods):
    truth, history, future, model = goods
    new = truth[truth.unique_id >= 90]
    law = model.predict_dist(history, future)[90:]
    assert_calibrated(law, new.y, atol=0.07)
    errors = np.log(law.mean.flatten().numpy() / new.truth)
    assert errors.std() < 0.35  # No covariate explains 0.3 of it, and sizes vary by 0.8.
    within = errors - errors.groupby(new.unique_id).transform("mean")
    assert abs(within[new.promotion].mean()) < 0.05
    assert abs(within[(new.brand == "b0") & (new.ds.dt.day_of_week >= 5)].mean()) < 0.15


def test_new_slow_sellers_stay_whole_and_get_their_zeros():
    frame = range_of_goods(300, level=-0.7)
    history, future = split(frame, 120)
    law, truth = fit(history).predict_dist(history, future), frame[frame.ds > END]
    assert_calibrated(law[120:], truth.y[120 * 7 :])
    assert law.mean[120:].mean() == pytest.approx(truth.truth[120 * 7 :].mean(), rel=0.12)
    assert (law.sample([20]).frac() == 0).all()
    # Their chance of zero is as good as that of the series that they imitate.
    errors = law.point_mass(0).numpy() - np.exp(-truth.truth.to_numpy().reshape(-1, 7))
    assert errors[120:].mean() == pytest.approx(errors[:120].mean(), abs=0.02)


def test_new_series_of_either_sign_are_placed_by_their_covariates():
    rng, frame = np.random.default_rng(0), range_of_goods(400)
    frame["y"] = (
        3 * frame.space + rng.normal(size=400)[frame.unique_id] + rng.normal(size=len(frame))
    )
    history, future = split(frame, 200)
    law, new = fit(history).predict_dist(history, future)[200:], frame[frame.ds > END][200 * 7 :]
    assert_calibrated(law, new.y, atol=0.07)
    assert law.stddev.mean() == pytest.approx(2**0.5, rel=0.3)


def test_a_new_brand_is_as_uncertain_as_the_brands_are_different(goods):
    _, history, future, model = goods
    pair = future[future.unique_id < 92].assign(brand="b5", space=0.0, promotion=False)
    pair.loc[pair.unique_id == 91, "brand"] = "b9"
    lower, upper = model.predict_dist(history, pair)[90:].interval(0.8).log().unbind(-1)
    known_brand, new_brand = (upper - lower).mean(1) / 2.56
    assert 0.3 < known_brand < 0.45  # The true spread is 0.33.
    assert 0.8 < new_brand < 1.2


def test_totals_of_new_series_carry_the_error_in_their_size(goods):
    truth, history, future, model = goods
    totals = model.predict_totals(history, "unique_id", future=future, over_horizon=True)[90:]
    actual = truth.groupby("unique_id").y.sum()[90:]
    assert actual.between(totals["q0.1"], totals["q0.9"]).mean() == pytest.approx(0.8, abs=0.08)

    # The items of a new brand are all large or all small together, and those of a known one not.
    future = future.assign(brand=future.brand.mask(future.unique_id >= 200, "b9"))
    by_brand = model.predict_totals(history, "brand", future=future, over_horizon=True)
    spreads = np.log(by_brand["q0.9"] / by_brand["q0.1"]) / 2.56
    assert (spreads[:6] < 0.15).all()
    assert spreads[6] > 0.6


def test_every_method_has_the_new_series_and_leaves_the_others_alone(goods):
    _, history, future, model = goods
    future = future[future.unique_id < 93]
    together, law = model.predict(history, future=future), model.predict_dist(history, future)
    alone = model.predict(history, future=future[future.unique_id < 90])
    pd.testing.assert_frame_equal(together[: len(alone)], alone)
    assert together[["unique_id", "ds"]].equals(future[["unique_id", "ds"]].reset_index(drop=True))
    np.testing.assert_allclose(law.mean.flatten(), together["mean"])
    np.testing.assert_allclose(law[[91, 3, 90]].icdf(0.9), law.icdf(0.9)[[91, 3, 90]])
    np.testing.assert_allclose(law[92].variance, law.variance[92])
    assert (law.log_prob(law.sample()) + law.crps(10)).isfinite().all()

    paths = model.sample_paths(history, 2000, future, random_state=0)
    np.testing.assert_allclose(paths.mean(axis=1), together["mean"], rtol=0.07)
    figure = gmb.plots.fan_chart(model, history, future, ids=[92, 0])
    assert [axes.get_title("left") or axes.get_title() for axes in figure.axes] == ["92", "0"]


def test_a_new_series_depends_on_neither_the_order_nor_the_other_new_ones(goods):
    _, history, future, model = goods
    one = model.predict(history, future=future[future.unique_id <= 90])
    many = model.predict(history[::-1], future=future[future.unique_id < 99][::-1])
    found, expected = (rows[rows.unique_id == 90]["mean"] for rows in (many, one))
    np.testing.assert_allclose(found, expected, rtol=0.01)


def test_a_later_launch_keeps_its_weekdays(goods):
    _, history, future, model = goods
    launches = range(90, 120, 6)  # All of brand 0. One alone shows the noise of a few analogues.
    future = future[future.unique_id.isin([*range(90), *launches])].assign(promotion=False)
    later = future.assign(ds=future.ds + pd.to_timedelta(10 * (future.unique_id >= 90), "D"))
    now, then = (model.predict(history, future=rows)[-35:] for rows in (future, later))
    assert then.ds.tolist() == later.ds[-35:].tolist()
    by_weekday = (rows.groupby(rows.ds.dt.day_of_week)["mean"].mean() for rows in (now, then))
    np.testing.assert_allclose(*by_weekday, rtol=0.15)


@pytest.mark.parametrize("n_known", [1, 2, 6])
def test_a_model_without_covariates_takes_new_series_from_any_number_of_others(daily, n_known):
    history, future = waves(n_known), waves(1, 230).assign(unique_id="new")[["unique_id", "ds"]]
    new = daily.predict(history, future=future)[-7:]
    assert new.ds.tolist() == future.ds[200:207].tolist()
    sizes = history.groupby("unique_id").y.mean()
    assert (new["q0.1"] < 0.8 * sizes.median()).all()
    assert (new["q0.9"] > 1.2 * sizes.median()).all()
    assert new["mean"].between(sizes.min() / 2, 3 * sizes.max()).all()


@pytest.mark.parametrize(
    ("times", "columns", "options"),
    [
        ({"freq": "h", "tz": "Europe/Paris"}, {}, {"holidays": "FR"}),
        ({"freq": "ME"}, {"unique_id": lambda f: f.unique_id.astype("category")}, {}),
        ({}, {"ds": lambda f: f.index % 47}, {"static_covariates": ["unique_id"]}),
        ({}, {"y": 5.0}, {"absent": "zero"}),
        ({}, {"y": lambda f: (f.y / 12).clip(0, 1), "seen": True}, {"past_covariates": ["seen"]}),
    ],
    ids=["hours", "months", "steps", "constant", "shares"],
)
def test_new_series_of_other_kinds_get_their_times_and_bounds(times, columns, options):
    frame = waves(5, 47, **times).assign(**columns)
    history = frame[(frame.index % 47 < 40) & (frame.unique_id != "s4")]
    model = forecaster(n_rounds=1, steps_per_round=5, **options).fit(history)
    found = model.predict(history, [0.001, 0.999], frame[["unique_id", "ds"]])[-7:]
    assert found.unique_id.tolist() == ["s4"] * 7
    assert found.ds.tolist() == frame.ds[-7:].tolist()
    assert found["mean"].between(found["q0.001"], found["q0.999"]).all()
    lower, upper = model.windowing_.support.inferred
    assert lower <= found["q0.001"].min() <= found["q0.999"].max() <= upper


def test_an_item_that_was_never_in_stock_is_forecast_as_a_new_one():
    frame = waves(4, 60).assign(out=lambda f: f.unique_id == "s1", y=lambda f: f.y * ~f.out)
    model = forecaster(n_rounds=1, steps_per_round=10).fit(frame, censored="out")
    found = model.predict(frame)[7:14]
    expected = model.predict(frame[~frame.out], future=found[["unique_id", "ds"]])[-7:]
    np.testing.assert_allclose(found["mean"], expected["mean"], rtol=1e-4)
    assert (found["q0.5"] > 1).all()


def test_what_a_new_series_lacks_is_named(goods, daily):
    _, history, future, model = goods
    future = future[future.unique_id <= 90]
    for broken, cause in [
        (future.drop(columns="brand"), r"series '90' is only in future.*\['brand'\]"),
        (future[:-1], "lacks series '90' at 2023-04-02"),
        (future.assign(space=range(len(future))), "'space' changes within series '90'"),
        (pd.concat([future, history[:20].assign(unique_id=99)]), "'99'.*no row there after"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.predict(history, future=broken)
    with pytest.raises(ValueError, match=r"\['price'\], but the model has no future_covariates"):
        daily.predict(waves(), future=waves(length=207).assign(price=1))
    with pytest.raises(ValueError, match="these are integer times"):
        daily.predict(waves(), future=pd.DataFrame({"unique_id": "new", "ds": range(7)}))


def test_the_mixed_model_agrees_with_the_true_posterior():
    """The reference is a Gaussian process that is given the true variances."""
    groups = torch.stack([torch.randint(40, [900]), torch.randint(25, [900])], dim=1)
    groups[-50:, 1] = 25  # A group that no known case has.
    x = torch.randn(900, 3, dtype=torch.float64)
    same = (groups[:, None] == groups).double()
    covariance = same @ x.new_tensor([0.25, 1]) + 0.1 * x @ x.T + 0.09 * torch.eye(900)
    y = torch.linalg.cholesky(covariance) @ torch.randn(900, dtype=torch.float64)
    gain = torch.linalg.solve(covariance[:700, :700], covariance[:700, 700:]).T
    deviations = (covariance[700:, 700:] - gain @ covariance[:700, 700:]).diagonal().sqrt()

    found = predict_new_cases(y[:700], groups, [x], prior_variance=1)
    np.testing.assert_allclose(found.mean[:150], (gain @ y[:700])[:150], atol=0.03)
    np.testing.assert_allclose(found.variances.sum(1).sqrt()[:150], deviations[:150], rtol=0.1)
    np.testing.assert_allclose(found.variances.sum(1).sqrt()[150:], deviations[150:], rtol=0.3)
