"""Match column names that differ only in case, spaces, hyphens or underscores."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence


def name_key(name: str) -> str:
    """Return the name in lower case, with runs of spaces, hyphens and underscores as one space."""
    return re.sub(r"[-_\s]+", " ", unicodedata.normalize("NFC", name).casefold()).strip()


def match_names(found: Sequence[str], expected: Sequence[str]) -> list[str]:
    """Return the `found` names, respelling each that matches exactly one name in `expected`.

    A name is left unchanged if another of the `found` names matches the same expected name.
    """
    if not (lacking := set(expected) - set(found)):
        return list(found)
    counts = Counter(map(name_key, [*found, *set(expected)]))
    spellings = {name_key(name): name for name in lacking if counts[name_key(name)] == 2}
    return [spellings.get(name_key(name), name) for name in found]
