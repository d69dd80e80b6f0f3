"""The reactions for an agent that acts in text: it reads code, or lines such as `Action:`, out of the reply.

Every framework has its own format, and quotes the model's replies back in another. So the stand-in reads
neither. It goes by position in the recording, and knows what a reply does from the tools that were called
after it.
"""

from __future__ import annotations

import json
import re
from dataclasses import replace

from replay.calls import ModelReply
from replay.calls.model import mentions
from replay.standin import giving_up
from replay.standin.following import purpose_of, this_turn
from replay.standin.situation import Answer, InText, Situation

_APOLOGY = "Sorry, something went wrong and I could not complete this request."
"""It has no quotation mark, so it can stand inside any string of code."""
_FENCE = re.compile(r"^[ \t]*(?:```\w*|</?\w+>).*$", re.MULTILINE)
_MOST_ENDINGS = 2


def follow(situation: Situation) -> Answer:
    ahead = _ahead(situation)
    return _say(situation, ahead[0]) if ahead else give_up(situation)


def retry(situation: Situation) -> Answer:
    """No new arguments can be written in a format that is not known, so this is `rephrase` too."""
    known = _known(situation)
    again = ("failed", "empty", "denied") if situation.move == 0 else ("failed", "empty")
    if known.given and known.given[-1] in known.actions and known.told in again:
        return _say(situation, known.given[-1])
    return follow(situation)


def give_up(situation: Situation) -> Answer:
    """The replies with which the recording ends its work, with an apology for the answer."""
    known, turn = _known(situation), _like_this(situation)
    if not turn:
        return giving_up.give_up(situation)
    last_action = max((index for index in turn if index in known.actions), default=-1)
    index = next((index for index in _ahead(situation) if index > last_action), turn[-1])
    said = situation.script[index].text
    text = _through_an_ending(said, known) or (None if index in known.actions else _reworded(said, known))
    if text is None or known.given.count(index) >= _MOST_ENDINGS:
        return Answer(
            ModelReply("answer", _APOLOGY),
            impossible="the agent acts in text, and the recording shows no words that end its work here. "
            "Record a branch for this fault, so that a real model answers.",
        )
    return Answer(ModelReply("answer", text), index)


def _known(situation: Situation) -> InText:
    assert situation.in_text is not None
    return situation.in_text


def _say(situation: Situation, index: int) -> Answer:
    return Answer(replace(situation.script[index], native=None), index)


def _like_this(situation: Situation) -> list[int]:
    """The turn's replies to the prompt that this request has."""
    asked, purpose = situation.script_request, purpose_of(situation.request)
    turn = (index for index in this_turn(situation) if not situation.script[index].tool_uses)
    return [index for index in turn if asked is None or purpose_of(asked(index)) == purpose]


def _ahead(situation: Situation) -> list[int]:
    turn, known = _like_this(situation), _known(situation)
    given = [index for index in known.given if index in turn]
    return turn if not given or _began_again(situation, turn[0], given) else turn[turn.index(given[-1]) + 1 :]


def _began_again(situation: Situation, first: int, given: list[int]) -> bool:
    """The request names the tools that were called no more often than the first one did."""
    names = {name for index in given for name in _known(situation).actions.get(index, ())}
    if not names or situation.script_request is None:
        return False
    now, then = (
        "\n".join(message.text for message in request.messages)
        for request in (situation.request, situation.script_request(first))
    )
    return all(now.count(name) <= then.count(name) for name in names)


def _through_an_ending(said: str, known: InText) -> str | None:
    """In code, the whole block gives way to a call such as `final_answer(...)`."""
    for name in known.endings:
        if not mentions(said, name) or (call := said.rfind(f"{name}(")) < 0:
            continue
        fences = list(_FENCE.finditer(said))
        start = max((fence.end() + 1 for fence in fences if fence.end() < call), default=0)
        end = min((fence.start() for fence in fences if fence.start() > call), default=len(said))
        if start or not fences:
            return f'{said[:start]}{name}("{_APOLOGY}")\n{said[end:]}'
    return None


def _reworded(said: str, known: InText) -> str:
    answer = (known.answer or "").strip()
    spellings = (answer, json.dumps(answer, ensure_ascii=False)[1:-1], json.dumps(answer)[1:-1])
    for before, found, after in map(said.rpartition, spellings if answer else ()):
        if found:
            return before + _APOLOGY + after
    return said
