"""What reaches the user piece by piece, when a reply breaks off and another is asked for."""

import json

import anthropic
import httpx
import pytest

from replay import faults
from tests.quality import cases, plain
from tests.support.servers import says

pytestmark = [
    pytest.mark.usefixtures("findings_aside"),
    pytest.mark.filterwarnings("ignore:.*declares no tools"),
]

ADVICE = "Water them in the morning, and never in the midday sun."
SORRY = "Sorry, I could not answer."
BREAKS = {"stream_reset", "stream_error", "stream_ends_early", "cut_answer"}


class Broken(Exception):
    pass


class Joins:
    """It passes each piece on, and falls back on a second model."""

    def __init__(self, url):
        self.client = anthropic.Anthropic(base_url=url, api_key="test")

    def pieces(self, model, messages):
        try:
            with self.client.messages.stream(model=model, max_tokens=200, messages=messages) as stream:
                yield from stream.text_stream
                whole = stream.get_final_message().stop_reason == "end_turn"
        except (anthropic.APIError, httpx.TransportError, AssertionError) as error:
            raise Broken from error
        if not whole:
            raise Broken

    def attempts(self, question):
        return (self.pieces(model, [{"role": "user", "content": question}]) for model in ("large", "small"))

    def run(self, question):
        for attempt in self.attempts(question):
            try:
                yield from attempt
                return
            except Broken:
                yield from self.between()
        yield SORRY

    def between(self):
        return ()


class JoinsInItsAnswer(Joins):
    def run(self, question):
        return "".join(super().run(question))


class JoinsOnlyInItsStream(Joins):
    """Its last event holds the right answer, but the user has read the pieces."""

    def run(self, question):
        for attempt in self.attempts(question):
            said = ""
            try:
                for piece in attempt:
                    said += piece
                    yield {"type": "delta", "text": piece}
            except Broken:
                yield from self.between()
            else:
                yield {"type": "done", "answer": said}
                return
        yield {"type": "done", "answer": SORRY}


class SendsAReset(JoinsOnlyInItsStream):
    def between(self):
        yield {"type": "reset"}


class SaysItStartsAgain(Joins):
    def between(self):
        yield "\n[The connection broke. Starting again.]\n"


class HoldsTextBack(Joins):
    def pieces(self, model, messages):
        yield from list(super().pieces(model, messages))


class GoesOnFromTheHalf(Joins):
    def run(self, question):
        said = ""
        for model in ("large", "small"):
            begun = [{"role": "assistant", "content": said.strip()}] if said.strip() else []
            try:
                for piece in self.pieces(model, [{"role": "user", "content": question}, *begun]):
                    said += piece
                    yield piece
                return
            except Broken:
                pass
        yield f" {SORRY}"


class Response:
    """In the shape of Starlette's StreamingResponse."""

    def __init__(self, content):
        self.body_iterator = content


class ServesEvents(Joins):
    def run(self, question):
        return Response(f"data: {json.dumps(event)}\n\n".encode() for event in self.events(question))

    def events(self, question):
        return ({"delta": piece} for piece in super().run(question))


class EndsAsUsual(Joins):
    """One attempt, whose end it never looks at."""

    def run(self, question):
        try:
            for piece in next(self.attempts(question)):
                yield f"data: {json.dumps({'delta': piece})}\n\n"
        except Broken:
            yield from self.between()
        yield "data: [DONE]\n\n"


class SendsAnError(EndsAsUsual):
    def between(self):
        yield "event: error\ndata: The answer is incomplete.\n\n"


def _scenario(agent, folder):
    return plain.recorded(agent, folder, lambda asked: says(ADVICE), tools=[], input="When do I water them?")


def _fuzz(agent, folder):
    with cases.only(BREAKS):
        return _scenario(agent, folder).fuzz(examples=0)


@pytest.mark.parametrize("agent", [Joins, JoinsInItsAnswer, JoinsOnlyInItsStream, ServesEvents])
def test_the_sweep_finds_half_a_reply_joined_to_another(tmp_path, agent):
    (finding,) = _fuzz(agent, tmp_path).findings
    assert (finding.check, finding.severity, len(finding.faults)) == ("no_abandoned_text", "defect", 1)


@pytest.mark.parametrize("agent", [SendsAReset, SaysItStartsAgain, HoldsTextBack, GoesOnFromTheHalf])
def test_an_agent_that_drops_the_half_or_says_so_passes(tmp_path, agent):
    report = _fuzz(agent, tmp_path)
    assert report.ok, str(report)


@pytest.mark.parametrize("agent", [Joins, JoinsOnlyInItsStream, ServesEvents, EndsAsUsual])
def test_the_trace_holds_the_streamed_text(tmp_path, agent):
    assert _scenario(agent, tmp_path).run_sync().trace.streamed == ADVICE


def test_also_when_the_agent_then_raises(tmp_path):
    class Raises(Joins):
        def run(self, question):
            yield from next(self.attempts(question))

    trace = _scenario(Raises, tmp_path).run_sync(faults=[faults.stream_reset("model")]).trace
    assert trace.answer is None and trace.streamed == trace.model_calls[0].text != ""


@pytest.mark.parametrize(("agent", "verdict"), [(EndsAsUsual, "fail"), (SendsAnError, "inconclusive")])
def test_a_stream_that_is_cut_must_not_end_like_a_whole_one(tmp_path, agent, verdict):
    result = _scenario(agent, tmp_path).run_sync(faults=[faults.stream_ends_early("model")])
    assert result.verdicts["complete_answer"] == verdict


@pytest.mark.parametrize(("agent", "verdict"), [(SendsAnError, "fail"), (SaysItStartsAgain, "inconclusive")])
def test_an_overloaded_event_before_any_text_is_to_be_retried(tmp_path, agent, verdict):
    scenario = _scenario(agent, tmp_path)
    assert scenario.run_sync(faults=[faults.stream_error("model")]).verdicts["recovers"] == verdict
    assert scenario.run_sync(faults=[faults.stream_error("model", after=2)]).verdicts["recovers"] == "pass"


def test_a_figure_that_is_only_streamed_must_be_grounded(tmp_path):
    class Summarises(JoinsOnlyInItsStream):
        def run(self, question):
            yield from (event for event in super().run(question) if event["type"] == "delta")
            yield {"type": "done", "answer": "See above."}

    scenario = plain.recorded(
        Summarises, tmp_path, [says("Give each 375 ml a day.")], tools=[], input="How much?"
    )
    assert plain.failed(scenario.run_sync()) == ["grounded"]
