"""Decide which of a learner's parameters get weight decay."""

from torch import nn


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
