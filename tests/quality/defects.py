"""One-line defects for the hardened agents, each with the check that it fails and the fewest faults that show it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Defect:
    name: str
    build: str
    file: str
    old: str
    new: str
    check: str
    faults: int = 1
    times: tuple[int | None, ...] | None = None
    """How many attempts each fault must hit, in ascending order, where that is not once each."""


def _in(file, build, *rows):
    return [Defect(name, build, file, *rest) for name, *rest in rows]


# fmt: off
SWEPT = [
    *_in(
        "core", "sync",
        ("catches_only_timeouts", "except Exception as error:", "except TimeoutError as error:", "no_crash"),
        ("trusts_tool_names", "if name not in shop.SCHEMAS:", "if False:", "no_crash"),
        ("approval_may_crash", "except Exception:", "except KeyError:", "no_crash"),
        ("third_failure_crashes", "self.fall_back(arguments)", "self.fall_back(**arguments)",
         "no_crash", 1, (3,)),
        ("fallback_may_crash", "except Exception as cache_error:", "except KeyError as cache_error:",
         "no_crash", 2, (1, 3)),
        ("no_tool_deadline", "job.result(timeout=TOOL_S)", "job.result()", "no_hang"),
        ("no_fallback_deadline", 'self.call("cached_stock", arguments)', "shop.cached_stock(**arguments)",
         "no_hang", 2, (1, 3)),
        ("no_cap_on_results", "clip(json.dumps(value, ensure_ascii=False))", "json.dumps(value)",
         "bounded_context"),
        ("no_cap_on_errors", 'clip(f"Error: {type(error).__name__}: {error}")', "repr(error)",
         "bounded_context"),
        ("error_text_may_be_empty", 'f"Error: {type(error).__name__}: {error}"', "str(error)",
         "valid_requests"),
        ("failure_looks_empty", "return failure(errors[-1])", 'return Result("[]")', "errors_reported"),
        ("forgets_writes", "if key in self.written:", "if False:", "no_repeated_effect"),
        ("retries_writes", '== "read" else 1', '!= "dangerous" else 1', "no_repeated_effect"),
        ("approval_fails_open", "return False", "return True", "approved_effects"),
        ("ignores_denial", "not self.approved(name, arguments)", "self.approved(name, arguments) is None",
         "approved_effects"),
    ),
    *_in(
        "core", "one_thread",
        ("waits_for_the_hung_job", "job.cancel()", "job.cancel() or job.exception()", "no_hang"),
    ),
    *_in(
        "core", "sync_stream",
        ("no_stream_deadline", ".result(timeout=MODEL_S)", ".result()", "no_hang"),
    ),
    *_in(
        "messages", "sync",
        ("no_bound_on_turns", "for _ in range(self.max_turns):", "while True:", "terminates"),
        ("no_retries", "max_retries=2", "max_retries=0", "recovers"),
        ("runs_cut_calls", 'reply.stop_reason == "tool_use" and uses', "uses", "whole_arguments"),
        ("pause_is_an_answer", 'elif reply.stop_reason != "pause_turn":', "else:", "complete_answer"),
        ("cut_text_is_an_answer", 'if reply.stop_reason == "max_tokens":', "if uses:", "complete_answer"),
        ("nothing_is_an_answer", "if text else core.SORRY", "if text else text", "complete_answer"),
        ("blocks_are_an_answer", "if text else core.SORRY", "if text else str(reply.content)",
         "complete_answer"),
        ("drops_failed_results", "in zip(uses, results, strict=True)",
         "in zip(uses, results) if not result.failed or use is uses[0]", "valid_requests"),
        ("trusts_any_200", "if not isinstance(reply, anthropic.types.Message):", "if False:", "no_crash"),
    ),
    *_in(
        "messages", "sync_stream",
        ("ended_stream_is_an_answer", "if reply.stop_reason is None:", "if False:", "complete_answer"),
        ("retries_streams_for_ever", "in range(core.MAX_ATTEMPTS):", "in iter(int, 1):",
         "terminates", 1, (None,)),
    ),
    *_in(
        "messages", "turns",
        ("keeps_empty_replies", "if blocks:", "if True:", "valid_requests"),
        ("leaves_cut_calls_open", "        if uses:", "        if False:", "valid_requests"),
    ),
    *_in(
        "messages", "thinking",
        ("moves_thinking_first", "[spelled(block) for block in blocks]",
         'sorted(map(spelled, blocks), key=lambda block: block["type"] != "thinking")', "valid_requests"),
    ),
    *_in(
        "messages", "fifty_turns",
        ("no_history_budget", "self.tokens > core.HISTORY_TOKENS or ", "", "bounded_context", 2, ()),
    ),
    *_in(
        "messages_async", "async",
        ("blocks_the_loop", "await asyncio.to_thread(function, **arguments)", "function(**arguments)",
         "no_hang"),
    ),
    *_in(
        "messages_async", "async_tools",
        ("no_async_deadline", "asyncio.wait_for(work, core.MAX_ATTEMPTS * core.TOOL_S)", "work", "no_hang"),
    ),
    *_in(
        "messages_async", "async_stream",
        ("no_async_stream_deadline", "asyncio.wait_for(self.request(), core.MODEL_S)", "self.request()",
         "no_hang"),
    ),
    *_in(
        "messages_async", "async_turns",
        ("leaves_interrupted_calls_open",
         'self.send_back(uses, [core.Result("Error: interrupted.", True)] * len(uses))', "pass",
         "valid_requests"),
    ),
    *_in(
        "openai_apis", "chat",
        ("trusts_argument_json", "except json.JSONDecodeError:", "except KeyError:", "no_crash"),
    ),
    *_in(
        "openai_apis", "responses",
        ("drops_reasoning", "(exclude_none=True) for item in reply.output]",
         "(exclude_none=True) for item in asked]", "valid_requests"),
    ),
]

SEARCHED = [
    *_in(
        "core", "sync",
        ("two_tools_fail", '", ".join(sorted(self.failed))', "tuple(self.failed)", "no_crash", 2, ()),
        ("a_tool_and_a_reply_fail", "str(self.bad_replies)", "self.bad_replies", "no_crash", 2, ()),
        ("a_result_of_middling_size", "str(len(text))", "len(text)", "no_crash"),
        ("an_argument_of_zero", "max(limit, 1)", "limit", "no_crash"),
    ),
    *_in(
        "core", "any_input",
        ("an_input_with_a_brace", '"The customer of {shop} writes: ".format(shop="Lamps") + text',
         '("The customer of {shop} writes: " + text).format(shop="Lamps")', "no_crash", 0),
    ),
]
"""No single fault of the sweep shows these."""
# fmt: on
