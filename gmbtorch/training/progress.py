"""The progress bar of a fit, for a terminal or a notebook."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.utilities import rank_zero_only
from rich.console import Console
from tqdm import tqdm

from gmbtorch.training.callback import GeoMedBoost, RoundWatcher

_QUIET_SECONDS, _SECONDS_PER_FRAME = 2.0, 0.2
_LAYOUT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"


@contextmanager
def progress_bar(verbose: bool, callbacks: Sequence[Callback]) -> Iterator[list[Callback]]:
    """Show a bar while the fit runs, if someone is watching. Yield the callbacks for its rounds.

    There is none for a short fit, or if the `callbacks` already have one of Lightning's.
    """
    has_own_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if not (verbose and _is_interactive()) or has_own_bar or rank_zero_only.rank:  # type: ignore[attr-defined]
        yield list(callbacks)
        return
    bar = _FitBar()
    drawing = threading.Thread(target=bar.draw, daemon=True)
    drawing.start()
    try:
        yield [*callbacks, bar]
    finally:
        bar.is_done.set()
        drawing.join()


def find_boost(trainer: Trainer) -> GeoMedBoost:
    """Return the trainer's callback that runs the rounds."""
    return next(c for c in trainer.callbacks if isinstance(c, GeoMedBoost))  # type: ignore[attr-defined]


def _is_interactive() -> bool:

    return Console().is_jupyter or (sys.stderr is not None and sys.stderr.isatty())


class _FitBar(RoundWatcher):
    """Reads the rounds' progress at intervals, since members in threads announce no steps."""

    def __init__(self) -> None:
        self.boost: GeoMedBoost | None = None
        self.is_done = threading.Event()

    def on_train_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self.boost = find_boost(trainer)

    def draw(self) -> None:
        """Keep the bar up to date until the fit is done, and then erase it."""
        if self.is_done.wait(_QUIET_SECONDS):
            return
        with tqdm(desc="Tuning", total=1, leave=False, bar_format=_LAYOUT) as bar:
            while not self.is_done.wait(_SECONDS_PER_FRAME):
                if boost := self.boost:
                    n_rounds = boost.booster.config.n_rounds
                    bar.desc = "Calibrating" if boost.stop_reason else f"Training {n_rounds} rounds"
                    bar.n = min(1, boost.progress / n_rounds)
                bar.refresh()
