"""Manage the output folder of a training run, so that a run never overwrites a user's files."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from gmbtorch.model.storage import MODEL_FILE
from gmbtorch.utils.files import atomic_write, remove_scratch

# Each file that a run writes maps to a regex that matches near the start of the file. The regex
# distinguishes a run's file from a user's file of the same name.
# The files are published in this order. The model comes last, so it marks a finished run.
_SIGNATURES = {
    "config.yaml": rb"(?ms)^overwrite: false\s.*^more_rounds: 0\s",
    "history.csv": rb"\Around,status,step,epsilon,",
    "scores.csv": rb"\Ascore,model,(unconditional|seasonal naive)\s",
    "report.html": rb"<title>gmbtorch report: ",
    MODEL_FILE: rb'"__metadata__":\{"gmbtorch"',
}
_SIGNATURE_BYTES = 2**20


class RunFolder:
    """Guard the folder that a training run writes to.

    Only one run can write to the folder at a time. A run replaces only files that an earlier run
    wrote, and replaces a finished run only if `overwrite` is set.

    Args:
        path: The folder, which need not exist yet.
        inputs: The files that the run reads, and so must never overwrite.
        overwrite: Whether to replace a finished run.
    """

    def __init__(self, path: Path, inputs: Sequence[Path], overwrite: bool) -> None:
        self.path, self.inputs, self.overwrite = path, inputs, overwrite
        self._staging = path / ".gmbtorch-staging"

    def check(self) -> None:
        """Raise if finishing a run in this folder would replace a file that must be kept."""
        if self.path.exists() and not self.path.is_dir():
            raise NotADirectoryError(f"{self.path} is a file, but --out must be a folder")
        present = [self.path / name for name in _SIGNATURES if (self.path / name).exists()]
        for file in present:
            refuse_input(file, self.inputs)
            if not _is_run_output(file):
                raise FileExistsError(
                    f"{file} was not written by a training run, and would be replaced: move it, "
                    "or pass another --out"
                )
        was_publishing = (self._staging / MODEL_FILE).exists()
        is_finished = (self.path / MODEL_FILE).exists()
        if present and not self.overwrite and (is_finished or not was_publishing):
            raise FileExistsError(
                f"{self.path} already holds {present[-1].name}: pass --overwrite or another --out"
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder against other runs, or raise if another run holds the lock.

        The operating system releases the lock if this process is killed.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        lock_file = self.path / ".gmbtorch-lock"
        try:
            lock = FileLock(lock_file).acquire(blocking=False)
        except Timeout:
            raise FileExistsError(
                f"another run is training in {self.path}: wait for it, or pass another --out"
            ) from None
        with lock:
            try:
                self.check()  # A run may have finished here since the first check.
                yield
            finally:
                with suppress(OSError):  # Windows cannot delete an open file.
                    lock_file.unlink()

    @contextmanager
    def publishing(self) -> Iterator[Path]:
        """Yield a staging folder for the run's files, and copy them into place on exit.

        The files of an earlier run are replaced only after all the new files have been written.
        """
        self._staging.mkdir(exist_ok=True, mode=0o700)
        for name in _SIGNATURES.keys() - {MODEL_FILE}:
            (self._staging / name).unlink(missing_ok=True)
        yield self._staging
        self.check()  # A user may have saved a file here during training.
        for name in _SIGNATURES:
            remove_scratch(self.path / name)
            if (self._staging / name).exists():
                with atomic_write(self.path / name) as scratch:
                    shutil.copyfile(self._staging / name, scratch)
            else:
                (self.path / name).unlink(missing_ok=True)
        shutil.rmtree(self._staging)


def refuse_input(output: Path, inputs: Sequence[Path]) -> None:
    """Raise if `output` is one of the `inputs`, under any name or link."""
    if output.is_file() and any(file.is_file() and output.samefile(file) for file in inputs):
        raise FileExistsError(f"{output} would overwrite an input: write to another place")


def _is_run_output(file: Path) -> bool:
    """Return whether the file's contents show that a training run wrote it."""
    if not file.is_file():
        return False
    with file.open("rb") as contents:
        return bool(re.search(_SIGNATURES[file.name], contents.read(_SIGNATURE_BYTES)))
