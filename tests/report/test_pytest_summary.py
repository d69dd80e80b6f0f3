"""What the scenario tests and the summary say of mild findings and of what was not tested."""

import pytest

from tests.pytest_plugin.conftest import project, suite
from tests.quality import cases

__all__ = ["project", "suite"]


@pytest.fixture(autouse=True)
def only_hangs():
    with cases.only({"hang"}):
        yield


def test_the_setting_lets_hardening_pass_and_it_is_still_named(project, suite):
    project.record()
    assert "Severity       hardening" in suite("scenarios", "--replay-examples=0", status=1)
    project.write("pyproject.toml", project.read("pyproject.toml") + '[tool.replay]\nfail_on = "defect"')
    said = suite("scenarios", "--replay-examples=0")
    assert "stock[fuzz]: no_hang-" in said and "New: 1 hardening." in said


def test_an_unfinished_sweep_fails_its_test(project, suite):
    project.record()
    said = suite("scenarios", "--replay-seconds=0.000001", status=1)
    assert "1 failed, 1 passed" in said and "NOT JUDGED stock: the sweep is unfinished" in said
