"""The `replay` command. Each command imports what it needs when it runs, so that `--help` is quick."""

from __future__ import annotations

import gc
import os
from typing import Any

import click

from replay.cli import cassettes, diff, init, lint, processes, prune, scenarios, shards, verify
from replay.cli.shared import INTERRUPTED, MISUSE, Command
from replay.errors import ReplayError, did_you_mean

_YOUNG_OBJECTS = 50_000


class _Group(Command, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in self.commands and not args[0].startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f"There is no command {args[0]!r}.{did_you_mean(args[0], self.commands)}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(INTERRUPTED)
        except Exception as error:
            if os.environ.get("REPLAY_DEBUG"):
                raise
            from replay.trace.lines import inert, printable

            click.echo(f"Error: {inert(printable(_explained(error)))}", err=True)
            ctx.exit(MISUSE)


def _explained(error: Exception) -> str:
    if isinstance(error, ReplayError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}. Check the path and its permissions."
    return f"{type(error).__name__}: {error}\nThat was not expected. REPLAY_DEBUG=1 shows the traceback."


@click.group(
    cls=_Group,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="""
        replay init shop.agent:run_agent
        replay record scenarios
        replay fuzz scenarios
    """,
)
@click.version_option(package_name="replay-harness", prog_name="replay")
def main() -> None:
    """Record a tool-using agent once, replay it offline, and break it on purpose.

    Exit status: 0, nothing failed; 1, a finding or a divergence; 2, misuse or a bad file; 3, nothing could
    be judged.
    """
    # A fifth of the time that an SDK takes to import goes to looking for garbage among its classes.
    gc.set_threshold(_YOUNG_OBJECTS)


for _command in (
    init.init,
    scenarios.record,
    scenarios.run,
    scenarios.fuzz,
    shards.merge,
    verify.verify,
    processes.serve,
    processes.mcp,
    lint.lint,
    cassettes.show,
    diff.diff,
    cassettes.import_,
    cassettes.export,
    prune.prune,
):
    main.add_command(_command)
