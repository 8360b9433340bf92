import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Callback
from support import boost, crps_before_balance, forecaster, line, share_data, waves

import gmbtorch as gmb
from gmbtorch.data.splits import Splitter


def test_folds_are_disjoint_until_the_rows_run_out():
    rows = share_data(validate=False).train
    folds = [Splitter(0).fold(rows, k, 0.25).inputs for k in range(5)]
    assert torch.cat(folds[:4]).sort().values.equal(torch.arange(200))
    assert folds[4].equal(folds[0])


def test_three_members_never_see_a_fold_and_the_others_learn_from_it():
    seen = [set() for _ in range(6)]

    class Watch(Callback):
        def on_train_batch_start(self, trainer, module, batch, batch_idx):
            seen[trainer.current_epoch].update(batch[2].tolist())

    boost(share_data(validate=False), extra=[Watch()], n_rounds=6, shrinkage=0)
    folds = [Splitter(0).fold(share_data().train, k, 0.1).inputs for k in range(2)]
    for member, rows in enumerate(seen):
        assert set(range(200)) - rows == set(folds[member // 3].tolist())


def test_the_record_of_splits_names_the_rows_that_served():
    X, y = line(400)
    X = pd.DataFrame(X).set_axis([f"row {n}" for n in range(400)])
    y[:10], trained = np.nan, set()

    class Watch(Callback):
        def on_train_batch_start(self, trainer, module, batch, batch_idx):
            trained.update(batch.y.tolist())

    options = {
        "n_rounds": 3,
        "steps_per_round": 12,
        "validation_fraction": 0.2,
        "members_per_fold": 3,
    }
    model = gmb.GeoMedRegressor(random_state=0, **options)
    with pytest.warns(UserWarning, match="left out 10"):
        splits = model.fit(X, y, callbacks=[Watch()]).splits_
    assert {use: len(rows) for use, rows in splits.items()} == {
        "tuning": 97,
        "validation": 78,
        "fold 1": 31,
    }
    assert splits["validation"].intersection(splits["tuning"].union(splits["fold 1"])).empty
    y = pd.Series(y, X.index).dropna()
    assert set(y.index[~y.isin(trained)]) == {*splits["validation"], *splits["fold 1"]}
    rows = splits["validation"]
    crps = crps_before_balance(model, X.loc[rows], y[rows])
    assert model.history_.validation_score.iloc[-1] == pytest.approx(crps, rel=1e-4)


def test_series_are_validated_on_their_latest_values_and_learn_from_all_the_others():
    frame, trained = waves(3, 200), set()

    class Watch(Callback):
        def on_train_batch_start(self, trainer, module, batch, batch_idx):
            rows = module.data.train
            slots = rows.windowing.ahead(rows.ids).flatten()[batch.row_numbers]
            trained.update(rows.panel.times(slots))

    splits = forecaster(validation_fraction=0.2).fit(frame, callbacks=[Watch()]).splits_
    days = frame.ds.unique()
    assert set(splits["validation"]) == {(f"s{k}", day) for k in range(3) for day in days[160:]}
    assert max(trained) == days[159]
    assert splits["fold 1"].get_level_values("ds").min() == days[144]
