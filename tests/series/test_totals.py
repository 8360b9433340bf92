"""Totals, against sums of the items' own forecasts and sample paths."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy.stats import norm, truncnorm
from support import forecaster, waves

import gmbtorch as gmb
from gmbtorch.distributions import copula
from gmbtorch.distributions.copula import Copula, borrow_loadings
from gmbtorch.distributions.dependence import normal_scores


@pytest.fixture
def frame():
    regions = {"s0": "west", "s1": "east", "s2": "west", "s3": "east", "s4": "west", "s5": None}
    return waves().assign(region=lambda f: f.unique_id.map(regions), big=lambda f: f.index >= 400)


@pytest.mark.parametrize("over_horizon", [False, True])
@pytest.mark.parametrize("by", [[], ["region"], ["big", "region"], ["unique_id"]])
def test_totals_are_the_sums_of_the_means_and_of_the_paths(daily, frame, by, over_horizon):
    totals = daily.predict_totals(frame, by, [0.05, 0.5, 0.95], over_horizon=over_horizon)
    keys = by if over_horizon else [*by, "ds"]
    assert list(totals) == [*keys, "mean", "q0.05", "q0.5", "q0.95"]

    groups = frame[["unique_id", "region", "big"]].drop_duplicates().assign(everything=0)
    items = daily.predict(frame).merge(groups)
    names = [items[name] for name in keys or ["everything"]]
    means = items.groupby(names, dropna=False)["mean"].sum().reset_index()
    pd.testing.assert_frame_equal(totals[[*keys, "mean"]], means[[*keys, "mean"]], rtol=1e-6)

    paths = daily.sample_paths(frame, 20_000, random_state=1).reset_index(drop=True)
    sums = paths.groupby(names, dropna=False).sum().to_numpy()
    for level in (0.05, 0.5, 0.95):
        reached = (sums <= totals[[f"q{level}"]].to_numpy()).mean(1)
        np.testing.assert_allclose(reached, level, atol=0.025 if level == 0.5 else 0.01)


def test_a_total_of_one_value_is_that_values_forecast(daily, frame):
    totals = daily.predict_totals(frame, "unique_id")
    pd.testing.assert_frame_equal(totals, daily.predict(frame), rtol=1e-5)
    alone = frame[:200].drop(columns="unique_id")
    pd.testing.assert_frame_equal(daily.predict_totals(alone), daily.predict(alone))


def test_totals_of_counts_are_whole(sales):
    frame, model = sales
    totals = model.predict_totals(frame.groupby("unique_id").head(222), "format", future=frame)
    assert (totals.filter(like="q0") % 1 == 0).all(axis=None)
    assert totals.format.unique().tolist() == ["mall", "street"]


def test_totals_do_not_depend_on_chunks_or_on_the_frames_library(daily, frame, monkeypatch):
    expected = daily.predict_totals(frame, "region")
    pd.testing.assert_frame_equal(daily.predict_totals(pl.from_pandas(frame), "region"), expected)
    monkeypatch.setattr(copula, "_CHUNK_SCORES", 1)
    found = daily.predict_totals(frame[::-1], "region")
    pd.testing.assert_frame_equal(found, expected, rtol=0.005)


def test_totals_survive_saving(daily, frame, tmp_path):
    daily.save(tmp_path)
    expected = daily.predict_totals(frame, "region", over_horizon=True)
    found = gmb.load(tmp_path).predict_totals(frame, "region", over_horizon=True)
    pd.testing.assert_frame_equal(found, expected)


def test_uneven_ends_are_summed_by_date_with_a_warning(daily, frame):
    frame = frame.drop(index=[198, 199])
    with pytest.warns(UserWarning, match="series 's0' is forecast from 2023-07-19"):
        totals = daily.predict_totals(frame)
    np.testing.assert_allclose(totals["mean"], daily.predict(frame).groupby("ds")["mean"].sum())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"by": "state"}, r"\['state'\], which history lacks"),
        ({"by": "odd"}, "'odd' changes within series 's0'"),
        ({"by": "ds"}, "cannot name 'ds'"),
        ({"quantiles": [95]}, "between 0 and 1"),
        ({"n_paths": 0}, "n_paths must be"),
    ],
)
def test_bad_arguments_are_named(daily, frame, arguments, message):
    with pytest.raises(ValueError, match=message):
        daily.predict_totals(frame.assign(odd=frame.index % 2), **arguments)


@pytest.mark.parametrize(("n_series", "length", "horizon"), [(1, 4, 3), (2, 3, 5), (3, 30, 1)])
def test_tiny_and_constant_panels_have_finite_totals(n_series, length, horizon):
    for frame in (waves(n_series, length), waves(n_series, length).assign(y=5.0)):
        model = forecaster(horizon, n_rounds=1, steps_per_round=2).fit(frame)
        totals = model.predict_totals(frame, over_horizon=True)
        assert np.isfinite(totals).all(axis=None)
    np.testing.assert_allclose(totals, 5 * n_series * horizon)


def test_the_copula_has_standard_margins_and_the_stated_covariances():
    steps = torch.tensor([[1, 0.5, 0.2], [0.5, 1, 0.5], [0.2, 0.5, 1]]).double()
    passing, lasting = torch.zeros(3, 1), torch.tensor([[0.6], [0.5], [0]])
    joined = Copula(steps, passing, torch.zeros(3).long(), lasting, torch.tensor([1, 1, 9]))
    scores = torch.special.ndtri(joined.draw([100_000], torch.Generator().manual_seed(0)))
    np.testing.assert_allclose(scores.std(0), 1, atol=0.01)
    np.testing.assert_allclose(scores[:, 0].T.corrcoef(), steps, atol=0.01)
    assert scores.sum(-1).T.corrcoef()[0, 1] == pytest.approx(0.3, abs=0.01)
    assert scores[:, 2].T.corrcoef()[0, 2] > 0.7


@pytest.mark.parametrize("zero", [0.01, 0.6, 0.95])
def test_normal_scores_are_the_means_of_truncated_normals(zero):
    masses = torch.tensor([zero, *[(1 - zero) / 200] * 200, 1e-12], dtype=torch.float64)
    edges = norm.ppf(masses.numpy().cumsum()[:-2])
    beyond = masses * (torch.arange(202) > 150)
    truths = torch.cat([torch.eye(202), beyond[None] / beyond.sum()])
    scores, resolutions = normal_scores(masses.expand(203, -1), truths).T
    np.testing.assert_allclose(scores[1:200], truncnorm.mean(edges[:-1], edges[1:]), atol=1e-6)
    assert float(scores[-1]) == pytest.approx(truncnorm.mean(edges[150], np.inf))
    assert float(masses @ scores[:-1]) == pytest.approx(0, abs=1e-4)  # Scores are capped.
    assert float(masses @ scores[:-1].square()) == pytest.approx(float(resolutions[0]), abs=0.005)


def test_a_new_series_borrows_what_its_group_shares_and_not_its_noise():
    noise = 0.8 * torch.eye(8)
    shared = torch.tensor([0.6] * 4 + [0] * 4)[:, None]
    loadings = torch.cat([torch.cat([shared, noise], dim=1), torch.zeros(3, 9)])
    groups = torch.tensor([0] * 4 + [1] * 4 + [0, 1, 2])
    found = borrow_loadings(loadings, torch.arange(11) < 8, groups)
    np.testing.assert_allclose(found[8:] @ found[:8].T, [[0.36] * 4 + [0] * 4, [0] * 8, [0] * 8])
