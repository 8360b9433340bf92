"""SOAP, the default optimiser."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

_LONGEST_AXIS = 512  # Longer axes are not rotated, since the cost outweighs the gain.
_STEPS_PER_BASIS = 40  # The number of steps between updates of the eigenbases.
# The eigenbases are also updated at these steps, since the first gradients soon go out of date.
_EARLY_BASES = (0, 2, 5, 10, 20)


class Soap(torch.optim.Optimizer):
    """AdamW, run for each weight matrix in the eigenbasis of its gradients' covariance.

    This is SOAP (Vyas and others, 2024). With it, small networks reach a given loss in far fewer
    steps than with AdamW. Parameters that are not matrices get AdamW without the rotation.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float,
        weight_decay: float = 0.0,
        betas: tuple[float, float] = (0.9, 0.95),
    ) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "betas": betas})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            if trained := [p for p in group["params"] if p.grad is not None]:
                with torch.no_grad(), torch.autocast(trained[0].device.type, enabled=False):
                    self._update(trained, group["lr"], group["weight_decay"], *group["betas"])
        return loss

    def _update(
        self, parameters: list[Any], lr: float, decay: float, beta1: float, beta2: float
    ) -> None:
        states = [self._observe(parameter, beta2) for parameter in parameters]
        pairs = zip(parameters, states, strict=True)
        gradients = [_rotate(parameter.grad, state["bases"]) for parameter, state in pairs]
        means, squares = ([state[name] for state in states] for name in ("mean", "square"))
        torch._foreach_lerp_(means, gradients, 1 - beta1)
        torch._foreach_mul_(squares, beta2)
        torch._foreach_addcmul_(squares, gradients, gradients, 1 - beta2)
        if decay:
            torch._foreach_mul_(parameters, 1 - lr * decay)
        directions = torch._foreach_add(squares, 1e-20)
        torch._foreach_rsqrt_(directions)
        torch._foreach_mul_(directions, means)
        for parameter, state, direction in zip(parameters, states, directions, strict=True):
            # After a change of basis, the first moment can be large where the second moment is
            # near zero, so their ratio is clamped.
            change = _rotate(direction.clamp_(-1, 1), state["bases"], back=True)
            unbiased = (1 - beta2 ** state["step"]) ** 0.5 / (1 - beta1 ** state["step"])
            parameter.sub_(change, alpha=lr * unbiased)

    def _observe(self, parameter: Any, beta2: float) -> dict[str, Any]:
        """Update the parameter's step count, covariances and eigenbases, and return its state."""
        state, gradient = self.state[parameter], parameter.grad
        if not state:
            sizes = enumerate(gradient.shape if gradient.ndim == 2 else ())
            covariances = {a: gradient.new_zeros(n, n) for a, n in sizes if 1 < n <= _LONGEST_AXIS}
            state.update(mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
            state.update(step=0, covariances=covariances, bases={})
        step, covariances = state["step"], state["covariances"]
        if step % 2 == 0:
            for axis, covariance in covariances.items():
                rows = gradient.movedim(axis, 0)
                covariance.addmm_(rows, rows.T, beta=beta2)
        if covariances and (step % _STEPS_PER_BASIS == 0 or step in _EARLY_BASES):
            mean = _rotate(state["mean"], state["bases"], back=True)
            state["bases"] = {axis: _eigenvectors(matrix) for axis, matrix in covariances.items()}
            state["mean"] = _rotate(mean, state["bases"])
        state["step"] += 1
        return state


def _rotate(matrix: Tensor, bases: dict[int, Tensor], back: bool = False) -> Tensor:
    """Rotate `matrix` into the `bases` of its axes, or out of them if `back` is true."""
    for axis, basis in bases.items():
        basis = basis.T if back else basis
        matrix = basis.T @ matrix if axis == 0 else matrix @ basis
    return matrix


def _eigenvectors(covariance: Tensor) -> Tensor:
    # `eigh` raises on very small entries, and on the NaNs that a diverging learner produces.
    scaled = (covariance.double() / covariance.trace()).nan_to_num(0, 0, 0)
    scaled.diagonal().add_(1e-10)
    return torch.linalg.eigh(scaled).eigenvectors.to(covariance.dtype)
