import re
import runpy
from dataclasses import fields
from pathlib import Path

import pytest

import gmbtorch as gmb
from gmbtorch.commands.read_options import ReadOptions
from gmbtorch.estimators.base import ESTIMATORS

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
CODE = {name: re.findall(r"```python\n(.*?)```", text, re.DOTALL) for name, text in PAGES.items()}


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(name for name in CODE if CODE[name]))
def test_the_pages_code_runs_and_fits_a_model(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec("\n".join(CODE[page]), namespace)
    assert isinstance(namespace["model"].ensemble_, gmb.BoostedEnsemble)


def test_the_tables_of_options_are_those_of_the_docstrings():
    fill_tables = runpy.run_path(ROOT / "docs/option_tables.py")["fill_tables"]
    assert fill_tables(PAGES["options.md"]) == PAGES["options.md"], "run `make docs`"
    options = {field.name for estimator in ESTIMATORS.values() for field in fields(estimator)}
    assert [name for name in options if f"| `{name}` |" not in PAGES["options.md"]] == []


def test_every_public_name_is_in_the_api_reference():
    listed = re.findall(r"(?m)^::: gmbtorch[\w.]*\.(\w+)$", PAGES["api.md"])
    assert set(gmb.__all__) <= set(listed)


def test_every_read_option_and_recipe_is_documented():
    names = [f"--read.{field.name}" for field in fields(ReadOptions)]
    names += [f"`{recipe.stem}`" for recipe in ROOT.glob("recipes/*.yaml")]
    assert [name for name in names if name not in PAGES["commands.md"]] == []


def test_every_public_name_exists():
    assert all(getattr(gmb, name).__name__.endswith(name) for name in gmb.__all__)
