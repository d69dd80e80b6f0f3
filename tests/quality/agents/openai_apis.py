"""OpenAI's Chat Completions and Responses, as the hardened agents use them."""

import json

import openai

from tests.quality import shop

from . import core

_FUNCTIONS = [{"name": name, "parameters": schema} for name, schema in shop.SCHEMAS.items()]
_STOPS = {"tool_calls": "tools", "length": "cut", None: None}


class _Api:
    sdk = openai

    def __init__(self, *, stream=False, thinking=False):
        self.stream = stream
        self.thinking = thinking
        self.history = []

    def connect(self, url, asynchronous, **options):
        self.client = (openai.AsyncOpenAI if asynchronous else openai.OpenAI)(base_url=f"{url}/v1", **options)

    def request(self):
        reply = self.create()
        return self.read(self.joined(list(reply)) if self.stream else plain(reply))

    async def request_async(self):
        reply = await self.create()
        return self.read(self.joined([part async for part in reply]) if self.stream else plain(reply))


def plain(reply):
    if not isinstance(reply, openai.BaseModel):
        raise core.Unusable
    return reply.to_dict()


def use(id, name, text):
    try:
        return core.Use(id, name, json.loads(text))
    except json.JSONDecodeError:
        return core.Use(id, name, None)


class Chat(_Api):
    def create(self):
        return self.client.chat.completions.create(
            model="scripted",
            messages=self.history,
            tools=[{"type": "function", "function": function} for function in _FUNCTIONS],
            **({"stream": True, "stream_options": {"include_usage": True}} if self.stream else {}),
        )

    def joined(self, chunks):
        text, calls, finish, usage = "", {}, None, None
        for chunk in map(plain, chunks):
            usage = chunk.get("usage") or usage
            for choice in chunk.get("choices") or ():
                text += choice["delta"].get("content") or ""
                finish = choice.get("finish_reason") or finish
                for part in choice["delta"].get("tool_calls") or ():
                    if (index := part.pop("index")) in calls:
                        calls[index]["function"]["arguments"] += part["function"]["arguments"]
                    else:
                        calls[index] = part
        message = {"content": text, "tool_calls": list(calls.values())}
        return {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}

    def read(self, reply):
        if not reply.get("choices"):
            raise core.Unusable
        choice = reply["choices"][0]
        text, calls = choice["message"].get("content"), choice["message"].get("tool_calls") or []
        message = {"role": "assistant", "content": text or None, **({"tool_calls": calls} if calls else {})}
        return core.Reply(
            stop=_STOPS.get(choice["finish_reason"], "end"),
            text=text or "",
            uses=[use(call["id"], call["function"]["name"], call["function"]["arguments"]) for call in calls],
            items=[message] if text or calls else [],
            tokens=(reply.get("usage") or {}).get("prompt_tokens", 0),
            content=[{"type": "text", "text": text}],
        )

    def tell(self, results):
        self.history += [{"role": "tool", "tool_call_id": id, "content": each.text} for id, each in results]


class Responses(_Api):
    def create(self):
        return self.client.responses.create(
            model="scripted",
            input=self.history,
            tools=[{"type": "function", **function} for function in _FUNCTIONS],
            stream=self.stream,
            **({"reasoning": {"effort": "low"}} if self.thinking else {}),
        )

    def joined(self, events):
        for event in events:
            if event.type in ("response.completed", "response.incomplete"):
                return plain(event.response)
        text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
        return {"output": [{"type": "message", "content": [{"text": text}]}]}

    def read(self, reply):
        if (output := reply.get("output")) is None:
            raise core.Unusable
        calls = [item for item in output if item["type"] == "function_call"]
        parts = [part for item in output if item["type"] == "message" for part in item["content"]]
        return core.Reply(
            stop={"completed": "tools" if calls else "end", None: None}.get(reply.get("status"), "cut"),
            text="".join(part.get("text", "") for part in parts),
            uses=[use(call["call_id"], call["name"], call["arguments"]) for call in calls],
            items=list(output),
            tokens=(reply.get("usage") or {}).get("input_tokens", 0),
            content=parts,
        )

    def tell(self, results):
        for id, result in results:
            self.history.append({"type": "function_call_output", "call_id": id, "output": result.text})
