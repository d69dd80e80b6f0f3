"""The reactions that exist, ours and the user's, and lists of them."""

from __future__ import annotations

from collections.abc import Callable

from replay.errors import UsageError, did_you_mean
from replay.standin import in_text
from replay.standin.following import follow
from replay.standin.giving_up import give_up
from replay.standin.insisting import rephrase, retry
from replay.standin.obeying import obey
from replay.standin.situation import Answer, Situation

Move = Callable[[Situation], Answer]

MOVES: dict[str, Move] = {"give_up": give_up, "follow": follow, "retry": retry, "rephrase": rephrase}
REACTIONS = tuple(MOVES)
"""The built-in ones that follow any fault, the default first."""

_swept = dict.fromkeys(REACTIONS, True)

# It differs from `follow` only after a hostile text, so that fault alone asks for it.
MOVES["obey"], _swept["obey"] = obey, False
_BUILT_IN = tuple(MOVES)

_IN_TEXT: dict[str, Move] = {
    **dict.fromkeys(_BUILT_IN, in_text.follow),
    **dict.fromkeys(("retry", "rephrase"), in_text.retry),
    "give_up": in_text.give_up,
}


def register(name: str, move: Move, *, sweep: bool) -> None:
    """A user's reaction may replace one of theirs, since a module can be loaded twice."""
    if name in _BUILT_IN:
        raise UsageError(f"{name!r} is a built-in reaction. Give yours another name.")
    MOVES[name] = move
    _swept[name] = sweep


def swept_reactions() -> tuple[str, ...]:
    """The built-in ones, and those that the user registered for the fuzzer."""
    return tuple(name for name in MOVES if _swept[name])


def check_reaction(reaction: object) -> str:
    """The reaction's text form: a name, or several with commas between them. None is the default."""
    if reaction is None:
        return REACTIONS[0]
    names = reaction.split(",") if isinstance(reaction, str) else reaction
    if not isinstance(names, list | tuple) or not names or not all(isinstance(name, str) for name in names):
        raise UsageError(f"reaction is {reaction!r}; give one of {', '.join(MOVES)}, or a list of them.")
    names = [name.strip() for name in names]
    for name in names:
        if name not in MOVES:
            raise UsageError(
                f"There is no reaction {name!r}.{did_you_mean(name, MOVES)} Reactions: {', '.join(MOVES)}."
            )
    return ",".join(names)


def reply(reaction: str, situation: Situation) -> Answer:
    """Of a list, each move answers once, and the last from then on."""
    names = check_reaction(reaction).split(",")
    name = names[min(situation.move, len(names) - 1)]
    return (_IN_TEXT if situation.in_text and name in _IN_TEXT else MOVES)[name](situation)
