"""Read and adjust the environment variables that control how training processes are launched."""

import os
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

_RANKS = "RANK", "LOCAL_RANK", "NODE_RANK"
_PARENT = "GMBTORCH_PARENT_PID"  # Workers inherit this variable from the process that starts them.
_WATCH_SECONDS = 0.5


def is_first_process(is_distributed: bool) -> bool:
    """Return whether this process is rank zero, which prints and writes files.

    A process that trains alone always counts as rank zero, whatever its environment says.
    """
    names = (*_RANKS, "SLURM_PROCID") if _is_one_of_srun_tasks() else _RANKS
    return not is_distributed or all(os.environ.get(name, "0") == "0" for name in names)


@contextmanager
def launch_environment(is_distributed: bool, num_nodes: int) -> Iterator[None]:
    """Temporarily hide the environment variables that would mislead Lightning about this fit.

    Lightning treats any SLURM job as a cluster whose processes are already running. It would then
    start no workers, resume from a checkpoint in the working folder, and requeue the job on a
    signal. In a distributed fit, this context also makes a worker exit if its parent process dies.
    """
    # Lightning reseeds every random generator if PL_GLOBAL_SEED is set.
    changes: dict[str, str | None] = {"PL_GLOBAL_SEED": None}
    if not (is_distributed and _is_one_of_srun_tasks()):
        changes["SLURM_NTASKS"] = None
        is_launched = {"NODE_RANK", "GROUP_RANK"} & os.environ.keys()
        if num_nodes > 1 and "SLURM_NTASKS" in os.environ and not is_launched:
            raise ValueError(f"num_nodes={num_nodes} under SLURM needs srun, to start every task")
    if not is_distributed:
        with _variables(changes | {"WORLD_SIZE": None}):
            yield
        return
    parent = os.environ.get(_PARENT)
    with _ending_with(parent), _variables(changes | {_PARENT: str(os.getpid())}):
        yield


def _is_one_of_srun_tasks() -> bool:
    # SLURM_NTASKS is also set in a batch script, but only srun sets SLURM_STEP_NUM_TASKS.
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1


@contextmanager
def _variables(changes: Mapping[str, str | None]) -> Iterator[None]:
    """Set environment variables, and restore them on exit. A value of None unsets a variable."""

    def assign(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in changes}
    assign(changes)
    try:
        yield
    finally:
        assign(before)


@contextmanager
def _ending_with(parent: str | None) -> Iterator[None]:
    """Terminate this process if its `parent` dies, since it would otherwise wait for it in vain."""
    finished = threading.Event()

    def watch() -> None:
        while not finished.wait(_WATCH_SECONDS):
            if str(os.getppid()) != parent:
                os.kill(os.getpid(), signal.SIGTERM)

    if parent not in (None, str(os.getpid())) and os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
