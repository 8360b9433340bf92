"""A kind of target that the package knows nothing of: a compass direction in degrees."""

import numpy as np
import pytest
import torch
from support import QUICK

import gmbtorch as gmb


class Directions(gmb.targets.Target):
    """A point is on the unit circle, so that 359 degrees is near 1."""

    kind = "directions"
    scores = ("degrees off",)
    geometries = ("l2",)
    is_density = False
    d = out_features = 2

    def forward(self, raw):
        return raw

    def encode(self, y):
        return torch.cat([y.deg2rad().cos(), y.deg2rad().sin()], dim=1)

    def decode(self, points):
        return torch.atan2(points[:, 1:], points[:, :1]).double().rad2deg() % 360

    def score(self, name, points, y):
        return ((self.decode(points) - y + 180) % 360 - 180).abs()[:, 0]

    def config(self):
        return {}


class DirectionRegressor(gmb.GeoMedEstimator, kind=Directions.kind):
    def _make_target(self, y):
        return Directions()


def test_it_is_fitted_scored_reported_saved_and_loaded(tmp_path):
    X = np.random.default_rng(0).normal(size=(500, 2))
    y = np.degrees(np.arctan2(X[:, 1], X[:, 0] + 1)) % 360
    model = DirectionRegressor(**QUICK | {"preset": "balanced"}).fit(X[:400], y[:400])
    error = abs((model.predict(X[400:])[:, 0] - y[400:] + 180) % 360 - 180).mean()
    assert -model.score(X[400:], y[400:]) == pytest.approx(error)

    results = gmb.assess_table(model, X[400:], y[400:])
    ours, baseline = results.scores.loc["degrees off"]
    assert pytest.approx(error) == ours < baseline / 4
    gmb.write_report(tmp_path / "report.html", "wind", model, results)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert ("degrees off" in page, page.count("<img")) == (True, 5)

    model.save(tmp_path)
    np.testing.assert_array_equal(gmb.load(tmp_path).predict(X), model.predict(X))
