"""Gathers what each test replayed, from whichever process ran it, into one summary and one report."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from replay import config as settings
from replay.errors import UsageError
from replay.pytest_plugin.stash import ENTRIES, TRACES

if TYPE_CHECKING:
    from replay.report import Entry
    from replay.trace import Trace

FORMATS = ("json", "junit", "markdown", "html")
_KEPT_TRACES = 2
_KEPT_DOUBTS = 3


class Summary:
    def __init__(self, config: pytest.Config) -> None:
        given = {name: config.getoption(f"replay_{name}") for name in FORMATS}
        self._files = {name: config.invocation_params.dir / file for name, file in given.items() if file}
        self._is_worker = hasattr(config, "workerinput")
        if self._files and not self._is_worker:
            from replay import report

            report.check_writable(*self._files.values())
        self._item: pytest.Item | None = None
        self._made: Counter[str] = Counter()
        self._last: Any = None
        self._doubts: dict[str, None] = {}
        self._failure: tuple[str, str] | None = None
        """These five are about the test that is running."""
        self._usage: Counter[str] = Counter()
        self._entries: dict[str, list[Entry]] = {}
        self._notices: dict[str, list[str]] = {}
        self._written: list[str] = []
        settings.run_observers.append(self._observe)
        config.add_cleanup(lambda: settings.run_observers.remove(self._observe))

    def _observe(self, outcome: Any) -> None:
        """Counts at once, since a test with `@given` makes more runs than could be kept."""
        if self._item is None:
            return
        from replay.report.traces import cost_of, shown, usage_of, without_usage
        from replay.scenario.result import Result

        trace: Trace = getattr(outcome, "trace", outcome)
        self._made.update(usage_of(trace), calls_without_usage=without_usage(trace))
        self._made.update(cost_of(trace))
        self._last = outcome
        if len(self._doubts) < _KEPT_DOUBTS:
            self._doubts.update(dict.fromkeys(map(shown, Result(trace)._doubts)))
        traces = self._item.stash.setdefault(TRACES, [])
        if trace not in traces:
            traces[:] = [*traces, trace][-_KEPT_TRACES:]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._item = item
        try:
            return (yield)
        finally:
            self._item = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        made = yield
        traces = item.stash.get(TRACES, [])
        if made.failed and call.excinfo:
            self._failure = self._failure or (made.when, call.excinfo.exconly())
            for trace in traces:
                text = trace.render(400, fold=True)
                if trace.events and text not in str(call.excinfo.value):
                    made.sections.append(("replay trace", text))
        if made.when == "teardown":
            if shipment := self._shipment(item):
                # An attribute of the report travels with it, also from a worker on another host.
                vars(made)["replay_harness"] = json.dumps(shipment)
            traces.clear()
            self._made, self._last, self._failure, self._doubts = Counter(), None, None, {}
        return made

    def _shipment(self, item: pytest.Item) -> dict[str, Any]:
        entries = item.stash.get(ENTRIES, None) or []
        if not entries and self._last is None:
            return {}
        from replay import report
        from replay.report import words

        item.stash[ENTRIES] = []
        usage = Counter(self._made)
        notices = []
        for entry in entries:
            if entry["action"] != "fuzz":
                usage.update(entry["usage"], calls_without_usage=entry["calls_without_usage"])
                usage.update(entry.get("cost", {}))
            total = report.totals([entry])
            usage.update({key: total[key] for key in ("runs", "findings", "defects", "known_findings")})
            notices += [*words.tolerated(entry), *words.notices(entry)] if entry["status"] == "passed" else []
        if not entries:
            # The test decides whether it passes, but it is not left to think that the run was judged.
            notices += [f"Not judged: {doubt}" for doubt in self._doubts]
        if self._files and not entries:
            entries = [self._entry_of_test(item)]
        return {"usage": usage, "notices": notices, "entries": entries if self._files else []}

    def _entry_of_test(self, item: pytest.Item) -> Entry:
        """The test decides: one may pass by asserting that a check fails."""
        from replay import report

        trace = getattr(self._last, "trace", self._last)
        if self._failure:
            when, message = self._failure
            failed = when == "call"
            entry = report.of_error(
                item.nodeid, message, action="run", trace=trace, status="failed" if failed else "error"
            )
        else:
            entry = report.of_run(item.nodeid, trace)
        made = dict(self._made)
        entry["calls_without_usage"] = made.pop("calls_without_usage", 0)
        entry["usage"].update({name: made.pop(name, 0) for name in entry["usage"]})  # type: ignore[typeddict-item]
        entry["cost"] = made  # type: ignore[typeddict-item]
        return entry

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not self._is_worker and (shipped := getattr(report, "replay_harness", None)):
            shipment = json.loads(shipped)
            self._usage.update(shipment["usage"])
            self._entries[report.nodeid] = shipment["entries"]
            self._notices[report.nodeid] = shipment["notices"]

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._is_worker or not self._files or session.config.option.collectonly:
            return
        from replay import report

        # By id, so that the report is the same however the tests were spread.
        entries = [entry for id in sorted(self._entries) for entry in self._entries[id]]
        try:
            report.write(entries, **self._files)
        except UsageError as error:
            self._written = [str(error)]
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR
        else:
            self._written = [f"Wrote {file}" for file in self._files.values()]

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        notices = [f"{id}: {text}" for id in sorted(self._notices) for text in self._notices[id]]
        if lines := [*notices, *self._sentences(), *self._written]:
            from replay.trace.lines import inert

            terminalreporter.section("replay")
            for line in lines:
                terminalreporter.line(inert(line))

    def _sentences(self) -> list[str]:
        usage = self._usage
        if not any(usage.values()):
            return []
        from replay.report.words import by_severity, cost, count, tokens

        unknown = usage["calls_without_usage"]
        replayed, saved = count(usage["calls_replayed"], "call"), tokens(usage["tokens_saved"], unknown)
        lines = (
            [f"{replayed} replayed, {saved} saved{cost(usage, 'saved')}."] if usage["calls_replayed"] else []
        )
        if usage["calls_live"]:
            spent = tokens(usage["tokens_spent"], unknown)
            lines.append(f"{count(usage['calls_live'], 'live call')}, {spent} spent{cost(usage, 'spent')}.")
        if usage["runs"]:
            found = f"{count(usage['findings'], 'new finding')} and {usage['known_findings']:,} known"
            lines.append(f"{found} in {count(usage['runs'], 'fuzzed run')}.")
        if usage["findings"]:
            lines.append(f"New: {by_severity(usage['defects'], usage['findings'] - usage['defects'])}.")
        return lines
