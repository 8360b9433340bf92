"""A hash of the code that a fit runs, so that no fit resumes the checkpoint of other code."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor

from gmbtorch.maths.surrogates import Surrogate
from gmbtorch.members.member import Member
from gmbtorch.members.spec import LearnerSpec
from gmbtorch.utils.serialisation import digest


def code_fingerprint(
    learners: Sequence[LearnerSpec], example: Tensor, surrogate: str | Surrogate
) -> str:
    """Hash what the learners and the surrogate compute, on fixed inputs shaped like `example`.

    Their names are not enough: a class can be edited, and an argument can be a class or a closure.
    """
    descriptions, outputs = [], []
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        x = torch.randn_like(example) if example.is_floating_point() else torch.zeros_like(example)
        for spec in learners:
            member = Member.create(spec, x)
            trainable = [parameter.requires_grad for parameter in member.parameters()]
            descriptions.append(f"{member} {trainable} {sorted(spec.arguments.items())}")
            for parameter in member.parameters():  # A layer that starts at zero hides the others.
                if parameter.is_floating_point():
                    parameter.add_(torch.randn_like(parameter), alpha=0.1)
            outputs.append(member.probe(x))
            if not (member.fits_itself or member.gives_cdf):
                outputs.append(member.learner(x))  # In training mode, with any dropout.
        if callable(surrogate):
            outputs.append(surrogate(torch.linspace(0, 1, 20, device="cpu"), 0.3))
        # Only three digits are kept, so that rounding on another machine makes no difference.
        summaries = [f"{(output * torch.rand_like(output)).sum():.3g}" for output in outputs]
    return digest([re.sub(r" at 0x\w+", "", str(descriptions)), summaries])
