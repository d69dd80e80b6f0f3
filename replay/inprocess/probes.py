"""Tells which branches of the user's code a run takes.

A *probe* is one look-up in a dict, put at the start of a branch. A file's source is compiled again with its
probes, and each of its functions gets that code until the probes are taken out. Lines and columns stay.

A trace function would need no new code, but on Python 3.11 it slows every library, misses threads that
already run, and has to take the place of a debugger or of coverage.py.

A function is left as it is unless its source compiles to exactly the code that it has. So nothing changes in
a function that was edited since its import, or that an import hook has rewritten.
"""

from __future__ import annotations

import ast
import gc
import tokenize
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, Literal, TypeVar

from replay.inprocess import world

Node = TypeVar("Node", bound=ast.AST)
Handling = Literal["except", "raise", "exit"]

_MARK = "\0replay's probes"
"""Stands for `hits` in the source, since only literals can be compiled into constants."""


@dataclass(frozen=True, slots=True)
class Branch:
    id: str
    """The same in every process."""
    decision: str
    """Shared by the branches of which a run takes one, or for a `try`, by its body and its handlers."""
    file: str
    line: int
    text: str
    """That line of the source."""
    handling: Handling | None
    """It is an `except` block, or it ends in `raise`, or in `return`, `break` or `continue`."""


class _Hits(dict[str, None]):
    """A probe reads its id from this. Only the first reading in a run is a call of Python code."""

    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__
    listener: Callable[[str], None] | None = None
    """Hears every reading, and none is kept."""

    def __missing__(self, id: str) -> None:
        try:
            scope = world.current()
        except world.Unplaced:
            return
        if scope is None or scope.inside:
            return
        if self.listener:
            self.listener(id)
        else:
            self[id] = None


hits = _Hits()


@dataclass(frozen=True, slots=True, eq=False)
class _Probed:
    """The last constant of code that has probes."""

    plain: CodeType


def plain(code: CodeType) -> CodeType:
    """The code as it was before it got probes."""
    last = code.co_consts[-1] if code.co_consts else None
    return last.plain if type(last) is _Probed else code


@contextmanager
def probing(files: Collection[str], spared: Callable[[FunctionType], bool]) -> Iterator[dict[str, Branch]]:
    """Puts probes in the functions of these files, and gives their branches by id."""
    compiled = {file: found for file in files if (found := _compiled(file))}
    functions = [item for item in gc.get_objects() if type(item) is FunctionType] if compiled else []
    made: dict[int, CodeType] = {}
    changed = []
    for function in functions:
        if (file := compiled.get(function.__code__.co_filename)) and not spared(function):
            code = plain(function.__code__)
            if model := file.probed.get(code):
                function.__code__ = _linked(model, code, made)
                changed.append(function)
    del functions
    try:
        yield {branch.id: branch for file in compiled.values() for branch in file.branches}
    finally:
        for function in changed:
            function.__code__ = plain(function.__code__)
        hits.clear()


def _linked(model: CodeType, live: CodeType, made: dict[int, CodeType]) -> CodeType:
    """The model, with `hits` in it and the way back to the live code, and so for what it defines."""
    if id(live) not in made:
        inner = iter(_defined_in(live))
        constants = [
            _linked(item, next(inner), made) if type(item) is CodeType else hits if _is_mark(item) else item
            for item in model.co_consts
        ]
        made[id(live)] = model.replace(co_consts=(*constants, _Probed(live)))
    return made[id(live)]


def _is_mark(constant: object) -> bool:
    return type(constant) is str and constant == _MARK


def _defined_in(code: CodeType) -> list[CodeType]:
    return [item for item in code.co_consts if type(item) is CodeType]


@dataclass(frozen=True, slots=True)
class _File:
    probed: dict[CodeType, CodeType]
    """By the code that each definition has without probes."""
    branches: list[Branch]


def _compiled(file: str) -> _File | None:
    try:
        with tokenize.open(file) as source:
            return _compile(file, source.read())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None


@lru_cache(maxsize=512)
def _compile(file: str, source: str) -> _File:
    prober = _Prober(file, source.split("\n"))
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source, file)
        before = compile(tree, file, "exec", dont_inherit=True)
        after = compile(prober.visit(tree), file, "exec", dont_inherit=True)
    probed: dict[CodeType, CodeType] = {}
    _pair(before, after, probed)
    return _File(probed, prober.branches)


def _pair(before: CodeType, after: CodeType, pairs: dict[CodeType, CodeType]) -> bool:
    """False if the compiler has kept other definitions in each, as it may in dead code."""
    old, new = _defined_in(before), _defined_in(after)
    if [code.co_qualname for code in old] != [code.co_qualname for code in new]:
        return False
    paired = [_pair(*both, pairs) for both in zip(old, new, strict=True)]
    if all(paired):
        pairs[before] = after
    return all(paired)


class _Prober(ast.NodeTransformer):
    def __init__(self, file: str, lines: list[str]) -> None:
        self._file, self._lines = file, lines
        self._in_function = False
        self.branches: list[Branch] = []

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.AST:
        outer, self._in_function = self._in_function, True
        node.body = [self.visit(statement) for statement in node.body]
        self._in_function = outer
        start = int(ast.get_docstring(node, clean=False) is not None)
        if node.body[start:]:
            node.body[start:] = self._block(node, "body", node.body[start:])
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if not self._in_function:
            return node if isinstance(node, ast.expr) else super().generic_visit(node)
        super().generic_visit(node)
        if isinstance(node, ast.If):
            self._if(node)
        elif isinstance(node, ast.Try | ast.TryStar) and node.handlers:
            node.body = self._block(node, "try", node.body)
            for number, handler in enumerate(node.handlers):
                handler.body = self._block(node, f"except{number}", handler.body, "except", handler.lineno)
        elif isinstance(node, ast.Match):
            for number, case in enumerate(node.cases):
                line = case.pattern.lineno
                case.body = self._block(node, f"case{number}", case.body, _leaves(case.body), line)
        elif isinstance(node, ast.For | ast.AsyncFor | ast.While) and node.orelse:
            node.body = self._block(node, "loop", node.body)
            node.orelse = self._else(node, node.orelse)
        elif isinstance(node, ast.IfExp):
            node.body, node.orelse = (
                self._value(node, "then", node.body),
                self._value(node, "or", node.orelse),
            )
        return node

    def _if(self, node: ast.If) -> None:
        if isinstance(test := node.test, ast.BoolOp):
            test.values[1:] = [self._value(node, f"test{n}", part) for n, part in enumerate(test.values[1:])]
        node.body = self._block(node, "if", node.body, _leaves(node.body))
        node.orelse = self._else(node, node.orelse)

    def _else(self, node: ast.stmt, block: list[ast.stmt]) -> list[ast.stmt]:
        """`else` has no line in the tree, so it goes by its last statement."""
        return self._block(node, "else", block, _leaves(block), block[-1].lineno if block else None)

    def _block(
        self,
        decision: ast.stmt,
        name: str,
        block: list[ast.stmt],
        handling: Handling | None = None,
        line: int | None = None,
    ) -> list[ast.stmt]:
        probe = ast.Expr(self._probe(decision, name, handling, line))
        running = (each for each in block if not isinstance(each, ast.Global | ast.Nonlocal))
        return [_placed(probe, next(running, decision)), *block]

    def _value(self, decision: ast.stmt | ast.expr, name: str, value: ast.expr) -> ast.expr:
        """A probe gives None, so `probe or value` is the value."""
        probe = _placed(self._probe(decision, name), value)
        return ast.copy_location(ast.BoolOp(ast.Or(), [probe, value]), value)

    def _probe(
        self,
        decision: ast.stmt | ast.expr,
        name: str,
        handling: Handling | None = None,
        line: int | None = None,
    ) -> ast.expr:
        line = line or decision.lineno
        place = f"{self._file}:{decision.lineno}:{decision.col_offset}-{decision.end_col_offset}"
        branch = Branch(f"{place}:{name}", place, self._file, line, self._lines[line - 1].strip(), handling)
        self.branches.append(branch)
        return ast.Subscript(ast.Constant(_MARK), ast.Constant(branch.id), ast.Load())


def _leaves(block: list[ast.stmt]) -> Handling | None:
    last = block[-1] if block else None
    if isinstance(last, ast.Raise):
        return "raise"
    return "exit" if isinstance(last, ast.Return | ast.Break | ast.Continue) else None


def _placed(probe: Node, at: Any) -> Node:
    """On the line that would run next anyway, so that a tracer sees no other lines."""
    for node in ast.walk(probe):
        vars(node).update(lineno=at.lineno, end_lineno=at.lineno)
        vars(node).update(col_offset=at.col_offset, end_col_offset=at.col_offset)
    return probe
