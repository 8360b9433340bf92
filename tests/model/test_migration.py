"""Files of format 1. tests/saved checks that they predict what they did."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

import gmbtorch as gmb
from gmbtorch.model.storage import read_model, write_model

V1 = Path(__file__).parents[1] / "saved/v1"
KINDS = ["outcomes", "distributions", "labels", "vectors", "series"]


def predictions(model):
    if isinstance(model, gmb.GeoMedForecaster):
        return model.backtest(pd.read_csv(V1 / "series.csv"), refit=False).forecasts["mean"]
    return model.predict_points(pd.read_csv(V1 / "rows.csv"))


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_is_lost_on_the_way_to_format_2(kind, tmp_path):
    old_tensors, old = read_model(V1 / f"{kind}.safetensors")
    migrated = gmb.load(V1 / f"{kind}.safetensors")
    migrated.save(tmp_path)
    tensors, new = read_model(tmp_path)
    assert (old["format_version"], new["format_version"]) == (1, 2)
    assert sorted(t.numpy().tobytes() for t in tensors.values()) == sorted(
        t.numpy().tobytes() for t in old_tensors.values()
    )
    assert new["estimator"]["params"].items() >= old["estimator"]["params"].items()
    assert new["ensemble"]["certificate"].items() >= old["ensemble"]["certificate"].items()
    again = gmb.load(tmp_path)
    pd.testing.assert_frame_equal(
        again.history_.drop(columns="learner"), pd.DataFrame(old["estimator"]["history"])
    )
    np.testing.assert_array_equal(predictions(again), predictions(migrated))


@pytest.mark.parametrize("kind", KINDS)
def test_the_config_agrees_with_what_the_old_fit_recorded(kind):
    model = gmb.load(V1 / f"{kind}.safetensors")
    config, history = model.config_, model.history_
    odds = (1 - history.miss_rate) / history.miss_rate * (1 - config.alpha) / config.alpha
    np.testing.assert_allclose(history.step, config.shrinkage * np.log(odds))
    assert (config.validation_fraction > 0) == history.validation_score.notna().all()
    assert history.train_steps.max() == config.steps_per_round
    assert config.calibrate == (kind != "vectors")


def test_a_released_forecaster_takes_more_rounds():
    model, frame = gmb.load(V1 / "series.safetensors"), pd.read_csv(V1 / "series.csv")
    before, cutoff = model.ensemble_, pd.read_csv(V1 / "forecasts.csv").ds.min()
    model.fit(frame[frame.ds < cutoff[:10]], more_rounds=1)
    assert model.history_.train_steps.gt(0).tolist() == [False, False, False, True]
    torch.testing.assert_close(
        model.ensemble_.members[:3].state_dict(), before.members.state_dict()
    )
    # The members get their old fold back, and so their old calibration.
    assert model.ensemble_.sharpness == pytest.approx(before.sharpness, rel=0.02)


def test_the_names_in_an_ensembles_state_dict_are_those_of_the_released_file():
    stored = safetensors.torch.load_file(V1 / "labels.safetensors")
    state = gmb.load(V1 / "labels.safetensors").ensemble_.state_dict()
    assert set(state) - {"_extra_state"} == set(stored) - {"conformal_scores"}


def test_an_adjustment_of_a_later_release_is_never_ignored(regressor, tmp_path):
    regressor.save(tmp_path)
    tensors, document = read_model(tmp_path)
    write_model(tmp_path, tensors | {"adjustments.balance": torch.ones(3)}, document)
    with pytest.raises(ValueError, match=r"\['balance'\]: upgrade gmbtorch"):
        gmb.load(tmp_path)
