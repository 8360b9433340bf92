"""The default learning rate, which a head on a frozen network may need to have lowered."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gmbtorch.members.member import Member
from gmbtorch.members.spec import LearnerSpec

DEFAULT_RATE = 0.012
_MAX_OUTPUT_CHANGE = 12.0  # In one step, if all of a layer's weights push the same way.


def default_rate(learners: Sequence[LearnerSpec], example: Tensor, out_features: int) -> float:
    """Return a peak rate that suits all the `learners`, on inputs like `example`.

    A step moves each weight by about the rate, and so a layer's output by up to the rate times the
    sum of its absolute inputs. A pretrained network's features can be so many and so large that
    the usual rate would saturate the softmax.
    """
    own = [spec.sized(example, out_features) for spec in learners if not spec.built_in]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # Every process must find the same rate.
        sums = [_largest_input_sum(Member.create(spec, example), example) for spec in own]
    return float(f"{min(DEFAULT_RATE, _MAX_OUTPUT_CHANGE / max([1.0, *sums])):.2g}")


def _largest_input_sum(member: Member, example: Tensor) -> float:
    """Return the largest such sum among the trained linear layers of a partly frozen member."""
    sums = [0.0]

    def note(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        sums.extend(float(x.abs().sum(-1).mean()) for x in inputs)

    if not all(parameter.requires_grad for parameter in member.parameters()):
        for layer in member.modules():
            if isinstance(layer, nn.Linear) and layer.weight.requires_grad:
                layer.register_forward_pre_hook(note)
        member.probe(example)
    return max(sums)
