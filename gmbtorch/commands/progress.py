"""A line of figures for each round."""

from typing import Any

from lightning import Trainer
from tqdm import tqdm

from gmbtorch.commands.console import console
from gmbtorch.training.callback import RoundWatcher
from gmbtorch.training.progress import find_boost


class RoundPrinter(RoundWatcher):
    """Prints each round's status, training loss and scores, once it has ended."""

    def on_train_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self.booster = find_boost(trainer).booster
        self.printed = len(self.booster.history)
        if self.printed:
            _print(f"Resuming after round {self.printed}.")

    def on_train_epoch_end(self, *_: Any, **__: Any) -> None:
        config, target = self.booster.config, self.booster.target
        labels = {
            "train_loss": "training loss",
            "out_of_fold_score": f"out-of-fold {target.default_score(self.booster.train.y)}",
            "validation_score": f"validation {config.monitor}",
        }
        if config.epsilon is not None:  # An automatic epsilon gives every round the same of these.
            labels |= {"miss_rate": "miss rate", "step": "step"}
        for record in self.booster.history[self.printed :]:
            shown = [key for key in labels if record[key] is not None]
            figures = [f"{labels[key]} {record[key]:#.4g}" for key in shown]
            _print("  ".join([f"round {record['round']}", record["status"], *figures]))
        self.printed = len(self.booster.history)


def _print(line: str) -> None:
    with tqdm.external_write_mode():  # This moves the progress bar out of the way.
        console.print(line, soft_wrap=True)
