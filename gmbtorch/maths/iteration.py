"""Run the steps of an iterative median on a CPU, on a GPU, or into an exported graph.

The step is the same everywhere. A CPU repeats it until each row has converged. Asking that would
stall a GPU, which takes a fixed number of steps. A graph has a loop of its own.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.linalg import vecdot

_TOLERANCES = {torch.float32: 1e-5, torch.float64: 1e-10}
_EXPORTED_TOLERANCE = 1e-3  # The steps are much of the time that a graph takes for one row.
_MAX_STEPS, _GPU_STEPS, _MAX_EXPORTED_LEAPS = 500, 24, 20
_LAST_LEAP = 40  # Extrapolation can overshoot, so later steps are plain ones, which always descend.
_MAX_RATIO = 0.9  # Caps the convergence ratio that extrapolation assumes.

# Maps a state `[n, k]` and some constants `[n, ...]` to the next, and whether it still moves `[n]`.
Step = Callable[..., tuple[Tensor, Tensor]]


def can_branch(tensor: Tensor) -> bool:
    """Return whether Python may look at the tensor's values at no cost."""
    return tensor.is_cpu and not torch.compiler.is_exporting()


def tolerance_for(dtype: torch.dtype) -> float:
    """Return the size of subgradient at which a row has converged."""
    return _EXPORTED_TOLERANCE if torch.compiler.is_exporting() else _TOLERANCES[dtype]


def iterate(step: Step, state: Tensor, *constants: Tensor) -> tuple[Tensor, Tensor]:
    """Return the last state `[n, k]`, and a mask `[n]` of the rows that have not converged."""
    if can_branch(state):
        return _until_converged(step, state, constants)
    if torch.compiler.is_exporting():
        return _in_exported_loop(step, state, constants)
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


def _in_exported_loop(
    step: Step, state: Tensor, constants: tuple[Tensor, ...]
) -> tuple[Tensor, Tensor]:
    """Repeat two steps, a leap and a third step. A converged row stays, as on a CPU."""

    def goes_on(count: Tensor, state: Tensor, is_moving: Tensor) -> Tensor:
        return (count < _MAX_EXPORTED_LEAPS) & is_moving.any()

    def advance(count: Tensor, state: Tensor, is_moving: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        first, _ = step(state, *constants)
        second, _ = step(first, *constants)
        change = second - first
        leapt = second + change * _leap(first - state, change)[:, None]
        third, still_moves = step(leapt, *constants)
        return count + 1, third.where(is_moving[:, None], state), is_moving & still_moves

    count, is_moving = state.new_zeros((), dtype=torch.long), torch.ones_like(state[:, 0]).bool()
    _, state, is_moving = torch.while_loop(goes_on, advance, (count, state, is_moving))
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
