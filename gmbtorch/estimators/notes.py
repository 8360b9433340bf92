"""Keep what pilots and a rehearsal have found, so that a resumed fit does not run them again."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from gmbtorch.boosting.fingerprints import code_fingerprint
from gmbtorch.estimators.config import FitConfig, as_json_values
from gmbtorch.estimators.task import FitContext, Task
from gmbtorch.utils.files import atomic_write, remove_scratch
from gmbtorch.utils.serialisation import digest


def fit_fingerprint(config: FitConfig, task: Task, context: FitContext) -> str:
    """Hash everything that decides a fit's result, so that runs are never mixed."""
    example = task.train.example
    learners = [spec.sized(example, task.target.out_features) for spec in config.learners]
    code = code_fingerprint(learners, example, config.surrogate)
    settings = [task.fingerprint, as_json_values(config), context.hardware, code]
    if previous := context.previous:
        weights = (tensor.cpu() for tensor in previous.ensemble.members.state_dict().values())
        settings.append(digest(previous.discarded_rounds, weights))
    return digest(settings)


class Notes:
    """The results of one fit's trial runs. With a checkpoint folder, each also has a file there.

    Several processes keep no files, since all must agree on which trials to run.
    """

    def __init__(self, task: Task, context: FitContext) -> None:
        self.task, self.context = task, context
        self.folder = context.checkpoint_folder if context.hardware["strategy"] == "auto" else None
        self._files: set[Path] = set()

    def read(self, config: FitConfig) -> Any:
        """Return the result of the trial with this config, or None if it has not run."""
        file = self._file(config)
        return torch.load(file, weights_only=True) if file and file.exists() else None

    def write(self, config: FitConfig, result: Any) -> None:
        """Keep a trial's result, which is made of tensors on the CPU and plain values."""
        if file := self._file(config):
            with atomic_write(file) as scratch:
                torch.save(result, scratch)

    def recall(self, config: FitConfig, run: Callable[[], Any]) -> Any:
        """Return a trial's result, running it only if there is no note of it."""
        if (result := self.read(config)) is None:
            self.write(config, result := run())
        return result

    def discard(self) -> None:
        """Delete the files, once the fit has finished."""
        for file in self._files:
            file.unlink(missing_ok=True)
            remove_scratch(file)

    def _file(self, config: FitConfig) -> Path | None:
        if self.folder is None:
            return None
        file = self.folder / f".trial-{fit_fingerprint(config, self.task, self.context)}.pt"
        self._files.add(file)
        return file
