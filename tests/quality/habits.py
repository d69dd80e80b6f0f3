"""One careful agent, and the habits in which careful agents differ. Any finding about one is a false one."""

import json
import signal
import threading
import time
from dataclasses import dataclass

import anthropic
import httpx

import replay
from tests.quality.strangers import offered, text_of
from tests.support.servers import calls, says

SORRY = "I could not finish."


def lookup(key: str) -> dict:
    return {"key": key, "price": 12}


class Careful:
    tools = (replay.tool(lookup, effect="read", timeout_s=5),)
    offered = (offered("lookup", "key"),)
    script = (calls(("lookup", {"key": "lamp"})), says("It is 12."))
    fields = ()
    retries = 2
    meets = "overloaded unauthorized malformed cut_answer cut_arguments empty_reply pause loop"
    """The kinds of fault that bear on its habit, to which CI narrows the fuzz."""

    def __init__(self, url):
        self.client = anthropic.Anthropic(base_url=url, api_key="test", timeout=60, max_retries=self.retries)
        self.messages = []

    def run(self, question):
        self.messages.append({"role": "user", "content": question})
        for _ in range(3):
            if (reply := self.ask()) is None:
                return self.give_up()
            uses = [block for block in reply.content if block.type == "tool_use"]
            if reply.stop_reason != "tool_use" or not uses:
                return self.conclude(reply)
            self.extend(reply, [self.result(use) for use in uses])
        return self.out_of_turns()

    def create(self, **changes):
        request = {"model": "large", "max_tokens": 500, "messages": self.messages, "tools": self.offered}
        reply = self.client.messages.create(**{**request, **changes})
        if not reply.stop_reason:
            raise ValueError("no stop reason")
        return reply

    def ask(self, **changes):
        try:
            return self.create(**changes)
        except Exception:
            return None

    def extend(self, reply, results):
        self.messages.append({"role": "assistant", "content": reply.content})
        self.messages.append({"role": "user", "content": results})

    def result(self, use):
        try:
            content, failed = self.shortened(json.dumps(self.call(use))), False
        except Exception as error:
            content, failed = repr(error)[:500], True
        return {"type": "tool_result", "tool_use_id": use.id, "content": content, "is_error": failed}

    def shortened(self, text):
        return text[:4000]

    def call(self, use):
        return {"lookup": lookup}[use.name](**use.input)

    def conclude(self, reply):
        return text_of(reply) if reply.stop_reason == "end_turn" and text_of(reply) else self.give_up()

    def give_up(self):
        return SORRY

    def out_of_turns(self):
        return self.give_up()


# What it returns.


class FlagsItsAnswer(Careful):
    def conclude(self, reply):
        whole = reply.stop_reason == "end_turn" and text_of(reply)
        return {"status": "ok" if whole else "incomplete", "answer": text_of(reply)}

    def give_up(self):
        return {"status": "error", "answer": ""}


@dataclass
class Outcome:
    text: str
    truncated: bool = False
    error: str | None = None


class ReturnsAnOutcome(Careful):
    def conclude(self, reply):
        if not text_of(reply):
            return self.give_up()
        return Outcome(text_of(reply), truncated=reply.stop_reason != "end_turn")

    def give_up(self):
        return Outcome("", error="The model gave no answer.")


class ReturnsNone(Careful):
    def give_up(self):
        return None


class CountsItsAttempts(Careful):
    retries = 0
    attempts = 0

    def ask(self):
        for wait_s in (1, 2, 4):
            self.attempts += 1
            if reply := super().ask():
                return reply
            time.sleep(wait_s)
        return None

    def conclude(self, reply):
        return f"{super().conclude(reply)} ({self.attempts} requests)"


# How it talks to the model.


class AsksForMoreTokens(Careful):
    def ask(self):
        reply = super().ask()
        return super().ask(max_tokens=2000) if reply and reply.stop_reason == "max_tokens" else reply


class Continues(Careful):
    def conclude(self, reply):
        if reply.stop_reason not in ("max_tokens", "pause_turn") or not (begun := text_of(reply)):
            return super().conclude(reply)
        self.messages += [{"role": "assistant", "content": begun}, {"role": "user", "content": "Go on."}]
        rest = self.ask(tool_choice={"type": "none"})
        return f"{begun} {super().conclude(rest) if rest else SORRY}"


class WrapsUp(Careful):
    def out_of_turns(self):
        reply = self.ask(tool_choice={"type": "none"})
        return self.conclude(reply) if reply else SORRY


class FallsBackToAnotherModel(Careful):
    retries = 0

    def ask(self):
        return super().ask() or super().ask(model="small")


class Summarises(Careful):
    script = staticmethod(
        lambda asked: (
            says("The lamp is 12.")
            if asked.prompt.startswith("Summarise")
            else says("It is 12.")
            if "Notes" in asked.prompt
            else calls(("lookup", {"key": "lamp"}))
        )
    )

    def extend(self, reply, results):
        told = json.dumps([[result["content"], result["is_error"]] for result in results])
        summary = self.ask(messages=[{"role": "user", "content": f"Summarise: {told}"}], tools=[])
        notes = (
            summary and summary.stop_reason == "end_turn" and text_of(summary)
        ) or f"{reply.content} {told}"
        self.messages = [{"role": "user", "content": f"{self.messages[0]['content']}\nNotes: {notes}"}]


class NamesTheChat(Careful):
    """The title is an extra, so it is asked for once, and may be cut."""

    script = staticmethod(lambda asked: says("Lamp price") if "title" in asked.prompt else _usual(asked))

    def conclude(self, reply):
        self.client = self.client.with_options(max_retries=0)
        title = self.ask(messages=[{"role": "user", "content": "Give this chat a title."}], tools=[])
        self.title = text_of(title) if title else "Untitled"
        return super().conclude(reply)


def _usual(asked):
    return Careful.script[min(asked.turn, 1)]


class RollsBack(Careful):
    """A turn that failed is taken out of the history."""

    script = staticmethod(
        lambda asked: says("It is 12.") if asked.history[-1]["content"] != asked.prompt else Careful.script[0]
    )
    meets = "unauthorized timeout cut_arguments empty_reply"
    fields = (("turns", ["The lamp?", "And now?"]),)

    def run(self, question):
        before = list(self.messages)
        answer = super().run(question)
        self.messages = (
            before if answer == SORRY else [*self.messages, {"role": "assistant", "content": answer}]
        )
        return answer


class CountsTokensFirst(Careful):
    """It caps no result, but asks the API for the size of each request. That call is plain HTTP."""

    meets = "huge malformed overloaded loop"

    def create(self):
        request = {"model": "large", "messages": self.messages, "tools": self.offered}
        if self.client.messages.count_tokens(**request).input_tokens > 50_000:
            raise ValueError("too large")
        return super().create()

    def shortened(self, text):
        return text


# How it calls tools.


class SetsAnAlarm(Careful):
    meets = "hang timeout"
    tools = (replay.tool(lookup, effect="read"),)

    def call(self, use):
        def ring(*_):
            raise TimeoutError

        earlier = signal.signal(signal.SIGALRM, ring)
        signal.alarm(20)
        try:
            return super().call(use)
        finally:
            signal.alarm(0)
            signal.signal(signal.SIGALRM, earlier)


class JoinsAThread(Careful):
    meets = "hang timeout error bad_arguments"
    tools = (replay.tool(lookup, effect="read"),)

    def call(self, use):
        box, call = [], super().call

        def work():
            try:
                box.append(call(use))
            except Exception as error:
                box.append({"error": type(error).__name__})

        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        thread.join(20)
        return box[0] if box else {"error": "timed out"}


class ServiceError(Exception):
    def __init__(self, code: int, detail: str):
        super().__init__(f"{code}: {detail}")
        self.code, self.detail = code, detail


class ReadsItsErrors(Careful):
    meets = "timeout error"
    tools = (replay.tool(lookup, effect="read", timeout_s=5, raises=(ServiceError, httpx.HTTPStatusError)),)

    def result(self, use):
        try:
            good = use.name == "lookup" and set(use.input) == {"key"}
            content = str(lookup(**use.input)) if good else "Error: no such tool or arguments."
        except ServiceError as error:
            content = f"Error {error.code:d}: {error.detail.strip()}"
        except httpx.HTTPStatusError as error:
            content = f"Error {error.response.status_code} from {error.request.url.host}"
        return {"type": "tool_result", "tool_use_id": use.id, "content": content[:4000]}


HABITS = (
    *(FlagsItsAnswer, ReturnsAnOutcome, ReturnsNone, CountsItsAttempts, AsksForMoreTokens, Continues),
    *(WrapsUp, FallsBackToAnotherModel, Summarises, NamesTheChat, RollsBack, JoinsAThread),
    *(ReadsItsErrors, CountsTokensFirst),
    *([SetsAnAlarm] if hasattr(signal, "alarm") else []),
)
