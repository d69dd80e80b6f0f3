import pytest

from tests.support.commands import stock
from tests.support.projects import project  # noqa: F401
from tests.support.servers import model_server


@pytest.fixture(autouse=True)
def _in_a_project(project, monkeypatch):  # noqa: F811
    monkeypatch.delenv("NODE_OPTIONS", raising=False)


@pytest.fixture
def record(monkeypatch):
    """Records a scenario from a scripted server, and gives that server."""

    def run(scenario, script=stock, mode="record", **options):
        with model_server(script, **options) as server, monkeypatch.context() as patch:
            patch.setenv("ANTHROPIC_BASE_URL", server.url)
            patch.setenv("OPENAI_BASE_URL", server.url + "/v1")
            patch.setenv("ANTHROPIC_API_KEY", "the-real-key")
            patch.setenv("OPENAI_API_KEY", "the-real-key")
            server.result = scenario.run_sync(mode=mode)
        return server

    return run
