"""Imports a user's file as they would expect: its siblings, its package and its project are importable."""

from __future__ import annotations

import ast
import importlib
import importlib.util
import os
import sys
import sysconfig
import traceback
from functools import lru_cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from replay.code import frames
from replay.config import load_settings
from replay.errors import ReplayError, UsageError, did_you_mean

_shelved: dict[Path, dict[str, ModuleType]] = {}
"""For each folder imported from, its modules that have made way for another folder's of the same name."""


def import_file(file: Path) -> ModuleType:
    """Raises a `UsageError` that points at the user's own line."""
    try:
        return _import(file)
    except (Exception, SystemExit) as error:
        raise UsageError(f"{shown(file)} can't be imported: {describe(error)}\n{_advice(error)}") from None


def import_named(name: str) -> ModuleType:
    """A module by its dotted name or by its path."""
    _add_project(Path.cwd() / "-")
    if name.endswith(".py") or os.sep in name:
        file = Path(os.path.abspath(name))
        if not file.is_file():
            raise UsageError(f"There is no file {name}. Give the agent's file, or its module's name.")
        if not file.stem.isidentifier():
            raise UsageError(f"{name} can't be imported by name. Rename it, with only letters, digits and _.")
        return import_file(file)
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        advice = _advice(error)
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            near = did_you_mean(name, (file.stem for file in Path.cwd().glob("*.py")))
            advice = f"Run this from the project's root, or give the file's path.{near}"
        raise UsageError(f"{name} can't be imported: {describe(error)}\n{advice}") from None


def folder_to_add(module: ModuleType, scenario_file: Path) -> str | None:
    """What a scenario file must put on the path to import this module, from its own folder."""
    file = Path(module.__file__ or "")
    depth = module.__name__.count(".") + (file.name == "__init__.py")
    if not module.__file__ or frames.installed_as(module.__file__) != frames.USER:
        return None
    folder, root = file.parents[depth], load_settings().root
    if folder in (root, root / "src", scenario_file.parent):
        return None
    return Path(os.path.relpath(folder, scenario_file.parent)).as_posix()


def _import(file: Path) -> ModuleType:
    folder, name = _home(file)
    _enter(folder)
    _add_project(file)
    importlib.invalidate_caches()
    for module in list(sys.modules.values()):
        if type(module) is ModuleType and vars(module).get("__file__") == str(file):
            return module
    if "." in name or file.name == "__init__.py":
        module = importlib.import_module(name)
        if module.__file__ and Path(module.__file__).resolve() == file.resolve():
            return module
        raise ImportError(f"its module's name, {name}, is taken by {module.__file__}")
    while name in sys.modules or name in sys.stdlib_module_names:
        name += "_"
    loader = SourceFileLoader(name, str(file))
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException:
        sys.modules.pop(name, None)
        raise
    return module


def enter(file: Path | None) -> None:
    """Before a file's scenario runs: where two folders each have an `agent.py`, the name means this one's."""
    if file is not None and len(_shelved) > 1 and (folder := _home(file)[0]) in _shelved:
        _enter(folder)


def _home(file: Path) -> tuple[Path, str]:
    """The folder to import it from, and its name there."""
    folder = file.parent
    while (folder / "__init__.py").is_file() and folder.name.isidentifier():
        folder = folder.parent
    if folder == file.parent and _imports_relatively(file.read_bytes(), str(file)):
        root = load_settings(folder).root
        folder = root if root in folder.parents else folder.parent
    parts = [*file.parent.relative_to(folder).parts, file.stem.replace(".", "_")]
    return folder, ".".join(parts[:-1] if file.name == "__init__.py" and parts[1:] else parts)


@lru_cache(maxsize=64)
def _imports_relatively(source: bytes, filename: str) -> bool:
    nodes = ast.walk(ast.parse(source, filename))
    return any(isinstance(node, ast.ImportFrom) and node.level for node in nodes)


def _enter(folder: Path) -> None:
    names = {path.stem for path in folder.iterdir() if path.suffix == ".py" or _is_package(path)}
    for other, shelf in _shelved.items():
        for name in names if other != folder else ():
            origin = getattr(sys.modules.get(name), "__file__", None)
            if origin in (str(other / f"{name}.py"), str(other / name / "__init__.py")):
                family = [key for key in sys.modules if key.partition(".")[0] == name]
                shelf.update({key: sys.modules.pop(key) for key in family})
    sys.modules.update(_shelved.get(folder, {}))
    _shelved[folder] = {}
    if str(folder) in sys.path:
        sys.path.remove(str(folder))
    # A scenario file named calendar.py must not hide the module that the HTTP clients need.
    library = sysconfig.get_path("stdlib")
    hides = names & sys.stdlib_module_names and library in sys.path
    sys.path.insert(sys.path.index(library) + 1 if hides else 0, str(folder))


def _is_package(path: Path) -> bool:
    return os.path.isfile(path / "__init__.py")


def _add_project(file: Path) -> None:
    root = load_settings(file.parent).root
    for folder in (root, root / "src", Path.cwd()):
        if folder.is_dir() and str(folder) not in sys.path:
            sys.path.insert(1, str(folder))


def shown(path: Path) -> str:
    """As short as the user would write it."""
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)


def is_users(filename: str) -> bool:
    return not filename.startswith("<") and frames.is_user_file(filename)


def describe(error: BaseException) -> str:
    """The error and the lines of the user's code that led to it, with none of ours or of a library's."""
    if isinstance(error, SyntaxError) and error.filename:
        where = f"{shown(Path(error.filename))}:{error.lineno}"
        return f"{type(error).__name__}: {error.msg}\n  {where}: {(error.text or '').strip()}"
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)]
    lines = [f"  {shown(Path(frame.filename))}:{frame.lineno}: {frame.line}" for frame in own[-3:]]
    headline = str(error) if isinstance(error, ReplayError) else f"{type(error).__name__}: {error}"
    return "\n".join([headline, *lines])


def _advice(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"Correct the name, or install it for {sys.executable}, and run again."
    if isinstance(error, SystemExit | EOFError):
        return 'It runs as a program when it is imported. Put that part under `if __name__ == "__main__":`.'
    return "Correct it and run again."
