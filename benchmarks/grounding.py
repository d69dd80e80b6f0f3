"""How often grounding raises a false alarm on real answers, and how many planted misquotes it catches.

    python benchmarks/grounding.py CORPUS [--verbose]

CORPUS is a folder of cassettes, ours or other recorders'. The method is in docs/assertions.md.
"""

from __future__ import annotations

import argparse
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from replay.cassette import store
from replay.checks import grounded
from replay.engine.history import trace_of
from replay.errors import CassetteError
from replay.trace import Trace
from replay.trace.events import ModelCall, amend

# On purpose not the product's own reader of figures, whose blind spots would then go uncounted.
NUMBER = re.compile(r"(?<![\w.,-])\d+(?:,\d{3})*(?:\.\d+)?(?![A-Za-z_]*\d)")
LIST_MARK = re.compile(r"^[ #*]*\d+[.)] ", re.M)
SUFFIXES = (".yaml", ".yml", ".gz", ".json", ".cassette", ".jsonl")


@dataclass
class Tally:
    answers: int = 0
    with_digits: int = 0
    inconclusive: int = 0
    alarms: list[str] = field(default_factory=list)
    planted: Counter[str] = field(default_factory=Counter)
    caught: Counter[str] = field(default_factory=Counter)
    missed: list[str] = field(default_factory=list)


def answers(trace: Trace) -> Iterator[tuple[Trace, ModelCall]]:
    """The run up to each finished reply whose request holds a tool's result."""
    for place, call in enumerate(trace.events):
        if isinstance(call, ModelCall) and call.reply.ending == "answer" and call.text.strip():
            messages = call.request.messages
            if any(message.tool_results for message in messages):
                part = Trace()
                part.events = trace.events[: place + 1]
                yield part, call


def misquotes(number: str) -> dict[str, str]:
    digits = [place for place, char in enumerate(number) if char.isdigit()]

    def changed(place: int) -> str:
        return f"{number[:place]}{(int(number[place]) + 2) % 9 + 1}{number[place + 1 :]}"

    found = {"first digit changed": changed(digits[0])}
    if len(digits) > 1:
        first, second = digits[:2]
        swapped = list(number)
        swapped[first], swapped[second] = number[second], number[first]
        found["last digit changed"] = changed(digits[-1])
        found["two digits swapped"] = "".join(swapped)
    found["ten times too large"] = f"{float(number.replace(',', '')) * 10:.10g}"
    return {kind: text for kind, text in found.items() if text != number and text[0] != "0"}


def plant(trace: Trace, call: ModelCall, tally: Tally) -> None:
    """Misquotes, one at a time, each number that the answer took from a tool's result."""
    reply = call.reply
    results = " ".join(result.text for message in call.request.messages for result in message.tool_results)
    returned = {number.replace(",", "") for number in NUMBER.findall(results)}
    for found in NUMBER.finditer(LIST_MARK.sub(lambda mark: " " * len(mark[0]), reply.text)):
        if found[0].replace(",", "") not in returned:
            continue
        for kind, wrong in misquotes(found[0]).items():
            text = reply.text[: found.start()] + wrong + reply.text[found.end() :]
            amend(call, {"reply": replace(reply, text=text)})
            tally.planted[kind] += 1
            if grounded(trace).outcome == "fail":
                tally.caught[kind] += 1
            else:
                around = call.text[max(0, found.start() - 30) : found.end() + 30]
                tally.missed.append(f"{found[0]} as {wrong}: {around!r}")
    amend(call, {"reply": reply})


def measure(corpus: Path) -> dict[str, Tally]:
    tallies = {"Anthropic": Tally(), "Others": Tally()}
    seen = set()
    for path in sorted(corpus.rglob("*")):
        if path.suffix not in SUFFIXES or path.name == "index.json":
            continue
        try:
            whole = trace_of(store.load(path))
        except CassetteError as error:
            print(f"Skipped: {error}")
            continue
        for trace, call in answers(whole):
            if (path, call.text) in seen:
                continue
            seen.add((path, call.text))
            tally = tallies["Anthropic" if "/v1/messages" in call.url else "Others"]
            verdict = grounded(trace)
            tally.answers += 1
            tally.with_digits += any(char.isdigit() for char in call.text)
            tally.inconclusive += verdict.outcome == "inconclusive"
            if verdict.outcome == "fail":
                tally.alarms.append(f"{path.relative_to(corpus)} {call.site}: {verdict.message}")
            elif verdict.outcome == "pass":
                plant(trace, call, tally)
    return tallies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path, help="a folder of cassettes")
    parser.add_argument("--verbose", action="store_true", help="show each misquote that was missed")
    options = parser.parse_args()
    tallies = measure(options.corpus)
    if not any(tally.answers for tally in tallies.values()):
        parser.error(f"{options.corpus} holds no cassette with an answer after a tool call.")
    for name, tally in tallies.items():
        print(f"{name}: {tally.answers} answers after tool calls, {tally.with_digits} with digits")
        print(f"  alarms: {len(tally.alarms)}, inconclusive: {tally.inconclusive}")
        for alarm in tally.alarms:
            print(f"    {alarm}")
        print(f"  planted misquotes caught: {tally.caught.total()} of {tally.planted.total()}")
        for kind, count in tally.planted.items():
            print(f"    {kind}: {tally.caught[kind]} of {count}")
        for miss in tally.missed if options.verbose else ():
            print(f"    missed {miss}")


if __name__ == "__main__":
    main()
