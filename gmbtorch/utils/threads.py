"""Share work among the cores so that a busy machine costs only its share.

Torch splits each operation among its threads, which spin while they wait for one another. If
another process takes a core, every operation waits for it, and a fit becomes many times slower.
Here each thread gets whole tasks, runs them with one torch thread, and sleeps when it has none.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Team(threading.local):
    """The threads that work for the present one, while it is within `task_threads`."""

    pool: ThreadPoolExecutor | None = None
    size = 1


_TEAM = _Team()


def has_task_threads() -> bool:
    """Return whether the present thread has a pool, by being within `task_threads`."""
    return _TEAM.pool is not None


def count_threads() -> int:
    """Return how many threads the user allows: torch's setting, outside `task_threads`."""
    return _TEAM.size if _TEAM.pool else torch.get_num_threads()


@contextmanager
def task_threads() -> Iterator[None]:
    """Turn the user's torch threads into a pool for `map_in_threads`, and restore them on exit."""
    if _TEAM.pool or (size := torch.get_num_threads()) == 1:
        yield
        return
    torch.set_num_threads(1)
    try:
        with ThreadPoolExecutor(size, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            _TEAM.pool, _TEAM.size = pool, size
            yield
    finally:
        _TEAM.pool = None
        torch.set_num_threads(size)


def map_in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `function` of each item, in order, with the caller's gradient mode in every thread."""
    items = list(items)
    has_gradients, is_inference = torch.is_grad_enabled(), torch.is_inference_mode_enabled()

    def run(item: Item) -> Result:
        with torch.inference_mode(is_inference), torch.set_grad_enabled(has_gradients):
            return function(item)

    if len(items) < 2:
        return [function(item) for item in items]
    with task_threads():
        return list(_TEAM.pool.map(run, items) if _TEAM.pool else map(function, items))


def map_on(
    device: torch.device, function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Map in threads on a CPU. A GPU is parallel by itself, so it takes the items in turn."""
    return map_in_threads(function, items) if device.type == "cpu" else list(map(function, items))


def advance_in_threads(tasks: Iterable[Iterator[bool]]) -> None:
    """Run tasks that yield True at each pause. The threads take turns at them, so none is idle."""
    waiting, should_stop = deque(tasks), threading.Event()

    def work(_: int) -> None:
        try:
            while not should_stop.is_set() and (task := _take_first(waiting)):
                if next(task, False):
                    waiting.append(task)
        except BaseException:
            should_stop.set()
            raise

    with task_threads():
        try:
            map_in_threads(work, range(min(count_threads(), len(waiting))))
        finally:  # After Ctrl-C too, which only this thread receives.
            should_stop.set()


def _take_first(waiting: deque[Item]) -> Item | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None
