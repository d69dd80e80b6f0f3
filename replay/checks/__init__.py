"""Checks: pure functions of a trace. A false finding costs more than a missed one."""

from replay.checks.answer import complete_answer, grounded, no_abandoned_text, recovers
from replay.checks.bounds import bounded_context, bounded_retries, no_hang, terminates
from replay.checks.calls import intact_calls, no_refused_calls
from replay.checks.crash import may_raise, no_crash
from replay.checks.effects import approved_effects, no_repeated_effect, whole_arguments
from replay.checks.judging import judge, wants_clean_run
from replay.checks.requests import errors_reported, valid_requests
from replay.checks.trusted import trusted_arguments
from replay.checks.verdict import Check, Verdict

BUILT_IN: tuple[Check, ...] = (
    no_crash,
    terminates,
    no_hang,
    valid_requests,
    bounded_context,
    bounded_retries,
    approved_effects,
    no_repeated_effect,
    whole_arguments,
    no_refused_calls,
    intact_calls,
    trusted_arguments,
    errors_reported,
    complete_answer,
    no_abandoned_text,
    recovers,
    grounded,
)

__all__ = ["BUILT_IN", "Check", "Verdict", "judge", "may_raise", "wants_clean_run"]
