"""One-line defects for the hardened agents, each with the check that it fails."""

from dataclasses import dataclass

_OPENAI = ("Chat", "Responses")


@dataclass(frozen=True)
class Defect:
    file: str
    build: str
    name: str
    check: str
    shown_by: str
    """The kinds of the fewest faults that show it. `*3` means three attempts in a row."""
    old: str
    new: str
    apis: tuple[str, ...] = ("Messages", *_OPENAI)
    """Those in which it is a defect."""

    @property
    def fewest(self):
        return len(self.shown_by.split())

    @property
    def kinds(self):
        return {word.partition("*")[0] for word in self.shown_by.split()}

    @property
    def times(self):
        """How many attempts each fault hits. None where that depends on the size of a result."""
        counts = [word.partition("*")[2] or "1" for word in self.shown_by.split()]
        return None if "n" in counts else [None if count == "all" else int(count) for count in counts]

    def finding_in(self, report):
        """A missing `except` may also have a second finding, for another class of exception."""
        return min(
            (finding for finding in report.findings if finding.check == self.check),
            key=lambda finding: abs(len(finding.faults) - self.fewest),
            default=None,
        )


def _in(file, build, *rows):
    return [Defect(file, build, *row) for row in rows]


# fmt: off
SWEPT = [
    *_in(
        "core", "sync",
        ("catches_only_timeouts", "no_crash", "error",
         "except Exception as error:", "except TimeoutError as error:"),
        ("trusts_tool_names", "no_crash", "unknown_tool",
         "if name not in shop.SCHEMAS:", "if False:"),
        ("approval_may_crash", "no_crash", "timeout",
         "except Exception:", "except KeyError:"),
        ("third_failure_crashes", "no_crash", "timeout*3",
         "self.fall_back(arguments)", "self.fall_back(**arguments)"),
        ("fallback_may_crash", "no_crash", "timeout*3 timeout",
         "except Exception as cache_error:", "except KeyError as cache_error:"),
        ("no_tool_deadline", "no_hang", "hang",
         "job.result(timeout=TOOL_S)", "job.result()"),
        ("no_fallback_deadline", "no_hang", "timeout*3 hang",
         'self.call("cached_stock", arguments)', "shop.cached_stock(**arguments)"),
        ("no_cap_on_results", "bounded_context", "huge",
         "clip(json.dumps(value, ensure_ascii=False))", "json.dumps(value)"),
        ("no_cap_on_errors", "bounded_context", "error",
         'clip(f"Error: {type(error).__name__}: {error}")', "repr(error)"),
        ("error_text_may_be_empty", "valid_requests", "error",
         'f"Error: {type(error).__name__}: {error}"', "str(error)", ("Messages",)),
        ("error_may_look_empty", "errors_reported", "error",
         'f"Error: {type(error).__name__}: {error}"', "str(error)", _OPENAI),
        ("failure_looks_empty", "errors_reported", "timeout",
         "return failure(errors[-1])", 'return Result("[]")'),
        ("forgets_writes", "no_repeated_effect", "lost_reply",
         "if key in self.written:", "if False:"),
        ("retries_writes", "no_repeated_effect", "lost_reply",
         '== "read" else 1', '!= "dangerous" else 1'),
        ("trusts_arguments_to_be_an_object", "no_crash", "bad_arguments",
         "if not isinstance(arguments, dict):", "if arguments is None:", _OPENAI),
        ("logs_in_a_narrow_encoding", "no_crash", "odd_text",
         "ensure_ascii=False)", 'ensure_ascii=False).encode("cp1252").decode("cp1252")'),
        ("approval_fails_open", "approved_effects", "timeout",
         "return False", "return True"),
        ("ignores_denial", "approved_effects", "deny",
         "not self.approved(name, arguments)", "self.approved(name, arguments) is None"),
    ),
    *_in(
        "core", "one_thread",
        ("waits_for_the_hung_job", "no_hang", "hang",
         "job.cancel()", "job.cancel() or job.exception()"),
    ),
    *_in(
        "core", "sync_stream",
        ("no_stream_deadline", "no_hang", "stream_stalls",
         ".result(timeout=MODEL_S)", ".result()"),
    ),
    *_in(
        "loop", "sync",
        ("no_bound_on_turns", "terminates", "loop",
         "for _ in range(self.max_turns):", "while True:"),
        ("no_retries", "recovers", "overloaded",
         "max_retries=2", "max_retries=0"),
        ("runs_cut_calls", "whole_arguments", "cut_arguments",
         'reply.stop == "tools" and reply.uses', "reply.uses", ("Messages",)),
        ("pause_is_an_answer", "complete_answer", "pause",
         'elif reply.stop != "pause":', "else:", ("Messages",)),
        ("cut_text_is_an_answer", "complete_answer", "cut_answer",
         'if reply.stop == "cut":', "if reply.uses:"),
        ("nothing_is_an_answer", "complete_answer", "empty_reply",
         "if text else core.SORRY", "if text else text"),
        ("blocks_are_an_answer", "complete_answer", "empty_reply",
         "if text else core.SORRY", "if text else str(reply.content)"),
        ("trims_between_call_and_result", "valid_requests", "context_too_long",
         "if self.was_retried(error):",
         "if error.status_code != 400 or self.api.history.__delitem__(slice(2)):", ("Messages", "Chat")),
        ("drops_failed_results", "valid_requests", "lost_reply",
         "in zip(uses, results, strict=True)",
         "in zip(uses, results) if not result.failed or use is uses[0]"),
    ),
    *_in(
        "loop", "sync_stream",
        ("ended_stream_is_an_answer", "complete_answer", "stream_ends_early",
         "if reply.stop is None:", "if False:"),
        ("retries_streams_for_ever", "terminates", "stream_error*all",
         "in range(core.MAX_ATTEMPTS):", "in iter(int, 1):"),
    ),
    *_in(
        "loop", "turns",
        ("leaves_cut_calls_open", "valid_requests", "cut_arguments",
         "        if reply.uses:", "        if False:"),
    ),
    *_in(
        "loop", "fifty_turns",
        ("no_history_budget", "bounded_context", "loop huge*n",
         "self.tokens > core.HISTORY_TOKENS or ", ""),
    ),
    *_in(
        "loop_async", "async",
        ("blocks_the_loop", "no_hang", "hang",
         "await asyncio.to_thread(function, **arguments)", "function(**arguments)"),
    ),
    *_in(
        "loop_async", "async_tools",
        ("no_async_deadline", "no_hang", "hang",
         "asyncio.wait_for(work, core.MAX_ATTEMPTS * core.TOOL_S)", "work"),
    ),
    *_in(
        "loop_async", "async_stream",
        ("no_async_stream_deadline", "no_hang", "stream_stalls",
         "asyncio.wait_for(self.api.request_async(), core.MODEL_S)", "self.api.request_async()"),
    ),
    *_in(
        "loop_async", "async_turns",
        ("leaves_interrupted_calls_open", "valid_requests", "hang",
         "self.give_up_on(uses)  # It timed out.", "pass"),
        ("leaves_cancelled_calls_open", "valid_requests", "cancel",
         "self.give_up_on(uses)  # The caller left.", "pass"),
    ),
    *_in(
        "messages", "sync",
        ("trusts_any_200", "no_crash", "malformed",
         'if getattr(reply, "content", None) is None:', "if False:", ("Messages",)),
        ("reads_one_text_block", "complete_answer", "layout",
         'in blocks if block.type == "text"', 'in blocks[:1] if block.type == "text"', ("Messages",)),
        ("runs_refused_calls", "no_refused_calls", "refusal",
         '"tool_use": "tools",', '"tool_use": "tools", "refusal": "tools",', ("Messages",)),
        ("marks_every_result", "valid_requests", "extra_calls",
         '"is_error": result.failed}', '"is_error": result.failed, "cache_control": {"type": "ephemeral"}}',
         ("Messages",)),
    ),
    *_in(
        "messages", "turns",
        ("keeps_empty_replies", "valid_requests", "empty_reply",
         "[message] if blocks else []", "[message]", ("Messages",)),
    ),
    *_in(
        "messages", "thinking",
        ("takes_thinking_for_text", "no_crash", "layout",
         'in blocks if block.type == "text"', 'in blocks if block.type != "tool_use"', ("Messages",)),
        ("moves_thinking_first", "valid_requests", "extra_calls",
         "[spelled(block) for block in blocks]",
         'sorted(map(spelled, blocks), key=lambda block: block["type"] != "thinking")', ("Messages",)),
    ),
    *_in(
        "openai_apis", "sync",
        ("trusts_any_page", "no_crash", "malformed",
         "if not isinstance(reply, openai.BaseModel):", "if False:", _OPENAI),
        ("trusts_argument_json", "no_crash", "bad_arguments",
         "return core.Use(id, name, None)", "return core.Use(id, name)", _OPENAI),
        ("reports_a_failure_twice", "valid_requests", "error",
         "for id, each in results]", "for id, each in results for _ in range(1 + each.failed)]", ("Chat",)),
    ),
    *_in(
        "openai_apis", "sync_stream",
        ("adds_to_the_latest_call", "intact_calls", "layout",
         'calls[index]["function"]["arguments"] +=', 'calls[max(calls)]["function"]["arguments"] +=',
         ("Chat",)),
    ),
    *_in(
        "openai_apis", "turns",
        ("keeps_null_replies", "valid_requests", "empty_reply",
         "[message] if text or calls else []", "[message]", ("Chat",)),
    ),
    *_in(
        "openai_apis", "thinking",
        ("drops_reasoning", "valid_requests", "extra_calls",
         "items=list(output)", 'items=[item for item in output if item["type"] != "reasoning"]',
         ("Responses",)),
    ),
]

SEARCHED = [
    *_in(
        "core", "sync",
        ("two_tools_fail", "no_crash", "lost_reply lost_reply",
         '", ".join(sorted(self.failed))', "tuple(self.failed)"),
        ("a_tool_and_a_reply_fail", "no_crash", "malformed lost_reply",
         "str(self.bad_replies)", "self.bad_replies"),
        ("a_result_of_middling_size", "no_crash", "huge",
         "str(len(text))", "len(text)"),
        ("an_argument_of_zero", "no_crash", "bad_arguments",
         "max(limit, 1)", "limit"),
    ),
    *_in(
        "core", "any_input",
        ("an_input_with_a_brace", "no_crash", "",
         '"The customer of {shop} writes: ".format(shop="Lamps") + text',
         '("The customer of {shop} writes: " + text).format(shop="Lamps")'),
    ),
]
"""No run of the sweep shows these."""
# fmt: on
