import pytest

from tests.sessions import desk


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    """Makes a scenario of the desk, and records it from a scripted server."""
    monkeypatch.chdir(tmp_path)

    def record(*arguments, replies=desk.script, **fields):
        scenario = desk.scenario(*arguments, **fields)
        with desk.serving(monkeypatch, replies):
            scenario.run_sync(mode="record")
        desk.left.clear()
        return scenario

    return record
