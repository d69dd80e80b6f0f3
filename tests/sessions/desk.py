"""A support desk over SQLite that keeps its history as it goes, in each manner of agent, and its script."""

import json
import sqlite3
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import anthropic

import replay
from tests.support.servers import calls, model_server, says

TURNS = [{"id": "m1", "text": "Refund A-1."}, {"id": "m2", "text": "Thanks."}]
REQUEST = {"model": "m", "max_tokens": 99, "tools": [{"name": "refund", "input_schema": {"type": "object"}}]}
left = []
"""What each run's store held when it was torn down."""


def script(asked):
    if not isinstance(asked.history[-1]["content"], str):
        return says("It is refunded.")
    return calls(("refund", {"order": "A-1"})) if "Refund" in asked.prompt else says("You are welcome.")


class Store:
    def __init__(self, path):
        self.path = path
        for table in ("refunds", "history", "notes"):
            self.run(f"create table if not exists {table} (value)")

    def connect(self):
        db = sqlite3.connect(self.path, timeout=0)
        db.execute("pragma synchronous = off")
        return db

    def run(self, statement, *values):
        with closing(self.connect()) as db, db:
            return [row[0] for row in db.execute(statement, values)]

    def add(self, table, value):
        self.run(f"insert into {table} values (?)", json.dumps(value))

    def read(self, table):
        return [json.loads(value) for value in self.run(f"select value from {table}")]

    def dump(self):
        return {table: self.read(table) for table in ("refunds", "history", "notes")}


@contextmanager
def make_store():
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder, "desk.db"))
        yield store
        left.append(store.dump())


def refunded_once(store):
    assert len(store.read("refunds")) <= 1, store.read("refunds")


class Desk:
    client = anthropic.Anthropic

    def __init__(self, store):
        self.store = store

    def refund(self, order):
        self.store.add("refunds", order)
        return {"order": order, "refunds": len(self.store.read("refunds"))}

    def use(self, **arguments):
        return self.refund(**arguments)

    def history(self):
        return self.store.read("history")

    def save(self, role, content):
        self.store.add("history", {"role": role, "content": content})

    def said(self, reply):
        self.save("assistant", [block.model_dump(exclude_none=True) for block in reply.content])
        return [block for block in reply.content if block.type == "tool_use"]

    def answer(self, use, result):
        self.save("user", [{"type": "tool_result", "tool_use_id": use.id, "content": json.dumps(result)}])

    def run(self, message):
        self.save("user", message["text"])
        with self.client() as client:
            while uses := self.said(reply := client.messages.create(messages=self.history(), **REQUEST)):
                try:
                    result = self.use(**uses[0].input)
                except Exception as error:
                    result = {"error": str(error)}
                self.answer(uses[0], result)
        return reply.content[0].text


class AsyncDesk(Desk):
    async def refund(self, order):
        self.store.add("refunds", order)
        return {"order": order, "refunds": len(self.store.read("refunds"))}

    async def run(self, message):
        self.save("user", message["text"])
        async with anthropic.AsyncAnthropic() as client:
            while uses := self.said(
                reply := await client.messages.create(messages=self.history(), **REQUEST)
            ):
                self.answer(uses[0], await self.refund(**uses[0].input))
        return reply.content[0].text


def scenario(agent=Desk, **fields):
    given = {
        "name": "refund",
        "setup": make_store,
        "agent_factory": agent,
        "turns": TURNS,
        "tools": [replay.tool(getattr(agent, "refund", Desk.refund), effect="write", run=True)],
        "invariants": [refunded_once],
    }
    return replay.Scenario(**given | fields)


@contextmanager
def serving(monkeypatch, replies=script):
    with model_server(replies) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "test")
        yield server
