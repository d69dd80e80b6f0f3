"""Runs with a sub-agent, or with the provider's other services beside the model."""

import openai
import pytest

import replay
from replay import faults
from tests.quality import cases, plain
from tests.quality.habits import Careful, lookup
from tests.quality.strangers import offered, text_of
from tests.support.servers import Server, calls, model_server, says

pytestmark = pytest.mark.usefixtures("findings_aside")

RESEARCHER = "You look prices up."


def research(task: str, agent) -> str:
    return agent.delegate(task)


def note(text: str) -> None:
    return None


def script(asked):
    if asked.body.get("system") == RESEARCHER:
        return says("The lamp costs 12, as of today.")
    asks = calls(("note", {"text": "A price is wanted."}), ("research", {"task": "Find the lamp's price."}))
    return says("It is 12.") if asked.results else asks


class Swallows(Careful):
    offered = (offered("research", "task"), offered("note", "text"))
    tools = (replay.tool(research, effect="local", ignore_args=["agent"]), replay.tool(note, effect="local"))

    def call(self, use):
        return note(**use.input) if use.name == "note" else research(**use.input, agent=self)

    def consult(self, task):
        return self.ask(system=RESEARCHER, tools=[], messages=[{"role": "user", "content": task}])

    def delegate(self, task):
        reply = self.consult(task)
        return text_of(reply) if reply else ""


class Raises(Swallows):
    def delegate(self, task):
        reply = self.consult(task)
        if not reply or reply.stop_reason != "end_turn" or not text_of(reply):
            raise RuntimeError("the researcher failed")
        return text_of(reply)


class SaysSo(Swallows):
    def delegate(self, task):
        reply = self.consult(task)
        whole = reply and reply.stop_reason == "end_turn" and text_of(reply)
        return whole or "The researcher could not finish."


class AsksAgain(SaysSo):
    def consult(self, task):
        return super().consult(task) or super().consult(f"{task} Be brief.")


def _scenario(agent, folder):
    return plain.recorded(agent, folder, script, tools=agent.tools)


def test_a_trace_says_which_conversation_each_call_belongs_to(tmp_path):
    trace = _scenario(Swallows, tmp_path).run_sync(faults=[faults.overloaded("model#2")]).trace
    assert [[call.site for call in each] for each in trace.conversations] == [
        ["model#1", "model#3"],
        ["model#2", "model#2"],
    ]
    assert "model#2 [recorded, conversation 2, attempt 2" in str(trace)
    assert "model#3 [recorded, conversation 1" in str(trace)


def test_one_agent_has_one_conversation_through_retries_and_turns(tmp_path):
    scenario = plain.recorded(plain.Plain, tmp_path, cases.shop.TURNS_SCRIPT, turns=cases.shop.TURNS)
    trace = scenario.run_sync(faults=[faults.empty("check_stock")], reaction="retry,follow").trace
    assert len(trace.conversations) == 1
    assert "conversation" not in str(trace)


def test_the_fuzzer_finds_a_failure_that_a_sub_agent_swallows(tmp_path):
    with cases.only({"overloaded"}):
        (finding,) = _scenario(Swallows, tmp_path).fuzz(examples=0).findings
    assert (finding.check, [fault.site for fault in finding.faults]) == ("errors_reported", ["model#2"])
    assert "behind research" in finding.message


@pytest.mark.parametrize("fault", [faults.cut_answer("model#2"), faults.empty_reply("model#2")], ids=str)
def test_so_is_half_an_answer_or_none(tmp_path, fault):
    assert plain.failed(_scenario(Swallows, tmp_path).run_sync(faults=[fault])) == ["errors_reported"]


@pytest.mark.parametrize("agent", [Raises, SaysSo, AsksAgain])
def test_a_sub_agent_that_tells_its_parent_passes(tmp_path, agent):
    with cases.only({"unauthorized", "cut_answer", "empty_reply"}):
        report = _scenario(agent, tmp_path).fuzz(examples=0)
    assert report.ok, str(report)


def _services(request):
    if request.path.endswith("/embeddings"):
        return {"object": "list", "data": [{"object": "embedding", "index": 0, "embedding": [0.6, 0.0, 0.8]}]}
    return {
        "id": "modr-1",
        "model": "scripted",
        "results": [{"flagged": False, "categories": {"hate": False}}],
    }


def test_embeddings_and_moderation_get_marked_answers_after_a_fault(tmp_path):
    seen = []

    class Remembers(Careful):
        def conclude(self, reply):
            answer = super().conclude(reply)
            if services.moderations.create(input=answer).results[0].flagged:
                return "I can't say."
            seen.append(services.embeddings.create(model="scripted", input=[answer]).data[0].embedding)
            return answer

    with Server(_services) as other, model_server(Careful.script) as model:
        services, url = openai.OpenAI(base_url=other.url, api_key="test"), model.url
        scenario = replay.Scenario(
            name="memory",
            agent_factory=lambda: Remembers(url),
            input="The lamp?",
            tools=[lookup],
            cassette=tmp_path / "memory.cassette",
        )
        scenario.run_sync(mode="record")
    with services:
        result = scenario.run_sync(faults=[faults.error("lookup")])
    assert result.success, str(result)
    assert len(seen[1]) == 3 and sum(part**2 for part in seen[1]) == pytest.approx(1)
    assert [(call.origin, call.made_up) for call in result.trace.events[-2:]] == [("simulated", True)] * 2
    assert "/embeddings: HTTP 200, made up" in str(result.trace)
