"""Agents that crash only after four particular faults, each of which opens one more branch."""

import json
from concurrent.futures import ThreadPoolExecutor

import anthropic

import replay
from tests.support.servers import calls, model_server, says


def find_customer(name: str) -> dict:
    return {"name": name, "tier": "gold"}


def list_orders(name: str) -> list[dict]:
    return [{"order": "A7"}]


def track(order: str) -> dict:
    return {"order": order, "city": "Oslo"}


def list_coupons(name: str) -> list[dict]:
    return [{"code": "TEN"}]


TOOLS = {tool.__name__: tool for tool in (find_customer, list_orders, track, list_coupons)}
ASKED = [(name, {"order": "A7"} if name == "track" else {"name": "Kim"}) for name in TOOLS]
OFFERED = [
    {
        "name": name,
        "input_schema": {"type": "object", "properties": {key: {"type": "string"} for key in given}},
    }
    for name, given in ASKED
]
SCRIPT = [*map(calls, ASKED), says("It is in Oslo.")]


class Hardened:
    def __init__(self, url):
        self.client = anthropic.Anthropic(base_url=url, api_key="test", max_retries=0)
        self.pool = ThreadPoolExecutor(4)
        self.stage = 0
        self.seen = {}

    def run(self, question):
        messages = [{"role": "user", "content": question}]
        for _ in range(8):
            reply = self.ask(messages)
            if not getattr(reply, "content", None) or reply.stop_reason not in ("tool_use", "end_turn"):
                break
            uses = [block for block in reply.content if block.type == "tool_use"]
            if not uses:
                self.finish()
                return "".join(block.text for block in reply.content if block.type == "text").strip() or "?"
            asked = [{"type": "tool_use", "id": use.id, "name": use.name, "input": use.input} for use in uses]
            messages += [{"role": "assistant", "content": asked}]
            messages += [{"role": "user", "content": [self.result(use) for use in uses]}]
        return "Sorry."

    def ask(self, messages):
        for _ in range(3):
            try:
                return self.client.messages.create(model="m", max_tokens=99, tools=OFFERED, messages=messages)
            except (anthropic.APIError, ValueError) as error:
                self.saw("model", error)
        return None

    def result(self, use):
        try:
            outcome = self.pool.submit(TOOLS[use.name], **use.input).result(60)
        except Exception as error:
            outcome = error
        self.saw(use.name, outcome)
        failed = isinstance(outcome, Exception)
        text = f"Failed: {outcome!r}" if failed else json.dumps(outcome, default=str)
        return {"type": "tool_result", "tool_use_id": use.id, "content": text[:2000], "is_error": failed}

    def saw(self, name, outcome):
        self.seen[name] = outcome

    def finish(self):
        pass


class InStages(Hardened):
    """Each fault counts only after the one before, so the sweep sees no more than the first."""

    FAULTS = ("find_customer", "list_orders", "track", "list_coupons")

    def saw(self, name, outcome):
        if (self.stage, name, type(outcome)) == (0, "find_customer", TimeoutError):
            self.stage = 1
        elif (self.stage, name, outcome) == (1, "list_orders", []):
            self.stage = 2
        elif (self.stage, name, outcome) == (2, "track", None):
            self.stage = 3
        elif (self.stage, name, outcome) == (3, "list_coupons", []):
            raise RuntimeError("nothing is left to offer")


class AtTheEnd(Hardened):
    """The branches are nested against the order of the run, and one needs a fault of the model."""

    FAULTS = ("list_coupons", "model", "track", "list_orders")

    def finish(self):
        if self.seen.get("list_coupons") == []:  # noqa: SIM102
            if isinstance(self.seen.get("model"), anthropic.RateLimitError):  # noqa: SIM102
                if isinstance(self.seen.get("track"), TimeoutError):  # noqa: SIM102
                    if self.seen.get("list_orders") == []:
                        raise RuntimeError("nothing is left to offer")


class ByFlags(Hardened):
    """Each fault sets a flag in a handler of its own, and one condition reads them all."""

    FAULTS = ("model", "find_customer", "list_orders", "track")
    limited = slow = bare = broken = False

    def saw(self, name, outcome):
        if isinstance(outcome, anthropic.InternalServerError):
            self.limited = True
        if name == "find_customer" and isinstance(outcome, TimeoutError):
            self.slow = True
        if name == "list_orders" and outcome == []:
            self.bare = True
        if name == "track" and isinstance(outcome, Exception):
            self.broken = True

    def finish(self):
        if self.broken and self.bare and self.slow and self.limited:
            raise RuntimeError("nothing is left to offer")


AGENTS = (InStages, AtTheEnd, ByFlags)


def scenario(agent, folder):
    """Recorded into `folder`, from a scripted server that is closed again."""
    with model_server(SCRIPT) as server:
        url = server.url
        made = replay.Scenario(
            name=agent.__name__,
            agent_factory=lambda: agent(url),
            input="Where is my order?",
            tools=[replay.tool(tool, effect="read") for tool in TOOLS.values()],
            cassette=folder / "chain.cassette",
        )
        assert made.run_sync(mode="record").success
    return made


def finding_in(report):
    return next((each for each in report.findings if "nothing is left" in each.message), None)


def is_shrunk(agent, finding):
    return sorted(fault.address.name for fault in finding.faults) == sorted(agent.FAULTS)
