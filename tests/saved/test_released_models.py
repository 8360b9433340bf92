"""Models that a release saved must open, and predict the same, in every later one."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gmbtorch as gmb

MODELS = sorted(Path(__file__).parent.glob("v*/*.safetensors"))
FORECASTERS = [path for path in MODELS if path.stem == "series"]
TABLE_MODELS = [path for path in MODELS if path not in FORECASTERS]


@pytest.mark.parametrize("path", TABLE_MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_model_reproduces_its_predictions(path):
    model, rows = gmb.load(path), pd.read_csv(path.parent / "rows.csv")
    found = model.predict_proba(rows) if path.stem == "labels" else model.predict(rows)
    if path.stem == "outcomes":
        found = np.column_stack([found, model.predict_interval(rows)])
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert len(model.history_) == 3
    assert model.certificate_.rows == 153


@pytest.mark.parametrize("path", FORECASTERS, ids=lambda path: path.parent.name)
def test_a_released_forecaster_reproduces_its_backtest(path):
    model, rows = gmb.load(path), pd.read_csv(path.parent / "series.csv")
    result, expected = model.backtest(rows, refit=False), pd.read_csv(path.parent / "forecasts.csv")
    found = result.forecasts[expected.columns].astype({"ds": str})
    pd.testing.assert_frame_equal(found, expected, atol=1e-3, check_dtype=False)
    assert model.correlation_.shape == (4, 4)
