"""Forecasters that build on a pretrained model: the user's own function, or Chronos."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm
from sklearn.base import clone
from support import forecaster, python, run, waves

import gmbtorch as gmb
from gmbtorch import predict, train
from gmbtorch.model.blending import DECILES, Blend
from gmbtorch.pretrained import Chronos, chronos

TINY = "amazon/chronos-bolt-tiny"


def quantiles(forecast):
    return forecast.filter(like="q0").to_numpy()


def echoes(n_series=12, length=150, seed=0):
    """Series that repeat their last 40 values. That is beyond the members' context of 32."""
    rng = np.random.default_rng(seed)
    y = 50 + 10 * rng.normal(size=(n_series, 40))[:, np.arange(length) % 40]
    index = pd.MultiIndex.from_product([range(n_series), range(length)], names=["unique_id", "ds"])
    return pd.DataFrame({"y": (y + rng.normal(size=y.shape)).ravel()}, index).reset_index()


def echo(past, horizon, levels):
    centres = past[:, -40:][:, :horizon].nan_to_num(50)
    return centres.numpy()[..., None] + np.sqrt(2) * norm.ppf(levels)


def nonsense(past, horizon, levels):
    return 3 * echo(past, horizon, levels)


def on_echoes(pretrained, **options):
    return forecaster(4, context=32, seasons=[], pretrained=pretrained, **options)


@pytest.fixture(scope="module")
def echoing():
    return on_echoes(echo).fit(echoes())


def test_held_out_windows_decide_how_far_the_pretrained_forecast_counts(echoing):
    alone, misled = (on_echoes(pretrained).fit(echoes()) for pretrained in (None, nonsense))
    assert echoing.pretrained_weight_ > 0.9
    assert misled.pretrained_weight_ < 0.02
    good, plain, bad = (
        m.backtest(echoes(length=170), 5).scores.model for m in (echoing, alone, misled)
    )
    assert good["WQL"] < plain["WQL"] / 4
    assert bad["WQL"] < 1.05 * plain["WQL"]


@pytest.mark.parametrize("weight", [0, 0.3, 0.98])
def test_a_blend_has_the_weighted_mean_of_the_two_quantiles(daily, weight):
    panel, target = daily._panel(waves(), "df"), daily.predictor_.target
    (chunk,) = daily.windowing_.chunks(panel, panel.stops)
    points = daily.predictor_.points([chunk])
    own = target.distribution(points, chunk.scaling).quantiles(DECILES)
    # Shifted far beyond the bins, wider, and skewed.
    scale = chunk.scaling.scale[..., None]
    theirs = own[..., 4:5] + scale * (100 + 3 * torch.tensor(np.exp(norm.ppf(DECILES) / 2)))
    blended = target.distribution(*Blend(theirs, weight).apply(target, points, chunk.scaling))
    expected = own.lerp(theirs, weight)
    errors = (blended.quantiles(DECILES) - expected) / (expected[..., -1:] - expected[..., :1])
    assert errors.abs().max() < 0.01  # The rest is the width of the bins.


def test_the_covariates_effects_are_taken_out_of_its_past_and_put_into_its_forecast():
    frame = echoes(length=154)
    frame["promotion"] = np.random.default_rng(1).random(len(frame)) < 0.2
    usual, frame["y"] = frame.y, frame.y * np.where(frame.promotion, 4, 1)
    history, ahead = frame[frame.ds < 150], frame[frame.ds >= 150]
    model = on_echoes(echo, future_covariates=["promotion"]).fit(history)
    lifts = model.predict(history, future=ahead)["mean"] / usual[ahead.index].to_numpy()
    np.testing.assert_allclose(lifts, np.where(ahead.promotion, 4, 1), rtol=0.15)


def test_counts_stay_whole_and_keep_their_chance_of_zero():
    frame = echoes().assign(y=np.random.default_rng(0).poisson(1.0, 12 * 150))
    model = on_echoes(lambda past, *rest: echo(past.nan_to_num(1), *rest)).fit(frame)
    blended = model.predict_dist(frame)
    draws = blended.sample([50])
    assert (draws == draws.round()).all()
    assert draws.min() == 0
    model.pretrained_ = None
    torch.testing.assert_close(blended.cdf(0), model.predict_dist(frame).cdf(0))


def test_every_kind_of_forecast_is_blended(echoing):
    later = echoes(length=154)
    history = later[later.ds < 150]
    forecast = echoing.predict(history, DECILES)
    means = forecast["mean"].to_numpy()
    np.testing.assert_allclose(echoing.predict_dist(history).mean.flatten(), means)
    np.testing.assert_allclose(echoing.backtest(later).forecasts["mean"], means, rtol=1e-6)
    totals = echoing.predict_totals(history)["mean"]
    np.testing.assert_allclose(totals, forecast.groupby("ds")["mean"].sum())
    paths = echoing.sample_paths(history, 400, random_state=0)
    np.testing.assert_allclose(paths.median(axis=1), forecast["q0.5"], atol=0.5)


def test_a_new_series_is_forecast_beside_those_with_a_past(echoing):
    future = pd.DataFrame({"unique_id": 99, "ds": range(150, 154)})
    forecast = echoing.predict(echoes(), future=future)
    pd.testing.assert_frame_equal(forecast[:-4], echoing.predict(echoes()))
    np.testing.assert_allclose(forecast["q0.5"][-4:], 50, rtol=0.2)


def test_your_own_forecaster_is_named_in_the_file_and_passed_to_load(echoing, tmp_path):
    echoing.save(tmp_path)
    with pytest.raises(ValueError, match="your forecaster echo: pass it to load"):
        gmb.load(tmp_path)
    loaded = gmb.load(tmp_path, pretrained=echo)
    pd.testing.assert_frame_equal(loaded.predict(echoes()), echoing.predict(echoes()))
    assert clone(loaded).pretrained is echo
    assert loaded.fit(echoes(), more_rounds=2).pretrained_weight_ == echoing.pretrained_weight_


@pytest.mark.parametrize(
    ("pretrained", "message"),
    [
        (lambda *given: echo(*given).swapaxes(1, 2), r"must return \[n, horizon, levels\]"),
        (lambda *given: echo(*given) * np.nan, "gave NaN or inf"),
        ("./no/such/folder", "neither a folder nor a name"),
        (3, "a name, a folder or a function"),
    ],
)
def test_a_wrong_pretrained_model_is_refused_by_its_cause(pretrained, message):
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
        on_echoes(pretrained).fit(echoes())


def test_a_model_without_one_takes_none_at_load(daily, tmp_path):
    daily.save(tmp_path)
    with pytest.raises(ValueError, match="fitted without one"):
        gmb.load(tmp_path, pretrained=echo)


@pytest.fixture
def folder(tmp_path):
    """A copy of the tiny model's files."""
    return Path(shutil.copytree(chronos._download(TINY, None), tmp_path / "weights"))


@pytest.mark.slow
def test_chronos_forecasts_as_its_own_package_does_whatever_the_offset():
    from chronos import BaseChronosPipeline

    past = torch.tensor(waves(3, 90).y.to_numpy()).view(3, 90)
    past[0, :50], past[1, 60:63] = torch.nan, torch.nan
    pipeline = BaseChronosPipeline.from_pretrained(TINY)
    expected, _ = pipeline.predict_quantiles(past, 7, quantile_levels=DECILES)
    found = Chronos.find(TINY)(past + 1e10, 7, DECILES) - 1e10
    np.testing.assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.slow
def test_one_short_series_gets_about_the_pretrained_forecast():
    history = waves(1, 10)
    model = forecaster(pretrained=TINY).fit(history)
    alone = model.pretrained_(torch.tensor(history.y.to_numpy())[None], 7, DECILES)[0]
    np.testing.assert_allclose(quantiles(model.predict(history, DECILES)), alone, rtol=0.1)


@pytest.mark.slow
def test_the_saved_model_names_its_weights_and_loads_without_them(tmp_path, folder):
    model = forecaster(pretrained=TINY).fit(waves())
    model.save(tmp_path)
    assert len(model.pretrained_.revision) == 40
    assert (tmp_path / "model.safetensors").stat().st_size < 1e6
    for loaded in gmb.load(tmp_path), gmb.load(tmp_path, pretrained=folder):
        pd.testing.assert_frame_equal(loaded.predict(waves()), model.predict(waves()))
    script = "import sys, gmbtorch; gmbtorch.load('.'); sys.exit('huggingface_hub' in sys.modules)"
    assert python("-c", script, cwd=tmp_path).returncode == 0

    with (folder / "config.json").open("a") as file:
        file.write("\n")
    with pytest.raises(ValueError, match="does not hold the weights of amazon/chronos-bolt-tiny"):
        gmb.load(tmp_path, pretrained=folder)


@pytest.mark.slow
def test_no_code_is_run_from_a_folder(folder):
    (folder / "custom.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    config = json.loads((folder / "config.json").read_text())
    config |= {"auto_map": {"AutoConfig": "custom.Config"}, "architectures": ["custom.Model"]}
    (folder / "config.json").write_text(json.dumps(config | {"_attn_implementation": "custom"}))
    past = torch.arange(20.0, dtype=torch.float64)[None]
    torch.testing.assert_close(*(Chronos.find(name)(past, 3, DECILES) for name in (folder, TINY)))
    assert not (folder / "ran").exists()

    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(FileNotFoundError, match=r"model\.safetensors"):
        Chronos.find(folder)


@pytest.mark.slow
def test_the_commands_take_a_folder_and_follow_it_when_it_moves(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    waves().to_csv("sales.csv", index=False)
    briefly = "--preset fast --n_rounds 1 --steps_per_round 20"
    run(train, f"--data sales.csv --horizon 7 --out run --pretrained weights {briefly}")
    expected = gmb.load("run").predict(waves(), [0.05, 0.5, 0.95])
    folder.rename("moved")
    run(predict, "--model run --data sales.csv --out forecast.csv --pretrained moved")
    np.testing.assert_allclose(quantiles(pd.read_csv("forecast.csv")), quantiles(expected))
