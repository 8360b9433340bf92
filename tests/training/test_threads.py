"""Members side by side on a CPU: the same model however they are scheduled."""

import threading
from contextlib import contextmanager

import lightning
import numpy as np
import pytest
import torch
from support import QUICK, Interrupt, forecaster, line, waves

import gmbtorch as gmb
from gmbtorch.boosting.descent import Descent
from gmbtorch.estimators import pilots, rehearsal
from gmbtorch.utils.threads import advance_in_threads, map_in_threads

X, Y = line()
WITH_PILOTS = {"steps_per_round": 20, "random_state": 0}


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
        assert torch.get_num_threads() == count
    finally:
        torch.set_num_threads(before)


def table_forecast(**arguments):
    return gmb.GeoMedRegressor(**WITH_PILOTS).fit(X, Y, **arguments).predict(X)


def series_forecast(**arguments):
    model = forecaster(steps_per_round=12).fit(waves(), **arguments)
    with threads(1):  # Torch's own threads round a prediction differently.
        return model.predict(waves())["mean"]


@pytest.mark.parametrize("forecast", [table_forecast, series_forecast])
def test_threads_callbacks_and_checkpoints_do_not_change_the_model(forecast, tmp_path):
    with threads(1):
        expected = forecast()
    with threads(2):
        np.testing.assert_array_equal(forecast(), expected)
        np.testing.assert_array_equal(forecast(checkpoint_dir=tmp_path), expected)
        np.testing.assert_array_equal(forecast(callbacks=[lightning.Callback()]), expected)


def test_members_train_on_several_threads_with_one_torch_thread_each(monkeypatch):
    seen, after_step = set(), Descent.after_step

    def spy(descent):
        seen.add((threading.get_ident(), torch.get_num_threads()))
        after_step(descent)

    monkeypatch.setattr(Descent, "after_step", spy)
    with threads(2):
        gmb.GeoMedRegressor(**QUICK).fit(X, Y)
    assert [count for _, count in seen] == [1, 1]


def test_a_callback_still_gets_an_epoch_for_each_round():
    class Count(lightning.Callback):
        def on_train_epoch_end(self, trainer, module):
            self.epochs, self.steps = trainer.current_epoch + 1, trainer.global_step

    with threads(2):
        model = gmb.GeoMedRegressor(**QUICK).fit(X, Y, callbacks=[count := Count()])
    assert (count.epochs, count.steps) == (3, model.history_.train_steps.sum())


@pytest.mark.parametrize(("shrinkage", "size"), [(0, 6), ("auto", 6), (0.25, 3), (1, 1)])
def test_blocks_are_shorter_the_stronger_the_reweighting(shrinkage, size):
    options = QUICK | {"steps_per_round": 1, "shrinkage": shrinkage}
    assert gmb.GeoMedRegressor(**options).fit(X, Y).config_.block_size == size


@pytest.mark.parametrize(
    ("forecast", "module", "name"),
    [(table_forecast, pilots, "Descent"), (series_forecast, rehearsal, "run_trial")],
)
def test_resuming_repeats_no_pilot_or_rehearsal(forecast, module, name, tmp_path, monkeypatch):
    expected = forecast()
    with pytest.raises(InterruptedError):
        forecast(checkpoint_dir=tmp_path, callbacks=[Interrupt(2)])

    def refuse(*_):
        pytest.fail("a trial ran again")

    refuse.finish = None
    monkeypatch.setattr(module, name, refuse)
    np.testing.assert_array_equal(forecast(checkpoint_dir=tmp_path), expected)
    assert [file.suffix for file in tmp_path.iterdir()] == [".ckpt"]


def test_an_error_in_one_task_stops_the_others_and_restores_the_threads():
    def failing():
        yield True
        raise OSError("broken")

    with threads(2), pytest.raises(OSError, match="broken"):
        advance_in_threads([iter(lambda: True, False), failing()])


def test_tasks_keep_their_order_and_the_callers_gradient_mode():
    with threads(2), torch.no_grad():
        found = map_in_threads(lambda number: (number, torch.is_grad_enabled()), range(9))
    assert found == [(number, False) for number in range(9)]
