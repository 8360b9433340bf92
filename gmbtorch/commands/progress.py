"""A progress bar that counts rounds."""

from typing import Any

from lightning import Callback, Trainer
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from gmbtorch.commands.console import console
from gmbtorch.training.callback import GeoMedBoost

_FIGURES = "epsilon", "miss_rate", "step", "validation_score"


class RoundProgress(Callback):
    """Advances within each round, and prints a line at its end."""

    def on_train_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        self.booster = next(c.booster for c in callbacks if isinstance(c, GeoMedBoost))
        self.printed = len(self.booster.history)
        if self.printed:
            console.print(f"Resuming after round {self.printed}.")
        label = TextColumn("{task.completed:.1f} of {task.total} rounds")
        self.bar = Progress(
            label, BarColumn(), TimeElapsedColumn(), console=console, transient=True
        )
        self.task = self.bar.add_task("", total=self.booster.config.n_rounds)
        self.bar.start()

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        share = trainer.fit_loop.epoch_loop.batch_idx / trainer.num_training_batches
        self.bar.update(self.task, completed=self.printed + share * self.booster.config.block_size)

    def on_train_epoch_end(self, *_: Any, **__: Any) -> None:
        for record in self.booster.history[self.printed :]:
            shown = [key for key in _FIGURES if record[key] is not None]
            figures = [f"{key.replace('_', ' ')} {record[key]:#.3g}" for key in shown]
            line = "  ".join([f"round {record['round']}", record["status"], *figures])
            console.print(line, soft_wrap=True)
        self.printed = len(self.booster.history)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        if hasattr(self, "bar"):
            self.bar.stop()

    on_exception = on_train_end
