"""`replay init`: a first scenario for the user's own agent."""

from __future__ import annotations

import inspect
import json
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
        replay init shop/agent.py:ShopAgent --name lamp
    """,
)
@click.argument("target", metavar="MODULE:FUNCTION")
@click.option("--input", "message", metavar="TEXT", help="What the user says to the agent.")
@click.option("--name", metavar="NAME", help="The scenario's name. By default, the function's.")
@click.option("--output", metavar="FILE", type=PATH, help="By default, scenarios/NAME_scenario.py.")
def init(target: str, message: str | None, name: str | None, output: Path | None) -> None:
    """Write a scenario for an agent, with the tools that can be found, and the git settings for cassettes.

    The agent is a function, an object with run, invoke or chat, its class, or a framework's agent. Its
    module is imported; the agent is not run.
    """
    from replay import report
    from replay.cli import toolfinder
    from replay.config import load_settings
    from replay.scenario.importing import shown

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
    field = _agent_field(f"{module.__name__}.{attribute}", agent)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n".join(_source(module, name, field, message, found, file)) + "\n", encoding="utf-8")
    names = [*dict.fromkeys([*found.tools, *found.own]), *([found.dispatcher[0]] if found.dispatcher else [])]
    listed = f"the tools {', '.join(names)}" if names else "no tool: list yours there"
    say(f"Wrote {shown(file)}, with {listed}.")
    if found.missing:
        say(f"No function was found for {', '.join(found.missing)}. List each there, or it runs for real.")
    for line in _set_git_up(root):
        say(line)
    todo = "check the tools' effects" if message else "write the input and check the tools' effects"
    say(f"\nNext, {todo} in that file. Then:\n  replay record {shown(file)}\n  replay fuzz {shown(file)}")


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


def _source(
    module: ModuleType, name: str, agent: list[str], message: str | None, found: Found, file: Path
) -> Iterator[str]:
    from replay.cli.toolfinder import effect_of
    from replay.scenario.importing import folder_to_add

    yield '"""Record it with `replay record`, replay it with `replay run`, break it with `replay fuzz`."""\n'
    if folder := folder_to_add(module, file):
        yield "import sys\nfrom pathlib import Path\n"
        yield f"sys.path.insert(0, str((Path(__file__).parent / {_quoted(folder)}).resolve()))\n"
    yield "import replay\n"
    yield from (f"import {name}" for name in sorted({module.__name__, *found.modules}))
    yield '\n# Each effect is a guess: "read", "write" (not safe to repeat), "dangerous" (a write that'
    yield '# needs an approval first) or "local" (changes only the agent\'s own state).'
    if own := [name for name in found.own if name not in found.tools]:
        yield f"# The agent's own tools need no listing: {', '.join(own)}."
    yield "TOOLS = ["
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
    yield f"]\n\nscenario = replay.Scenario(\n    name={_quoted(name)},"
    yield from (f"    {line}" for line in agent)
    if message is None:
        yield "    # Replace this with a request that makes the agent use its tools."
    yield f"    input={_quoted('What can you help me with?' if message is None else message)},"
    yield "    tools=TOOLS,\n)"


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
