"""Write the tables of options.md from the docstrings, which are the one source of their text."""

import inspect
import json
import re
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from pkgutil import resolve_name

from docstring_parser import google

TABLE = r"(?s)(<!-- options of (\S+) -->\n).*?(<!-- end -->)"


def table(path):
    """Return a row for each option that the class declares itself."""
    cls = resolve_name(path)
    docstrings = [google.parse(base.__doc__) for base in cls.__mro__[::-1] if is_dataclass(base)]
    meanings = {item.arg_name: item.description for doc in docstrings for item in doc.params}
    rows = ["| Option | Default | Meaning |", "| --- | --- | --- |"]
    for field in fields(cls):
        if field.name in inspect.get_annotations(cls):
            write = json.dumps if isinstance(field.default, str) else repr
            default = "Required" if field.default is MISSING else f"`{write(field.default)}`"
            rows.append(
                f"| `{field.name}` | {default} | {' '.join(meanings[field.name].split())} |"
            )
    return "\n".join(rows)


def fill_tables(page):
    return re.sub(TABLE, lambda match: f"{match[1]}\n{table(match[2])}\n\n{match[3]}", page)


if __name__ == "__main__":
    file = Path(__file__).with_name("options.md")
    file.write_text(fill_tables(file.read_text("utf-8")), "utf-8")
