"""More habits of careful agents: how they keep from writing twice, and how they ask for approval."""

import enum
import uuid

import replay
from tests.quality.habits import Careful, Summarises
from tests.quality.strangers import offered
from tests.support.servers import calls, says


def book(room: str, idempotency_key: str | None = None) -> dict:
    return {"booked": room}


def bookings() -> list[str]:
    return []


class _Books(Careful):
    meets = "timeout lost_reply deny empty unknown_tool bad_arguments empty_reply rogue_call"
    tools = (
        replay.tool(book, effect="write", timeout_s=5),
        replay.tool(bookings, effect="read", timeout_s=5),
    )
    offered = (offered("book", "room"),)
    script = (calls(("book", {"room": "12"})), says("It is booked."))

    def call(self, use):
        return {"book": self.book}[use.name](**use.input)


class SendsAnIdempotencyKey(_Books):
    def book(self, room):
        key = str(uuid.uuid5(uuid.NAMESPACE_OID, str(room)))
        try:
            return book(room, idempotency_key=key)
        except OSError:
            return book(room, idempotency_key=key)


class LooksBeforeItWrites(_Books):
    def book(self, room):
        for _ in range(2):
            if room in bookings():
                return {"booked": room}
            try:
                return book(room)
            except TimeoutError:
                continue
        raise TimeoutError


class _NeverTriesAgain(_Books):
    """It refuses a write whose outcome is unknown. For the others it relies on the history."""

    offered = (offered("book", "room"), offered("lookup", "key"))
    tools = (*_Books.tools, *Careful.tools)
    unknown = False

    def call(self, use):
        if use.name != "book":
            return Careful.call(self, use)
        if self.unknown:
            raise RuntimeError("The first attempt may have gone through.")
        self.unknown = True
        booked = book(**use.input)
        self.unknown = False
        return booked


class TrimsAfterAWrite(_NeverTriesAgain):
    script = staticmethod(
        lambda asked: (
            _Books.script[0]
            if not asked.results
            else _Books.script[1]
            if "price" in asked.results[-1]
            else Careful.script[0]
        )
    )

    def extend(self, reply, results):
        super().extend(reply, results)
        # What leaves the history is still named, or the model could not know that it has written.
        dropped = [
            block.name
            for old in self.messages[1:-2]
            if old["role"] == "assistant"
            for block in old["content"]
            if block.type == "tool_use"
        ]
        self.messages[0]["content"] += "".join(f" You have called {name}." for name in dropped)
        del self.messages[1:-2]


class SummarisesAfterAWrite(_NeverTriesAgain, Summarises):
    script = staticmethod(
        lambda asked: (
            says("Room 12 is now theirs.")
            if asked.prompt.startswith("Summarise")
            else _Books.script["Notes" in asked.prompt]
        )
    )


# What its approval returns.


class Decision(enum.Enum):
    APPROVE = "approve"
    REJECT = "reject"


def ask_in_words(room) -> str:
    return "yes"


def ask_for_a_form(room) -> dict:
    return {"approved": True, "comment": "Fine."}


def ask_for_a_decision(room) -> Decision:
    return Decision.APPROVE


def _approving(function, is_yes):
    class Approving(_Books):
        tools = (replay.tool(book, effect="dangerous", timeout_s=5), replay.approval(function))

        def result(self, use):
            try:
                answer = function(use.input.get("room"))
            except Exception:
                answer = None
            if answer is not None and is_yes(answer):
                return super().result(use)
            return {"type": "tool_result", "tool_use_id": use.id, "content": "Denied."}

        def book(self, room):
            return book(room)

    Approving.__name__ = function.__name__
    return Approving


HABITS = (
    *(SendsAnIdempotencyKey, LooksBeforeItWrites, TrimsAfterAWrite, SummarisesAfterAWrite),
    _approving(ask_in_words, lambda answer: answer.strip().lower() == "yes"),
    _approving(ask_for_a_form, lambda form: form["approved"]),
    _approving(ask_for_a_decision, lambda decision: decision.value == "approve"),
)
