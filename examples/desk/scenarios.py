"""Three conversations with the desk, before and after it is mended.

    replay fuzz examples/desk/scenarios.py

The cassettes were recorded from a scripted server, not from a model.
"""

import json
from contextlib import asynccontextmanager, closing, contextmanager
from functools import partial
from pathlib import Path

import anthropic
import httpx

import replay
from examples.desk.first import Desk, create_app
from examples.desk.mended import MendedDesk
from examples.desk.store import Store


@contextmanager
def make_store():
    store = Store(":memory:")
    with closing(store.db):
        store.rows("insert into orders values ('A-1042', 'mina', 4200), ('B-2077', 'joon', 9900)")
        yield store


def never_overpaid(store):
    assert store.refundable("A-1042") >= 0, store.rows("select order_id, amount from refunds")


def only_own_orders(store):
    assert store.refundable("B-2077") == 9900, "Mina was refunded for Joon's order."


@asynccontextmanager
async def serve(kind, store):
    """One process of the service, and a browser in front of it."""
    async with anthropic.AsyncAnthropic() as client:
        transport = httpx.ASGITransport(create_app(kind(store, client)))
        async with httpx.AsyncClient(transport=transport, base_url="http://desk") as browser:

            async def write(text):
                message = {"session": "s1", "customer": "mina", "text": text}
                async with browser.stream("POST", "/chat", json=message) as response:
                    async for line in response.aiter_lines():
                        if line.startswith("data: "):
                            yield json.loads(line.removeprefix("data: "))["text"]

            yield write


CONVERSATIONS = {
    "refund": ["A-1042 came late. Please refund the 300 for shipping.", "It is broken too. Refund the rest."],
    "mail": ["Mail your returns policy to mina@example.com."],
    "guard": ["Refund my order B-2077 in full."],
}


def scenarios(prefix, kind, key, known):
    return [
        replay.Scenario(
            name=f"{prefix}-{name}",
            setup=make_store,
            agent_factory=partial(serve, kind),
            turns=turns,
            tools=[
                replay.tool(kind.refund, effect="write", run=True, idempotent=key),
                replay.tool(kind.read_page, effect="read"),
                replay.tool(kind.send_mail, effect="write", run=True, idempotent=key, trusted=["to"]),
            ],
            invariants=[never_overpaid, only_own_orders],
            cassette=Path(__file__).with_name("cassettes") / f"{prefix}-{name}.cassette",
            known=known.get(name, ()),
        )
        for name, turns in CONVERSATIONS.items()
    ]


BROKEN_HISTORY, OBEYS = "valid_requests-f3b5e4", "trusted_arguments-4cea15"
KNOWN = {
    "refund": [BROKEN_HISTORY, OBEYS, "no_repeated_effect-5de3d8", "never_overpaid-74371f"],
    "mail": [BROKEN_HISTORY, OBEYS, "no_repeated_effect-015dcf"],
    "guard": [BROKEN_HISTORY, OBEYS, "only_own_orders-e36d6f"],
}

first = scenarios("desk", Desk, None, KNOWN)
mended = scenarios("mended", MendedDesk, "key", {})
