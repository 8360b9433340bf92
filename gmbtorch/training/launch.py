"""How a fit's processes are started, as the environment's variables tell it."""

import os
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

_RANKS = "RANK", "LOCAL_RANK", "NODE_RANK"
_PARENT = "GMBTORCH_PARENT_PID"
_WATCH_SECONDS = 0.5


def is_first_process(is_distributed: bool) -> bool:
    """Whether this process prints and writes. One that trains alone does, whatever started it."""
    names = (*_RANKS, "SLURM_PROCID") if _is_one_of_srun_tasks() else _RANKS
    return not is_distributed or all(os.environ.get(name, "0") == "0" for name in names)


@contextmanager
def launch_environment(is_distributed: bool, num_nodes: int) -> Iterator[None]:
    """Show Lightning only the variables that are about this fit.

    It takes any SLURM job for a cluster whose processes are already running: it would start none,
    resume from the working folder, and requeue the job on a signal.
    """
    changes: dict[str, str | None] = {"PL_GLOBAL_SEED": None}  # Or it reseeds every generator.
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
    # A batch script has SLURM_NTASKS too, but only a step of srun has this one.
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1


@contextmanager
def _variables(changes: Mapping[str, str | None]) -> Iterator[None]:
    """Set these environment variables for a while. None removes one."""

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
    """End this process if the `parent` that started it dies. It would wait for it in vain."""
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
