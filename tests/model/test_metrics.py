import numpy as np
import pytest
import scoringrules
import torch
from scipy import stats
from sklearn.metrics import mean_pinball_loss
from torchmetrics import MetricCollection

import gmbtorch as gmb
from gmbtorch import metrics

rng = np.random.default_rng(0)
MU, SIGMA = rng.normal(size=200), rng.uniform(0.5, 1.5, 200)
Y = rng.normal(MU + 0.3, SIGMA)
NORMAL = stats.norm(MU, SIGMA)
LEVELS = np.arange(1, 100) / 100


@pytest.fixture(scope="module")
def forecast():
    """The normals, on bins so fine that their closed forms apply."""
    edges = np.linspace(-12, 12, 12_001)
    probs = np.diff(NORMAL.cdf(edges[:, None]), axis=0).T
    return gmb.BinnedDistribution(torch.tensor(probs), gmb.Bins(edges))


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        (metrics.CRPS(), scoringrules.crps_normal(Y, MU, SIGMA).mean()),
        (metrics.LogScore(), -NORMAL.logpdf(Y).mean()),
        (metrics.Pinball([0.2]), mean_pinball_loss(Y, NORMAL.ppf(0.2), alpha=0.2)),
        (metrics.IntervalCoverage(0.8), np.mean(abs(NORMAL.cdf(Y) - 0.5) <= 0.4)),
        (metrics.IntervalWidth(0.8), np.diff(NORMAL.interval(0.8), axis=0).mean()),
        (
            metrics.CalibrationError(),
            abs(stats.ecdf(NORMAL.cdf(Y)).cdf.evaluate(LEVELS) - LEVELS).mean(),
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_outcome_metrics_match_references_over_uneven_batches(forecast, metric, expected):
    metric.update(forecast[:30], Y[:30])
    metric.update(forecast[30:], Y[30:])
    assert metric.compute() == pytest.approx(expected, rel=2e-4)


def test_a_calibrated_discrete_forecast_has_no_calibration_error():
    coin = gmb.BinnedDistribution(torch.tensor([0.75, 0, 0.25]), gmb.Bins([0, 0, 1, 1])).expand([4])
    assert metrics.CalibrationError()(coin, [0, 0, 1, 0]) == pytest.approx(0, abs=1e-12)
    assert metrics.CalibrationError()(coin, [1, 1, 1, 0]) > 0.2


def test_point_metrics_match_scipy():
    truth, prediction = np.random.default_rng(0).dirichlet(np.ones(4), size=(2, 100))
    kl = stats.entropy(truth, prediction, axis=1)
    assert metrics.MeanDivergence("kl")(prediction, truth) == pytest.approx(kl.mean())
    assert metrics.ExceedanceRate(0.5, "sqrt_kl")(prediction, truth) == np.mean(kl > 0.25)


def test_a_mismatched_shape_is_not_broadcast(forecast):
    with pytest.raises(ValueError, match=r"\[200\], got \[200, 1\]"):
        metrics.CRPS()(forecast, Y[:, None])


@pytest.mark.parametrize(
    "metrics",
    [
        lambda: [gmb.metrics.IntervalCoverage(0.9), gmb.metrics.IntervalCoverage(0.95)],
        lambda: [gmb.metrics.ExceedanceRate(0.1, "l1"), gmb.metrics.ExceedanceRate(0.95, "l1")],
    ],
    ids=["coverage", "exceedance"],
)
def test_a_collection_keeps_apart_metrics_that_tie_on_the_first_batch(metrics):
    first, second = metrics()
    collection = MetricCollection({"first": first, "second": second})
    uniform = gmb.BinnedDistribution(torch.ones(1, 1), gmb.Bins([0, 1]))
    for y in (0.5, 0.96):
        if isinstance(first, gmb.metrics.IntervalCoverage):
            collection.update(uniform, torch.tensor([y]))
        else:
            collection.update(torch.tensor([[0.5]]), torch.tensor([[y]]))
    assert collection.compute()["first"] == 0.5
    assert collection.compute()["second"] == isinstance(first, gmb.metrics.IntervalCoverage)
