"""When two headers name the same column."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence


def name_key(name: str) -> str:
    """A column's name without its case, and with spaces, hyphens and underscores alike."""
    return re.sub(r"[-_\s]+", " ", unicodedata.normalize("NFC", name).casefold()).strip()


def match_names(found: Sequence[str], expected: Sequence[str]) -> list[str]:
    """The `found` names, each spelled as in `expected` where only one match is possible."""
    if not (lacking := set(expected) - set(found)):
        return list(found)
    counts = Counter(map(name_key, [*found, *set(expected)]))
    spellings = {name_key(name): name for name in lacking if counts[name_key(name)] == 2}
    return [spellings.get(name_key(name), name) for name in found]
