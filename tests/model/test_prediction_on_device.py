"""A large prediction on a simulated GPU."""

import json
from pathlib import Path

import pytest
from support import KINDS, QUICK, line, python

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, options = tmp_path_factory.mktemp("device"), QUICK | {"learner_args": {"width": 8}}
    for kind, (estimator, y) in KINDS.items():
        estimator(**options).fit(line()[0], y).save(folder / kind)
    done = python(Path(__file__).with_name("predicting_on_second_device.py"), *KINDS, cwd=folder)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("kind", KINDS)
def test_100_000_rows_take_few_syncs_and_equal_those_of_the_cpu(results, kind):
    assert 1 <= sum(results[kind]["syncs"].values()) <= 10, results[kind]["syncs"]
    assert results[kind]["error"] < 1e-3
