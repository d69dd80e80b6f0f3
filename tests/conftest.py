import gc
import os
import signal

import pytest

from replay.fuzz import saved
from tests.support.corpus import ROOT

pytest_plugins = ["tests.support.leaks"]

# A job that a shell starts in the background ignores Ctrl-C, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The suite imports every SDK and framework, which makes each look for garbage slow.
gc.set_threshold(50_000)

# What the shell has set must not reach the sessions and runs that tests start.
for name in ("PYTEST_ADDOPTS", "REPLAY_MODE"):
    os.environ.pop(name, None)


@pytest.fixture(autouse=True)
def _no_finding_is_saved_in_the_checkout(request, monkeypatch):
    """Every fuzz reruns the saved findings, so one test's would reach the next."""
    usual = saved._folder

    def folder(spec):
        path = usual(spec)
        inside = path.parent == ROOT / ".replay" / "findings"
        return request.getfixturevalue("tmp_path") / path.relative_to(ROOT) if inside else path

    monkeypatch.setattr(saved, "_folder", folder)
