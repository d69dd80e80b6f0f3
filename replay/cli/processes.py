"""`replay serve` and `replay mcp`, and the command that may take a scenario file's place."""

from __future__ import annotations

import functools
import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from replay.cli.shared import FAILED, PATH, UNJUDGED, Command
from replay.config import MODES
from replay.errors import UsageError

if TYPE_CHECKING:
    from replay.api.serving import Served

_profile = click.option("--profile", metavar="NAME|FILE", help="What is known of the command's program.")
_own_tools_run = click.option(
    "--own-tools-run", is_flag=True, help="Accept that the tools inside the command run for real each time."
)


def scenarios_or_command(action: Callable[..., None]) -> Callable[..., None]:
    """Gives `action` as its `paths` either the paths, or the one scenario that `--name` makes of them."""

    @click.argument("words", metavar="[PATH]... | --name NAME -- COMMAND...", nargs=-1)
    @click.option(
        "--scenario", "names", metavar="NAME", multiple=True, help="Only this scenario. May be repeated."
    )
    @click.option(
        "--name", metavar="NAME", help="The agent is the command after --. This names its cassette."
    )
    @_profile
    @_own_tools_run
    @functools.wraps(action)
    def command(
        words: Sequence[str], name: str | None, profile: str | None, own_tools_run: bool, **rest: Any
    ) -> None:
        if name is None:
            if profile or own_tools_run or _is_a_command(words):
                raise UsageError(
                    "A command needs a name, for its cassette: --name NAME -- COMMAND... In a scenario file, "
                    "profile= and own_tools_run= are options of replay.Command."
                )
            return action(paths=[Path(word) for word in words], **rest)
        if not words or rest["names"]:
            raise UsageError(
                "--name is for an agent that is a command, which goes last: --name stock -- node agent.mjs\n"
                "To pick one of a file's scenarios, use --scenario alone."
            )
        from replay.process.command import Command as Agent
        from replay.scenario.spec import typed

        return action(paths=typed(name, Agent(words, own_tools_run=own_tools_run, profile=profile)), **rest)

    return command


def _is_a_command(words: Sequence[str]) -> bool:
    import shutil

    return len(words) > 1 and shutil.which(words[0]) is not None and not os.path.isdir(words[0])


@click.command(
    cls=Command,
    short_help="Serve a cassette on a loopback port, for a suite in any language.",
    epilog="""
        replay serve cassettes/stock.cassette --fault overloaded:model#1
        replay serve cassettes/stock.cassette -- npx vitest run
        replay serve cassettes/stock.cassette --mode record -- go test ./...
    """,
)
@click.argument("cassette", type=PATH)
@click.argument("suite", metavar="[-- COMMAND...]", nargs=-1)
@click.option("--fault", "texts", metavar="TEXT", multiple=True, help="Inject NAME:SITE. May be repeated.")
@click.option("--reaction", metavar="NAME", help="The stand-in's: give_up, follow, retry or rephrase.")
@click.option("--mode", type=click.Choice(MODES), help="By default REPLAY_MODE, else replay.")
@click.option("--ignore", metavar="PATH|PATTERN", multiple=True, help="A volatile part. May be repeated.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="By default, a free one.")
@_profile
@_own_tools_run
def serve(
    cassette: Path,
    suite: Sequence[str],
    texts: Sequence[str],
    reaction: str | None,
    mode: str | None,
    profile: str | None,
    **options: Any,
) -> None:
    """Answer a suite's calls to its model from a cassette, with faults.

    It prints the variables to set, and serves until Ctrl-C or SIGTERM. With a command, it runs that with
    the variables set, and serves until it ends. It exits with 1 if a request left the recording, and else
    with the command's status.
    """
    from replay import standin
    from replay.api.serving import serving
    from replay.config import resolve_mode
    from replay.process.profile import profile_for
    from replay.scenario.spec import as_faults

    if reaction and not texts:
        raise UsageError("The stand-in reacts only after a fault. Add one, such as --fault timeout:model#1.")
    chosen, status = resolve_mode(mode), 0
    faults = as_faults(texts, chosen)
    if restarts := [fault for fault in faults if fault.kind.fuzzing.needs in ("conversation", "setup")]:
        raise UsageError(
            f"{restarts[0]} acts on the agent's process, which serve has none of. Use: replay run"
        )
    with (
        serving(
            cassette.absolute(),
            mode=chosen,
            faults=faults,
            reaction=standin.check_reaction(reaction or "give_up"),
            profile=profile_for(profile),
            on_divergence=lambda text: _say(f"Divergence: {text}"),
            **options,
        ) as served,
        suppress(KeyboardInterrupt),
    ):
        # Also SIGINT, which a shell has a background job ignore.
        for number in (signal.SIGINT, signal.SIGTERM):
            before = signal.signal(number, signal.default_int_handler)
            click.get_current_context().call_on_close(functools.partial(signal.signal, number, before))
        status = _run_suite(suite, served) if suite else _wait(served)
    raise click.exceptions.Exit(_conclude(served) or status)


def _say(text: str) -> None:
    from replay.trace.lines import inert, printable

    click.echo(inert(printable(text)), err=True)


def _wait(served: Served) -> int:
    click.echo("\n".join(f"{name}={value}" for name, value in served.variables.items()))
    if served.has_tools:
        _say("The cassette holds tools. Pass REPLAY_RUN on to each `replay mcp`, or they run for real.")
    _say("Serving. End with Ctrl-C or SIGTERM.")
    while True:
        time.sleep(0.5)


def _run_suite(suite: Sequence[str], served: Served) -> int:
    from replay.cli.shared import INTERRUPTED
    from replay.process import runs

    try:
        with runs.announced(served.address):
            status = subprocess.run(suite, env={**os.environ, **served.variables}).returncode
    except OSError as error:
        raise UsageError(f"The command {suite[0]!r} can't be started: {error.strerror}.") from None
    except KeyboardInterrupt:
        raise click.exceptions.Exit(INTERRUPTED) from None
    return status if status >= 0 else 128 - status


def _conclude(served: Served) -> int:
    from replay.report.words import count
    from replay.scenario import ending

    assert served.run is not None
    trace = served.run.trace
    ending.raise_stored(served.run)
    for note in served.notes:
        _say(note)
    _say(f"Served {count(len(trace.events), 'call')}, with {count(len(served.divergences), 'divergence')}.")
    if trace.stop:
        _say(trace.stop.message)
    if served.divergences or trace.stop:
        return FAILED
    if not trace.events:
        _say("No call came, so nothing was tested. The suite must take its base URL from the variables.")
        return UNJUDGED
    ending.raise_unfired(served.run)
    return 0


@click.command(
    cls=Command,
    short_help="Stand in front of an MCP server, so that its tools are recorded.",
    context_settings={"allow_interspersed_args": False},
    epilog="""
        replay mcp -- node shop-server.mjs
        replay mcp --header "Authorization: Bearer $TOKEN" -- https://shop.example/mcp
    """,
)
@click.argument("server", metavar="-- SERVER...", nargs=-1)
@click.option("--name", metavar="NAME", help="Tells it from other servers. By default, its arguments do.")
@click.option(
    "--header", "headers", metavar="'NAME: VALUE'", multiple=True, help="For a URL. May be repeated."
)
def mcp(server: Sequence[str], name: str | None, headers: Sequence[str]) -> None:
    """Give this to an MCP client in place of its server's command. SERVER is that command, or a URL.

    In a run, the server's tools are recorded, replayed and faulted, and a replay never starts it. Outside a
    run, it only starts the server.
    """
    from replay.process import relay

    if not server:
        raise UsageError("Give the server's command or URL: replay mcp -- node shop-server.mjs")
    pairs = [header.partition(":") for header in headers]
    if not all(key.strip() and colon for key, colon, _ in pairs):
        raise UsageError("Write each --header as 'NAME: VALUE'.")
    relay.main(server, name, tuple((key.strip().lower(), value.strip()) for key, _, value in pairs))
