import json
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy.linalg import null_space
from scipy.stats import entropy
from sklearn.base import clone
from support import run, shares, waves

import gmbtorch as gmb
from gmbtorch import evaluate, predict, train
from gmbtorch.commands import saved
from gmbtorch.datasets import queue

RECIPES = sorted((Path(__file__).parents[2] / "recipes").glob("*.yaml"))
BRIEFLY = "--preset fast --n_rounds 2 --steps_per_round 30"


@pytest.fixture(autouse=True)
def _in_a_folder_with_data(tmp_path, monkeypatch, shop):
    monkeypatch.chdir(tmp_path)
    X, y = shop
    X.assign(y=y, id=[f"{i:04}" for i in range(len(X))]).to_csv("shop.csv")


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
def test_every_recipe_trains_by_name_with_overrides(recipe, capsys):
    hours = waves(1, 600, freq="h").rename(columns={"ds": "date", "y": "OT"})
    hours.assign(HUFL=hours.OT.shift(), HULL=1.0).to_csv("ETTh1.csv", index=False)
    run(train, f"{BRIEFLY} --config {recipe.stem} --accelerator cpu --devices 1 --out run")
    assert "held-out rows" in capsys.readouterr().out
    assert len(pd.read_csv("run/history.csv")) <= 2


def test_train_then_predict(shop):
    run(train, f"--data shop.csv --target y --drop id --split random --out run {BRIEFLY}")
    files = {file.name for file in Path("run").iterdir()}
    assert files == {"model.safetensors", "config.yaml", "history.csv", "scores.csv", "report.html"}
    run(predict, "--model run --data shop.csv --out forecast.csv --keep id")

    model, (X, y) = gmb.load("run"), shop
    assert list(model.feature_names_in_) == list(X)  # Not the unnamed column of row numbers.
    forecast = pd.read_csv("forecast.csv", dtype={"id": str})
    assert list(forecast) == ["id", "mean", "q0.05", "q0.5", "q0.95"]
    assert forecast.id[7] == "0007"
    np.testing.assert_allclose(forecast["mean"], model.predict(X))
    np.testing.assert_allclose(forecast[["q0.05", "q0.95"]], model.predict_interval(X))
    assert model.certificate_.rows == 600
    held_out, rest = np.split(np.random.default_rng(0).permutation(600), [120])
    scored = clone(model).fit(X.iloc[rest], y.iloc[rest])
    crps = scored.predict_dist(X.iloc[held_out]).crps(y.iloc[held_out]).mean()
    assert pd.read_csv("run/scores.csv", index_col=0).model["CRPS"] == pytest.approx(crps)

    run(evaluate, "--model run --data shop.csv --json scores.json")
    scores = json.loads(Path("scores.json").read_text())["scores"]
    assert scores["model"]["CRPS"] == pytest.approx(model.predict_dist(X).crps(y).mean())


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_predict_streams_a_file_and_gives_the_whole_files_result(
    regressor, shop, monkeypatch, name
):
    regressor.save("run")
    rows = pd.concat([shop[0]] * 9, ignore_index=True).assign(
        id=lambda t: "r" + t.index.astype(str)
    )
    rows.loc[:4500, "day"] = pd.Timestamp("2020-02-03")  # Only the last chunk shows the order.
    rows = (
        rows.astype({"open": object})
        .reindex(rows.index.delete(slice(2040, 2050)))
        .reindex(rows.index)
    )
    rows.to_csv("rows.csv", index=False, date_format="%d/%m/%Y")
    duckdb.sql("COPY (FROM 'rows.csv') TO 'rows.parquet'")
    sizes, encode = [], predict.encoded
    monkeypatch.setattr(saved, "_CHUNK_CELLS", 1)
    monkeypatch.setattr(predict, "encoded", lambda m, t, e: sizes.append(len(t)) or encode(m, t, e))
    run(predict, f"--model run --data {name} --out forecast.csv.gz --keep id")
    found = pd.read_csv("forecast.csv.gz")
    assert max(sizes) <= 2048
    assert found.id.equals(rows.id)
    np.testing.assert_allclose(found["mean"], regressor.predict(rows), atol=1e-4)


def test_the_model_remembers_a_number_that_marks_a_gap(shop):
    X, y = shop
    X.assign(price=X.price.fillna(-200), y=y).to_csv("marked.csv")
    run(train, f"--data marked.csv --target y --read.missing ? -200 --out run {BRIEFLY}")
    run(predict, "--model run --data marked.csv --out forecast.csv")
    model = gmb.load("run")
    assert model.encoder_.columns["price"].flag_missing
    np.testing.assert_allclose(pd.read_csv("forecast.csv")["mean"], model.predict(X))


def test_several_targets_are_shares():
    X, P = shares()
    pd.DataFrame(np.hstack([X, P]), columns=[*"abc", "p1", "p2", "p3", "p4"]).to_csv("p.csv")
    run(train, f"--data p.csv --target p* --out run {BRIEFLY}")
    run(predict, "--model run --data p.csv --out forecast.csv")
    forecast = pd.read_csv("forecast.csv")
    assert list(forecast) == ["p1", "p2", "p3", "p4"]
    test, rest = np.split(np.random.default_rng(0).permutation(200), [40])
    scores = pd.read_csv("run/scores.csv", index_col=0).loc["KL"]
    scored = clone(gmb.load("run")).fit(X[rest], P[rest])
    kl = entropy(P[test], scored.predict(X[test]), axis=1).mean()
    assert scores.model == pytest.approx(kl, rel=1e-3)
    assert scores.unconditional == pytest.approx(
        entropy(P[test], P[rest].mean(0), axis=1).mean(), rel=0.01
    )


def test_a_text_target_is_a_label_and_its_rarest_class_is_trained_on():
    table = pd.read_csv("shop.csv")
    table.loc[np.random.default_rng(0).permutation(600)[0], "city"] = "=Rome"
    table.to_csv("shop.csv", index=False)
    run(train, f"--data shop.csv --target city --drop id --out run {BRIEFLY}")
    run(predict, "--model run --data shop.csv --out forecast.csv")
    forecast = pd.read_csv("forecast.csv")
    assert list(forecast) == ["label", "p_=Rome", "p_Lima", "p_Oslo", "p_Pune"]
    assert ((forecast.label == "Lima") == (table.city == "Lima")).mean() > 0.8
    run(evaluate, "--model run --data shop.csv --json scores.json")
    scores = json.loads(Path("scores.json").read_text())["scores"]
    assert scores["model"]["error rate"] == pytest.approx((forecast.label != table.city).mean())


def test_the_saved_config_reproduces_the_run_but_never_overwrites_it():
    run(train, f"--data shop.csv --target y --drop id --out run --overwrite {BRIEFLY}")
    with pytest.raises(SystemExit, match="--overwrite"):
        run(train, "--config run/config.yaml")
    run(train, "--config run/config.yaml --out again")
    assert (
        Path("again/model.safetensors").read_bytes() == Path("run/model.safetensors").read_bytes()
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--data none.csv --target y", "none.csv is not a file"),
        ("--config none", "nor one of the recipes"),
        ("--data shop.csv", "target"),
        ("--data shop.csv --target why", "no column 'why'"),
        ("--data shop.csv --target city --kind outcomes", "not a number"),
        ("--data shop.csv --target y open", "sum to 1"),
        ("--data shop.csv --target y --n_roudns 3", "n_roudns"),
        ("--data shop.csv --target y --alpha 2", "alpha must be"),
        ("--data shop.csv --target y --geometry l2", "geometry must be"),
        ("--data shop.csv --target y --test_fraction 1", "test_fraction must be"),
    ],
)
def test_an_error_is_one_line_and_comes_before_training(arguments, cause):
    with pytest.raises(SystemExit, match=cause) as stop:
        run(train, f"{arguments} --out run")
    assert "\n" not in stop.value.code
    assert not Path("run").exists()


def test_predict_keeps_its_input_and_names_a_missing_column(regressor, shop):
    regressor.save("run")
    with pytest.raises(SystemExit, match="would overwrite an input"):
        run(predict, "--model run --data shop.csv --out shop.csv")
    shop[0].drop(columns="city").to_csv("less.csv")
    with pytest.raises(SystemExit, match="no column 'city'"):
        run(predict, "--model run --data less.csv --out forecast.csv")


def test_the_queue_table_holds_stationary_laws():
    for _, row in queue(5).iterrows():
        length = np.arange(1, int(row.capacity) + 1)
        busy = np.minimum(length, row.servers)
        down = busy * row.service_rate + (length - busy) * row.abandonment_rate
        rates = np.diag(np.full(len(length), row.arrival_rate), 1) + np.diag(down, -1)
        law = null_space((rates - np.diag(rates.sum(axis=1))).T)[:, 0]
        np.testing.assert_allclose(row.filter(like="p_")[: len(law)], law / law.sum(), atol=1e-10)


@pytest.mark.parametrize(("what", "column"), [("", "mean"), ("0.95", "q0.95")])
def test_the_parts_of_an_explanation_add_up_to_the_forecast(shop, regressor, what, column):
    regressor.save("run")
    shop[0][18:22].to_csv("new.csv", index=False)
    run(predict, f"--model run --data new.csv --explain {what} --out why.csv --plot why.png")
    table = pd.read_csv("why.csv")
    assert list(table)[4:] == ["baseline", "part_price", "part_city", "part_open", "part_day"]
    np.testing.assert_allclose(table.iloc[:, 4:].sum(axis=1), table[column], atol=1e-4)
    assert Path("why.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(SystemExit, match="--explain takes mean, or a level"):
        run(predict, "--model run --data new.csv --explain 95 --out why.csv")
