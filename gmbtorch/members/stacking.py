"""Run like learners as one, so that a GPU launches each kernel once for all of them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from gmbtorch.members.member import Member


def can_stack(members: Sequence[Member]) -> bool:
    """Return whether the members are all of one built-in network, which is known to allow it."""
    first = members[0]
    is_network = first.spec.built_in and not first.fits_itself
    return is_network and all(member.spec is first.spec for member in members)


def stacked_outputs(learners: Sequence[nn.Module], x: Tensor, shared_input: bool) -> Tensor:
    """Return the outputs `[T, batch, ...]` of T learners. Gradients reach their own parameters.

    `x` is `[batch, ...]` if it is a `shared_input`, and else `[T, batch, ...]`. The first learner
    is borrowed for the call, so no other thread may use it meanwhile.
    """
    own = [dict(learner.named_parameters()) for learner in learners]
    parameters = {name: torch.stack([one[name] for one in own]) for name in own[0]}

    def run(parameters: dict[str, Tensor], x: Tensor) -> Tensor:
        return functional_call(learners[0], parameters, x)

    return vmap(run, (0, None if shared_input else 0), randomness="different")(parameters, x)
