"""One member of an ensemble."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from gmbtorch.learners import ByteDropout
from gmbtorch.members.spec import LearnerSpec
from gmbtorch.targets import Target
from gmbtorch.utils.modules import State, evaluating


class Member(nn.Module):
    """A learner, with the spec that builds it again. It turns inputs into a target's points.

    Most learners give raw outputs, which go through the target's head. A learner with a method
    `predict_cdf(x, values)` gives a CDF, which the target projects onto its bins.

    A member has the same `state_dict` as its learner.

    Attributes:
        spec: How to build the learner.
        learner: The module that holds the weights.
    """

    def __init__(self, spec: LearnerSpec, learner: nn.Module) -> None:
        super().__init__()
        self.spec, self.learner = spec, learner

    @classmethod
    def create(cls, spec: LearnerSpec, example: Tensor) -> Self:
        """Build an untrained member. Running it on `example` inputs sizes any lazy layers."""
        member = cls(spec, spec.build())
        member.probe(example)
        return member

    @property
    def gives_cdf(self) -> bool:
        """Whether the learner has `predict_cdf`."""
        return hasattr(self.learner, "predict_cdf")

    @property
    def fits_itself(self) -> bool:
        """Whether the learner has `fit_weighted`, and so takes no gradient steps."""
        return hasattr(self.learner, "fit_weighted")

    @property
    def is_frozen(self) -> bool:
        """Whether training would leave the learner as it is."""
        return not self.fits_itself and not any(p.requires_grad for p in self.parameters())

    def seed_dropout(self, seed: int) -> None:
        """Give the built-in dropout layers a generator of their own, which no thread shares."""
        generator = torch.Generator().manual_seed(seed)
        for layer in self.modules():
            if isinstance(layer, ByteDropout):
                layer.generator = generator

    def forward(self, x: Tensor, target: Target) -> Tensor:
        """Return the points `[rows, d]` for inputs `x`, as the mean over the learner's branches."""
        points = self.branch_points(x, target)
        return points.mean(1) if points.shape[1] > 1 else points[:, 0]

    def branch_points(self, x: Tensor, target: Target) -> Tensor:
        """Return the points `[rows, branches, d]` for inputs `x`."""
        if self.gives_cdf:
            return target.project(lambda values: self._cdf(x, values))[:, None]
        return target.head(self.learner(x))

    def probe(self, x: Tensor) -> Tensor:
        """Return the learner's own output in eval mode, or raise if it has the wrong shape."""
        name, expected = self.spec.name, [len(x), self.spec.arguments["out_features"]]
        values = torch.linspace(-20, 20, expected[1], dtype=torch.float64, device=x.device).sinh()
        try:
            with evaluating(self):
                output = self._cdf(x, values) if self.gives_cdf else self.learner(x)
        except (RuntimeError, IndexError) as error:
            raise ValueError(
                f"learner {name} fails on {x.dtype} inputs of shape {list(x.shape)}: {error}"
            ) from error
        found = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
        has_branches = isinstance(output, Tensor) and output.ndim == 3
        if (found[::2] if has_branches else found) != expected:
            raise ValueError(
                f"learner {name} must return [batch, out_features] = {expected}, got {found}"
            )
        return output

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.learner.state_dict(*args, **kwargs)

    def _load_from_state_dict(self, state: State, prefix: str, *_: Any) -> None:
        own = {key: state.pop(key) for key in list(state) if key.startswith(prefix)}
        state.update({f"{prefix}learner.{key.removeprefix(prefix)}": own[key] for key in own})

    def _cdf(self, x: Tensor, values: Tensor) -> Tensor:
        return self.learner.predict_cdf(x, values)  # type: ignore[operator]
