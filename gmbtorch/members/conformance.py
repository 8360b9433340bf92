"""Check that a learner keeps the rules, before any time is spent training it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gmbtorch.learners import LearnerFactory
from gmbtorch.members.member import Member
from gmbtorch.members.spec import LearnerSpec


def check_learner(
    learner: LearnerFactory,
    input_shape: Sequence[int] = (5,),
    out_features: int = 12,
    **arguments: Any,
) -> None:
    """Raise an error that names the first rule that a custom learner breaks.

    Args:
        learner: The module class, or a function that makes the module.
        input_shape: The shape of one input: `[features]` for a table, `[context + horizon,
            channels]` for series, or that of your own dataset's `x`.
        out_features: The number of outputs to ask for.
        **arguments: Further arguments for the learner.

    Examples:
        >>> check_learner(torch.nn.Linear)
    """
    with torch.random.fork_rng(devices=[]):
        x = torch.randn(6, *input_shape, device="cpu")
        spec = LearnerSpec.of(learner, **arguments).sized(x, out_features)
        member = checked_member(spec, x)
        if not (member.fits_itself or member.gives_cdf):
            _train_one_step(member, x)
    together, alone = member.probe(x), torch.cat([member.probe(row[None]) for row in x])
    if not together.isfinite().all():
        raise ValueError(f"learner {spec.name} gives outputs that are not finite")
    if not torch.allclose(alone, together, rtol=1e-3, atol=1e-4):
        raise ValueError(
            f"learner {spec.name} gives a row another output alone than in a batch: in eval "
            "mode it must not mix rows. A recurrent layer needs batch_first"
        )


def checked_member(spec: LearnerSpec, example: Tensor) -> Member:
    """Build a member, and raise unless it could be saved and loaded. Every fit runs this check."""
    member = Member.create(spec, example)
    output = member.probe(example)
    restored = Member(spec, spec.restore(member.state_dict())).probe(example)
    if not torch.allclose(output, restored, atol=1e-6, equal_nan=True):
        raise ValueError(
            f"learner {spec.name} gives other outputs once restored from its state_dict: "
            "register its random tensors as buffers, and make it deterministic in eval mode"
        )
    if member.gives_cdf and not torch.allclose(output, output.cummax(1)[0].clamp(0, 1), atol=1e-5):
        raise ValueError(f"predict_cdf of {spec.name} must rise with the values, within [0, 1]")
    return member


def _train_one_step(member: Member, x: Tensor) -> None:
    """Move the weights, so that a layer that starts at zero cannot hide a fault."""
    output = member.learner(x)
    if not output.requires_grad:
        raise ValueError(f"no gradient reaches the parameters of learner {member.spec.name}")
    output.backward(torch.randn_like(output))
    torch.optim.Adam(member.parameters(), lr=0.01).step()
