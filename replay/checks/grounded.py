"""The check that an answer's figures come from somewhere. It judges real replies only."""

from __future__ import annotations

from typing import TYPE_CHECKING

from replay.checks.reading import nothing_wrong, quoted
from replay.checks.verdict import Verdict

if TYPE_CHECKING:
    from replay.trace import Trace

_FIX = (
    "Tell the model, in the system prompt and in the tool's error, to say that a lookup failed and never to "
    "estimate a figure. If the figure is fair, have a tool return it, or list this finding in known=."
)


def grounded(trace: Trace) -> Verdict:
    """Fails when a real reply states a figure that follows from nothing the model was given."""
    # Imported here because compiling its patterns would slow every start.
    from replay.trace.reviews import reviews

    found = reviews(trace, only_real=True)
    for review in found:
        if review.ungrounded and not review.unseen:
            message = (
                f"The answer states {quoted(trace, ', '.join(map(repr, review.ungrounded)))}, which is in no "
                "tool result of this run, no user message, no system prompt and no tool definition, and "
                f"doesn't follow from them: {quoted(trace, review.sentence)}"
            )
            return Verdict("fail", message, fix=_FIX, real=True)
    for review in found:
        if review.ungrounded:
            figures = quoted(trace, ", ".join(review.ungrounded))
            return Verdict("inconclusive", f"Can't check {figures}: the model also saw {review.unseen}.")
    if all(review.skipped for review in found):
        return Verdict("inconclusive", f"There is nothing to judge: {found[-1].skipped}.")
    return nothing_wrong(trace)
