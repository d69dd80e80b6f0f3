"""A script: what the model is to say, and whether a request leaves room for it."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from replay.calls import Message, ModelReply, ModelRequest, ToolResult, schemas
from replay.cassette.entries import Cassette, HttpEntry
from replay.errors import did_you_mean
from replay.matching.rounds import Round

_COMPARED_CHARS = 20_000


class Unusable(Exception):
    """What is wrong with some replies, worded to follow their name."""


@dataclass(frozen=True, slots=True)
class Question:
    """Enough of a request to know it again after its words were edited."""

    depth: int
    """How often the model had spoken before."""
    answered: tuple[str, ...]
    """The tools whose results it brings."""
    words: frozenset[str]
    opening: str = ""
    """The user's first message."""

    @classmethod
    def of(cls, system: str, messages: Sequence[Message]) -> Question:
        spoken = [at for at, message in enumerate(messages) if message.role == "assistant"]
        new = messages[spoken[-1] + 1 :] if spoken else messages
        names = {use.id: use.name for at in spoken for use in messages[at].tool_uses}
        results = [result for message in new for result in message.tool_results]
        texts = [system, *(part.text for part in (*messages[:2], *new)), *(part.text for part in results)]
        words = frozenset(word for text in texts for word in text[:_COMPARED_CHARS].split())
        answered = tuple(sorted(names.get(result.id, "a tool") for result in results))
        opening = next((message.text for message in messages if message.role == "user"), "")
        return cls(len(spoken), answered, words, opening)

    def likeness(self, other: Question) -> float:
        return len(self.words & other.words) / (len(self.words | other.words) or 1)


@dataclass(frozen=True, eq=False, slots=True)
class Cue:
    """One reply of a script."""

    name: str
    """For messages, such as "reply 2"."""
    reply: ModelReply
    results: Mapping[int, ToolResult] = field(default_factory=dict)
    """What its calls gave, by their place in the reply."""
    question: Question | None = None
    """What it once answered."""
    offered: Mapping[str, schemas.Schema] | None = None
    """The tools that were then on offer, where that is known."""
    round: Round | None = None
    """The exchange itself, where its bytes are known."""


@dataclass(frozen=True, slots=True)
class Script:
    cues: tuple[Cue, ...]
    source: str
    """Where it is from, in words, for the cassette's label."""
    digest: str = ""
    """Changes when the replies do. Empty for a cassette's own."""
    others: tuple[HttpEntry, ...] = ()
    """Exchanges that were not with a model."""
    urls: tuple[str, ...] = ()
    """Where the agent is known to ask the model, which tells what keys its clients will look for."""
    kept: bool = False
    """It is the scenario's own earlier run, so the agent must take the same steps, and all of them."""
    base: Cassette = field(default_factory=Cassette)
    """What the run starts from: the earlier run's time, entropy and rulings, and none of its calls."""

    @property
    def opening(self) -> str:
        """The user's first message, where that is known."""
        return self.cues[0].question.opening if self.cues and self.cues[0].question else ""


def next_cue(unused: Sequence[Cue], request: ModelRequest) -> Cue:
    """The first, unless another answered this request: calls that overlap arrive in any order."""
    if unused[0].question is None:
        return unused[0]
    now = Question.of(request.system, request.messages)
    alike = {
        cue: now.likeness(then)
        for cue in unused
        if (then := cue.question) and (then.depth, then.answered) == (now.depth, now.answered)
    }
    return max(alike, key=alike.__getitem__, default=unused[0])


def misfit(cue: Cue, request: ModelRequest, listed: Collection[str], *, kept: bool) -> str | None:
    """Why no model would give this reply to this request. What it got wrong the first time, it may again."""
    if cue.reply.ending == "error":
        return None
    if kept and cue.question:
        then, now = cue.question.answered, Question.of(request.system, request.messages).answered
        if then != now:
            return f"it followed {_results(then)}, and the request now brings {_results(now)}"
    offered = {tool.name: tool.schema for tool in request.tools}
    for use in cue.reply.tool_uses:
        before = (cue.offered or {}).get(use.name)
        if cue.offered is not None and before is None:
            continue
        if use.name not in offered and (kept or use.name not in listed):
            near = did_you_mean(use.name, offered)
            return (
                f"it calls {use.name}, and the request offers {', '.join(offered) or 'no tool'}"
                f"{f' ({near.strip()})' if near else ''}"
            )
        now_breaks = kept and not schemas.fits(use.parameters, offered[use.name])
        if now_breaks and before is not None and schemas.fits(use.parameters, before):
            return f"its arguments for {use.name}, {use.parameters!r:.200}, no longer fit that tool's schema"
    why = _against_choice(cue.reply, request)
    return None if why and cue.round and _against_choice(cue.reply, cue.round.request()) else why


def _against_choice(reply: ModelReply, request: ModelRequest) -> str | None:
    names = [use.name for use in reply.tool_uses]
    if names and request.tool_choice == "none":
        return f"it calls {names[0]}, and the request forbids tools"
    if reply.ending not in ("answer", "tools"):
        return None
    if request.forced_tool and request.forced_tool not in names:
        return f"the request obliges the model to call {request.forced_tool}"
    if request.tool_choice == "required" and not names:
        return f"the request obliges the model to call one of {', '.join(t.name for t in request.tools)}"
    if (
        request.output_schema is not None
        and not names
        and not _is_json_for(reply.text, request.output_schema)
    ):
        return "the request holds the answer to a JSON schema, and its text does not fit that"
    return None


def _is_json_for(text: str, schema: schemas.Schema) -> bool:
    try:
        return schemas.fits(json.loads(text), schema)
    except (ValueError, RecursionError):
        return False


def _results(names: Sequence[str]) -> str:
    return f"the result of {', '.join(names)}" if names else "no tool's result"
