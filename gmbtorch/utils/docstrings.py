"""Describe each option once, and show it in the docstring of every class that takes it."""

import inspect
import re
from dataclasses import is_dataclass
from typing import TypeVar

Class = TypeVar("Class", bound=type)

_SECTION = r"(?m)^{}:\n((?:    .*\n)+)\n?"


def inherit_docs(cls: Class) -> Class:
    """Add the Args and Attributes of the class's dataclass bases to its docstring."""
    own, *inherited = (
        inspect.cleandoc(base.__doc__ or "") + "\n" for base in cls.__mro__ if is_dataclass(base)
    )
    cls.__doc__ = re.sub(_SECTION.format("(?:Args|Attributes)"), "", own).rstrip() + "\n"
    for title in ("Args", "Attributes"):
        if entries := re.findall(_SECTION.format(title), "\n".join([own, *inherited])):
            cls.__doc__ += f"\n{title}:\n{''.join(entries)}"
    return cls
