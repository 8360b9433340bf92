"""Atomic file writes: a file is written completely or not at all."""

import glob
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, and move its contents to `path` if the block succeeds.

    Symbolic links are followed, and an existing file keeps its permissions. If `path` is a pipe or
    a device, the contents are copied into it instead.
    """
    if is_stream(path):
        with tempfile.TemporaryDirectory() as folder:
            yield (scratch := Path(folder, path.name))
            with scratch.open("rb") as contents, path.open("ab") as stream:
                shutil.copyfileobj(contents, stream)
        return
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    # The temporary file goes in the same folder, since a move between file systems is not atomic.
    scratch = target.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        if target.exists():  # The target may be private, so keep the new contents private too.
            scratch.touch(mode=0o600)
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def is_stream(path: Path) -> bool:
    """Return whether `path` names an open file descriptor, or a non-regular file such as a pipe."""
    is_open_file = path.as_posix().startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return is_open_file or (path.exists() and not path.is_file())


def remove_scratch(path: Path) -> None:
    """Delete the temporary files that a killed process left while in `atomic_write(path)`."""
    for scratch in path.parent.glob(f".{'[0-9a-f]' * 8}.{glob.escape(path.name)}"):
        scratch.unlink(missing_ok=True)
