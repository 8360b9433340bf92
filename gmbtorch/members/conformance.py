"""Check a custom learner before training with it."""

from collections.abc import Sequence
from typing import Any

import torch

from gmbtorch.learners import LearnerFactory
from gmbtorch.members.spec import LearnerSpec, evaluating, fits_itself


def check_learner(
    learner: LearnerFactory,
    input_shape: Sequence[int] = (5,),
    out_features: int = 12,
    **arguments: Any,
) -> None:
    """Raise an error that names the first rule that the learner breaks.

    Args:
        input_shape: Of one input: `[features]` for a table, `[context + horizon, channels]` for
            series, or that of your own dataset's `x`.
        arguments: Further arguments for the learner.

    >>> check_learner(torch.nn.Linear)
    """
    with torch.random.fork_rng(devices=[]):
        x = torch.randn(6, *input_shape, device="cpu")
        blueprint = LearnerSpec.of(learner, **arguments).sized(x, out_features)
        blueprint.check(x)
        module = blueprint.build(x)
        if not fits_itself(module):
            _train_a_little(module, x, blueprint.name)
    with evaluating(module):
        together, alone = module(x), torch.cat([module(row[None]) for row in x])
    if not together.isfinite().all():
        raise ValueError(f"learner {blueprint.name} gives outputs that are not finite")
    if alone.shape != together.shape or not torch.allclose(alone, together, rtol=1e-3, atol=1e-4):
        raise ValueError(
            f"learner {blueprint.name} gives a row another output alone than in a batch: in eval "
            "mode it must not mix rows or drop the batch axis. A recurrent layer needs batch_first"
        )


def _train_a_little(module: torch.nn.Module, x: torch.Tensor, name: str) -> None:
    """So that layers which start at zero hide nothing."""
    output = module(x)
    if not output.requires_grad:
        raise ValueError(f"no gradient reaches the parameters of learner {name}")
    output.backward(torch.randn_like(output))
    torch.optim.Adam(module.parameters(), lr=0.01).step()
