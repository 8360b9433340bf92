"""Short hashes of what decides a fit's result, so that no fit resumes another's checkpoint."""

import re

import torch
from torch import Tensor

from gmbtorch.maths.surrogates import Surrogate
from gmbtorch.members.spec import LearnerSpec, fits_itself
from gmbtorch.utils.serialisation import digest


def code_fingerprint(blueprint: LearnerSpec, example: Tensor, surrogate: str | Surrogate) -> str:
    """A hash of what the learner and the surrogate do, on inputs shaped like `example`.

    Their names are not enough: a class can be edited, and an argument can be a class or a closure.
    """
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        x = torch.randn_like(example) if example.is_floating_point() else torch.zeros_like(example)
        learner = blueprint.build(x)
        trainable = [parameter.requires_grad for parameter in learner.parameters()]
        for parameter in learner.parameters():  # A layer that starts at zero would hide the rest.
            if parameter.is_floating_point():
                parameter.add_(torch.randn_like(parameter), alpha=0.1)
        outputs = [] if fits_itself(learner) else [learner(x), learner.eval()(x)]
        if callable(surrogate):
            outputs.append(surrogate(torch.linspace(0, 1, 20, device="cpu"), 0.3))
        # Few digits, so that rounding on another machine makes no difference.
        summaries = [f"{(output * torch.rand_like(output)).sum():.3g}" for output in outputs]
    description = re.sub(r" at 0x\w+", "", f"{learner} {sorted(blueprint.arguments.items())}")
    return digest([description, trainable, summaries])
