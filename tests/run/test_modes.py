import httpx2
import pytest

import replay
from replay import faults
from tests.run.shop import agent, ran, stock
from tests.support.servers import Server


def origins(trace):
    return [call.origin for call in (*trace.model_calls, *trace.get_all_tool_calls())]


def record(path, server, *questions, mode="record"):
    with replay.use(path, mode=mode, tools=[stock]) as trace:
        for question in questions or ["A and B?"]:
            agent(server.url, question)
    return trace


def test_a_replay_reaches_no_server_and_runs_no_tool(path, server):
    assert origins(record(path, server)) == ["live"] * 4
    with replay.use(path, tools=[stock]) as trace:
        assert agent(server.url) == "Both are in stock."
    assert (origins(trace), len(server.requests), ran) == (["recorded"] * 4, 2, ["A", "B"])
    assert trace.answer == "Both are in stock."


def test_extend_records_only_what_is_new_and_keeps_what_it_did_not_play(path, server):
    record(path, server, "first")
    record(path, server, "second", mode="extend")
    assert len(server.requests) == 4
    before = path.read_bytes()
    assert set(origins(record(path, server, "first", mode="extend"))) == {"recorded"}
    assert (path.read_bytes(), len(server.requests)) == (before, 4)


def test_record_starts_afresh(path, server):
    record(path, server, "first")
    record(path, server, "second")
    with pytest.raises(replay.Divergence, match="first"), replay.use(path, tools=[stock]):
        agent(server.url, "first")


def test_a_recording_that_raises_keeps_the_old_cassette(path, server):
    record(path, server)
    before = path.read_bytes()
    with pytest.raises(ZeroDivisionError), replay.use(path, mode="record", tools=[stock]):
        agent(server.url, "another")
        raise ZeroDivisionError
    assert path.read_bytes() == before


def test_the_environment_gives_the_mode_and_the_argument_wins(path, server, monkeypatch):
    monkeypatch.setenv("REPLAY_MODE", "record")
    assert set(origins(record(path, server, mode=None))) == {"live"}
    assert set(origins(record(path, server, mode="replay"))) == {"recorded"}


def test_a_missing_cassette_says_how_to_record_and_calls_nothing(path, server):
    with pytest.raises(replay.CassetteError, match=r"no cassette at .*shop\.cassette.*--replay-mode=record"):
        record(path, server, mode=None)
    assert (server.requests, ran) == ([], [])


@pytest.mark.parametrize("mode", ["record", "extend"])
def test_faults_are_refused_in_a_live_mode(path, mode):
    with pytest.raises(replay.UsageError, match="injected into a replay"):
        replay.use(path, mode=mode, faults=[faults.timeout("stock")])


def test_unplayed_calls_are_reported(path, server):
    record(path, server, "first", "second")
    with pytest.warns(replay.ReplayWarning, match="left unplayed: model#3, model#4, stock#3, stock#4"):
        record(path, server, "first", mode="replay")


def test_a_tool_that_is_not_listed_runs_and_is_still_in_the_trace(path, server):
    for mode in ("record", "replay"):
        with replay.use(path, mode=mode) as trace:
            agent(server.url)
    assert ran == ["A", "B", "A", "B"]
    assert trace.get_tool_result("stock").output == {"sku": "B", "count": 3}


def test_a_tool_that_was_recorded_but_is_not_listed_is_named_as_running_for_real(path, server):
    record(path, server)
    with pytest.warns(replay.ReplayWarning, match="tools= does not list stock, and"), replay.use(path):
        agent(server.url)
    assert ran == ["A", "B", "A", "B"]


def test_an_error_that_keeps_the_run_from_its_fault_is_not_hidden(path, server):
    record(path, server)
    with (
        pytest.raises(replay.UsageError, match=r"never fired(.|\n)*ended with KeyError: 'url'") as raised,
        replay.use(path, tools=[stock], faults=[faults.timeout("stock")]),
    ):
        agent({}["url"])
    assert isinstance(raised.value.__cause__, KeyError)


def test_none_stands_for_each_option_left_out(path, server):
    record(path, server)
    options = dict.fromkeys(["mode", "faults", "reaction", "ignore", "redact", "allow"])
    with replay.use(path, tools=[stock], **options):
        assert agent(server.url) == "Both are in stock."


def test_a_failed_assert_on_a_tool_call_shows_what_it_was_given_and_gave(path, server):
    call = record(path, server).get_tool_result("stock")
    assert repr(call) == "<ToolCall stock#2, live: parameters={'sku': 'B'}, output={'count': 3, 'sku': 'B'}>"


def test_an_iterator_that_the_agent_never_reads_is_not_recorded_as_a_hang(path):
    def pages():
        return iter(["one", "two"])

    for mode in ("record", "replay"):
        with replay.use(path, mode=mode, tools=[pages]) as trace:
            pages()
        assert trace.get_tool_result("pages").output == []
    with pytest.raises(replay.Divergence, match="read more"), replay.use(path, tools=[pages]):
        next(pages())


def test_an_unknown_tool_can_be_asked_for_with_no_tool_listed(path, server):
    record(path, server)
    with replay.use(path, faults=[faults.unknown_tool("model")]) as trace:
        agent(server.url)
    assert [use.name for use in trace.model_calls[0].tool_calls] == ["stokc"]


def test_allowing_localhost_for_a_collector_does_not_send_a_model_at_127_0_0_1_live(path, server):
    record(path, server)
    with Server(lambda request: {}) as collector, replay.use(path, tools=[stock], allow=["localhost"]):
        agent(server.url)
        httpx2.post(collector.url)
    assert (len(server.requests), len(collector.requests)) == (2, 1)
