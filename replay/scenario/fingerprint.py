"""A digest of a tool's source, which tells whether a recorded result is still that tool's.

It covers the function and what that names in the user's own modules: helpers, classes, methods and constants.
Comments, docstrings and layout don't count, nor does the rest of the file, where the prompt may be.
"""

from __future__ import annotations

import ast
import hashlib
import importlib.util
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from replay.calls import ToolInfo
from replay.code.frames import is_user_file
from replay.inprocess.swaps import original_code

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Names = dict[str, Any]
"""A module's globals."""


class Fingerprints:
    """For one recording, which reads each file once."""

    def __init__(self) -> None:
        self._files: dict[str, _File] = {}
        self._digests: dict[CodeType, str] = {}
        self._followed: set[tuple[str, str]] = set()

    def __call__(self, info: ToolInfo) -> str:
        """Empty if the source can't be read."""
        function = getattr(info.source, "__func__", info.source)
        if not isinstance(function, FunctionType):
            return ""
        code = original_code(function)
        if code not in self._digests:
            self._digests[code] = self._digest(code, function.__globals__)
        return self._digests[code]

    def _digest(self, code: CodeType, names: _Names) -> str:
        self._followed.clear()
        file = self._file(code.co_filename)
        waiting = [(node, file, names) for node in file.starting_at[code.co_firstlineno]]
        texts: dict[ast.AST, str] = {}
        while waiting:
            node, file, names = waiting.pop()
            if node not in texts:
                texts[node] = ast.unparse(node)
                waiting += self._named_in(node, file, names)
        return hashlib.sha256(repr(sorted(texts.values())).encode()).hexdigest()[:16] if texts else ""

    def _named_in(self, node: ast.AST, file: _File, names: _Names) -> Iterator[tuple[ast.AST, _File, _Names]]:
        own = _locals_of(node) if isinstance(node, _Function | ast.Lambda) else set()
        for part in ast.walk(node):
            if isinstance(part, ast.Name) and part.id not in own:
                yield from self._definitions(part.id, file, names)
            elif isinstance(part, ast.Attribute) and isinstance(part.value, ast.Name):
                if part.value.id in ("self", "cls"):
                    yield from ((method, file, names) for method in file.members[part.attr])
                elif type(module := names.get(part.value.id)) is ModuleType:
                    yield from self._imported(part.attr, vars(module))

    def _definitions(self, name: str, file: _File, names: _Names) -> Iterator[tuple[ast.AST, _File, _Names]]:
        yield from ((node, file, names) for node in file.defined[name])
        for source, original in file.imported[name]:
            dots = "." * source.level
            module = sys.modules.get(_absolute(dots + (source.module or ""), names.get("__package__")))
            # `from . import tools` gives a module, whose attributes are followed where they are used.
            if module is not None and type(vars(module).get(original, module)) is not ModuleType:
                yield from self._imported(original, vars(module))

    def _imported(self, name: str, names: _Names) -> Iterator[tuple[ast.AST, _File, _Names]]:
        path = names.get("__file__")
        if isinstance(path, str) and is_user_file(path) and (path, name) not in self._followed:
            self._followed.add((path, name))
            yield from self._definitions(name, self._file(path), names)

    def _file(self, path: str) -> _File:
        if path not in self._files:
            self._files[path] = _File(path)
        return self._files[path]


def _locals_of(function: ast.AST) -> set[str]:
    parts = list(ast.walk(function))
    bound = {part.arg for part in parts if isinstance(part, ast.arg)}
    bound |= {part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}
    return bound - {name for part in parts if isinstance(part, ast.Global) for name in part.names}


def _absolute(name: str, package: str | None) -> str:
    try:
        return importlib.util.resolve_name(name, package)
    except ImportError:
        return ""


class _File:
    """Its definitions, by the ways in which code refers to them."""

    def __init__(self, path: str) -> None:
        self.starting_at: dict[int, list[ast.AST]] = defaultdict(list)
        self.defined: dict[str, list[ast.AST]] = defaultdict(list)
        self.members: dict[str, list[ast.AST]] = defaultdict(list)
        self.imported: dict[str, list[tuple[ast.ImportFrom, str]]] = defaultdict(list)
        try:
            tree = ast.parse(Path(path).read_bytes())
        except (OSError, SyntaxError, ValueError):
            return
        self._bind(tree.body, self.defined)
        for node in ast.walk(tree):
            if isinstance(node, _Function | ast.ClassDef) and ast.get_docstring(node) is not None:
                del node.body[0]
            if isinstance(node, ast.ClassDef):
                self._bind(node.body, self.members)
            elif isinstance(node, _Function):
                self.starting_at[min(part.lineno for part in (node, *node.decorator_list))].append(node)
                # A tool's decorators describe it, or stand outside what is recorded.
                node.decorator_list = []
            elif isinstance(node, ast.Lambda):
                self.starting_at[node.lineno].append(node)
            elif isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    self.imported[alias.asname or alias.name].append((node, alias.name))

    @staticmethod
    def _bind(body: list[ast.stmt], found: dict[str, list[ast.AST]]) -> None:
        for statement in body:
            if isinstance(statement, _Function | ast.ClassDef):
                found[statement.name].append(statement)
                continue
            for part in ast.walk(statement):
                if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                    found[part.id].append(statement)
                elif isinstance(part, _Function | ast.ClassDef):
                    found[part.name].append(part)
