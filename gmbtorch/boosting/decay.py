"""Which of a learner's parameters get weight decay."""

from torch import nn


def split_by_decay(learner: nn.Module) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
    """The matrices, which decay, and the gains and biases, which do not.

    A layer can choose for itself, by naming its own parameters that decay in `decayed_parameters`.
    """
    decayed: list[nn.Parameter] = []
    others: list[nn.Parameter] = []
    for path, parameter in learner.named_parameters():
        owner, _, name = path.rpartition(".")
        layer = learner.get_submodule(owner)
        if hasattr(layer, "decayed_parameters"):
            decays = name in layer.decayed_parameters  # type: ignore[operator]
        else:
            is_gain = isinstance(layer, nn.LayerNorm | nn.RMSNorm)  # These may have several axes.
            decays = parameter.ndim >= 2 and "bias" not in name and not is_gain
        (decayed if decays else others).append(parameter)
    return decayed, others
