import pytest

from tests.run import shop
from tests.support.servers import model_server


@pytest.fixture
def server():
    shop.ran.clear()
    with model_server(shop.SCRIPT) as server:
        yield server


@pytest.fixture
def path(tmp_path):
    return tmp_path / "shop.cassette"
