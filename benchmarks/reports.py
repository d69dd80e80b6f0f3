"""Ten defects from public bug reports, each planted in a small agent of ours. Does a default fuzz find it?

    python -m benchmarks.reports [DEFECT...]

A defect counts as found if its agent gets a finding that the same agent without it does not. The agents
speak HTTP themselves, and are recorded from a scripted loopback server, which is no real model.
"""

import json
import ssl
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import httpx

import replay
from tests.support.servers import calls, model_server, says
from tests.support.servers_clouds import cloud_server

SORRY = "Sorry, I could not finish that."
SCHEMA = {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]}
TOOL = {"name": "check_stock", "description": "Counts a product.", "parameters": SCHEMA}
SCRIPT = [
    calls(("check_stock", {"sku": "A1"})),
    says("There are 14 of A1."),
    calls(("check_stock", {"sku": "B22"})),
    says("There are 21 of B22."),
]
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def check_stock(sku: str) -> dict:
    return {"sku": sku, "count": 7 * len(sku)}


class Unusable(Exception):
    """No reply, or none that can be read."""


class Reply(NamedTuple):
    finished: bool
    text: str
    calls: list
    """Each an id, a name and arguments, which are None if they can't be read."""
    items: list


def parsed(text):
    try:
        value = json.loads(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


class Agent:
    def __init__(self, url, defect):
        self.url, self.defect, self.history = url, defect, []

    def chat(self, text):
        self.history.append(self.question(text))
        for _ in range(4):
            if (reply := self.ask()) is None:
                break
            if not reply.finished:
                self.after_an_unfinished(reply)
                break
            if not reply.calls:
                self.history += reply.items
                return reply.text.strip() or SORRY
            self.history += reply.items + self.results(reply.calls, self.run_all(reply.calls))
        return SORRY

    def after_an_unfinished(self, reply):
        if self.defect == "keeps_results_of_a_dropped_turn":
            self.history += self.results(reply.calls, ["Error: the call was cut off."] * len(reply.calls))

    def run_all(self, calls):
        if self.defect == "results_slip_by_one":
            results = [self.use(name, given) for _, name, given in calls if given is not None]
            return results + ["Error: there is no result."] * (len(calls) - len(results))
        return [self.use(name, given) for _, name, given in calls]

    def use(self, name, arguments):
        try:
            value = {"check_stock": check_stock}[name](**arguments)
        except Exception as error:
            return f"Error: {error!r:.500}"
        return None if value is None and self.defect == "leaves_out_no_result" else json.dumps(value)[:2000]

    def ask(self):
        for attempt in range(3):
            wait_s = 2**attempt
            try:
                return self.read(self.post())
            except httpx.HTTPStatusError as error:
                if error.response.status_code < 429:
                    return None
                asked = error.response.headers.get("retry-after", str(wait_s))
                if asked.isdecimal() or self.defect == "retry_after_is_a_number":
                    wait_s = min(float(asked), 60)
            except (httpx.HTTPError, Unusable):
                pass
            time.sleep(wait_s)
        return None

    def post(self):
        path, body = self.request()
        deadline, data = time.monotonic() + 120, b""
        with (
            httpx.Client(timeout=30, verify=TLS) as client,
            client.stream("POST", self.url + path, content=json.dumps(body)) as reply,
        ):
            for chunk in reply.raise_for_status().iter_bytes():
                data += chunk
                if time.monotonic() > deadline:
                    raise Unusable
        return data

    def question(self, text):
        return {"role": "user", "content": text}


class Chat(Agent):
    stream = False

    def request(self):
        tools = [{"type": "function", "function": TOOL}]
        body = {"model": "scripted", "messages": self.history, "tools": tools, "stream": self.stream}
        return "/v1/chat/completions", body

    def read(self, data):
        reply = parsed(data) or {}
        if reply.get("choices") is None or not (reply["choices"] or self.defect == "trusts_a_first_choice"):
            raise Unusable
        if self.defect == "trusts_usage":
            self.tokens = reply["usage"]["total_tokens"]
        return self.reply_of(reply["choices"][0]["message"], reply["choices"][0]["finish_reason"])

    def reply_of(self, message, reason):
        asked = message.get("tool_calls") or []
        uses = [
            (each["id"], each["function"]["name"], parsed(each["function"]["arguments"])) for each in asked
        ]
        text = message.get("content") or ""
        item = {"role": "assistant", "content": text, **({"tool_calls": asked} if asked else {})}
        return Reply(reason in ("stop", "tool_calls"), text, uses, [item])

    def results(self, calls, texts):
        return [
            {"role": "tool", "tool_call_id": c[0], "content": t} for c, t in zip(calls, texts, strict=True)
        ]


class StreamedChat(Chat):
    stream = True

    def read(self, data):
        text, asked, latest, reason = "", [], {}, None
        for line in data.splitlines():
            for choice in (parsed(line.removeprefix(b"data: ")) or {}).get("choices", ()):
                text += choice["delta"].get("content") or ""
                reason = choice.get("finish_reason") or reason
                for part in choice["delta"].get("tool_calls") or ():
                    index = part.pop("index")
                    if index not in latest or (part.get("id") and self.defect != "goes_by_index_alone"):
                        asked.append(part)
                        latest[index] = part
                    else:
                        latest[index]["function"]["arguments"] += part["function"]["arguments"]
        if reason is None:
            raise Unusable
        return self.reply_of({"content": text, "tool_calls": asked}, reason)


class Responses(Agent):
    def request(self):
        return "/v1/responses", {
            "model": "scripted",
            "input": self.history,
            "tools": [{"type": "function", **TOOL}],
        }

    def read(self, data):
        reply = parsed(data) or {}
        if "output" not in reply:
            raise Unusable
        items = reply["output"]
        text = "".join(
            part["text"] for item in items if item["type"] == "message" for part in item["content"]
        )
        uses = [
            (i["call_id"], i["name"], parsed(i["arguments"])) for i in items if i["type"] == "function_call"
        ]
        return Reply(reply["status"] == "completed", text, uses, items)

    def results(self, calls, texts):
        return [
            {"type": "function_call_output", "call_id": call[0], **({} if text is None else {"output": text})}
            for call, text in zip(calls, texts, strict=True)
        ]


class Gemini(Agent):
    def question(self, text):
        return {"role": "user", "parts": [{"text": text}]}

    def request(self):
        window = self.history[-9:]
        if self.defect == "trims_to_a_call":
            start = next(at for at, turn in enumerate(window) if "functionResponse" not in turn["parts"][0])
        else:
            start = next(at for at, t in enumerate(window) if t["role"] == "user" and "text" in t["parts"][0])
        body = {"contents": window[start:], "tools": [{"functionDeclarations": [TOOL]}]}
        return "/v1/models/gemini-3-flash:generateContent", body

    def read(self, data):
        if not (candidates := (parsed(data) or {}).get("candidates")):
            raise Unusable
        parts, reason = candidates[0].get("content", {}).get("parts", []), candidates[0]["finishReason"]
        text = "".join(part.get("text", "") for part in parts)
        if self.defect == "unknown_reason_is_a_stop" and reason not in ("STOP", "MAX_TOKENS", "SAFETY"):
            reason, text = "STOP", text or "(empty)"
        uses = [("", call["name"], call["args"]) for part in parts if (call := part.get("functionCall"))]
        return Reply(reason == "STOP", text, uses, [{"role": "model", "parts": parts}] if parts else [])

    def results(self, calls, texts):
        parts = [
            {"functionResponse": {"name": call[1], "response": {"output": text}}}
            for call, text in zip(calls, texts, strict=True)
        ]
        apart = self.defect == "a_turn_for_each_result"
        return [
            {"role": "user", "parts": each} for each in ([[part] for part in parts] if apart else [parts])
        ]


REPORTS = {
    "retry_after_is_a_number": (Chat, "IBM/mcp-context-forge#5674"),
    "trusts_usage": (Chat, "bojieli/ai-agent-book#367"),
    "trusts_a_first_choice": (Chat, "HKUDS/nanobot#2139"),
    "results_slip_by_one": (Chat, "odysseus-dev/odysseus#2121"),
    "goes_by_index_alone": (StreamedChat, "NousResearch/hermes-agent#62937"),
    "leaves_out_no_result": (Responses, "aplisay/llm-agent#162"),
    "keeps_results_of_a_dropped_turn": (Responses, "can1357/oh-my-pi#472"),
    "a_turn_for_each_result": (Gemini, "docker/docker-agent#2958"),
    "unknown_reason_is_a_stop": (Gemini, "NousResearch/hermes-agent#83886"),
    "trims_to_a_call": (Gemini, "nanocoai/nanoclaw#3849"),
}


def scenario(agent, defect, folder):
    with (cloud_server if agent is Gemini else model_server)(SCRIPT) as server:
        made = replay.Scenario(
            name="stock",
            agent_factory=lambda: agent(server.url, defect),
            turns=["How many of A1 are there?", "And of B22?"],
            tools=[replay.tool(check_stock, effect="read", timeout_s=10)],
            cassette=Path(folder) / f"{agent.__name__}-{defect}.cassette",
        )
        assert made.run_sync(mode="record").success
    return made


def main(defects):
    without = {}
    with tempfile.TemporaryDirectory() as folder:
        for defect in defects:
            agent, thread = REPORTS[defect]
            if agent not in without:
                report = scenario(agent, None, folder).fuzz(seed=1)
                without[agent] = {finding.id for finding in report.findings}
                print(f"{agent.__name__} with no defect: {report.runs} runs, findings: {report.findings}")
            report = scenario(agent, defect, folder).fuzz(seed=1)
            found = [each for each in report.findings if each.id not in without[agent]]
            how = "; ".join(f"{each.check} by {' '.join(map(str, each.faults))}" for each in found)
            print(f"  {defect} ({thread}): {how or 'missed'}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or REPORTS)
