"""How to build a learner again: for each round, and when a model is loaded."""

import ast
import copy
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gmbtorch.learners import LEARNERS, LearnerFactory
from gmbtorch.utils.limits import MAX_DEPTH, MAX_LEARNER_SIZE, check_limit
from gmbtorch.utils.modules import State
from gmbtorch.utils.serialisation import to_json

Learners = str | LearnerFactory | Sequence[str | LearnerFactory]


@dataclass(frozen=True, eq=False)
class LearnerSpec:
    """A learner's class or factory function, with the arguments to call it with."""

    factory: LearnerFactory
    arguments: dict[str, Any]

    def __post_init__(self) -> None:
        for name, value in self.arguments.items() if self.built_in else ():
            if isinstance(value, tuple | range) or hasattr(value, "tolist"):
                value = self.arguments[name] = json.loads(to_json(value))  # As a file will hold it.
            if isinstance(value, int):
                check_limit(name, value, MAX_DEPTH if name == "depth" else MAX_LEARNER_SIZE)

    @classmethod
    def of(cls, learner: Any, /, **arguments: Any) -> "LearnerSpec":
        """Describe a built-in learner's name, a factory, or a `functools.partial` of one."""
        if isinstance(learner, LearnerSpec):
            return learner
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
        """Return the spec with `out_features`, and with the `in_features` of `example` inputs."""
        sizes = {"in_features": example.shape[-1], "out_features": out_features}
        return LearnerSpec(self.factory, self.arguments | sizes)

    @property
    def own_arguments(self) -> dict[str, Any]:
        """The arguments other than the two sizes, which a fit supplies."""
        return {k: v for k, v in self.arguments.items() if k not in ("in_features", "out_features")}

    @property
    def built_in(self) -> bool:
        return self.factory in LEARNERS.values()

    @property
    def name(self) -> str:
        own_name = getattr(self.factory, "__qualname__", type(self.factory).__qualname__)
        return next((name for name in LEARNERS if LEARNERS[name] is self.factory), own_name)

    def build(self) -> nn.Module:
        """Return a new learner on the CPU."""
        try:
            with torch.device("cpu"):
                learner = self.factory(**self.arguments)
        except TypeError as error:
            raise TypeError(
                f"learner {self.name} cannot be made from {self.arguments}: {error}"
            ) from error
        if not isinstance(learner, nn.Module):
            raise TypeError(f"learner must make an nn.Module, got {type(learner).__name__}")
        # A factory may hand out the same layers twice, such as a pretrained backbone.
        return copy.deepcopy(learner)

    def restore(self, state: State) -> nn.Module:
        """Return a frozen learner with these weights."""
        if self.built_in:
            self._check_sizes(state)
        with torch.random.fork_rng(devices=[]):
            learner = self.build()
        try:
            learner.load_state_dict(state)
        except RuntimeError as error:
            raise ValueError(f"the weights do not fit learner {self.name}: {error}") from error
        return learner.eval().requires_grad_(False)

    def config(self) -> dict[str, Any]:
        """Return JSON values. Arguments such as tuples become literals, and code is only named."""
        arguments = self.arguments
        if self.built_in:  # Its defaults are saved too, so that later releases may change them.
            bound = inspect.signature(self.factory).bind(**arguments)
            bound.apply_defaults()
            arguments = bound.arguments
        plain = json_values(arguments)
        others = {name: value for name, value in arguments.items() if name not in plain}
        literals = {
            k: repr(v) for k, v in others.items() if _round_trips(v, repr, ast.literal_eval)
        }
        return {
            "name": self.name,
            "built_in": self.built_in,
            "arguments": plain,
            "literal_arguments": literals,
            "unsaved_arguments": sorted(others.keys() - literals.keys()),
        }

    def _check_sizes(self, state: State) -> None:
        """Compare shapes before taking any memory, since a model file may declare any size."""
        with torch.device("meta"):
            needed = self.factory(**self.arguments).state_dict()
        for name, tensor in needed.items():
            if name not in state or state[name].shape != tensor.shape:
                raise ValueError(
                    f"the weights do not fit learner {self.name}, "
                    f"which needs {name} of shape {list(tensor.shape)}"
                )


def as_specs(learner: Any, learner_args: Any = None) -> list[LearnerSpec]:
    """Describe one learner with a dict of arguments, or a list of learners with a list of dicts."""
    learners = learner if isinstance(learner, list | tuple) else [learner]
    arguments = learner_args or [{}] * len(learners)
    arguments = arguments if isinstance(arguments, list | tuple) else [arguments]
    if not learners or [isinstance(own, Mapping) for own in arguments] != [True] * len(learners):
        raise ValueError(
            "learner must list at least one learner, and learner_args a dict for each: "
            f"got {len(learners)} learner(s) and {learner_args!r}"
        )
    return [LearnerSpec.of(one, **own) for one, own in zip(learners, arguments, strict=True)]


def saved_specs(configs: list[dict[str, Any]], learner: Learners | None) -> list[LearnerSpec]:
    """Undo `LearnerSpec.config` for each learner of a model file.

    No name in the file is imported. The caller supplies custom classes in `learner`. They are
    matched by name, or else in order.
    """
    supplied = [spec for spec in (as_specs(learner) if learner else []) if not spec.built_in]
    specs = []
    for config in configs:
        name = config["name"]
        if config["built_in"]:
            given = LearnerSpec.of(name)
        elif supplied:
            given = next((spec for spec in supplied if spec.name == name), supplied[0])
            supplied.remove(given)
        else:
            names = ", ".join(config["name"] for config in configs if not config["built_in"])
            raise ValueError(
                "this model has a custom learner: open it with load(path, learner="
                f"{names if len(configs) == 1 else f'[{names}]'}), or give a command its class "
                "path in --learner"
            )
        if missing := [key for key in config["unsaved_arguments"] if key not in given.arguments]:
            raise ValueError(
                f"the learner's arguments {missing} could not be saved: "
                f"pass learner=functools.partial({name}, {missing[0]}=...)"
            )
        literals = {k: ast.literal_eval(v) for k, v in config["literal_arguments"].items()}
        specs.append(LearnerSpec(given.factory, given.arguments | config["arguments"] | literals))
    return specs


def json_values(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that come back from JSON unchanged."""
    return {k: v for k, v in arguments.items() if _round_trips(v, to_json, json.loads)}


def _round_trips(value: Any, write: Callable[[Any], str], read: Callable[[str], Any]) -> bool:
    try:
        return bool(read(write(value)) == value)
    except (SyntaxError, TypeError, ValueError):
        return False
