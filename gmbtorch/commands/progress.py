"""A progress bar that counts rounds."""

from collections.abc import Iterable
from typing import Any

from lightning import Trainer
from rich.console import RenderableType
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from gmbtorch.commands.console import console
from gmbtorch.training.callback import GeoMedBoost, RoundWatcher

_FIGURES = "epsilon", "miss_rate", "step", "validation_score"


class _RoundBar(Progress):
    """Reads the progress whenever it is drawn, since members in threads announce no steps."""

    def __init__(self, boost: GeoMedBoost) -> None:
        self.boost = boost
        label = TextColumn("{task.completed:.1f} of {task.total} rounds")
        super().__init__(label, BarColumn(), TimeElapsedColumn(), console=console, transient=True)
        self.add_task("", total=boost.booster.config.n_rounds)

    def get_renderables(self) -> Iterable[RenderableType]:
        for task in self.task_ids:
            self.update(task, completed=self.boost.progress)
        return super().get_renderables()


class RoundProgress(RoundWatcher):
    """Advances within each round, and prints a line at its end."""

    def on_train_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        boost = next(callback for callback in callbacks if isinstance(callback, GeoMedBoost))
        self.booster = boost.booster
        self.printed = len(self.booster.history)
        if self.printed:
            console.print(f"Resuming after round {self.printed}.")
        self.bar = _RoundBar(boost)
        self.bar.start()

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
