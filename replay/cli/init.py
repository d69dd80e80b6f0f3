"""`replay init`: a first scenario for the user's own agent."""

from __future__ import annotations

import inspect
import json
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from replay.cli.shared import PATH, Command
from replay.errors import UsageError, did_you_mean

if TYPE_CHECKING:
    from types import ModuleType

    from replay.cli.toolfinder import Found

_GIT_FILES = {
    ".gitattributes": ["*.cassette -text -merge diff=replay"],
    ".gitignore": [f"*.{kind}.{end}" for kind in ("cassette", "jsonl") for end in ("partial", "lock", "tmp")],
}
_TEXTCONV = ("diff.replay.textconv", "replay show --textconv")


@click.command(
    cls=Command,
    short_help="Write a first scenario for your agent.",
    epilog="""
        replay init agent:run_agent --input 'How much is the mood lamp?'
        replay init agent:run_agent --input 'How much is the mood lamp?' --scripted
        replay init shop/agent.py:ShopAgent --name lamp
        replay init server:app --replies incident.har
    """,
)
@click.argument("target", metavar="MODULE:FUNCTION")
@click.option("--input", "message", metavar="TEXT", help="What the user says to the agent.")
@click.option("--name", metavar="NAME", help="The scenario's name. By default, the function's.")
@click.option("--output", metavar="FILE", type=PATH, help="By default, scenarios/NAME_scenario.py.")
@click.option("--scripted", is_flag=True, help="Write the model's replies too, so that no key is needed.")
@click.option("--replies", metavar="FILE", help="Take the model's replies from YAML, a HAR file or a trace.")
def init(
    target: str,
    message: str | None,
    name: str | None,
    output: Path | None,
    scripted: bool,
    replies: str | None,
) -> None:
    """Write a scenario for an agent, with the tools that can be found, and the git settings for cassettes.

    The agent is a function, an object with run, invoke or chat, its class, a framework's agent, or a
    FastAPI app. Its module is imported; the agent is not run.
    """
    from replay import report
    from replay.cli import toolfinder, webapp
    from replay.config import load_settings
    from replay.replies import read
    from replay.scenario.importing import shown

    if scripted and replies:
        raise UsageError("--scripted writes replies, and --replies reads them from a file. Give one of them.")
    root, say = load_settings().root, report.Terminal().say
    module, attribute, agent = _agent(target)
    name = name or attribute.replace(".", "_")
    stem = re.sub(r"\W+", "_", name).strip("_").lower()
    file = (output or root / "scenarios" / f"{stem}_scenario.py").absolute()
    if file.exists():
        raise UsageError(
            f"{shown(file)} exists already, and is left as it is. Give another --name or --output."
        )
    found = toolfinder.find(module, agent)
    if served := webapp.app_of(module, attribute, agent):
        app_name, app, path = served
        helper = [*webapp.source(f"{module.__name__}.{app_name}", webapp.requests_to(app, path))]
        fields = ["agent=send,"]
    else:
        helper, fields = [], _agent_field(f"{module.__name__}.{attribute}", agent)
    if replies:
        script = read(replies, [Path.cwd()])
        message = message or script.opening or None
        fields_after = [f"replies={_quoted(Path(os.path.relpath(replies, root)).as_posix())},"]
    else:
        fields_after = [*_replies(found, active=scripted)]
    lines = [*_head(module, found, file, helper), *_scenario(name, fields, message, fields_after)]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n".join(lines) + "\n", encoding="utf-8")
    names = [*found.tools, *([found.dispatcher[0]] if found.dispatcher else [])]
    listed = f"the tools {', '.join(names)}" if names else "no tool: list yours there"
    say(f"Wrote {shown(file)}, with {listed}.")
    if found.missing:
        say(f"No function was found for {', '.join(found.missing)}. List each there, or it runs for real.")
    for line in _set_git_up(root):
        say(line)
    todo = "check the tools' effects" if message else "write the input and check the tools' effects"
    todo += " and the replies" if scripted else ""
    say(f"\nNext, {todo} in that file. Then:\n  replay record {shown(file)}\n  replay fuzz {shown(file)}")
    if not (scripted or replies):
        say("Recording calls the real model. With no key, take the # off the lines of replies= in that file.")


def _agent(target: str) -> tuple[ModuleType, str, object]:
    from replay.inprocess import agents, hooks
    from replay.scenario import importing

    module_name, _, attribute = target.rpartition(":")
    if not module_name or not attribute:
        raise UsageError(
            f"{target!r} is not MODULE:FUNCTION. Write it as in: replay init shop.agent:run_agent"
        )
    with hooks.placeholders():
        module = importing.import_named(module_name)
    agent: object = module
    for part in attribute.split("."):
        if not hasattr(agent, part):
            names = [name for name in dir(agent) if not name.startswith("_")]
            own = [
                name for name in names if getattr(getattr(agent, name), "__module__", "") == module.__name__
            ]
            listing = f" It defines: {', '.join(own)}." if own else ""
            raise UsageError(f"{module_name} has no {attribute!r}.{did_you_mean(part, names)}{listing}")
        agent = getattr(agent, part)
    if not isinstance(agent, type):
        agents.adapt(agent)
    return module, attribute, agent


def _agent_field(expression: str, agent: object) -> list[str]:
    needed = []
    if isinstance(agent, type) or inspect.isroutine(agent):
        parameters = inspect.signature(agent).parameters.values()
        if not parameters and not isinstance(agent, type):
            if re.search(r"(build|make|create|new)_?\w*$", expression.rpartition(".")[2]):
                return [f"agent_factory={expression},"]
            return [f"agent=lambda _input: {expression}(),"]
        named = (item for item in parameters if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD))
        needed = [item.name for item in named if item.default is item.empty]
    if isinstance(agent, type):
        call = (
            f"lambda: {expression}({', '.join(f'{name}=...' for name in needed)})" if needed else expression
        )
        return [*(["# Fill in its arguments."] if needed else []), f"agent_factory={call},"]
    if not needed[1:]:
        return [f"agent={expression},"]
    rest = [name for name in needed if not re.search("client|model|llm|session|db|config|history", name)]
    given = rest[-1] if rest else needed[-1]
    arguments = ", ".join(f"{name}={name if name == given else '...'}" for name in needed)
    return ["# Fill in its other arguments.", f"agent=lambda {given}: {expression}({arguments}),"]


def _head(module: ModuleType, found: Found, file: Path, helper: list[str]) -> Iterator[str]:
    from replay.cli.toolfinder import effect_of
    from replay.scenario.importing import folder_to_add

    yield '"""Record it with `replay record`, replay it with `replay run`, break it with `replay fuzz`."""\n'
    if folder := folder_to_add(module, file):
        yield "import sys\nfrom pathlib import Path\n"
        yield f"sys.path.insert(0, str((Path(__file__).parent / {_quoted(folder)}).resolve()))\n"
    yield "import replay\n" + ("from fastapi.testclient import TestClient\n" if helper else "")
    yield from (f"import {name}" for name in sorted({module.__name__, *found.modules}))
    yield '\n# Each effect is a guess: "read", "write" (not safe to repeat), "dangerous" (a write that'
    yield '# needs an approval first) or "local" (changes only the agent\'s own state).'
    yield "TOOLS = ["
    yield from (f"    {expression}," for expression in found.holders)
    for tool, expression in found.tools.items():
        options = [f"name={_quoted(tool)}"] if tool in found.misnamed else []
        effect = "dangerous" if tool in found.guarded else effect_of(tool)
        options += [f'effect="{effect}"'] if effect else []
        remark = "" if effect else "  # Add its effect."
        yield f"    replay.tool({', '.join([expression, *options])}),{remark}"
    if found.dispatcher:
        expression, parameter = found.dispatcher
        yield f"    replay.tool({expression}, name=lambda {parameter}: {parameter}),"
    yield from (f"    replay.approval({expression})," for expression in found.approvals)
    yield from (f"    # List the function behind {_quoted(tool)} here." for tool in found.missing)
    yield "]\n"
    yield from ("", *helper, "\n") if helper else ()


def _scenario(name: str, agent: list[str], message: str | None, replies: list[str]) -> Iterator[str]:
    yield f"scenario = replay.Scenario(\n    name={_quoted(name)},"
    yield from (f"    {line}" for line in agent)
    if message is None:
        yield "    # Replace this with a request that makes the agent use its tools."
    yield f"    input={_quoted('What can you help me with?' if message is None else message)},"
    yield "    tools=TOOLS,"
    yield from (f"    {line}" for line in replies)
    yield ")"


def _replies(found: Found, *, active: bool) -> Iterator[str]:
    """A call of each tool that needs no approval. One that may write gets a result, and so does not run."""
    from replay.cli.toolfinder import effect_of

    lines = ["replies=["]
    for tool in found.tools:
        if tool not in found.guarded:
            result = "" if effect_of(tool) == "read" else ', "result": "done"'
            arguments = found.arguments.get(tool, {})
            lines.append(f'    {{"call": {_quoted(tool)}, "arguments": {_literal(arguments)}{result}}},')
    lines += ['    "Here is what I found.",', "],"]
    yield "# With replies=, recording needs no key: they stand for the model, in order. Correct their"
    yield '# arguments. A call with a "result" is answered with that; any other runs the tool.'
    yield from lines if active else (f"# {line}" for line in lines)


def _literal(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_literal(key)}: {_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    return _quoted(value) if isinstance(value, str) else repr(value)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else repr(text)


def _set_git_up(root: Path) -> Iterator[str]:
    for name, lines in _GIT_FILES.items():
        file = root / name
        present = file.read_bytes() if file.exists() else b""
        if new := [line.encode() for line in lines if line.encode() not in present.splitlines()]:
            end = b"\r\n" if b"\r\n" in present else b"\n"
            with file.open("ab") as stream:
                stream.write((end if present[-1:] not in (b"", b"\n") else b"") + end.join(new) + end)
            yield f"Added the settings for cassettes to {name}."
    if _git(root, "--get", _TEXTCONV[0]):
        return
    if _git(root, "--local", *_TEXTCONV):
        yield f"Set {_TEXTCONV[0]} in this repository, so that `git diff` shows cassettes as conversations."
    else:
        yield f"For `git diff` to show cassettes as conversations: git config {_TEXTCONV[0]} '{_TEXTCONV[1]}'"


def _git(root: Path, *arguments: str) -> bool:
    try:
        return not subprocess.run(["git", "config", *arguments], cwd=root, capture_output=True).returncode
    except OSError:
        return False
