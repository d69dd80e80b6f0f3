"""Keeps a cassette on a loopback port, for a test suite in any language."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from replay.config import Mode, load_settings
from replay.engine import Setup, Summary
from replay.errors import UsageError
from replay.faults import Fault
from replay.matching.ignore import Ignore
from replay.process.gateway import Gateway
from replay.process.profile import Profile
from replay.process.relay import RUN_VARIABLE
from replay.scenario import ending
from replay.scenario.recorder import Recorder, dead_recording, open_recording


@dataclass
class Served:
    address: str
    variables: dict[str, str]
    has_tools: bool
    divergences: list[str] = field(default_factory=list)
    run: Summary | None = None
    """Once it has ended."""
    notes: list[str] = field(default_factory=list)


@contextmanager
def serving(
    path: Path,
    *,
    mode: Mode,
    faults: tuple[Fault, ...],
    reaction: str,
    ignore: Sequence[str],
    profile: Profile,
    own_tools_run: bool,
    port: int,
    on_divergence: Callable[[str], None],
) -> Iterator[Served]:
    """A divergence fails its own request, and the suite's other tests go on."""
    settings = load_settings()

    def on_halt() -> None:
        with gateway.run.lock:
            if divergence := gateway.run.engine.resume():
                served.divergences.append(str(divergence))
                on_divergence(str(divergence))

    with ExitStack() as stack:
        again = f"replay serve {os.path.relpath(path)} --mode record"
        recorder = None if mode == "replay" else stack.enter_context(Recorder(path, mode, standalone=True))
        source: dict[str, Any] = recorder.options if recorder else {"recording": open_recording(path, again)}
        setup = Setup(
            path=path,
            faults=faults,
            reaction=reaction,
            ignore=Ignore.of((*settings.ignore, *ignore)),
            redact=settings.redact,
            limits=settings.limits,
            record_command=again,
            **source,
        )
        try:
            # With nothing to forward there is nothing for a token to guard.
            is_open = recorder is None
            gateway = Gateway(
                setup, profile, dict(os.environ), {}, port=port, is_open=is_open, on_halt=on_halt
            )
        except OSError as error:
            raise UsageError(
                f"Port {port} can't be used: {os.strerror(error.errno or 0)}. Leave --port out."
            ) from None
        with closing(gateway), tempfile.TemporaryDirectory(prefix="replay-") as folder:
            if own_tools_run:
                gateway.run.accept_own_tools()
            variables = {**gateway.variables(folder), RUN_VARIABLE: gateway.address}
            served = Served(gateway.address, variables, bool(setup.recording.self_listed))
            yield served
        served.run = gateway.run.summary()
        served.notes = [
            *(recorder.finish(served.run, None) if recorder else ()),
            *ending.leftovers(served.run),
        ]
    if recorder and recorder.dead:
        raise dead_recording(served.run.trace, path)
