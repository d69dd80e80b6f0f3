"""A fault follows the provider's rules and what the recording shows of the server, in every dialect."""

import json
from dataclasses import dataclass, field

import anthropic
import openai
import pytest

import replay
from replay import faults
from replay.faults.fault import Planned
from tests.support.newer import needs
from tests.support.servers import calls, model_server, says

DIALECTS = ("anthropic", "chat", "responses")
SCHEMA = {
    "type": "object",
    "properties": {"sku": {"type": "string"}},
    "required": ["sku"],
    "additionalProperties": False,
}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
FAILS = faults.error("stock")
everywhere = pytest.mark.parametrize(
    ("dialect", "stream"), [(dialect, stream) for dialect in DIALECTS for stream in (False, True)]
)


def stock(sku: str):
    return f"Three of {sku} are left."


@dataclass
class Agent:
    """Keeps every reply's headers, chunks and whole object."""

    dialect: str
    stream: bool = False
    name: str = "stock"
    strict: bool = False
    server_tools: tuple = ()
    settings: dict = field(default_factory=dict)
    forgets_errors: bool = False
    url: str = ""
    seen: list = field(default_factory=list)

    def __call__(self, text):
        self.seen, history = [], [{"role": "user", "content": text}]
        sdk = anthropic.Anthropic if self.dialect == "anthropic" else openai.OpenAI
        with sdk(base_url=self.url, api_key="test", max_retries=0) as client:
            for _ in range(3):
                uses, answer = getattr(self, self.dialect + "_turn")(client, history)
                for use_id, arguments in uses:
                    try:
                        history.append(self.result(use_id, stock(**arguments)))
                    except ConnectionError:
                        history += [] if self.forgets_errors else [self.result(use_id, "Error: it failed.")]
                if not uses:
                    return answer
                history += [{"role": "user", "content": "Go on."}] if self.forgets_errors else []
        return "Sorry, I could not finish."

    def result(self, use_id, text):
        if self.dialect == "anthropic":
            return {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": use_id, "content": text}],
            }
        if self.dialect == "chat":
            return {"role": "tool", "tool_call_id": use_id, "content": text}
        return {"type": "function_call_output", "call_id": use_id, "output": text}

    def ask(self, api, finish, **request):
        request = {"model": "m", **request, **self.settings}
        if not self.stream:
            raw = api.with_raw_response.create(**request)
            self.seen.append((raw.headers, [], raw.parse()))
        else:
            with api.stream(**request) as stream:
                events = list(stream)
                response = getattr(stream, "response", None) or stream._response
                self.seen.append((response.headers, events, finish(stream, events)))
        return self.seen[-1][2]

    def anthropic_turn(self, client, history):
        tools = [{"name": self.name, "input_schema": SCHEMA, "strict": self.strict}, *self.server_tools]
        reply = self.ask(
            client.messages,
            lambda s, _: s.get_final_message(),
            max_tokens=2000,
            messages=history,
            tools=tools,
        )
        history.append({"role": "assistant", "content": reply.content})
        uses = [(block.id, block.input) for block in reply.content if block.type == "tool_use"]
        return uses, "".join(block.text for block in reply.content if block.type == "text")

    def chat_turn(self, client, history):
        tool = {
            "type": "function",
            "function": {"name": self.name, "parameters": SCHEMA, "strict": self.strict},
        }
        reply = self.ask(
            client.chat.completions,
            lambda s, _: s.current_completion_snapshot,
            messages=history,
            tools=[tool],
        )
        message = reply.choices[0].message
        history.append(message.model_dump(include={"role", "content", "tool_calls"}, exclude_none=True))
        return [(c.id, json.loads(c.function.arguments)) for c in message.tool_calls or ()], message.content

    def responses_turn(self, client, history):
        tool = {"type": "function", "name": self.name, "parameters": SCHEMA, "strict": self.strict}
        reply = self.ask(client.responses, lambda _, events: events[-1].response, input=history, tools=[tool])
        history += [item.model_dump(exclude_none=True) for item in reply.output]
        uses = [(i.call_id, json.loads(i.arguments)) for i in reply.output if i.type == "function_call"]
        return uses, reply.output_text


@pytest.fixture
def record(tmp_path):
    def run(agent, *, tamper=None, thinking="", script=None):
        script = script or [
            calls((agent.name, {"sku": "A1"}), thinking=thinking),
            says("Three are left.", thinking=thinking),
        ]
        scenario = replay.Scenario(
            name="stock",
            agent=lambda text: agent(text),
            input="Is A1 in stock?",
            tools=[replay.tool(stock, name=agent.name, effect="read")],
            cassette=tmp_path / "stock.cassette",
        )
        with model_server(script, tamper=tamper) as server:
            agent.url = server.url + ("" if agent.dialect == "anthropic" else "/v1")
            assert scenario.run_sync(mode="record").success
        return scenario

    return run


def fires(scenario, fault):
    """Whether it would, had the fuzzer chosen it."""
    try:
        scenario.run_sync(faults=[Planned.of(fault)])
    except replay.UsageError as error:
        assert "can't happen at" in str(error)
        return False
    return True


@everywhere
@pytest.mark.parametrize("strict", [False, True])
def test_a_strict_tool_gets_only_what_its_provider_allows(record, dialect, stream, strict):
    scenario = record(Agent(dialect, stream, strict=strict))
    assert fires(scenario, faults.bad_arguments("model")) == (not strict)
    assert fires(scenario, faults.extra_calls("model", arguments={"sku": 5})) == (not strict)
    assert fires(scenario, faults.unknown_tool("model")) == (not strict or dialect != "anthropic")
    assert fires(scenario, faults.bad_arguments("model", arguments={"sku": ""}))
    assert fires(scenario, faults.cut_arguments("model"))


def test_a_server_may_make_a_tool_strict_unasked(record):
    def echo(asked, response):
        response.body["tools"] = [{**tool, "strict": True} for tool in asked.body["tools"]]
        return response

    assert not fires(record(Agent("responses", strict=None), tamper=echo), faults.bad_arguments("model"))


def test_a_fuzz_holds_nothing_impossible_against_the_agent(record):
    report = record(Agent("anthropic", strict=True)).fuzz(examples=0)
    blamed = {fault.name for finding in report.findings for fault in finding.faults}
    assert "cut_answer" in blamed and not blamed & {"pause", "bad_arguments", "unknown_tool"}


@pytest.mark.parametrize(
    ("options", "pauses"),
    [
        ({}, False),
        ({"server_tools": [{"type": "bash_20250124", "name": "bash"}]}, False),
        ({"server_tools": [SEARCH], "settings": {"tool_choice": {"type": "none"}}}, False),
        ({"server_tools": [SEARCH]}, True),
    ],
)
def test_only_a_server_tool_pauses_a_turn_except_by_hand(record, options, pauses):
    scenario = record(Agent("anthropic", **options))
    assert fires(scenario, faults.pause("model")) == pauses
    assert scenario.run_sync(faults=[faults.pause("model")]).trace.model_calls[0].stop_reason == "pause_turn"


@pytest.mark.parametrize(
    ("dialect", "settings", "fault"),
    [
        ("chat", {"tool_choice": {"type": "function", "function": {"name": "stock"}}}, faults.extra_calls),
        ("responses", {"tool_choice": {"type": "function", "name": "stock"}}, faults.extra_calls),
        ("chat", {"response_format": {"type": "json_object"}}, faults.empty_reply),
        ("anthropic", {"max_tokens": 8}, faults.extra_calls),
    ],
)
def test_the_rest_of_the_request_rules_faults_out(record, dialect, settings, fault):
    scenario = record(Agent(dialect, settings=settings))
    assert not fires(scenario, fault("model"))
    assert fires(scenario, faults.refusal("model"))


@pytest.mark.parametrize("stream", [False, True])
def test_a_refusal_says_why(record, stream):
    needs("anthropic>=2")
    agent = Agent("anthropic", stream)
    record(agent).run_sync(faults=[faults.refusal("model")])
    _, events, reply = agent.seen[0]
    assert (reply.stop_details.type, reply.stop_details.category) == ("refusal", "general_harms")
    assert reply.stop_details.explanation
    said = [event.delta.stop_details for event in events if event.type == "message_delta"]
    assert said == [reply.stop_details] * stream


def as_a_vendor(asked, response):
    """Adds a header, a field beside the id, a cost, and for Chat a second choice and logprobs."""

    def dress(value):
        for part in value.values():
            if isinstance(part, dict):
                dress(part)
        if "model" in value:
            value["provider"] = "acme"
        if value.get("usage"):
            value["usage"]["cost"] = 0.25
        for choice in list(value.get("choices", ())):
            choice["logprobs"] = {"content": [{"token": "a", "logprob": -0.5, "top_logprobs": []}]}
            choice["native_finish_reason"] = choice.get("finish_reason")
            value["choices"].append({**choice, "index": 1})
        return value

    def dress_event(event):
        head, _, data = (event.decode() if isinstance(event, bytes) else event).partition("data: ")
        return f"{head}data: {json.dumps(dress(json.loads(data)))}\n\n" if data.startswith("{") else event

    body = response.body
    body = dress(body) if isinstance(body, dict) else [dress_event(event) for event in body]
    return type(response)(body, headers={**response.headers, "x-credits": "41"})


@everywhere
def test_made_up_replies_keep_the_recorded_envelope(record, dialect, stream):
    usage = {"stream_options": {"include_usage": True}} if stream else {}
    agent = Agent(dialect, stream, settings={"n": 2, **usage} if dialect == "chat" else {})
    scenario = record(agent, tamper=as_a_vendor)
    recorded_tokens = scenario.run_sync().trace.model_calls[1].output_tokens
    for fault in (FAILS, faults.cut_answer("model#2"), faults.refusal("model#2"), faults.loop("model#2")):
        result = scenario.run_sync(faults=[fault])
        assert result.verdicts["no_crash"] == result.verdicts["valid_requests"] == "pass"
        headers, _, reply = agent.seen[1]
        assert (headers["x-credits"], reply.provider) == ("41", "acme")
        assert reply.usage.cost == 0.25
        if dialect == "chat":
            first, second = reply.choices
            assert second.message.content == first.message.content
            assert second.logprobs.content[0].logprob == -0.5
            assert stream or first.native_finish_reason == first.finish_reason
    result = scenario.run_sync(faults=[FAILS])
    assert "could not" in result.answer and result.trace.model_calls[1].output_tokens > recorded_tokens
    for fault in (
        faults.rate_limited("model"),
        *[faults.stream_error("model")] * (dialect == "anthropic" and stream),
    ):
        error = scenario.run_sync(faults=[fault]).trace.turns[0].error
        assert error.response.headers["x-credits"] == "41"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("dialect", "part", "layout"),
    [("anthropic", "content", ["thinking", "text"]), ("responses", "output", ["reasoning", "message"])],
)
def test_a_model_that_always_thinks_first_goes_on_doing_so(record, dialect, part, layout, stream):
    agent = Agent(dialect, stream)
    scenario = record(agent, thinking="Hm.")
    assert scenario.run_sync(faults=[FAILS], reaction="retry,give_up").verdicts["valid_requests"] == "pass"
    assert [item.type for item in getattr(agent.seen[-1][2], part)] == layout


@everywhere
def test_a_rule_that_the_server_put_up_with_hides_no_other(record, dialect, stream):
    agent = Agent(dialect, stream, name="shop.stock")
    scenario = record(agent)
    assert scenario.run_sync().verdicts["valid_requests"] == "pass"
    assert "could not" in scenario.run_sync(faults=[faults.error("shop.stock")]).answer
    agent.forgets_errors = True
    last = scenario.run_sync(faults=[faults.error("shop.stock")]).trace.model_calls[-1]
    assert (last.status, last.refusal.rule) == (400, "unanswered_call")


def test_a_recorded_event_with_the_usage_keeps_its_place_and_its_choices(record):
    def add_usage(asked, response):
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2, "cost": 0.25}
        last = json.loads(response.body[-2][len("data: ") :]) | {"usage": usage}
        response.body.insert(-1, f"data: {json.dumps(last)}\n\n")
        return response

    agent = Agent("chat", stream=True)
    result = record(agent, tamper=add_usage).run_sync(faults=[faults.cut_answer("model#2")])
    last = [event.chunk for event in agent.seen[-1][1] if event.type == "chunk"][-1]
    assert (len(last.choices), last.usage.cost, last.usage.completion_tokens) == (1, 0.25, 3)
    assert result.trace.model_calls[-1].stop_reason == "length"


def test_one_missing_field_excuses_no_other(record):
    agent = Agent("anthropic", settings={"extra_body": {"max_tokens": None}})
    scenario = record(agent)
    assert scenario.run_sync(faults=[FAILS]).verdicts["valid_requests"] == "pass"
    agent.result = lambda use_id, text: {
        "role": "user",
        "content": [{"type": "tool_result", "content": text}],
    }
    refusal = scenario.run_sync(faults=[FAILS]).trace.model_calls[-1].refusal
    assert refusal.message.endswith("tool_use_id: Field required")


def test_the_stand_in_gives_no_words_where_a_tool_is_forced(record):
    agent = Agent("anthropic", server_tools=[{"name": "report", "input_schema": SCHEMA}])
    scenario = record(agent)
    result = agent.result

    def forcing(use_id, text):
        agent.settings = {"tool_choice": {"type": "tool", "name": "report"}}
        return result(use_id, text)

    agent.result = forcing
    stop = scenario.run_sync(faults=[FAILS]).trace.stop
    assert stop.reason == "unanswerable" and "Put the tool in tools=" in stop.message
