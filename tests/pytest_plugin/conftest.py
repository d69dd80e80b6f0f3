import os
import subprocess
import sys

import pytest

from tests.support.projects import project

__all__ = ["project"]

# The last collects garbage five times, which in this large process takes longer than the tests.
PLUGINS = ("replay_harness", "no:cacheprovider", "no:unraisableexception")


@pytest.fixture
def suite(project, capsys, monkeypatch):
    """Runs pytest in the project, with only the plugins named, and gives what it printed."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    project.write("pyproject.toml", '[tool.pytest.ini_options]\npythonpath = ["."]\n')

    def run(*arguments, status=0, plugins=(), apart=False):
        options = [
            *(f"-p{name}" for name in (*PLUGINS, *plugins)),
            *arguments,
        ]
        if apart:
            inherited = {
                key: value for key, value in os.environ.items() if not key.startswith("PYTEST_XDIST")
            }
            command = [sys.executable, "-m", "pytest", *options]
            done = subprocess.run(command, capture_output=True, text=True, env=inherited)
            code, said = done.returncode, done.stdout + done.stderr
        else:
            with project.fresh_imports():
                code = pytest.main(
                    [*options, "--capture=sys", "-W", "ignore::pytest.PytestAssertRewriteWarning"]
                )
            said = "".join(capsys.readouterr())
        assert code == status, said
        return said

    return run


@pytest.fixture
def record(project, suite):
    def run(*arguments, **options):
        with project.live():
            return suite("--replay-mode=record", *arguments, **options)

    return run
