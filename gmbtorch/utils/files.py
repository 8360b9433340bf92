"""Write a file whole, or not at all."""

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
    """A scratch file to write, whose contents then become those of `path`.

    A link is followed, a pipe is written to, and a file keeps its permissions.
    """
    if is_stream(path):
        with tempfile.TemporaryDirectory() as folder:
            yield (scratch := Path(folder, path.name))
            with scratch.open("rb") as contents, path.open("ab") as stream:
                shutil.copyfileobj(contents, stream)
        return
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    # A sibling, since a move between file systems is not atomic.
    scratch = target.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        if target.exists():  # It may be private.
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
    """Whether it is a pipe or a device, or names one of the process's open files."""
    is_open_file = path.as_posix().startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return is_open_file or (path.exists() and not path.is_file())


def remove_scratch(path: Path) -> None:
    """Delete what `atomic_write` left of `path` in a process that was killed."""
    for scratch in path.parent.glob(f".{'[0-9a-f]' * 8}.{glob.escape(path.name)}"):
        scratch.unlink(missing_ok=True)
