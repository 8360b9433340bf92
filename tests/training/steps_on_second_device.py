"""Run by test_steps_on_device.py, in a process of its own. It prints what each case counted."""

import json
from contextlib import ExitStack

import second_device
from second_device import SecondDevice, counting_syncs
from support import KINDS, line, waves

import gmbtorch as gmb
from gmbtorch.boosting import descent
from gmbtorch.training import module
from gmbtorch.training.callback import RoundWatcher

# Without a holdout there are no checks for early stopping, which do read scores between steps.
OPTIONS = {"preset": "fast", "steps_per_round": 22, "holdout": 0, "learner_args": {"width": 8}}


class CountSteps(RoundWatcher):
    """Counts from the first step of an epoch to the end of its last, so batches are cut within."""

    def __init__(self):
        self.stack, self.syncs, self.steps = ExitStack(), {}, 0

    def on_train_batch_start(self, trainer, module, batch, number):
        self.steps += 1
        if number == 0:
            self.counter = self.stack.enter_context(counting_syncs())

    def on_train_batch_end(self, trainer, module, outputs, batch, number):
        if trainer.is_last_batch:
            self.stack.close()
            self.syncs |= self.counter


def count(model, *data):
    stacked_sizes = set()

    def spy(descents, batch):
        stacked_sizes.add(len(descents))
        return descent.stacked_loss(descents, batch)

    module.stacked_loss, counts = spy, CountSteps()
    model.fit(*data, callbacks=[counts])
    return {"syncs": counts.syncs, "steps": counts.steps, "stacked": sorted(stacked_sizes)}


if __name__ == "__main__":
    second_device.install()
    frame = waves(2, 80).assign(price=lambda rows: rows.y.round())
    with SecondDevice():
        found = {kind: count(make(**OPTIONS), line()[0], y) for kind, (make, y) in KINDS.items()}
        model = gmb.GeoMedForecaster(horizon=3, future_covariates=["price"], **OPTIONS)
        found["series"] = count(model, frame)
    print(json.dumps(found))
