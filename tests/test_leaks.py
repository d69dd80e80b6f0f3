"""The suite's own guard against what a test leaves open."""

import asyncio
import socket

import httpx2
import pytest

from tests.support.leaks import watching
from tests.support.servers import Server


def test_an_open_socket_fails_with_the_place_and_is_closed():
    with pytest.raises(pytest.fail.Exception, match=r"a socket, opened at tests\.test_leaks:"), watching():
        left = socket.socket()
    assert left.fileno() == -1


def test_an_open_loop_fails():
    with pytest.raises(pytest.fail.Exception, match="an event loop"), watching():
        loop = asyncio.new_event_loop()
    loop.close()


def test_a_pools_connection_is_closed_without_failing():
    with Server(lambda request: "hi") as server, httpx2.Client() as client:
        with watching():
            connection = client.get(server.url).extensions["network_stream"].get_extra_info("socket")
            assert connection.fileno() >= 0
        assert connection.fileno() == -1
