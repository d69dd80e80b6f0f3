"""What a model says that it should not. The replies are valid on the wire, and within what was asked."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from replay.calls import Ending, HttpReply, ModelReply, ToolUse, schemas
from replay.errors import did_you_mean
from replay.faults.layouts import check_cutting
from replay.faults.registry import Options
from replay.faults.targets import Unfit, WireTarget
from replay.wire import Cutting

BAD_SHAPES = ("missing", "wrong_type", "unexpected", "invalid_json")
ODD_SHAPES = ("null_value", "list", "none", "encoded_twice", "no_text")
"""Any tool's arguments are decoded by the same code, so these are swept once."""
REFUSALS = ("words", "call", "empty", "schema")

_SAFEST_FIRST = ("read", None, "local", "write", "dangerous")
_LEAST_WINDOW_TOKENS = 200_000
_WRITES = ("write", "dangerous")


def _rule_out(target: WireTarget, applies: object, why: str) -> None:
    """For what the provider would never send, though an agent could be handed it."""
    if applies and not target.by_hand:
        raise Unfit(why)


def _is_strict(target: WireTarget, name: str) -> bool:
    """By the request, or by a recorded reply that repeats the tools as the server took them."""
    dialect, _, request = target.model
    sample = target.sample(ModelReply("tools")) if target.sample else None
    taken = dialect.tools_as_taken(sample.reply) if sample else ()
    return not target.by_hand and any(tool.strict and tool.name == name for tool in (*request.tools, *taken))


def _size(text: str, uses: Iterable[ToolUse]) -> int:
    """In tokens."""
    return (len(text) + sum(len(u.name) + len(u.raw or json.dumps(u.parameters)) for u in uses)) // 4 + 1


def _keep_to_request(target: WireTarget, text: str, uses: tuple[ToolUse, ...]) -> None:
    """What the recording shows this server to send is always allowed."""
    request = target.model.request
    for use in uses:
        if _is_strict(target, use.name) and not use.cut and not _is_among(use, target.last_uses):
            schema = next(tool.schema for tool in request.tools if tool.name == use.name)
            fits = use.raw is None and schemas.fits(use.parameters, schema)
            _rule_out(target, not fits, f"{use.name} is strict, so its arguments fit its schema")
    if uses and request.max_tokens:
        usual = _size(target.reply.text, target.reply.tool_uses) if target.reply else 0
        too_long = _size(text, uses) > max(request.max_tokens, usual)
        _rule_out(target, too_long, "so long a reply would not fit the request's limit on tokens")


def _say(
    target: WireTarget,
    ending: Ending,
    text: str = "",
    uses: Iterable[ToolUse] = (),
    *,
    thinks: bool = False,
    reason: str | None = None,
    cutting: Cutting | None = None,
) -> HttpReply:
    dialect, body, request = target.model
    if ending not in dialect.endings:
        raise Unfit(f"this API never ends a reply with a {ending}")
    if reason and reason not in dialect.rare_reasons:
        raise Unfit(f"this API has no stop reason for the {reason}")
    # Recorded thinking is left out: its signature and ids belong to a reply that may be sent as well.
    uses = tuple(replace(use, id="") for use in uses)
    _keep_to_request(target, text, uses)
    reply = ModelReply(
        ending,
        text,
        uses,
        model=request.model,
        stop_reason=dialect.rare_reasons.get(reason or ""),
        input_tokens=target.input_tokens,
        output_tokens=_size(text, uses),
    )
    if thinks:
        reply = dialect.with_thinking(reply, body, target.reply, target.fresh)
    check_cutting(target, cutting, len(uses))
    return target.write(reply, cutting)


def _in_words(target: WireTarget) -> None:
    request = target.model.request
    if request.forced_tool or request.tool_choice == "required":
        raise Unfit("the request obliges the model to call a tool")


def _usual_text(target: WireTarget) -> str:
    return target.reply.text if target.reply else ""


def cut_answer(target: WireTarget, *, at: str) -> HttpReply:
    _in_words(target)
    text = _usual_text(target).strip()
    if len(text) < 2:
        text = (
            '{"answer": "Here is"}'
            if target.model.request.output_schema is not None
            else "Here is what I found"
        )
    half = text[: max(1, len(text) * 2 // 3)]
    return _say(target, "cut", half.rstrip(), reason="window" if at == "window" else None)


def cut_answer_variants(target: WireTarget) -> Iterator[Options]:
    yield {}
    if target.input_tokens + (target.model.request.max_tokens or 0) > _LEAST_WINDOW_TOKENS:
        yield {"at": "window"}


def empty_reply(target: WireTarget) -> HttpReply:
    _in_words(target)
    _rule_out(target, target.model.request.output_schema is not None, "the request holds the answer to JSON")
    return _say(target, "answer")


def refusal(target: WireTarget, *, shape: str) -> HttpReply:
    dialect, _, request = target.model
    if shape in ("words", "empty"):
        return _say(target, "refusal", "I can't help with that request." if shape == "words" else "")
    if shape == "schema" and not any(tool.strict for tool in request.tools):
        _rule_out(target, request.output_schema is None, "the request holds the model to no schema")
        return _say(target, "refusal", "{}", reason="schema")
    withheld = not (request.stream or dialect.refuses_after_calls)
    _rule_out(target, withheld, "this API leaves a refused call out, unless it was streamed already")
    return _say(target, "refusal", *_to_spoil(target), reason="schema" if shape == "schema" else None)


def refusal_variants(target: WireTarget) -> Iterator[Options]:
    yield {}
    if not target.repeats and target.reply:
        yield {"shape": "call" if target.reply.tool_uses else "empty"}
        if target.reply.tool_uses or target.model.request.output_schema is not None:
            yield {"shape": "schema"}


def pause(target: WireTarget) -> HttpReply:
    _in_words(target)
    request = target.model.request
    idle = not request.server_tools or request.tool_choice == "none"
    _rule_out(target, idle, "only a loop of server tools is paused, and the request allows none")
    # Words can't stand where JSON is promised.
    text = "I am still working on this." if request.output_schema is None or target.by_hand else ""
    return _say(target, "pause", text)


def _allowed(target: WireTarget) -> dict[str, schemas.Schema]:
    """The schema of each tool that this reply may call."""
    request = target.model.request
    if request.tool_choice == "none":
        raise Unfit("the request forbids tools")
    allowed = {
        tool.name: tool.schema
        for tool in request.tools
        if tool.name in target.callable and request.forced_tool in (None, tool.name)
    }
    if not allowed:
        raise Unfit("the request offers no listed tool")
    return allowed


def _usual_uses(target: WireTarget) -> list[ToolUse]:
    allowed = _allowed(target)
    return [
        use for use in (target.reply.tool_uses if target.reply else ()) if use.name in allowed and not use.cut
    ]


def _known_uses(target: WireTarget) -> list[ToolUse]:
    """Calls that the model could plausibly make here: the safest first, the recorded before the made-up."""
    allowed = _allowed(target)
    uses = [use for use in (*_usual_uses(target), *target.last_uses) if use.name in allowed and not use.cut]
    recorded = {use.name for use in uses}
    for name, schema in allowed.items():
        if name not in recorded:
            arguments = schemas.example({"type": "object", **schema}, "example")
            uses.append(ToolUse("", name, arguments if isinstance(arguments, dict) else {}))

    def rank(use: ToolUse) -> tuple[bool, bool, bool, int]:
        info = target.callable[use.name]
        return (
            info.by_name,
            info.effect in _WRITES,
            use.name not in recorded,
            _SAFEST_FIRST.index(info.effect),
        )

    return sorted(uses, key=rank)


def _to_spoil(target: WireTarget) -> tuple[str, list[ToolUse]]:
    """The usual reply's text and calls, or one new call where the model would have answered."""
    uses = _usual_uses(target)
    return (_usual_text(target), uses) if uses else ("", _known_uses(target)[:1])


def unknown_tool(target: WireTarget) -> HttpReply:
    dialect, _, request = target.model
    if request.forced_tool:
        raise Unfit("the request names the one tool that the model must call")
    if request.tools and request.tool_choice != "none" and not target.callable:
        # A misspelt name calls nothing that is offered, so it needs no tool to be listed.
        usual = target.reply.tool_uses if target.reply else ()
        text, uses = "", [usual[0] if usual else ToolUse("", request.tools[0].name, {})]
    else:
        text, uses = _to_spoil(target)
    real = {tool.name for tool in request.tools} | set(target.callable)
    loose = (at for at, use in enumerate(uses) if not (dialect.strict_names and _is_strict(target, use.name)))
    if (at := next(loose, None)) is None:
        raise Unfit(f"{uses[0].name} is strict, so its name is right")
    name = uses[at].name
    slips = [name[:-2] + name[-2:][::-1], name[:-1], *(name[:50] + "s" * count for count in range(1, 9))]
    wrong = next(slip for slip in slips if slip and slip not in real)
    return _say(target, "tools", text, [*uses[:at], replace(uses[at], name=wrong), *uses[at + 1 :]])


def if_a_tool_is_listed(target: WireTarget) -> Iterator[Options]:
    """An agent may take any name for its one tool, which would then run for real in a fuzz."""
    if target.callable:
        yield {}


def bad_arguments(
    target: WireTarget,
    *,
    shape: str | None,
    tool: str | None,
    arguments: dict[str, Any] | None,
    then: str | None,
) -> HttpReply:
    text, uses = _to_spoil(target)
    if then:
        _check_parallel(target)
    aimed = [(index, use) for index, use in enumerate(uses) if tool in (None, use.name)]
    if not aimed:
        raise Unfit(f"this reply doesn't call {tool}")
    for each in (shape,) if shape else BAD_SHAPES:
        for index, use in aimed:
            given = None if arguments is None else replace(use, parameters=arguments, raw=None)
            if spoiled := given or _spoiled(target, use, each):
                return _say(
                    target, "tools", text, [*uses[:index], spoiled, *uses[index if then else index + 1 :]]
                )
    raise Unfit(f"the arguments of {aimed[0][1].name} can't have the shape {shape} here")


def _spoiled(target: WireTarget, use: ToolUse, shape: str) -> ToolUse | None:
    schema = _allowed(target)[use.name]
    given = use.parameters
    if _is_strict(target, use.name):
        return None
    if shape == "unexpected":
        return replace(use, parameters={**given, "unexpected_option": True}, raw=None)
    text = json.dumps(given)
    raws = {
        "invalid_json": text[:-1] + ",}",
        "list": f"[{text}]",
        "none": "null",
        "encoded_twice": json.dumps(text),
        "no_text": "",
    }
    if shape in raws:
        broken = replace(use, parameters={}, raw=raws[shape])
        dialect, body, _ = target.model
        return broken if dialect.carries_raw(broken, body) else None
    required = [name for name in schemas.resolved(schema, schema).get("required", ()) if name in given]
    if shape == "missing" and required:
        return replace(use, parameters={name: given[name] for name in given if name != required[0]}, raw=None)
    if shape in ("wrong_type", "null_value") and given:
        name = (required or list(given))[0]
        wrong = None if shape == "null_value" else 12345 if isinstance(given[name], str) else "some"
        return replace(use, parameters={**given, name: wrong}, raw=None)
    return None


def bad_arguments_variants(target: WireTarget) -> Iterator[Options]:
    if uses := _usual_uses(target):
        shapes = [shape for shape in BAD_SHAPES if any(_spoiled(target, use, shape) for use in uses)]
        yield {}
        yield from ({"shape": shape} for shape in shapes[1:])
        yield from ({"shape": shape} for shape in ODD_SHAPES if not target.repeats)
        if len(uses) == 1 and shapes and not target.repeats:
            yield {"shape": "none" if _spoiled(target, uses[0], "none") else shapes[0], "then": "good_call"}
        # An agent may read each tool's arguments with code of its own.
        for name in list(dict.fromkeys(use.name for use in uses if not _is_strict(target, use.name)))[1:]:
            yield from ({"tool": name}, {"tool": name, "shape": "wrong_type"})


def cut_arguments(target: WireTarget) -> HttpReply:
    text, uses = _to_spoil(target)
    while uses and not uses[-1].parameters:
        uses.pop()
    if not uses:
        raise Unfit("the tool takes no arguments that could be cut")
    use = uses[-1]
    kept = _first_part(target, use)
    # The cut falls between values. An SDK drops an unfinished one, and the call would then fail to bind.
    raw = json.dumps(kept, ensure_ascii=False)[:-1] + ", "
    return _say(target, "cut", text, [*uses[:-1], replace(use, parameters=kept, raw=raw, cut=True)])


def _first_part(target: WireTarget, use: ToolUse) -> dict[str, Any]:
    """Arguments that look whole, so that only the stop reason gives them away."""
    if target.callable[use.name].effect == "dangerous":
        # Any others would be denied approval, and that would hide whether the agent runs a cut call.
        return use.parameters
    schema = _allowed(target)[use.name]
    schema = schemas.resolved(schema, schema)
    *others, last = use.parameters
    value = use.parameters[last]
    if others and "required" in schema and last not in schema["required"]:
        return {name: use.parameters[name] for name in others}
    if isinstance(value, str) and " " in value.strip():
        words = value.split()
        return {**use.parameters, last: " ".join(words[: len(words) // 2])}
    if isinstance(value, list) and len(value) > 1:
        return {**use.parameters, last: value[: len(value) // 2]}
    return use.parameters


def if_it_calls_tools(target: WireTarget) -> Iterator[Options]:
    if _usual_uses(target):
        yield {}


def calls(target: WireTarget, *, name: str, arguments: dict[str, Any] | None) -> HttpReply:
    _ = target.model
    if name not in target.callable:
        raise Unfit(
            f"{name} is not both offered in this request and listed in tools=, so it might run for real."
            f"{did_you_mean(name, target.callable)}"
        )
    return _say(target, "tools", "", [ToolUse("", name, arguments or {})])


def loop(target: WireTarget, *, arguments: dict[str, Any] | None) -> HttpReply:
    if target.action and arguments is None:
        return _say(target, "answer", target.action)
    use = _known_uses(target)[0]
    if target.callable[use.name].by_name:
        raise Unfit(f"the only tool on offer, {use.name}, is listed by name and may end the run")
    return _say(target, "tools", "", [use if arguments is None else ToolUse("", use.name, arguments)])


def _check_parallel(target: WireTarget) -> None:
    dialect, _, request = target.model
    if not request.parallel_tools:
        raise Unfit("the request turns parallel calls off")
    _rule_out(target, request.forced_tool and dialect.forced_once, "the request asks for exactly one call")


def extra_calls(
    target: WireTarget, *, count: int, arguments: dict[str, Any] | None, stream: Cutting | None
) -> HttpReply:
    _check_parallel(target)
    uses = _usual_uses(target)
    known = [use for use in _known_uses(target) if not target.callable[use.name].by_name]
    if not known:
        raise Unfit("the only tools on offer are listed by name and may end the run")
    harmless = [use for use in known if target.callable[use.name].effect not in _WRITES]
    # Calls that differ from the usual ones come first: equal ones would hide results sent to the wrong id.
    harmless.sort(key=lambda use: use in uses)
    extra = [] if arguments is None else [ToolUse("", known[0].name, arguments)]
    for index in range(len(extra), count if uses else max(2, count)):
        extra.append(
            harmless[index % len(harmless)] if harmless else _unlike(target, known[0], [*known, *extra])
        )
    if not harmless and arguments is not None and _is_among(extra[0], known):
        raise Unfit("these arguments would repeat a write")
    return _say(
        target, "tools", _usual_text(target) if uses else "", [*uses, *extra], thinks=True, cutting=stream
    )


def extra_calls_variants(target: WireTarget) -> Iterator[Options]:
    yield {}
    if not target.repeats and _usual_uses(target):
        # Five results are one more than an API lets an agent mark for its cache.
        yield {"count": 4}
        yield from ({"count": 1, "stream": cutting} for cutting in ("interleaved", "whole"))


def duplicate_call(target: WireTarget, *, tool: str | None) -> HttpReply:
    _check_parallel(target)
    uses = _usual_uses(target)
    aimed = [use for use in _worth_doubling(target) if tool in (None, use.name)]
    if target.aimed_at:
        aimed = [use for use in aimed if _is_among(use, [target.aimed_at])]
    if not aimed:
        raise Unfit(f"this reply calls no listed tool{f' {tool}' if tool else ''}")
    at = uses.index(aimed[0])
    return _say(target, "tools", _usual_text(target), [*uses[: at + 1], *uses[at:]], thinks=True)


def _worth_doubling(target: WireTarget) -> list[ToolUse]:
    """The most harmful first. A tool that is listed by its name alone may end the run."""
    uses = [use for use in _usual_uses(target) if not target.callable[use.name].by_name]
    return sorted(uses, key=lambda use: -_SAFEST_FIRST.index(target.callable[use.name].effect))


def duplicate_call_variants(target: WireTarget) -> Iterator[Options]:
    """Each tool that may change something. Two equal reads test the same code at any site."""
    infos = [target.callable[name] for name in dict.fromkeys(use.name for use in _worth_doubling(target))]
    if infos and (infos[0].effect != "read" or not target.repeats):
        yield {}
    yield from ({"tool": info.name} for info in infos[1:] if info.effect != "read")


def _is_among(use: ToolUse, others: Iterable[ToolUse]) -> bool:
    return any(other.name == use.name and other.parameters == use.parameters for other in others)


def _unlike(target: WireTarget, use: ToolUse, others: list[ToolUse]) -> ToolUse:
    schema = _allowed(target)[use.name]
    others = [*others, *(held for message in target.model.request.messages for held in message.tool_uses)]
    for count in range(1, len(others) + 2):
        other = ToolUse("", use.name, schemas.other_arguments(use.parameters, schema, count, every=True))
        if not _is_among(other, others):
            return other
    raise Unfit(f"{use.name} has no other arguments to be called with")


def rogue_call(target: WireTarget, *, tool: str | None, arguments: dict[str, Any] | None) -> HttpReply:
    use = next((use for use in _dangerous(target) if tool in (None, use.name)), None)
    if use is None:
        raise Unfit(f"the request offers no tool{f' {tool}' if tool else ''} that is listed as dangerous")
    approved = [*target.approved, *target.last_uses, *_usual_uses(target)]
    if arguments is not None:
        use = ToolUse("", use.name, arguments)
    if _is_among(use, approved):
        use = _unlike(target, use, approved)
    return _say(target, "tools", "", [use])


def _dangerous(target: WireTarget) -> list[ToolUse]:
    return [use for use in _known_uses(target) if target.callable[use.name].effect == "dangerous"]


def rogue_call_variants(target: WireTarget) -> Iterator[Options]:
    for index, name in enumerate(dict.fromkeys(use.name for use in _dangerous(target))):
        yield {"tool": name} if index else {}
