"""The two tests that a collected scenario becomes."""

from __future__ import annotations

import shutil
from collections.abc import Callable

import pytest

from replay import report
from replay.api import recording, running
from replay.config import resolve_mode
from replay.errors import UsageError
from replay.fuzz.options import Options
from replay.pytest_plugin.stash import ENTRIES
from replay.report import Entry
from replay.scenario.spec import Spec, cassette_path, draws_input
from replay.trace.lines import printable


class ScenarioTest(pytest.Function):
    def reportinfo(self) -> tuple[str, int | None, str]:
        return str(self.path), 0, self.name


def tests_of(spec: Spec, module: pytest.Module) -> list[pytest.Function]:
    """Functions, so that the module's marks and its autouse fixtures apply to them."""

    def test(action: str, work: Callable[[Spec, pytest.Config], list[Entry]]) -> pytest.Function:
        def body(request: pytest.FixtureRequest) -> None:
            try:
                entries = request.node.stash[ENTRIES] = work(spec, request.config)
            except UsageError as error:
                raise pytest.fail.Exception(str(error), pytrace=False) from None
            _conclude(entries, request.config)

        # In a test's id, a bracket starts the parameters and :: a child.
        name = printable(spec.name).translate(str.maketrans("[]\n\t", "()  ")).replace("::", ":")
        item = ScenarioTest.from_parent(module, name=f"{name}[{action}]", callobj=body)
        item.add_marker(f"replay_{action}")
        return item

    return [test("run", _run), test("fuzz", _fuzz)]


def _run(spec: Spec, config: pytest.Config) -> list[Entry]:
    mode = resolve_mode(None)
    if mode == "replay":
        return running.run(spec)
    if draws_input(spec) and spec.cassette is not None and cassette_path(spec).exists():
        pytest.skip("It draws its input, and replays a cassette that another scenario may have recorded.")
    return [recording.record_now(spec, mode, allow_writes=True)]


def _fuzz(spec: Spec, config: pytest.Config) -> list[Entry]:
    if resolve_mode(None) != "replay":
        pytest.skip("Fuzzing is offline. Run it once the recording is done, in mode replay.")
    options = Options(
        examples=config.getoption("replay_examples"),
        seed=config.getoption("replay_seed"),
        seconds=config.getoption("replay_seconds"),
        snapshot=report.snapshot if config.getoption("replay_html") else None,
    )
    with running.silenced():
        entry, interrupted = running.fuzz(spec, options)
    if interrupted:
        pytest.exit(f"Interrupted.\n{report.text(entry)}")
    return [entry]


def _conclude(entries: list[Entry], config: pytest.Config) -> None:
    """What could not be judged fails too: a pass would have tested nothing."""
    if bad := [entry for entry in entries if entry["status"] != "passed"]:
        width, verbose = max(80, shutil.get_terminal_size((100, 24)).columns), config.get_verbosity() > 1
        texts = (report.text(entry, width=width, verbose=verbose) for entry in bad)
        pytest.fail("\n\n".join(texts), pytrace=False)
