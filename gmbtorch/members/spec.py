"""How to build a member's learner again: for each round, and from a saved model."""

import ast
import copy
import inspect
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gmbtorch.learners import LEARNERS, LearnerFactory
from gmbtorch.utils.limits import MAX_DEPTH, MAX_LEARNER_SIZE, check_limit
from gmbtorch.utils.serialisation import to_json

State = dict[str, Tensor]


@dataclass(frozen=True)
class LearnerSpec:
    """A learner factory with all its arguments."""

    factory: LearnerFactory
    arguments: dict[str, Any]

    def __post_init__(self) -> None:
        if not self.built_in:
            return
        for name, value in self.arguments.items():
            if isinstance(value, tuple | range) or hasattr(value, "tolist"):
                value = self.arguments[name] = json.loads(to_json(value))  # As a file will hold it.
            if isinstance(value, int):
                check_limit(name, value, MAX_DEPTH if name == "depth" else MAX_LEARNER_SIZE)

    @classmethod
    def of(cls, learner: str | LearnerFactory, /, **arguments: Any) -> "LearnerSpec":
        """From a built-in's name, a factory, or a `functools.partial` of one."""
        if isinstance(learner, str):
            if learner not in LEARNERS:
                raise ValueError(
                    f"learner must be one of {list(LEARNERS)} or a module class, got {learner!r}"
                )
            return cls(LEARNERS[learner], arguments)
        if isinstance(learner, nn.Module) or not callable(learner):
            raise TypeError(
                "learner must be a class or function that makes a new module for each member, "
                f"got an instance of {type(learner).__name__}"
            )
        if isinstance(learner, partial) and not learner.args:
            return cls(learner.func, learner.keywords | arguments)
        return cls(learner, arguments)

    def sized(self, example: Tensor, out_features: int) -> "LearnerSpec":
        """With the sizes for inputs like `example`."""
        sizes = {"in_features": example.shape[-1], "out_features": out_features}
        return LearnerSpec(self.factory, self.arguments | sizes)

    @property
    def built_in(self) -> bool:
        return self.factory in LEARNERS.values()

    @property
    def name(self) -> str:
        built_in = [name for name, factory in LEARNERS.items() if factory is self.factory]
        own_name = getattr(self.factory, "__qualname__", type(self.factory).__qualname__)
        return built_in[0] if built_in else own_name

    def build(self, example: Tensor | None = None) -> nn.Module:
        """A new learner on the CPU. `example` inputs give lazy layers their size."""
        with torch.device("cpu"):
            try:
                learner = self.factory(**self.arguments)
            except TypeError as error:
                raise TypeError(
                    f"learner {self.name} cannot be made from {self.arguments}: {error}"
                ) from error
            if not isinstance(learner, nn.Module):
                raise TypeError(f"learner must make an nn.Module, got {type(learner).__name__}")
            if example is not None:
                self._run(learner, example)
            # A factory may hand out the same layers twice, such as a pretrained backbone.
            return copy.deepcopy(learner)

    def restore(self, state: State) -> nn.Module:
        """The frozen learner with these weights."""
        if self.built_in:
            self._check_sizes(state)
        with torch.random.fork_rng(devices=[]):
            learner = self.build()
        try:
            learner.load_state_dict(state)
        except RuntimeError as error:
            raise ValueError(f"the weights do not fit learner {self.name}: {error}") from error
        return learner.eval().requires_grad_(False)

    def check(self, example: Tensor) -> None:
        """Refuse a learner that could not be trained, or restored from its weights."""
        learner = self.build(example)
        trainable = any(parameter.requires_grad for parameter in learner.parameters())
        if not trainable and not fits_itself(learner):
            raise ValueError(f"learner {self.name} has no parameters to train")
        output = self._run(learner, example)
        restored = self._run(self.restore(learner.state_dict()), example)
        if not torch.allclose(output, restored, atol=1e-6, equal_nan=True):
            raise ValueError(
                f"learner {self.name} gives other outputs once restored from its state_dict: "
                "register its random tensors as buffers, and make it deterministic in eval mode"
            )

    def config(self) -> dict[str, Any]:
        """As JSON values. Arguments such as tuples are Python literals, and code is only named."""
        arguments = self.arguments
        if self.built_in:  # Its defaults are saved too, so that later releases may change them.
            bound = inspect.signature(self.factory).bind(**arguments)
            bound.apply_defaults()
            arguments = bound.arguments
        plain = plain_values(arguments)
        others = {name: value for name, value in arguments.items() if name not in plain}
        literals = {name: repr(value) for name, value in others.items() if _is_literal(value)}
        return {
            "name": self.name,
            "built_in": self.built_in,
            "arguments": plain,
            "literal_arguments": literals,
            "unsaved_arguments": sorted(others.keys() - literals.keys()),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], learner: LearnerFactory | None) -> "LearnerSpec":
        """The inverse of `config`. A name is looked up among the built-ins, never imported."""
        name = config["name"]
        if learner is None and not config["built_in"]:
            raise ValueError(
                f"this model has a custom learner: open it with load(path, learner={name}), or "
                "give a command its class path in --learner"
            )
        given = cls.of(learner or name)
        if missing := [key for key in config["unsaved_arguments"] if key not in given.arguments]:
            raise ValueError(
                f"the learner's arguments {missing} could not be saved: "
                f"pass learner=functools.partial({name}, {missing[0]}=...)"
            )
        literals = {k: ast.literal_eval(v) for k, v in config.get("literal_arguments", {}).items()}
        return cls(given.factory, given.arguments | config["arguments"] | literals)

    def _check_sizes(self, state: State) -> None:
        """Before any memory is taken, since a model file may declare any size."""
        with torch.device("meta"):
            needed = self.factory(**self.arguments).state_dict()
        for name, tensor in needed.items():
            if name not in state or state[name].shape != tensor.shape:
                raise ValueError(
                    f"the weights do not fit learner {self.name}, "
                    f"which needs {name} of shape {list(tensor.shape)}"
                )

    def _run(self, learner: nn.Module, example: Tensor) -> Tensor:
        try:
            with evaluating(learner):
                output = learner(example)
        except (RuntimeError, IndexError) as error:
            raise ValueError(
                f"learner {self.name} fails on {example.dtype} inputs of shape "
                f"{list(example.shape)}: {error}"
            ) from error
        expected = [len(example), self.arguments["out_features"]]
        found = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
        has_branches = isinstance(output, Tensor) and output.ndim == 3
        if (found[::2] if has_branches else found) != expected:
            raise ValueError(
                f"learner {self.name} must return [batch, out_features] = {expected}, got {found}"
            )
        return output


def fits_itself(learner: nn.Module) -> bool:
    """Whether it has `fit_weighted(x, y, weights)`, and so needs no gradient descent."""
    return hasattr(learner, "fit_weighted")


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Eval mode without gradients. Afterwards each layer is back in the mode that it had."""
    modes = {layer: layer.training for layer in module.modules()}
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for layer, training in modes.items():
            layer.training = training


def snapshot(module: nn.Module) -> State:
    """The module's weights, each in its own memory on the CPU."""
    return {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in module.state_dict().items()
    }


def plain_values(arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments that come back from JSON unchanged."""
    return {key: value for key, value in arguments.items() if _survives_json(value)}


def _is_literal(value: Any) -> bool:
    try:
        return bool(ast.literal_eval(repr(value)) == value)
    except (SyntaxError, ValueError):
        return False


def _survives_json(value: Any) -> bool:
    try:
        return bool(json.loads(to_json(value)) == value)
    except (TypeError, ValueError):
        return False
