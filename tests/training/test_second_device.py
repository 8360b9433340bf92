"""What a GPU would show, on a simulated one."""

import json
from pathlib import Path

import pytest
from support import python


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    script = Path(__file__).with_name("on_second_device.py")
    done = python(script, cwd=tmp_path_factory.mktemp("device"))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    "case", ["a_diverged_pilot", "a_pickle_after_cpu", "the_ablation_benchmark"]
)
def test_devices_are_never_mixed(errors, case):
    assert not errors[case], errors[case]
