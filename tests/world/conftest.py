import pytest

from tests.world import agents


@pytest.fixture(scope="module")
def server():
    with agents.echo_server() as running:
        yield running


@pytest.fixture
def path(tmp_path):
    agents.ran.clear()
    return tmp_path / "run.cassette"
