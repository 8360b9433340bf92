"""An exported model, run by onnxruntime, predicts as the library does."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from support import KINDS, QUICK, Gaussian, Tiny, boost, line, python, run, shares
from torch import nn

import gmbtorch as gmb
from gmbtorch import export

pytestmark = pytest.mark.slow

LEVELS = [0.05, 0.5, 0.95]
RELEASED = Path(__file__).parents[1] / "saved/v1"


def orders(n, seed, reach=1):
    """A table with every kind of column, and its outcome. A longer `reach` leaves the range."""
    rng = np.random.default_rng(seed)
    hours = rng.integers(0, 24 * (800 + 200 * reach), n)
    X = pd.DataFrame(
        {
            "price (€)": rng.lognormal(0, reach, n),
            "mean": rng.normal(0, reach, n),
            "t0": np.where(rng.random(n) < 0.1, -999, rng.normal(size=n)),
            "age": hours / 24 + rng.normal(0, 20, n),
            "city": rng.choice(["Oslo", "New York", "São Paulo", "3", ""], n),
            "code": [f"c{number}" for number in rng.integers(0, 90 * reach, n)],
            "time": pd.Timestamp("2020-01-01", tz="Europe/Oslo") + pd.to_timedelta(hours, "h"),
        }
    )
    y = np.log(X["price (€)"]) + X["mean"] + (X.city == "Oslo") + X.code.str[-1].astype(int) / 5
    return X, y + hours / 8000 + (X.time.dt.hour < 8) + rng.normal(0, 0.3, n)


def as_inputs(table):
    def cells(column):
        if column.dtype.kind == "M":
            return column.to_numpy("datetime64[s]").astype(np.int64)
        return column.to_numpy(float if column.dtype.kind in "fi" else object)

    return {str(name): cells(column) for name, column in table.items()}


def serve(path, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def errors_in_widths(found, expected):
    return np.abs(found - expected).max(1) / (expected[:, -1] - expected[:, 0])


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    model = gmb.GeoMedRegressor(missing_values=[-999], **QUICK).fit(*orders(800, seed=0))
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    with pytest.warns(UserWarning, match="that output is 'predicted_mean'"):
        model.export_onnx(path, quantiles=LEVELS)
    return model, path


def test_quantiles_and_means_agree_with_gaps_new_levels_and_rows_beyond_the_range(exported):
    (model, path), (X, _) = exported, orders(400, seed=1, reach=2)
    X.loc[::7, "mean"], X.loc[::11, "time"], X.loc[::13, "city"] = np.nan, pd.NaT, "Rome"
    assert model.encoder_.columns["code"].effects
    assert model.predictor_.domain.drifts[0, 3] > 0  # The age tells the time.
    found, expected = serve(path, as_inputs(X)), model.predict_quantiles(X, LEVELS)
    assert np.quantile(errors_in_widths(found["quantiles"], expected), 0.99) < 0.005
    errors = np.abs(found["predicted_mean"] - model.predict(X)) / (expected[:, 2] - expected[:, 0])
    assert np.quantile(errors, 0.99) < 0.005

    for row in (0, 1, 11):
        alone = serve(path, as_inputs(X[row : row + 1]))
        np.testing.assert_allclose(alone["quantiles"][0], found["quantiles"][row], atol=1e-3)


def test_levels_match_in_their_usual_spellings(exported):
    model, path = exported
    cities = ["OSLO", " oslo ", "new  york", "SÃO PAULO", "3.0", "  ", "New", "New York City"]
    X = orders(1, seed=2)[0].loc[[0] * len(cities)].assign(city=cities)
    expected = model.predict_quantiles(X, LEVELS)
    assert errors_in_widths(serve(path, as_inputs(X))["quantiles"], expected).max() < 0.002


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [("time", 1_600_000_000_000, "time must be in seconds"), ("age", np.inf, "must be finite")],
)
def test_milliseconds_and_infinities_fail_the_run(exported, column, value, message):
    inputs = as_inputs(orders(1, seed=2)[0]) | {column: np.array([value])}
    with pytest.raises(Exception, match=message):
        serve(exported[1], inputs)


def test_the_file_needs_only_onnxruntime_and_holds_no_paths(exported):
    (model, path), (X, _) = exported, orders(3, seed=3)
    cells = {name: values.tolist() for name, values in as_inputs(X).items()}
    code = (
        "import sys; sys.modules.update(torch=None, gmbtorch=None); import onnxruntime\n"
        f"print(onnxruntime.InferenceSession('model.onnx').run(None, {cells})[0].tolist())"
    )
    done = python("-c", code, cwd=path.parent)
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(json.loads(done.stdout), model.predict(X), atol=0.01)
    assert [*path.parent.iterdir()] == [path]
    assert str(Path(gmb.__file__).parent).encode() not in path.read_bytes()


def test_counts_of_users_learners_in_total_variation(tmp_path):
    X, y = line()
    options = QUICK | {"learner": [Tiny, Gaussian], "geometry": "tv"}
    model = gmb.GeoMedRegressor(**options).fit(X, np.rint(y).clip(0))
    levels = np.arange(1, 20) / 20
    model.export_onnx(tmp_path / "m.onnx", quantiles=levels)
    new = pd.DataFrame(2 * line(100, seed=1)[0])
    found = serve(tmp_path / "m.onnx", as_inputs(new))
    np.testing.assert_allclose(found["mean"], model.predict(new), atol=1e-3)
    np.testing.assert_allclose(found["quantiles"], model.predict_quantiles(new, levels), atol=1e-3)


def test_a_vote_of_stumps_gives_its_labels(tmp_path):
    X, y = line()
    model = gmb.GeoMedClassifier(learner="stump", geometry="vote", n_rounds=4, random_state=0)
    model.fit(X, np.where(y > 0, "up", "down")).export_onnx(tmp_path / "m.onnx")
    new = pd.DataFrame(2 * line(100, seed=1)[0])
    found = serve(tmp_path / "m.onnx", as_inputs(new))
    np.testing.assert_allclose(found["probabilities"], model.predict_proba(new), atol=1e-5)
    np.testing.assert_array_equal(found["label"], model.predict(new))


def test_a_table_of_categories_alone(tmp_path):
    y = line()[1]
    X = pd.DataFrame(
        {"sign": np.where(y > 0, "plus", "minus"), "id": [f"u{k}" for k in range(200)]}
    )
    model = gmb.GeoMedClassifier(**QUICK | {"n_rounds": 1}).fit(X, y > 1)
    model.export_onnx(tmp_path / "m.onnx")
    new = pd.DataFrame({"sign": ["plus", "minus", "", "zero"], "id": "new"})
    found = serve(tmp_path / "m.onnx", as_inputs(new))
    np.testing.assert_allclose(found["probabilities"], model.predict_proba(new), atol=1e-5)


def test_the_command_exports_a_released_model(tmp_path):
    source = RELEASED / "vectors.safetensors"
    run(export, ["--model", str(source), "--out", str(tmp_path / "m.onnx")])
    rows = pd.read_csv(RELEASED / "rows.csv", parse_dates=["day"])
    expected = json.loads((RELEASED / "expected.json").read_text())["vectors"]
    found = serve(tmp_path / "m.onnx", as_inputs(rows))["vectors"]
    np.testing.assert_allclose(found, expected, atol=0.005)


@pytest.mark.parametrize("geometry", ["kl", "l1"])
def test_a_bare_ensemble_takes_its_tensor(tmp_path, geometry):
    target = gmb.targets.Vectors([0.25] * 4, [0.2] * 4) if geometry == "l1" else None
    ensemble = boost(target=target, geometry=geometry).ensemble
    ensemble.export_onnx(tmp_path / "m.onnx")
    x = shares(300, seed=2)[0].astype(np.float32)
    found = serve(tmp_path / "m.onnx", {"x": x})["vectors" if target else "shares"]
    np.testing.assert_allclose(found, ensemble.target.decode(ensemble(torch.tensor(x))), atol=0.005)


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else x.tanh())


class Centring(nn.Linear):
    def forward(self, x):
        return super().forward(x - x.mean(0))


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (Branching, "cannot export the ensemble of Branching"),
        (Centring, "differs from the model's"),
    ],
)
def test_a_learner_that_cannot_be_exported_leaves_the_old_file(tmp_path, learner, message):
    (path := tmp_path / "m.onnx").write_text("old")
    with pytest.raises(ValueError, match=message):
        boost(learner=learner, n_rounds=1, geometry="tv").ensemble.export_onnx(path)
    assert path.read_text() == "old"


def test_the_command_refuses_series_its_own_input_and_bad_levels(tmp_path):
    estimator, y = KINDS["outcomes"]
    estimator(**QUICK | {"steps_per_round": 1}).fit(line()[0], y).save(tmp_path)
    out = tmp_path / "m.onnx"
    for arguments, message in [
        (["--model", RELEASED / "series.safetensors", "--out", out], "only models of tables"),
        (["--model", tmp_path, "--out", tmp_path / "model.safetensors"], "overwrite an input"),
        (["--model", tmp_path, "--out", out, "--quantiles", 50], "between 0 and 1"),
    ]:
        with pytest.raises(SystemExit, match=message):
            run(export, [*map(str, arguments)])
    assert not out.exists()


def test_a_missing_package_is_named(tmp_path, monkeypatch):
    exporters = "gmbtorch.serving", "gmbtorch.model.table_export"
    for name in [name for name in sys.modules if name.startswith(exporters)]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(SystemExit, match=r"needs onnxscript: install gmbtorch with its onnx extra"):
        run(export, ["--model", str(RELEASED / "labels.safetensors"), "--out", str(tmp_path / "m")])


@pytest.mark.parametrize("kind", ["counts", "amounts", "amounts without zeros"])
def test_a_model_with_an_exposure_takes_it_as_an_input(kind, tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "model.onnx"
    X, years = pd.DataFrame({"age": rng.normal(size=600)}), rng.uniform(0.1, 2, 600)
    y = rng.poisson(years * np.exp(X.age / 2)) + (kind == "amounts without zeros")
    y = y if kind == "counts" else rng.gamma(2 * y, 100)
    model = gmb.GeoMedRegressor(**QUICK).fit(X, y, exposure=years)
    model.export_onnx(path, LEVELS)

    new, years = pd.DataFrame({"age": [0, 1, np.nan, 5, -1]}), np.array([0, 0.3, 1, 2, 900])
    found = serve(path, as_inputs(new) | {"exposure": years})
    np.testing.assert_allclose(found["mean"], model.predict(new, years), rtol=0.005)
    expected = model.predict_quantiles(new, LEVELS, years)
    np.testing.assert_allclose(found["quantiles"], expected, rtol=0.01, atol=1e-9)
    with pytest.raises(ValueError, match="exposure"):
        serve(path, as_inputs(new))
    with pytest.raises(Exception, match="exposure must be finite and not negative"):
        serve(path, as_inputs(new) | {"exposure": -years})
    with pytest.raises(ValueError, match="takes no exposure"):
        model.ensemble_.export_onnx(path)
