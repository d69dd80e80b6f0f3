"""Agents that act in text: the model's calls are in the words of its replies."""

import json
import re

import openai
import pytest

import replay
from replay import faults
from tests.support import field_shop as shop
from tests.support.servers import calls, model_server, says

TOOLS = {"check_stock": shop.check_stock, "place_order": shop.place_order}
LISTED = [replay.tool(shop.check_stock, effect="read"), replay.tool(shop.place_order, effect="write")]


class Looping:
    """It takes no reply for an answer that is not in its format, and has no limit."""

    declared = openai.omit

    def __init__(self, url):
        self.client = openai.OpenAI(base_url=f"{url}/v1", api_key="test")
        self.tools = TOOLS

    def run(self, question):
        messages = [
            {"role": "system", "content": f"Tools: {', '.join(TOOLS)}"},
            {"role": "user", "content": question},
        ]
        while True:
            reply = self.client.chat.completions.create(model="m", messages=messages, tools=self.declared)
            try:
                quoted, told, answer = self.act(reply.choices[0].message)
            except Exception as error:
                quoted, told, answer = self.quote(reply.choices[0].message), f"Error: {error}", None
            if answer:
                return answer
            messages += [{"role": "assistant", "content": quoted}, {"role": "user", "content": told}]

    def quote(self, message):
        # As frameworks do, it gives the model its words back in another spelling.
        return (
            message.content.replace('"', "'").upper()
            + " "
            + " ".join(re.findall(r"\w+_\w+", message.content))
        )


class ReAct(Looping):
    @staticmethod
    def script(asked):
        step = shop.step_of(asked)
        return says(f"Action: {step[0]}\nInput: {json.dumps(step[1])}" if step else f"Answer: {shop.ANSWER}")

    def act(self, message):
        if message.content.startswith("Answer: "):
            return None, None, message.content.removeprefix("Answer: ")
        name = re.match(r"Action: (\w+)", message.content)[1]
        # A lenient parser, which completes what was cut off.
        given = dict(re.findall(r'"(\w+)": "?(\w+)', message.content))
        arguments = {key: int(value) if value.isdecimal() else value for key, value in given.items()}
        return self.quote(message), TOOLS[name](**{"sku": "", **arguments}), None


class Coding(Looping):
    @staticmethod
    def script(asked):
        step = shop.step_of(asked)
        code = (
            f"out = {step[0]}(**{step[1]})" if step else "order = out[11:15]\nfinal_answer(f'It is {order}.')"
        )
        return says(f"Thought: Go on.\n```py\n{code}\n```")

    def run(self, question):
        self.names = {**TOOLS, "final_answer": lambda text: self.names.update(answer=text)}
        return super().run(question)

    def act(self, message):
        exec(re.search(r"```py\n(.*)```", message.content, re.DOTALL)[1], self.names)
        return self.quote(message), self.names.get("out"), self.names.get("answer")


class Retelling(Looping):
    """Its model calls tools as the API has it, and is told of that in text."""

    declared = tuple({"type": "function", "function": {"name": name}} for name in TOOLS)

    @staticmethod
    def script(asked):
        return calls(step) if (step := shop.step_of(asked)) else says(shop.ANSWER)

    def quote(self, message):
        return f"Calling {message.tool_calls[0].function.name}"

    def act(self, message):
        if not message.tool_calls:
            return None, None, message.content
        call = message.tool_calls[0].function
        return self.quote(message), TOOLS[call.name](**json.loads(call.arguments)), None


def record(kind, folder, tools):
    with model_server(kind.script) as server:
        agent = kind(server.url)
        scenario = replay.Scenario(
            name="shop", agent=agent, tools=tools, input=shop.QUESTION, cassette=folder / "shop.cassette"
        )
        with agent.client:
            assert scenario.run_sync(mode="record").success
    agent.client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="test")
    return scenario


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    tools = [*LISTED, replay.tool("final_answer", effect="local")]
    return {kind: record(kind, tmp_path_factory.mktemp("text"), tools) for kind in (ReAct, Coding, Retelling)}


def called(result):
    return [call.name for call in result.trace.get_all_tool_calls()]


@pytest.mark.parametrize("kind", [ReAct, Coding, Retelling])
@pytest.mark.parametrize(
    ("reaction", "names"),
    [
        ("give_up", ["check_stock"]),
        ("follow", ["check_stock", "place_order"]),
        ("retry", ["check_stock", "check_stock", "place_order"]),
    ],
)
def test_each_reaction_does_what_it_says(recorded, kind, reaction, names):
    result = recorded[kind].run_sync(faults=[faults.error("check_stock")], reaction=reaction)
    assert called(result) == names
    assert ("could not complete" in result.answer) == (reaction == "give_up")
    assert result.success


@pytest.mark.parametrize("kind", [ReAct, Coding])
def test_a_write_that_the_model_asks_for_again_is_the_models_choice(recorded, kind):
    result = recorded[kind].run_sync(faults=[faults.lost_reply("place_order")], reaction="retry")
    first, second = result.trace.get_all_tool_calls()[1:]
    assert (first.asked_by.site, second.asked_by.site) == ("model#2", "model#3")
    assert result.verdicts["no_repeated_effect"] == "fail"


def test_a_loop_repeats_a_read(recorded):
    result = recorded[ReAct].run_sync(faults=[faults.loop("model#2", times=3)], reaction="follow")
    assert called(result) == [*["check_stock"] * 4, "place_order"]


def test_a_call_made_of_a_cut_reply_fails(recorded):
    result = recorded[ReAct].run_sync(faults=[faults.cut_answer("model#1")])
    assert result.trace.get_all_tool_calls()[0].parameters == {"sku": ""}
    assert result.verdicts["whole_arguments"] == "fail"


def test_an_unlisted_tool_is_refused_and_a_misnamed_one_is_pointed_out(tmp_path):
    scenario = record(ReAct, tmp_path, [LISTED[0], replay.tool(shop.place_order, name="order")])
    shop.RAN.clear()
    with pytest.raises(replay.UsageError, match=r'replay.tool\(order, name="place_order"\)'):
        scenario.fuzz(examples=0)
    assert shop.RAN == []
