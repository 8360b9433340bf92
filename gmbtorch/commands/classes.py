"""Classes that the user names in a recipe or an option. A model file never gets to name one."""

from pkgutil import resolve_name
from typing import Any

from gmbtorch.learners import LEARNERS


def find_learner(name: str | None) -> Any:
    """A built-in's name as it is, or the class at a path such as `my_models.Wide`."""
    if name is None or name in LEARNERS:
        return name
    if "." not in name:
        raise ValueError(f"learner must be one of {list(LEARNERS)} or a class path, got {name!r}")
    return _find(name)


def instantiate(spec: dict[str, Any]) -> Any:
    """An object from its `class_path` and `init_args`, as Lightning's own recipes give them."""
    if "class_path" not in spec or spec.keys() - {"class_path", "init_args"}:
        raise ValueError(f"expected a class_path, and optionally init_args, got {spec}")
    return _find(spec["class_path"])(**spec.get("init_args", {}))


def _find(path: str) -> Any:
    try:
        return resolve_name(path)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise ValueError(f"cannot import {path}: {error}") from error
