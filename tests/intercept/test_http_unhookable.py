"""Libraries that lack a private name which a hook stands on."""

import asyncio
import importlib.metadata
import platform

import pytest

import replay
from tests.support.http_clients import fetch
from tests.support.servers import Response, Server

LOST = {
    "httpx": ("httpx", "Client._transport_for_url"),
    "aiohttp": ("aiohttp", "StreamReader._wait"),
    "urllib3": ("urllib3.connectionpool", "HTTPSConnectionPool._prepare_proxy"),
    "anthropic": ("anthropic._base_client", "get_platform"),
    "botocore": ("botocore.utils", "IMDSFetcher._assert_enabled"),
    "agents": ("agents.tracing.processors", "BatchTraceProcessor"),
    "dotenv": ("dotenv.main", "DotEnv"),
    "mcp": ("mcp.client.stdio", "_create_platform_compatible_process"),
    "asyncio": ("asyncio", "StreamReader._wait_for_data"),
}


@pytest.fixture
def lose(monkeypatch):
    def lose(library):
        owner = pytest.importorskip(LOST[library][0])
        *classes, name = LOST[library][1].split(".")
        for kind in getattr(owner, classes[0]).__mro__ if classes else [owner]:
            if name in vars(kind):
                monkeypatch.delattr(kind, name)

    return lose


@pytest.fixture
def server():
    with Server(lambda request: Response([b"ok"])) as server:
        yield server


@pytest.mark.parametrize("library", LOST)
def test_a_library_that_the_run_does_not_use_has_no_effect(tmp_path, server, lose, library):
    lose(library)
    for mode in ("record", "replay"):
        with replay.use(tmp_path / "one.cassette", mode=mode) as trace:
            assert fetch("requests", server.url).content == b"ok"
        assert len(trace.events) == len(server.requests) == 1


@pytest.mark.parametrize("mode", ["record", "replay"])
@pytest.mark.parametrize("library", ["httpx", "aiohttp"])
def test_one_that_it_uses_is_refused_by_name_and_version(tmp_path, server, lose, library, mode):
    with replay.use(tmp_path / "one.cassette", mode="record"):
        fetch(library, server.url)
    lose(library)
    named = f"{library} {importlib.metadata.version(library)}.*{LOST[library][1].rpartition('.')[2]}"
    with pytest.raises(replay.UsageError, match=named), replay.use(tmp_path / "one.cassette", mode=mode):
        fetch(library, server.url)
    assert server.connections == 1


def test_a_name_that_only_a_fault_would_need_is_missed_at_once(tmp_path, server, monkeypatch):
    monkeypatch.delattr("aiohttp.client_proto.ResponseHandler._on_read_timeout")
    with (
        pytest.raises(replay.UsageError, match=r"aiohttp .*_on_read_timeout"),
        replay.use(tmp_path / "one.cassette", mode="record"),
    ):
        fetch("aiohttp", server.url)
    assert server.connections == 0


def test_no_mcp_server_is_started_for_a_session_that_cannot_be_hooked(tmp_path, monkeypatch):
    mcp = pytest.importorskip("mcp")
    monkeypatch.setattr("replay.inprocess.adapters.mcp._hook_sessions", lambda cls, *_: cls._gone)
    started = tmp_path / "started"

    async def agent():
        async with mcp.stdio_client(mcp.StdioServerParameters(command="touch", args=[str(started)])):
            pass

    with (
        pytest.raises(replay.UsageError, match=f"mcp {importlib.metadata.version('mcp')}.*_gone"),
        replay.use(tmp_path / "one.cassette", mode="record"),
    ):
        asyncio.run(agent())
    assert not started.exists()


def test_no_run_starts_without_the_guard_on_sockets(tmp_path, monkeypatch):
    monkeypatch.delattr("socket.gethostbyname_ex")
    with (
        pytest.raises(replay.UsageError, match=f"socket of Python {platform.python_version()}"),
        replay.use(tmp_path / "one.cassette", mode="record"),
    ):
        pytest.fail("The run started.")
