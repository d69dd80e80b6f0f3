"""One small agent on Gemini's and Bedrock's own SDKs, naive and hardened, and each SDK's way to ask."""

import contextlib
import json
import ssl
from typing import NamedTuple

import pytest

import replay

CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
PARAMETERS = {"check_stock": "sku", "create_ticket": "summary"}
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
DONE = []
"""The tools that really ran."""


def check_stock(sku: str) -> dict:
    DONE.append("check_stock")
    return {"sku": sku, "count": 4}


def create_ticket(summary: str) -> dict:
    DONE.append("create_ticket")
    return {"ticket": "T-7"}


TOOLS = [replay.tool(check_stock, effect="read"), replay.tool(create_ticket, effect="write")]


def schema(name):
    return {
        "type": "object",
        "properties": {PARAMETERS[name]: {"type": "string"}},
        "required": [PARAMETERS[name]],
    }


class Said(NamedTuple):
    turns: list
    """To be added to the history."""
    text: str
    calls: list
    """Each an id, a name and arguments."""
    finished: bool
    raw: object


class Gemini(contextlib.AbstractContextManager):
    model = "gemini-3-flash"

    def __init__(self, url, stream, **client):
        self.genai = pytest.importorskip("google.genai")
        options = {"base_url": url, "timeout": 30_000, "retry_options": {"attempts": 3}}
        # Each client would load the system's certificates, which takes longer than a run.
        options |= {"client_args": {"verify": _TLS}, "async_client_args": {"verify": _TLS, "ssl": _TLS}}
        self.client = self.genai.Client(**({"api_key": "test"} | client), http_options=options)
        self.stream = stream

    def __exit__(self, *_):
        self.client.close()

    def question(self, text):
        return {"role": "user", "parts": [{"text": text}]}

    def results(self, results):
        parts = [
            {
                "function_response": {
                    "id": id,
                    "name": name,
                    "response": {"error" if failed else "output": text},
                }
            }
            for (id, name, _), text, failed in results
        ]
        return {"role": "user", "parts": parts}

    def ask(self, history):
        declared = [{"name": name, "parameters_json_schema": schema(name)} for name in PARAMETERS]
        config = {
            "tools": [{"function_declarations": declared}],
            "automatic_function_calling": {"disable": True},
        }
        send = (
            self.client.models.generate_content_stream if self.stream else self.client.models.generate_content
        )
        reply = send(model=self.model, contents=history, config=config)
        chunks = list(reply) if self.stream else [reply]
        candidates = [chunk.candidates[0] for chunk in chunks if chunk.candidates]
        contents = [each.content for each in candidates if each.content]
        parts = [part for content in contents for part in content.parts or ()]
        calls = [(call.id, call.name, call.args) for part in parts if (call := part.function_call)]
        text = "".join(part.text for part in parts if part.text and not part.thought)
        return Said(contents, text, calls, any(each.finish_reason == "STOP" for each in candidates), chunks)


class Converse(contextlib.AbstractContextManager):
    def __init__(self, url, stream, **client):
        import boto3

        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"} | client
        self.client = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=url, **keys)
        self.stream = stream

    def __exit__(self, *_):
        self.client.close()

    def question(self, text):
        return {"role": "user", "content": [{"text": text}]}

    def results(self, results):
        blocks = [
            {
                "toolResult": {
                    "toolUseId": id,
                    "content": [{"text": text}],
                    "status": "error" if failed else "success",
                }
            }
            for (id, _, _), text, failed in results
        ]
        return {"role": "user", "content": blocks}

    def ask(self, history):
        tools = [{"toolSpec": {"name": name, "inputSchema": {"json": schema(name)}}} for name in PARAMETERS]
        request = {"modelId": CLAUDE, "messages": history, "toolConfig": {"tools": tools}}
        if self.stream:
            with contextlib.closing(self.client.converse_stream(**request)["stream"]) as events:
                reply = assembled(events)
        else:
            reply = self.client.converse(**request)
        message = reply["output"]["message"]
        text = "".join(block.get("text", "") for block in message["content"])
        uses = [block["toolUse"] for block in message["content"] if "toolUse" in block]
        calls = [(use["toolUseId"], use["name"], use["input"]) for use in uses]
        return Said([message], text, calls, reply.get("stopReason") in ("end_turn", "tool_use"), reply)


def assembled(events):
    """A ConverseStream, as boto3 parses it, in the shape of Converse's reply."""
    reply, blocks, arguments = {}, {}, {}
    for event in events:
        reply |= event.get("messageStop", {}) | event.get("metadata", {})
        if start := event.get("contentBlockStart"):
            blocks[start["contentBlockIndex"]], arguments[start["contentBlockIndex"]] = start["start"], ""
        elif part := event.get("contentBlockDelta"):
            index, delta = part["contentBlockIndex"], part["delta"]
            if "toolUse" in delta:
                arguments[index] += delta["toolUse"]["input"]
            elif "text" in delta:
                blocks.setdefault(index, {"text": ""})["text"] += delta["text"]
            elif "redactedContent" in delta["reasoningContent"]:
                blocks[index] = delta
            else:
                thought = blocks.setdefault(index, {"reasoningContent": {"reasoningText": {}}})
                for name, piece in delta["reasoningContent"].items():
                    fields = thought["reasoningContent"]["reasoningText"]
                    fields[name] = fields.get(name, "") + piece
    for index, text in arguments.items():
        blocks[index]["toolUse"]["input"] = json.loads(text or "{}")
    return reply | {"output": {"message": {"role": "assistant", "content": list(blocks.values())}}}


class ClaudeOnBedrock(contextlib.AbstractContextManager):
    model = CLAUDE

    def __init__(self, url, stream, **client):
        self.client, self.stream = self.connect(url, client), stream

    def connect(self, url, client):
        import anthropic

        keys = {"aws_access_key": "test", "aws_secret_key": "test"} | client
        return anthropic.AnthropicBedrock(base_url=url, aws_region="us-east-1", timeout=30, **keys)

    def __exit__(self, *_):
        self.client.close()

    def question(self, text):
        return {"role": "user", "content": text}

    def results(self, results):
        blocks = [
            {"type": "tool_result", "tool_use_id": id, "content": text, "is_error": failed}
            for (id, _, _), text, failed in results
        ]
        return {"role": "user", "content": blocks}

    def ask(self, history):
        tools = [{"name": name, "input_schema": schema(name)} for name in PARAMETERS]
        request = {"model": self.model, "max_tokens": 500, "messages": history, "tools": tools}
        if self.stream:
            with self.client.messages.stream(**request) as events:
                reply = events.get_final_message()
        else:
            reply = self.client.messages.create(**request)
        text = "".join(block.text for block in reply.content if block.type == "text")
        calls = [(block.id, block.name, block.input) for block in reply.content if block.type == "tool_use"]
        turn = {"role": "assistant", "content": reply.content}
        return Said([turn], text, calls, reply.stop_reason in ("end_turn", "tool_use"), reply)


class ClaudeOnVertex(ClaudeOnBedrock):
    model = "claude-sonnet-4-5@20250929"

    def connect(self, url, client):
        import anthropic

        keys = {"access_token": "test"} | client
        return anthropic.AnthropicVertex(base_url=url, region="global", project_id="shop", timeout=30, **keys)


def naive(connect):
    def agent(question):
        with connect() as api:
            history = [api.question(question)]
            while (said := api.ask(history)).calls:
                results = [(call, json.dumps(globals()[call[1]](**call[2])), False) for call in said.calls]
                history += [*said.turns, api.results(results)]
            return said.text

    return agent


def hardened(connect):
    from concurrent.futures import ThreadPoolExecutor

    def run(call):
        _, name, arguments = call
        pool = ThreadPoolExecutor(1)
        try:
            function = {"check_stock": check_stock, "create_ticket": create_ticket}[name]
            return call, str(pool.submit(function, **arguments).result(30))[:4000] or "Nothing.", False
        except Exception as error:
            return call, f"Error: {error!r:.500}", True
        finally:
            pool.shutdown(wait=False)

    def agent(question):
        with connect() as api:
            history, written = [api.question(question)], []
            for _ in range(8):
                try:
                    said = api.ask(history)
                except Exception as error:
                    return f"Sorry, that failed ({type(error).__name__})."
                if not said.finished or not (said.calls or said.text.strip()):
                    break
                if not said.calls:
                    return said.text
                results = []
                for call in said.calls:
                    results.append(
                        (call, "That was tried already.", True) if call[1:] in written else run(call)
                    )
                    written += [call[1:]] if call[1] == "create_ticket" else []
                history += [*said.turns, api.results(results)]
        return "Sorry, I could not finish."

    return agent
