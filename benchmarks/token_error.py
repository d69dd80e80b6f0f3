"""How far the token estimates are from what providers counted, on a folder of recorded traffic.

    python benchmarks/token_error.py CORPUS

CORPUS holds other recorders' cassettes and an `index.json` that lists their paths under `files`.
"""

from __future__ import annotations

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from replay import wire
from replay.calls import HttpReply, ModelReply
from replay.cassette import foreign
from replay.wire.tokens import Estimator


class Call(NamedTuple):
    number: int
    """Among all of its file's interactions, from 0."""
    dialect: wire.Dialect
    body: dict[str, Any]
    """With its whole history."""
    http: HttpReply
    reply: ModelReply

    @property
    def tokens(self) -> int:
        return self.reply.input_tokens + self.reply.cached_tokens


def model_calls(path: Path) -> list[Call]:
    calls: list[Call] = []
    by_id: dict[str | None, Call] = {}
    for number, entry in enumerate(foreign.read(path, path.read_bytes()).entries):
        request = entry.request
        body = request.load_json() if request.load_json else {}
        if dialect := wire.dialect_for(request.method, request.url, body):
            if earlier := by_id.get(dialect.continues(body)):
                body = dialect.expand(body, earlier.body, earlier.reply)
            reply = dialect.read_reply(entry.reply)
            calls.append(Call(number, dialect, body, entry.reply, reply))
            by_id |= dict.fromkeys([reply.id, *(use.id for use in reply.tool_uses)], calls[-1])
    return calls


def errors(files: list[list[Call]]) -> dict[tuple[str, str], list[float]]:
    """Relative errors, by method and dialect. A request is never calibrated on its own usage."""
    found = defaultdict(list)
    for calls in files:
        counted = [call for call in calls if call.tokens]
        for call in counted:
            others = [(other.body, other.tokens) for other in counted if other.body != call.body]
            methods = {"uncalibrated": [], "calibrated": others} if others else {"uncalibrated": []}
            for method, samples in methods.items():
                error = abs(Estimator(samples).request(call.body) - call.tokens) / call.tokens
                found[method, call.dialect.name].append(error)
                found[method, "all"].append(error)
    return found


def table(found: dict[tuple[str, str], list[float]]) -> str:
    rows = ["| Estimate | Dialect | Requests | Median error | 90th percentile |", "|---|---|---|---|---|"]
    for (method, dialect), values in sorted(found.items()):
        high = sorted(values)[int(0.9 * len(values))]
        rows.append(
            f"| {method} | {dialect} | {len(values)} | {statistics.median(values):.0%} | {high:.0%} |"
        )
    return "\n".join(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description="Report the error of token estimates on recorded traffic.")
    parser.add_argument("corpus", type=Path, help="a folder of cassettes with an index.json")
    corpus = parser.parse_args().corpus
    if not (corpus / "index.json").is_file():
        parser.error(f"{corpus} has no index.json; give the corpus's own folder")
    index = json.loads((corpus / "index.json").read_text(encoding="utf-8"))
    print(table(errors([model_calls(corpus / file["path"]) for file in index["files"]])))


if __name__ == "__main__":
    main()
