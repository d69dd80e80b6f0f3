import pytest

from tests.quality import cases, plain
from tests.support.projects import project  # noqa: F401


@pytest.fixture
def record(tmp_path, monkeypatch):
    """Records an agent class in a project of its own, where the fuzzer knows only `timeout` and `empty`."""
    (tmp_path / "pyproject.toml").touch()
    monkeypatch.chdir(tmp_path)

    def record(agent, **fields):
        return plain.recorded(
            agent, tmp_path, agent.script, **{"tools": agent.tools, **dict(agent.fields), **fields}
        )

    with cases.only({"timeout", "empty"}):
        yield record
