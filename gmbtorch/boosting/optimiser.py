"""The default optimiser of a member: its schedule, and which parameters get weight decay."""

from typing import Any

from torch import nn
from torch.optim.lr_scheduler import LambdaLR

from gmbtorch.boosting.soap import Soap


def default_optimiser(
    learner: nn.Module, rate: float, decay: float, steps: int, stack: bool = False
) -> tuple[Soap, LambdaLR]:
    """Return SOAP, and a schedule that ramps its rate up and then lowers it to zero in `steps`."""
    decayed, others = split_by_decay(learner)
    groups: list[dict[str, Any]] = [{"params": decayed}, {"params": others, "weight_decay": 0}]
    optimiser = Soap(groups, rate, decay, stack=stack)
    ramp = max(1, steps // 20)

    def factor(step: int) -> float:
        return min((step + 1) / ramp, (steps - step) / (steps - ramp + 1))

    return optimiser, LambdaLR(optimiser, factor)


def split_by_decay(learner: nn.Module) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
    """Return the parameters that get weight decay, and those that do not.

    Weight matrices decay, while normalisation gains and biases do not. A layer can override this
    rule by listing the names of its parameters that should decay in `decayed_parameters`.
    """
    decayed: list[nn.Parameter] = []
    others: list[nn.Parameter] = []
    for path, parameter in learner.named_parameters():
        owner, _, name = path.rpartition(".")
        layer = learner.get_submodule(owner)
        if hasattr(layer, "decayed_parameters"):
            decays = name in layer.decayed_parameters  # type: ignore[operator]
        else:
            # A normalisation layer's gain can have several axes, and so look like a matrix.
            is_gain = isinstance(layer, nn.LayerNorm | nn.RMSNorm)
            decays = parameter.ndim >= 2 and "bias" not in name and not is_gain
        (decayed if decays else others).append(parameter)
    return decayed, others
