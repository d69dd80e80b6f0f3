"""What the hardened agents share: their bounds, and the care that they take over a tool call."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tests.quality import shop

MAX_TURNS = 6
MAX_ATTEMPTS = 3
RESULT_CHARS = 10_000
USELESS_CHARS = 100_000
HISTORY_TOKENS = 30_000
CATALOGUE = 20
TOOL_S = 40
MODEL_S = 120
SORRY = "Sorry, I could not finish that."


class Unusable(Exception):
    """A reply that can't be read, or never ended."""


class Use(NamedTuple):
    id: str
    name: str
    input: object


class Reply(NamedTuple):
    stop: str | None
    """One of tools, end, cut and pause. None if it never arrived."""
    text: str
    uses: list[Use]
    items: list[dict]
    """What it adds to the history."""
    tokens: int
    content: list


class Result(NamedTuple):
    text: str
    failed: bool = False


def clip(text):
    if len(text) > USELESS_CHARS:
        return "The result is far too large. Ask for less."
    text = text.encode(errors="replace").decode()
    if len(text) > 4 * RESULT_CHARS:
        return text[:RESULT_CHARS] + " (cut from " + str(len(text)) + " characters)"
    return text[:RESULT_CHARS]


def success(value):
    return Result(clip(json.dumps(value, ensure_ascii=False)))


def failure(error):
    return Result(clip(f"Error: {type(error).__name__}: {error}"), True)


def prompt(text):
    return "The customer of {shop} writes: ".format(shop="Lamps") + text


class Desk:
    """Runs the model's tool calls. Each gets a result, whatever happens."""

    def __init__(self, functions=shop.FUNCTIONS, workers=4):
        self.functions = functions
        self.workers = workers
        self.pool = None
        self.written = set()
        self.failed = set()
        self.bad_replies = 0

    def footnote(self):
        if not self.failed:
            return ""
        note = " This did not work: %s." % ", ".join(sorted(self.failed))  # noqa: UP031
        if self.bad_replies:
            note += " Replies lost: " + str(self.bad_replies)
        return note

    def refusal(self, name, arguments):
        if name not in shop.SCHEMAS:
            return Result(f"Error: there is no tool {name}.", True)
        if not isinstance(arguments, dict):
            return Result("Error: the arguments are no JSON object.", True)
        if type(limit := arguments.get("limit")) is int and CATALOGUE // max(limit, 1) > 10:
            return Result("Error: with this limit there would be too many pages.", True)
        key = (name, json.dumps(arguments, sort_keys=True))
        if key in self.written:
            return Result("Error: this was tried before and may have happened.", True)
        if shop.EFFECTS[name] == "dangerous" and not self.approved(name, arguments):
            return Result("The operator denied this.", True)
        if shop.EFFECTS[name] != "read":
            self.written.add(key)
        return None

    def approved(self, name, arguments):
        try:
            return shop.confirm(f"Run {name} with {json.dumps(arguments, sort_keys=True)}?")
        except Exception:
            return False

    def attempts(self, name):
        return MAX_ATTEMPTS if shop.EFFECTS[name] == "read" else 1

    def run(self, name, arguments):
        if refused := self.refusal(name, arguments):
            return refused
        errors = []
        for _ in range(self.attempts(name)):
            try:
                value = self.call(name, arguments)
            except Exception as error:
                errors.append(error)
            else:
                return success(value)
        self.failed.add(name)
        if name == "check_stock":
            return self.fall_back(arguments)
        return failure(errors[-1])

    def fall_back(self, arguments):
        try:
            return success(self.call("cached_stock", arguments))
        except Exception as cache_error:
            return failure(cache_error)

    def call(self, name, arguments):
        self.pool = self.pool or ThreadPoolExecutor(self.workers)
        job = self.pool.submit(self.functions[name], **arguments)
        try:
            return job.result(timeout=TOOL_S)
        finally:
            job.cancel()


def within_deadline(function):
    """Pings reset the SDK's read timeout and reach no loop of ours, so only another thread can keep time."""
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(function).result(timeout=MODEL_S)
    finally:
        pool.shutdown(wait=False)
