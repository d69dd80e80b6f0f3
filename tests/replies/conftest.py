import pytest

from tests.support.projects import project
from tests.support.servers import Response, Server

__all__ = ["project"]


@pytest.fixture
def nowhere(project, monkeypatch):
    """The address that the SDKs are given. No key is set, and nothing may arrive there."""
    with Server(lambda request: Response({"error": "reached"}, 400)) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_BASE_URL", server.url + "/v1")
        yield server.url
    assert server.requests == []
