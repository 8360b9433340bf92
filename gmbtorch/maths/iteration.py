"""Run the steps of an iterative median on a CPU, on a GPU, or into an exported graph.

The step is the same everywhere. A CPU repeats it until each row has converged. Asking that would
stall a GPU, and a graph cannot ask at all, so those take a fixed number of steps.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.linalg import vecdot

TOLERANCE = {torch.float32: 1e-5, torch.float64: 1e-10}
_MAX_STEPS, _GPU_STEPS, _EXPORTED_STEPS = 500, 24, 10
_LAST_LEAP = 40  # Extrapolation can overshoot, so later steps are plain ones, which always descend.
_MAX_RATIO = 0.9  # Caps the convergence ratio that extrapolation assumes.

# Maps a state `[n, k]` and some constants `[n, ...]` to the next, and whether it still moves `[n]`.
Step = Callable[..., tuple[Tensor, Tensor]]


def can_branch(tensor: Tensor) -> bool:
    """Return whether Python may look at the tensor's values at no cost."""
    return tensor.is_cpu and not torch.compiler.is_exporting()


def iterate(step: Step, state: Tensor, *constants: Tensor) -> tuple[Tensor, Tensor]:
    """Return the last state `[n, k]`, and a mask `[n]` of the rows that have not converged."""
    if can_branch(state):
        return _until_converged(step, state, constants)
    if torch.compiler.is_exporting():
        return _in_few_steps(step, state, constants)
    for _ in range(_GPU_STEPS):
        state, is_moving = step(state, *constants)
    return state, is_moving


def finish_on_cpu(
    solve: Callable[[Tensor, Tensor], Tensor],
    points: Tensor,
    votes: Tensor,
    medians: Tensor,
    is_unsolved: Tensor,
) -> Tensor:
    """Return a GPU's `medians` `[n, d]`, with the few unsolved rows solved again on the CPU."""
    if not len(rows := is_unsolved.nonzero()[:, 0]):
        return medians
    both = torch.cat([points[rows].double(), votes[rows, :, None]], dim=-1).cpu()  # One transfer.
    solved = solve(both[..., :-1].to(points.dtype).contiguous(), both[..., -1])
    return medians.index_copy(0, rows, solved.to(medians.device, non_blocking=True))


def pick(values: Tensor, index: Tensor) -> Tensor:
    """Return `[n, d]`: from each row of `values` `[n, T, d]`, the entry at `index` `[n, 1]`."""
    return values.gather(1, index[..., None].expand(-1, 1, values.shape[-1]))[:, 0]


def _in_few_steps(
    step: Step, state: Tensor, constants: tuple[Tensor, ...]
) -> tuple[Tensor, Tensor]:
    """Leap after every third step. Ten such steps come closer than 24 plain ones."""
    before = state
    for count in range(1, _EXPORTED_STEPS + 1):
        earlier, before = before, state
        state, is_moving = step(state, *constants)
        if count % 3 == 0:
            change = state - before
            state = state + change * _leap(before - earlier, change)[:, None]
    return state, is_moving


def _until_converged(
    step: Step, state: Tensor, constants: tuple[Tensor, ...]
) -> tuple[Tensor, Tensor]:
    result, last_change = state.clone(), state
    rows = torch.arange(len(state), device="cpu")
    is_moving = torch.ones_like(rows, dtype=torch.bool)
    remaining = len(rows)
    for count in range(1, _MAX_STEPS + 1):
        moved, still_moves = step(state, *constants)
        if remaining < len(rows):  # A converged row stays, so that no row depends on the others.
            moved = state.lerp(moved, is_moving[:, None].to(state.dtype))
        change, state, is_moving = moved - state, moved, is_moving & still_moves
        if not (remaining := int(is_moving.count_nonzero())):
            break
        if count % 2 == 0 and count <= _LAST_LEAP:
            state = state.addcmul(change, (is_moving * _leap(last_change, change))[:, None])
        last_change = change
        if remaining <= len(rows) // 2:  # Dropping converged rows copies the rest, so do it rarely.
            result[rows] = state
            kept = is_moving.nonzero()[:, 0]
            constants = tuple(constant.index_select(0, kept) for constant in constants)
            state, last_change, rows, is_moving = (
                tensor.index_select(0, kept) for tensor in (state, last_change, rows, is_moving)
            )
    result[rows] = state
    return result, is_moving.new_zeros(len(result)).index_put_((rows,), is_moving)


def _leap(last_change: Tensor, change: Tensor) -> Tensor:
    """Return the sum `[n]` of all future steps in units of `change`, if they shrink as it did."""
    ratio = vecdot(last_change, change) / vecdot(last_change, last_change)
    ratio = ratio.nan_to_num(0).clamp(0, _MAX_RATIO)
    return ratio / (1 - ratio)
