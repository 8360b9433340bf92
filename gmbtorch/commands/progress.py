"""A progress bar that counts rounds."""

from typing import Any

from lightning import Callback, Trainer
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from gmbtorch.commands.console import console
from gmbtorch.training.callback import GeoMedBoost


class RoundProgress(Callback):
    """Advances within each round, and prints a line at its end."""

    def on_train_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        self.booster = next(c for c in callbacks if isinstance(c, GeoMedBoost))
        if self.booster.history:
            console.print(f"Resuming after round {len(self.booster.history)}.")
        label = TextColumn("{task.completed:.1f} of {task.total} rounds")
        self.bar = Progress(
            label, BarColumn(), TimeElapsedColumn(), console=console, transient=True
        )
        self.task = self.bar.add_task("", total=int(self.booster.n_rounds))
        self.bar.start()

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        share = trainer.fit_loop.epoch_loop.batch_idx / trainer.num_training_batches
        self.bar.update(self.task, completed=len(self.booster.history) + share)

    def on_train_epoch_end(self, *_: Any, **__: Any) -> None:
        record = self.booster.history[-1]
        shown = ("epsilon", "miss_rate", "step", "validation_score")
        figures = [
            f"{key.replace('_', ' ')} {record[key]:#.3g}"
            for key in shown
            if record[key] is not None
        ]
        console.print(
            f"round {record['round']}", record["status"], *figures, sep="  ", soft_wrap=True
        )

    def on_train_end(self, *_: Any, **__: Any) -> None:
        if hasattr(self, "bar"):
            self.bar.stop()

    on_exception = on_train_end
