"""Collects each scenario as two tests: its run, and its fuzz."""

from __future__ import annotations

import fnmatch
import sys
from collections.abc import Generator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

from replay.errors import UsageError
from replay.pytest_plugin.adoption import imports_replay
from replay.pytest_plugin.stash import SCENARIO

if TYPE_CHECKING:
    from replay.scenario.spec import Spec


def is_scenario(item: pytest.Item) -> bool:
    return any(marker.name in ("replay_run", "replay_fuzz") for marker in item.own_markers)


class ScenarioFile(pytest.Module):
    """Imported as the command imports it, so that its siblings are found and its findings' ids agree."""

    def _getobj(self) -> ModuleType:
        from replay.scenario.importing import import_file

        try:
            return import_file(self.path)
        except UsageError as error:
            raise self.CollectError(str(error)) from None


class Collection:
    def __init__(self) -> None:
        self._owners: dict[str, Spec] = {}
        self._folders: dict[Path, bool] = {}
        self._seen: dict[Spec, pytest.Collector] = {}

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Module | None:
        """A folder named `scenarios` is searched if the command line or `testpaths` names it."""
        session = parent.session
        if session.isinitpath(file_path) or not _may_be_scenario_file(file_path, parent):
            return None
        named = [folder for folder in file_path.parents if session.isinitpath(folder)]
        root = parent.config.rootpath
        searched = any("scenarios" in (folder.name, *_below(folder, root)) for folder in named)
        if searched and self._holds_scenarios(file_path.parent, parent):
            return ScenarioFile.from_parent(parent, path=file_path)
        return None

    def _holds_scenarios(self, folder: Path, parent: pytest.Collector) -> bool:
        """Any suite may have a folder of that name, with scripts in it that run when they are imported."""
        if folder not in self._folders:
            files = (file for file in folder.glob("*.py") if _may_be_scenario_file(file, parent))
            self._folders[folder] = any(imports_replay(file, parent.config.rootpath) for file in files)
        return self._folders[folder]

    def pytest_pycollect_makemodule(
        self, module_path: Path, parent: pytest.Collector
    ) -> pytest.Module | None:
        if _is_test_file(module_path, parent) or module_path.name == "conftest.py":
            return None
        may_hold_one = b"Scenario" in module_path.read_bytes() or module_path.parent.name == "scenarios"
        if may_hold_one and imports_replay(module_path, parent.config.rootpath):
            return ScenarioFile.from_parent(parent, path=module_path)
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makeitem(
        self, collector: pytest.Collector, name: str, obj: object
    ) -> Generator[None, Any, Any]:
        made = yield
        if made is not None or name.startswith("_") or "replay.scenario.spec" not in sys.modules:
            return made
        if not isinstance(collector, pytest.Module):
            return None
        from replay.scenario.discovery import scenarios_in

        specs = list(scenarios_in(obj))
        if not specs or _is_imported(obj, specs[0], collector):
            return None
        try:
            return [test for spec in specs for test in self._tests(spec, collector)]
        except UsageError as error:
            raise collector.CollectError(str(error)) from None

    def _tests(self, spec: Spec, collector: pytest.Module) -> list[pytest.Function]:
        from replay.pytest_plugin import scenario_tests
        from replay.scenario.cassettes import check_distinct
        from replay.scenario.spec import cassette_path, file_of, found_in, written_at

        if self._seen.get(spec) is collector:
            return []
        self._seen[spec] = collector
        found_in(spec, collector.path)
        owner = self._owners.setdefault(str(cassette_path(spec)).casefold(), spec)
        # pytest may import one file under a name of its own, and a test under another.
        origins = {(each.name, written_at(each), file_of(each)) for each in (owner, spec)}
        if len(origins) > 1 or self._seen[owner] is collector:
            check_distinct([owner, spec])
        tests = scenario_tests.tests_of(spec, collector)
        for test in tests:
            test.stash[SCENARIO] = spec
        return tests


def _below(folder: Path, root: Path) -> tuple[str, ...]:
    return folder.relative_to(root).parts if folder.is_relative_to(root) else ()


def _may_be_scenario_file(path: Path, parent: pytest.Collector) -> bool:
    pytests_own = path.name in ("conftest.py", "__init__.py", "__main__.py") or _is_test_file(path, parent)
    return path.suffix == ".py" and not pytests_own


def _is_test_file(path: Path, parent: pytest.Collector) -> bool:
    patterns = parent.config.getini("python_files")
    return any(fnmatch.fnmatch(path.name, pattern) or path.match(pattern) for pattern in patterns)


def _is_imported(obj: object, spec: Spec, collector: pytest.Module) -> bool:
    """A test file imports a scenario to write tests of its own with it."""
    from replay.scenario.discovery import written_in

    home = str(written_in(spec))
    if home == collector.obj.__file__:
        return False
    modules = (vars(module) for module in list(sys.modules.values()) if type(module) is ModuleType)
    return any(value is obj for names in modules if names.get("__file__") == home for value in names.values())
