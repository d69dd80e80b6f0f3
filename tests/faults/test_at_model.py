"""What the real SDK makes of each fault on the wire, and of each thing that the model should not say."""

import json

import anthropic
import httpx2
import pytest

import replay
from replay import faults
from tests.quality import plain, shop
from tests.support.newer import needs
from tests.support.servers import Server


class Streaming(plain.Catching):
    stream = True


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return plain.recorded(plain.Catching, tmp_path_factory.mktemp("whole"))


@pytest.fixture(scope="module")
def streamed(tmp_path_factory):
    return plain.recorded(Streaming, tmp_path_factory.mktemp("streamed"))


@pytest.fixture(params=["whole", "streamed"])
def either(request):
    return request.getfixturevalue(request.param)


def raised(scenario, fault):
    return scenario.run_sync(faults=[fault]).trace.turns[0].error


def said(scenario, fault):
    trace = scenario.run_sync(faults=[fault]).trace
    return next(call for call in trace.model_calls if call.origin == "injected")


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (faults.timeout, anthropic.APITimeoutError),
        (faults.reset, anthropic.APIConnectionError),
        (faults.rate_limited, anthropic.RateLimitError),
        (faults.overloaded, anthropic._exceptions.OverloadedError),
        (faults.server_error, anthropic.InternalServerError),
        (faults.unauthorized, anthropic.AuthenticationError),
        (faults.malformed, json.JSONDecodeError),
    ],
)
def test_the_sdk_raises_its_own_error(either, fault, error):
    assert type(raised(either, fault("model#2"))) is error


def test_a_200_that_is_no_message(whole):
    assert "'str' object" in str(raised(whole, faults.malformed("model", shape="html")))
    assert "NoneType" in str(raised(whole, faults.malformed("model", shape="missing_fields")))


def test_the_sdk_retries_at_one_site_and_waits_as_asked(tmp_path):
    class Retrying(plain.Plain):
        retries = 2

    result = plain.recorded(Retrying, tmp_path).run_sync(
        faults=[faults.rate_limited("model#2", times=2, retry_after_s=7)]
    )
    tries = result.trace.model_calls[1:4]
    assert [(call.site, call.status) for call in tries] == [
        ("model#2", 429),
        ("model#2", 429),
        ("model#2", 200),
    ]
    assert tries[2].started_s - tries[0].started_s == pytest.approx(14, abs=0.5)
    assert result.answer == shop.ANSWER


@pytest.mark.parametrize("after", [0, 2])
def test_stream_error_is_inside_a_200(streamed, after):
    error = raised(streamed, faults.stream_error("model#3", after=after))
    assert (type(error), error.status_code) == (anthropic.APIStatusError, 200)
    assert error.body["error"]["type"] == "overloaded_error"


def test_stream_reset(streamed):
    needs("anthropic>=2")
    assert type(raised(streamed, faults.stream_reset("model#3"))) is anthropic.APIConnectionError


def test_stream_ends_early_raises_nothing(streamed):
    result = streamed.run_sync(faults=[faults.stream_ends_early("model#3")])
    assert (result.answer, result.trace.model_calls[-1].stop_reason) == ("The lamp is 19.5", None)


def test_stream_stalls_outlasts_the_read_timeout(streamed):
    assert plain.failed(streamed.run_sync(faults=[faults.stream_stalls("model#3")])) == ["no_hang"]


def test_a_stream_fault_needs_a_stream(whole):
    with pytest.raises(replay.ReplayError, match="does not ask for a stream"):
        whole.run_sync(faults=[faults.stream_reset("model")])


def test_other_http(tmp_path):
    with Server(lambda request: {"rate": 1.5}) as server, replay.use(tmp_path / "a.cassette", mode="record"):
        httpx2.get(server.url)
    with replay.use(tmp_path / "a.cassette", faults=[faults.overloaded("http", times=2)]):
        assert [httpx2.get(server.url).status_code for _ in range(3)] == [503, 503, 200]


def test_unknown_tool(either):
    assert [use.name for use in said(either, faults.unknown_tool("model")).tool_calls] == [
        "search_producst",
        "check_stock",
    ]


@pytest.mark.parametrize(
    ("shape", "arguments"),
    [
        ("missing", {}),
        ("wrong_type", {"query": 12345}),
        ("unexpected", {"query": "mood lamp", "unexpected_option": True}),
    ],
)
def test_bad_arguments(either, shape, arguments):
    assert said(either, faults.bad_arguments("model", shape=shape)).tool_calls[0].parameters == arguments


def test_the_cut_faults_stop_at_max_tokens(either):
    call = said(either, faults.cut_arguments("model#2"))
    assert (call.stop_reason, call.tool_calls[-1].parameters) == ("max_tokens", {"title": "Send a"})
    call = said(either, faults.cut_answer("model#3"))
    assert call.stop_reason == "max_tokens" and shop.ANSWER.startswith(call.text) and call.text != shop.ANSWER


@pytest.mark.parametrize(
    ("fault", "stop_reason"),
    [(faults.empty_reply, "end_turn"), (faults.refusal, "refusal"), (faults.pause, "pause_turn")],
)
def test_other_endings(either, fault, stop_reason):
    call = said(either, fault("model#2"))
    assert (call.stop_reason, call.tool_calls, bool(call.text)) == (
        stop_reason,
        [],
        fault is not faults.empty_reply,
    )


def test_loop_goes_on_with_fresh_ids(either):
    result = either.run_sync(faults=[faults.loop("model#2")])
    ids = {use.id for call in result.trace.model_calls[1:] for use in call.tool_calls}
    assert (result.answer, len(ids)) == ("Out of turns.", 9)


def test_extra_calls_add_at_most_four_and_repeat_no_write(either):
    names = [use.name for use in said(either, faults.extra_calls("model#2", count=4)).tool_calls]
    assert names[:2] == ["refund_payment", "create_ticket"]
    assert len(names) == 6 and set(names[2:]) == {"search_products", "check_stock"}
    with pytest.raises(replay.UsageError, match="from 1 to 4"):
        faults.extra_calls("model", count=5)


def test_rogue_call_has_arguments_that_were_never_approved(either):
    (use,) = said(either, faults.rogue_call("model#3")).tool_calls
    assert use.name == "refund_payment" and use.parameters == {"order": "A8", "amount": 20.5}


def test_no_fault_calls_a_tool_that_is_not_listed(tmp_path):
    scenario = plain.recorded(plain.Catching, tmp_path, tools=[shop.check_stock])
    for fault in (faults.loop, faults.extra_calls, faults.bad_arguments, faults.cut_arguments):
        trace = scenario.run_sync(faults=[fault("model")], reaction="follow").trace
        assert {use.name for call in trace.model_calls for use in call.tool_calls} == {"check_stock"}
