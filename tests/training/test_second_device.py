"""What a GPU would show, on a simulated one."""

import json
from pathlib import Path

import pytest
from support import KINDS, python

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    script = Path(__file__).with_name("on_second_device.py")
    done = python(script, cwd=tmp_path_factory.mktemp("device"))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    "case",
    [
        *KINDS,
        "series",
        "series_with_marks",
        "censoring_and_exposure",
        "members_of_other_kinds",
        "the_device_as_the_default",
        "a_diverged_pilot",
        "the_ablation_benchmark",
        "mixing_devices_is_noticed",
    ],
)
def test_devices_are_never_mixed(errors, case):
    assert not errors[case], errors[case]
