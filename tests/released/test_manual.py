"""A program that follows the manual of a release keeps working."""

import re
import shlex
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest

import gmbtorch as gmb

MANUAL = Path(__file__).with_name("manual.txt").read_text("utf-8")
PAGES = dict(re.findall(r"(?ms)^## (\S+)\n(.*?)(?=^## |\Z)", MANUAL))

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("page", [page for page in PAGES if "```python" in PAGES[page]])
def test_the_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", PAGES[page])), namespace)
    assert namespace["model"].history_.status.eq("accepted").all()


@pytest.mark.parametrize("page", ["README.md", "docs/commands.md"])
def test_the_commands_run(page, tmp_path, monkeypatch):
    """Those of docs/scaling.md need several devices, and test_distributed.py has their like."""
    monkeypatch.chdir(tmp_path)
    houses = gmb.datasets.diabetes().rename(columns={"progression": "price"})[:90]
    for name in ("houses", "new", "test"):
        houses.rename_axis("id").to_csv(f"{name}.csv")
    gmb.datasets.queue(90).to_csv("votes.csv", index=False)
    sales = gmb.datasets.shops(2, 164)
    sales.to_csv("plans.csv", index=False)
    sales = sales.groupby("shop").head(150)
    sales.assign(unique_id=sales.shop, ds=sales.day, y=sales.sales).to_csv("sales.csv", index=False)

    lines = re.findall(r"(?m)^python -m (.*)", PAGES[page].replace("\\\n", ""))
    for command, *arguments in (shlex.split(line, comments=True) for line in lines):
        import_module(command).main(arguments)
    assert len(list(Path("runs").glob("*/report.html"))) == sum("train" in line for line in lines)
    assert len(pd.read_csv("forecast.csv")) == (90 if page == "README.md" else 28)
