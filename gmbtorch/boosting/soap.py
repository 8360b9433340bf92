"""SOAP, the default optimiser."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

_LONGEST_AXIS = 512  # Longer axes are not rotated, since the cost outweighs the gain.
_STEPS_PER_BASIS = 20  # The number of steps between updates of the eigenbases.
# The eigenbases are also updated at these steps, since the first gradients soon go out of date.
_EARLY_BASES = (2, 4, 6, 10)
_FIRST_ITERATIONS = 3


class Soap(torch.optim.Optimizer):
    """AdamW, run for each weight matrix in the eigenbasis of its gradients' covariance.

    This is SOAP (Vyas and others, 2024). With it, small networks reach a given loss in far fewer
    steps than with AdamW. Parameters that are not matrices get AdamW without the rotation.

    Args:
        stack: Whether matrices of one shape share each operation, which saves a GPU many kernels.
            They must then all have gradients in every step.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float,
        weight_decay: float = 0.0,
        betas: tuple[float, float] = (0.9, 0.95),
        stack: bool = False,
    ) -> None:
        settings = {"lr": lr, "weight_decay": weight_decay, "betas": betas, "stack": stack}
        super().__init__(params, settings)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            if trained := [p for p in group["params"] if p.grad is not None]:
                with torch.no_grad(), torch.autocast(trained[0].device.type, enabled=False):
                    stacks = _by_shape(trained) if group["stack"] else [[p] for p in trained]
                    self._update(stacks, group["lr"], group["weight_decay"], *group["betas"])
        return loss

    def _update(
        self, stacks: list[list[Any]], lr: float, decay: float, beta1: float, beta2: float
    ) -> None:
        """Take a step. The parameters in one of the `stacks` keep their state under the first."""
        states, gradients = [self.state[stack[0]] for stack in stacks], []
        for stack, state in zip(stacks, states, strict=True):
            gradient = torch.stack([p.grad for p in stack]) if len(stack) > 1 else stack[0].grad
            _observe(state, gradient, stack[0].ndim == 2, beta2)
            gradients.append(_rotate(gradient, state["bases"]))
        means, squares = ([state[name] for state in states] for name in ("mean", "square"))
        torch._foreach_lerp_(means, gradients, 1 - beta1)
        torch._foreach_mul_(squares, beta2)
        torch._foreach_addcmul_(squares, gradients, gradients, 1 - beta2)
        directions = torch._foreach_add(squares, 1e-20)
        torch._foreach_rsqrt_(directions)
        torch._foreach_mul_(directions, means)
        # After a change of basis, the first moment can be large where the second is near zero.
        torch._foreach_clamp_min_(directions, -1)
        torch._foreach_clamp_max_(directions, 1)
        unbiased = [(1 - beta2 ** s["step"]) ** 0.5 / (1 - beta1 ** s["step"]) for s in states]
        torch._foreach_mul_(directions, unbiased)

        parameters = [parameter for stack in stacks for parameter in stack]
        changes: list[Tensor] = []
        for stack, state, direction in zip(stacks, states, directions, strict=True):
            change = _rotate(direction, state["bases"], back=True)
            changes += change.unbind() if len(stack) > 1 else [change]
        if decay:
            torch._foreach_mul_(parameters, 1 - lr * decay)
        torch._foreach_add_(parameters, changes, alpha=-lr)


def _by_shape(parameters: list[Tensor]) -> list[list[Tensor]]:
    stacks: dict[torch.Size, list[Tensor]] = {}
    for parameter in parameters:
        stacks.setdefault(parameter.shape, []).append(parameter)
    return list(stacks.values())


def _observe(state: dict[str, Any], gradient: Tensor, is_matrix: bool, beta2: float) -> None:
    """Update the step count, and the covariances and eigenbases of a matrix or a stack of them."""
    if not state:
        state.update(mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
        axes = [a for a in (-2, -1) if is_matrix and 1 < gradient.shape[a] <= _LONGEST_AXIS]
        state.update(step=0, covariances=dict.fromkeys(axes), bases={})
    step, covariances, bases = state["step"], state["covariances"], state["bases"]
    state["step"] += 1
    if step % 2 or not covariances:
        return
    for axis, before in covariances.items():
        product = gradient @ gradient.mT if axis == -2 else gradient.mT @ gradient
        covariances[axis] = product if before is None else product.add_(before, alpha=beta2)
    if step % _STEPS_PER_BASIS == 0 or step in _EARLY_BASES:
        mean = _rotate(state["mean"], bases, back=True)
        for axis, covariance in covariances.items():
            bases[axis] = _next_basis(covariance, bases[axis]) if step else _first_basis(covariance)
        state["mean"] = _rotate(mean, bases)


def _rotate(matrix: Tensor, bases: dict[int, Tensor], back: bool = False) -> Tensor:
    """Rotate `matrix` into the `bases` of its axes, or out of them if `back` is true."""
    for axis, basis in bases.items():
        if axis == -2:
            matrix = (basis if back else basis.mT) @ matrix
        else:
            matrix = matrix @ (basis.mT if back else basis)
    return matrix


def _first_basis(covariance: Tensor) -> Tensor:
    """Return the eigenvectors, the largest first."""
    if not covariance.is_cpu:  # `eigh` would wait for the GPU, so these are only approximate.
        basis = torch.linalg.qr(covariance).Q
        for _ in range(_FIRST_ITERATIONS):
            basis = _next_basis(covariance, basis)
        return basis
    # `eigh` raises on very small entries, and on the NaNs that a diverging learner produces.
    scaled = (covariance.double() / covariance.amax((-2, -1), keepdim=True)).nan_to_num(0, 0, 0)
    scaled.diagonal(dim1=-2, dim2=-1).add_(1e-10)
    return torch.linalg.eigh(scaled).eigenvectors.flip(-1).to(covariance.dtype)


def _next_basis(covariance: Tensor, basis: Tensor) -> Tensor:
    """Follow the eigenvectors by a step of orthogonal iteration, at a third of `eigh`'s cost."""
    return torch.linalg.qr(covariance @ basis).Q
