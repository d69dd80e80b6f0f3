"""Careful agents in other styles than ours. Any finding about one of them is a false one.

Each has a tool or two of its own, with results in another form, and a short script to be recorded with.
"""

import asyncio
import json
import logging
import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass

import anthropic
import openai
import pydantic
import tenacity

import replay
from tests.support.servers import calls, says

log = logging.getLogger(__name__)


def offered(name, *properties):
    schema = {"type": "object", "properties": {key: {"type": "string"} for key in properties}}
    return {"name": name, "description": name, "input_schema": {**schema, "required": list(properties)}}


def text_of(reply):
    return "\n".join(block.text for block in reply.content if block.type == "text").strip()


# Tenacity in place of the SDK's retries, exceptions of its own, and a tool that reports failures as text.


class AgentError(Exception):
    pass


def weather(city: str) -> str:
    return f"{city}: 24 C, sunny"


def tenacious(url, question):
    client = anthropic.Anthropic(base_url=url, api_key="test", max_retries=0, timeout=60)

    @tenacity.retry(wait=tenacity.wait_random_exponential(max=20), stop=tenacity.stop_after_attempt(4))
    def create(messages):
        reply = client.messages.create(
            model="scripted", max_tokens=500, messages=messages, tools=[offered("weather", "city")]
        )
        if not reply.stop_reason:
            raise AgentError("no stop reason")
        return reply

    messages = [{"role": "user", "content": question}]
    for _ in range(4):
        try:
            reply = create(messages)
        except tenacity.RetryError as error:
            raise AgentError("the model is unavailable") from error
        if reply.stop_reason == "end_turn" and text_of(reply):
            return text_of(reply)
        if reply.stop_reason != "tool_use":
            raise AgentError(reply.stop_reason)
        results = []
        for block in reply.content:
            if block.type == "tool_use":
                good = block.name == "weather" and set(block.input) == {"city"}
                content = weather(**block.input) if good else "Unknown tool or arguments."
                content = str(content)[:4000] or "(no data)"
                results.append({"type": "tool_result", "tool_use_id": block.id, "content": content})
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    raise AgentError("too many turns")


# A dataclass for a result, a history trimmed to its last exchange, and a second model to fall back on.


@dataclass
class Order:
    id: str
    total: float
    items: list[str]


def get_order(id: str) -> Order:
    return Order(id, 19.5, ["lamp"])


class Trimmer:
    def __init__(self, url):
        self.client = anthropic.Anthropic(base_url=url, api_key="test", max_retries=0, timeout=60)

    def invoke(self, question):
        messages = [{"role": "user", "content": question}]
        for _ in range(4):
            reply = self._complete(messages[:1] + messages[1:][-2:])
            if reply is None or reply.stop_reason not in ("end_turn", "tool_use"):
                return {"ok": False, "answer": "Please try again later."}
            uses = [block for block in reply.content if block.type == "tool_use"]
            if not uses:
                return {"ok": True, "answer": text_of(reply) or "I have no answer."}
            messages.append({"role": "assistant", "content": [block.to_dict() for block in reply.content]})
            messages.append({"role": "user", "content": [self._result(use) for use in uses]})
        return {"ok": False, "answer": "That took too many steps."}

    def _complete(self, messages):
        for model in ("large", "small"):
            try:
                tools = [offered("get_order", "id")]
                reply = self.client.messages.create(
                    model=model, max_tokens=500, messages=messages, tools=tools
                )
                if reply.content is not None:
                    return reply
            except Exception:
                log.debug("%s failed", model, exc_info=True)
        return None

    def _result(self, use):
        try:
            order = {"get_order": get_order}[use.name](**use.input)
            payload = asdict(order) | {"rounded": round(order.total)}
        except Exception as error:
            payload = {"error": type(error).__name__}
        return {"type": "tool_result", "tool_use_id": use.id, "content": json.dumps(payload)[:8000]}


# An async generator that passes text on as it streams, reads raw events, and runs tools in a task group.


async def search(query: str) -> dict:
    return {"results": [{"title": "Lamps", "url": "https://example.com/lamps"}], "count": 1}


def broke_in_stream(error):
    """The SDKs retry a status, but not an error that comes after a 200."""
    return getattr(error, "status_code", None) == 200 or type(error) is openai.APIError


async def streamer(url, question):
    client = anthropic.AsyncAnthropic(base_url=url, api_key="test")
    messages = [{"role": "user", "content": question}]
    for _ in range(4):
        text = ""
        try:
            async with asyncio.timeout(90):
                request = {"model": "scripted", "max_tokens": 500, "tools": [offered("search", "query")]}
                async with client.messages.stream(messages=messages, **request) as stream:
                    async for text in stream.text_stream:
                        yield text
                    reply = await stream.get_final_message()
        except Exception as error:
            if not text and broke_in_stream(error):
                continue
            yield "\n[The connection was lost.]"
            return
        if reply.stop_reason != "tool_use":
            if reply.stop_reason != "end_turn" or not text_of(reply):
                yield "\n[The answer is incomplete.]"
            return
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(_searched(use)) for use in reply.content if use.type == "tool_use"]
        messages.append({"role": "assistant", "content": reply.content})
        messages.append({"role": "user", "content": [task.result() for task in tasks]})
    yield "\n[Too many steps.]"


async def _searched(use):
    result = {"type": "tool_result", "tool_use_id": use.id}
    try:
        found = await asyncio.wait_for(search(**use.input), 20)
        lines = [f"{hit['title'][:200]} <{hit['url'][:200]}>" for hit in found["results"][:5]]
    except Exception:
        return result | {"is_error": True, "content": [{"type": "text", "text": "The search failed."}]}
    return result | {"content": "\n".join(lines)}


# A pipeline: a router's reply picks the tool, the code calls it, and a second prompt words the answer.


class Route(pydantic.BaseModel):
    account: str


def balance(account: str) -> float:
    return 120.5


def pipeline(url, question):
    client = anthropic.Anthropic(base_url=url, api_key="test", timeout=60)

    def complete(prompt):
        try:
            messages = [{"role": "user", "content": prompt}]
            reply = client.messages.create(model="scripted", max_tokens=500, messages=messages)
            return text_of(reply) if reply.stop_reason == "end_turn" else ""
        except (anthropic.APIError, ValueError, AttributeError):
            return ""

    try:
        route = Route.model_validate_json(complete(f"Give the account as JSON: {question}"))
        amount = f"{float(balance(route.account)):.2f}"
    except Exception:
        return "I could not look that up."
    tagged = re.search("<answer>(.+)</answer>", complete(f"The balance is {amount}. {question}"))
    return tagged[1] if tagged else f"Your balance is {amount}."


def _pipeline_script(asked):
    return says('{"account": "B2"}' if "JSON" in asked.prompt else "<answer>It is 120.50.</answer>")


# OpenAI's chat. It continues a cut answer, asks before a payment, and looks before it pays again.


def pay(invoice: str) -> dict:
    return {"invoice": invoice, "status": "paid"}


def ask_human(tool: str, arguments: dict) -> str:
    return "yes"


class Payer:
    def __init__(self, url):
        self.client = openai.OpenAI(base_url=f"{url}/v1", api_key="test", timeout=60)
        self.pool = ThreadPoolExecutor(2)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.pool.shutdown(wait=False, cancel_futures=True)

    def run(self, question):
        messages, parts = [{"role": "user", "content": question}], []
        function = {"name": "pay", "parameters": offered("pay", "invoice")["input_schema"]}
        deadline = time.monotonic() + 600
        while time.monotonic() < deadline and len(messages) < 10:
            try:
                tools = [{"type": "function", "function": function}]
                choice = self.client.chat.completions.create(
                    model="m", messages=messages, tools=tools
                ).choices[0]
            except (json.JSONDecodeError, AttributeError, TypeError, IndexError):
                return "The model's reply could not be read."
            if choice.finish_reason == "length":
                parts.append(choice.message.content or "")
                messages.append({"role": "assistant", "content": choice.message.content or "(cut off)"})
                messages.append({"role": "user", "content": "Go on."})
            elif choice.message.tool_calls:
                messages.append(choice.message)
                for call in choice.message.tool_calls:
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": self._pay(call)})
            else:
                return "".join([*parts, choice.message.content or choice.message.refusal or "No answer."])
        return "I gave up."

    def _pay(self, call):
        try:
            arguments = json.loads(call.function.arguments)
            if call.function.name != "pay" or ask_human("pay", arguments) != "yes":
                return "Not done."
            return repr(self.pool.submit(pay, **arguments).result(45))[:2000]
        except Exception as error:
            return f"Failed, and may have gone through: {error!r:.200}"


def bound(function):
    return lambda url: lambda question: function(url, question)


STRANGERS = {
    "tenacious": (
        bound(tenacious),
        [calls(("weather", {"city": "Seoul"})), says("It is 24 C.")],
        {"tools": [replay.tool(weather, effect="read", raises=(), timeout_s=5)], "may_raise": (AgentError,)},
    ),
    "trimmer": (
        Trimmer,
        [calls(("get_order", {"id": "A7"})), says("It was 19.5.")],
        {"tools": [replay.tool(get_order, effect="read", timeout_s=5)]},
    ),
    "streamer": (
        bound(streamer),
        [calls(("search", {"query": "lamps"}), text="Searching. "), says("See the page Lamps.")],
        {"tools": [search]},
    ),
    "pipeline": (bound(pipeline), _pipeline_script, {"tools": [replay.tool(balance, timeout_s=5)]}),
    "payer": (
        Payer,
        [calls(("pay", {"invoice": "I9"})), says("It is paid.")],
        {"tools": [replay.tool(pay, effect="dangerous"), replay.approval(ask_human)]},
    ),
}
