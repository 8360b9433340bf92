"""Import the classes that a user names in a recipe or a command-line option.

Importing runs code, so class paths are never taken from a model file.
"""

from pkgutil import resolve_name
from typing import Any

from gmbtorch.learners import LEARNERS


def find_learner(name: str | None) -> Any:
    """Return the learner class at an import path such as `my_models.Wide`.

    None and the name of a built-in learner are returned unchanged.
    """
    if name is None or name in LEARNERS:
        return name
    if "." not in name:
        raise ValueError(f"learner must be one of {list(LEARNERS)} or a class path, got {name!r}")
    return _find(name)


def instantiate(spec: dict[str, Any]) -> Any:
    """Create an object from a dict of `class_path` and `init_args`, as in a Lightning config."""
    if "class_path" not in spec or spec.keys() - {"class_path", "init_args"}:
        raise ValueError(f"expected a class_path, and optionally init_args, got {spec}")
    return _find(spec["class_path"])(**spec.get("init_args", {}))


def _find(path: str) -> Any:
    try:
        return resolve_name(path)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise ValueError(f"cannot import {path}: {error}") from error
