import itertools

import numpy as np
import pandas as pd
import pytest
from support import KINDS, QUICK, line

import gmbtorch as gmb
from gmbtorch.evaluation.inspection import explain, partial_dependence
from gmbtorch.evaluation.inspection.shapley import shapley_values


def by_every_order(function, row, background):
    """Shapley's definition, word for word."""
    orders, parts = [*itertools.permutations(range(len(row)))], np.zeros(len(row))
    for order in orders:
        mixed = background.copy()
        for column in order:
            before = function(mixed).mean()
            mixed[:, column] = row[column]
            parts[column] += function(mixed).mean() - before
    return parts / len(orders)


def sampled(function, rows, background, n_orders, batch_size):
    def mixed_values(row, other, is_own):
        assert len(row) <= batch_size
        return function(np.where(is_own, rows[row], background[other]))

    ends = function(rows), function(background)
    return shapley_values(mixed_values, *ends, rows.shape[1], n_orders, batch_size)


@pytest.mark.parametrize(("n_columns", "batch_size"), [(1, 50), (2, 7), (5, 7), (5, 150)])
def test_one_order_is_exact_when_only_pairs_interact(n_columns, batch_size):
    rng = np.random.default_rng(n_columns)
    rows, background, pairs = (rng.normal(size=(n, n_columns)) for n in (5, 6, n_columns))

    def function(x):
        return np.einsum("ni,ij,nj->n", np.sin(x), pairs, x)

    expected = [by_every_order(function, row, background) for row in rows]
    np.testing.assert_allclose(sampled(function, rows, background, 1, batch_size), expected)


def test_more_orders_approach_the_exact_values_of_a_product():
    rows, background = np.random.default_rng(0).lognormal(0, 0.5, size=(2, 3, 5))

    def product(x):
        return x.prod(axis=1)

    expected = np.array([by_every_order(product, row, background) for row in rows])
    few, many = (abs(sampled(product, rows, background, n, 999) - expected) for n in (3, 3000))
    assert many.max() < 0.01 * abs(expected).max() < few.max()


def test_a_models_parts_are_the_shapley_values_of_its_predictions():
    X, y = line()
    model = gmb.GeoMedRegressor(**QUICK).fit(X, y * X[:, 1])
    parts = explain(model, X[:2], background=X[2:7], n_orders=3000)
    expected = [by_every_order(model.predict, row, X[2:7]) for row in X[:2]]
    np.testing.assert_allclose(parts, expected, atol=0.01)
    assert parts.attrs["baseline"] == pytest.approx(model.predict(X[2:7]).mean(), abs=1e-5)


def test_the_parts_are_the_true_ones_for_every_kind_of_column(shop, regressor):
    X = shop[0][450:530].dropna()
    parts = explain(regressor, X)
    weekend = X.day.dt.day_of_week >= 5
    truth = {"price": X.price / 1e5, "city": 2 * (X.city == "Lima"), "open": X.open, "day": weekend}
    truth = pd.DataFrame(truth).astype(float)
    assert parts.corrwith(truth).min() > 0.9
    np.testing.assert_allclose(parts.std(), truth.std(), rtol=0.2)
    assert parts.attrs["baseline"] == pytest.approx(shop[1][:450].mean(), abs=0.2)


@pytest.mark.parametrize("quantile", [None, 0.9])
def test_the_parts_of_odd_rows_add_up_on_a_loaded_model(shop, regressor, quantile, tmp_path):
    X = shop[0][:4].set_axis([*"abca"]).assign(unused=1).iloc[:, ::-1]
    X["city"], X["price"] = ["Rome", None, " oslo", "Lima"], [np.nan, 9e6, 5e6, 5e6]
    X["day"] = ["2020-03-01", "2020-03-02", "2025-01-01", None]
    regressor.save(tmp_path)
    parts = explain(gmb.load(tmp_path), X, quantile)
    forecast = regressor.predict_quantiles(X, [0.9])[:, 0] if quantile else regressor.predict(X)
    np.testing.assert_allclose(parts.sum(axis=1) + parts.attrs["baseline"], forecast, atol=1e-4)
    assert (parts.index.tolist(), parts.columns.tolist()) == ([*"abca"], shop[0].columns.tolist())
    np.testing.assert_allclose(explain(regressor, X[2:3], quantile), parts[2:3], atol=1e-3)
    assert explain(regressor, X[:0]).shape == (0, 4)


def test_the_baseline_allows_for_a_column_that_is_mostly_missing():
    X, y = line(300)
    X[:210, 1], y[:210] = np.nan, y[:210] + 10
    model = gmb.GeoMedRegressor(**QUICK).fit(X, y)
    assert explain(model, X[:1]).attrs["baseline"] == pytest.approx(y.mean(), abs=0.5)


@pytest.mark.parametrize("kind", ["labels", "distributions", "vectors"])
def test_any_output_of_the_other_estimators_is_explained(kind):
    (estimator, y), X = KINDS[kind], line()[0]
    model = estimator(**QUICK | {"n_rounds": 1}).fit(X, y)
    predict = getattr(model, "predict_proba", model.predict)
    parts = explain(model, X[:3], output=1)
    total = parts.sum(axis=1) + parts.attrs["baseline"]
    np.testing.assert_allclose(total, predict(X[:3])[:, 1], atol=1e-5)
    curves = partial_dependence(model, X, 0, values=[0.5])
    np.testing.assert_allclose(curves.iloc[0], predict(X * [0, 1, 1] + [0.5, 0, 0]).mean(0), 1e-4)
    assert len(gmb.plots.partial_dependence(curves).axes[0].lines) == curves.shape[1]
    with pytest.raises(ValueError, match="output must be one of"):
        explain(model, X[:3])
    with pytest.raises(ValueError, match="only a number has quantiles"):
        explain(model, X[:3], 0.5, output=1)


def test_bad_requests_name_their_cause(shop, regressor, daily):
    X = shop[0][:3]
    for call, message in [
        (lambda: explain(regressor, X, 90), "quantile must be"),
        (lambda: explain(regressor, X, background=X[["city"]]), "background lacks the columns"),
        (lambda: explain(regressor, X, background=X[:0]), "background has no rows"),
        (lambda: explain(daily, X), "use covariate_importance"),
        (lambda: explain(gmb.GeoMedRegressor(), X), "not fitted"),
        (lambda: partial_dependence(regressor, X, "town"), "column must be one of"),
        (lambda: partial_dependence(regressor, X.assign(city=None), "city"), "no values"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


@pytest.mark.parametrize("column", ["price", "city", "open", "day"])
def test_partial_dependence_is_the_average_of_changed_rows(shop, regressor, column):
    X = shop[0][:100]
    curves = partial_dependence(regressor, X, column.upper(), [0.1, 0.9])
    for value in curves.index[[0, -1]]:
        forecast = regressor.predict_dist(X.assign(**{column: value}))
        expected = [forecast.mean.mean(), *forecast.quantiles([0.1, 0.9]).mean(0)]
        np.testing.assert_allclose(curves.loc[value, ["mean", "q0.1", "q0.9"]], expected, atol=1e-4)
    if column == "day":
        assert curves.index.day_of_week.nunique() == 1
    (axes,) = gmb.plots.partial_dependence(curves).axes
    np.testing.assert_allclose(axes.lines[0].get_ydata(), curves["mean"])


def test_a_waterfall_leads_from_the_baseline_to_the_forecast(shop, regressor):
    X = shop[0][19:21]
    parts = explain(regressor, X)
    (axes,) = gmb.plots.waterfall(parts, X, row=1).axes
    labels = [label.get_text() for label in axes.get_yticklabels()]
    assert {"price = missing", f"day = {X.day[20].date()}"} < set(labels)
    (axes,) = gmb.plots.waterfall(parts.loc[20], max_bars=2).axes
    first, rest = axes.patches
    assert first.get_x() == pytest.approx(parts.attrs["baseline"])
    assert rest.get_x() + rest.get_width() == pytest.approx(regressor.predict(X)[1], abs=1e-4)


def test_the_parts_of_a_mean_are_in_proportion_to_the_exposure():
    rng, X = np.random.default_rng(0), pd.DataFrame(line(400)[0], columns=["exposure", "b", "c"])
    years = rng.uniform(0.1, 3, len(X))
    claims = rng.poisson(years * np.exp(X.b))
    model = gmb.GeoMedRegressor(**QUICK | {"n_rounds": 1}).fit(X, claims, exposure=years)
    X, years = X[:3], years[:3]
    parts, yearly = explain(model, X, exposure=years), explain(model, X, exposure=1)
    np.testing.assert_allclose(parts[X.columns], yearly[X.columns] * years[:, None], atol=1e-5)
    offsets = (years - 1) * parts.attrs["baseline"]
    np.testing.assert_allclose(parts["exposure (offset)"], offsets, atol=1e-5)
    tail = explain(model, X, 0.9, exposure=years)
    total = tail.sum(axis=1) + tail.attrs["baseline"]
    np.testing.assert_allclose(total, model.predict_quantiles(X, [0.9], years)[:, 0], atol=1e-5)
    assert len(gmb.plots.waterfall(parts, X).axes[0].patches) == 4
    curve = partial_dependence(model, X, "b", [], values=[1.0], exposure=years)["mean"]
    assert curve[1.0] == pytest.approx(model.predict(X.assign(b=1.0), years).mean(), rel=1e-4)
    with pytest.raises(ValueError, match="pass exposure="):
        explain(model, X)
