"""`replay verify`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from replay.cli.shared import Command, Output, find, report_options, scenario_paths


@click.command(
    cls=Command,
    short_help="Run the read tools again, and see whether their results have changed shape.",
    epilog="""
        replay verify scenarios
        replay verify scenarios/shop.py --scenario lamp -v
    """,
)
@scenario_paths
@report_options
def verify(paths: Sequence[Path], names: Sequence[str], **reports: Any) -> None:
    """Run each tool whose effect is "read" for real, with its recorded arguments.

    It fails where a result has other fields or types than the recorded one. Other values are no change. No
    model is called, no write is made, and no cassette is changed. PATH is a scenario file or a folder of
    them, by default `scenarios`.
    """
    from replay.api import running

    output = Output(**reports)
    with output.working():
        output.add(*running.verify(find(paths, names)))
