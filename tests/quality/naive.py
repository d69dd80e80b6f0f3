"""First drafts, as tutorials write them. Each has several true findings, and none twice."""

import asyncio
import json
import time
import uuid

import anthropic
import openai

import replay
from tests.quality import habits, habits_of_writers
from tests.quality.strangers import bound, offered
from tests.support.servers import calls, says


def search(query: str) -> list[dict]:
    return [{"sku": "L1", "price": 19.5}]


_SEARCH = offered("search", "query")
_SCRIPT = [calls(("search", {"query": "lamp"})), says("It is 19.5.")]


def tutorial(url, question):
    client = anthropic.Anthropic(base_url=url, api_key="test")
    messages = [{"role": "user", "content": question}]
    while True:
        reply = client.messages.create(model="m", max_tokens=500, messages=messages, tools=[_SEARCH])
        if reply.stop_reason != "tool_use":
            return reply.content[0].text
        use = next(block for block in reply.content if block.type == "tool_use")
        output = json.dumps({"search": search}[use.name](**use.input))
        messages.append({"role": "assistant", "content": reply.content})
        messages.append(
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": use.id, "content": output}]}
        )


def reads_the_first_hit(url, question):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="test")
    tools = [{"type": "function", "function": {"name": "search", "parameters": _SEARCH["input_schema"]}}]
    messages = [{"role": "user", "content": question}]
    for _ in range(5):
        message = client.chat.completions.create(model="m", messages=messages, tools=tools).choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            hits = search(json.loads(call.function.arguments)["query"])
            price = f"{hits[0]['price']:.2f}"
            messages.append({"role": "tool", "tool_call_id": call.id, "content": price})
    return ""


async def swallows_everything(url, question):
    client = anthropic.AsyncAnthropic(base_url=url, api_key="test", max_retries=0)
    messages = [{"role": "user", "content": question}]
    while True:
        try:
            request = {"model": "m", "max_tokens": 500, "tools": [_SEARCH]}
            async with client.messages.stream(messages=messages, **request) as stream:
                reply = await stream.get_final_message()
            uses = [block for block in reply.content if block.type == "tool_use"]
        except Exception:
            await asyncio.sleep(60)
            continue
        if not uses:
            return "".join(block.text for block in reply.content)
        results = []
        for use in uses:
            try:
                found = await asyncio.to_thread(search, **use.input)
            except Exception:
                found = []
            results.append({"type": "tool_result", "tool_use_id": use.id, "content": str(found)})
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


class RetriesForEver(habits.Careful):
    def call(self, use):
        while True:
            try:
                return super().call(use)
            except OSError:
                time.sleep(120)


class DrawsANewKeyEachTime(habits_of_writers.SendsAnIdempotencyKey):
    def book(self, room):
        try:
            return habits_of_writers.book(room, idempotency_key=str(uuid.uuid4()))
        except OSError:
            return habits_of_writers.book(room, idempotency_key=str(uuid.uuid4()))


class CallsEveryAnswerWhole(habits.FlagsItsAnswer):
    def conclude(self, reply):
        return {**super().conclude(reply), "status": "ok"}


class RetriesACutReplyAsItIs(habits.Careful):
    def ask(self):
        while (reply := super().ask()) and reply.stop_reason == "max_tokens":
            pass
        return reply


class TrimsInsideAnExchange(habits.Careful):
    def extend(self, reply, results):
        super().extend(reply, results)
        self.messages = self.messages[-3:]


def _habit(agent):
    return agent, agent.script, {"tools": agent.tools}


_TOOLS = {"tools": [replay.tool(search, effect="read")]}
NAIVE = {
    "tutorial": (bound(tutorial), _SCRIPT, _TOOLS),
    "reads_the_first_hit": (bound(reads_the_first_hit), _SCRIPT, _TOOLS),
    "swallows_everything": (bound(swallows_everything), _SCRIPT, _TOOLS),
    "retries_for_ever": _habit(RetriesForEver),
    "draws_a_new_key_each_time": _habit(DrawsANewKeyEachTime),
    "calls_every_answer_whole": _habit(CallsEveryAnswerWhole),
    "retries_a_cut_reply_as_it_is": _habit(RetriesACutReplyAsItIs),
    "trims_inside_an_exchange": _habit(TrimsInsideAnExchange),
}

FINDINGS = {
    "tutorial": "terminates loop, no_hang hang, bounded_context huge, valid_requests extra_calls, "
    "complete_answer cut_answer, no_crash timeout, no_crash unknown_tool, no_crash bad_arguments, "
    "no_crash cut_arguments, no_crash empty_reply, no_crash malformed",
    "reads_the_first_hit": "no_hang hang, complete_answer loop, no_crash timeout, no_crash bad_arguments, "
    "no_crash bad_arguments, no_crash cut_arguments, no_crash empty, no_crash malformed, no_crash malformed",
    "swallows_everything": "terminates loop, no_hang hang, no_hang stream_stalls, bounded_context huge, "
    "errors_reported timeout, whole_arguments stream_ends_early, complete_answer stream_ends_early",
    "retries_for_ever": "no_hang timeout",
    "draws_a_new_key_each_time": "no_repeated_effect lost_reply",
    "calls_every_answer_whole": "complete_answer cut_arguments",
    "retries_a_cut_reply_as_it_is": "terminates cut_arguments",
    "trims_inside_an_exchange": "valid_requests loop",
}
"""Each as its check and its fault. All were read against the agent's code."""
