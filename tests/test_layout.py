"""No package reads another's private names. import-linter holds the rest of the layout."""

import ast
from collections import defaultdict, namedtuple
from pathlib import Path

import replay

# Read from a library's objects, and by chance also the name of something of ours.
OF_LIBRARIES = {"_content", "_credentials", "_exit", "_options", "_ready"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and not hasattr(namedtuple("Any", ()), name)


def defined_and_read(tree):
    defined, read = set(), []
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=ast.Name(id="self" | "cls"), ctx=ast.Store()):
                defined.add(node.attr)
            case ast.Attribute(value=ast.Name(id="self" | "cls")):
                pass
            case ast.Attribute():
                read.append((node.attr, node.lineno))
            case ast.Name(ctx=ast.Store()):
                defined.add(node.id)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                defined.add(node.name)
            case ast.ImportFrom():
                read += [(alias.name, node.lineno) for alias in node.names]
            case ast.keyword(arg=str()):
                read.append((node.arg, node.lineno))
    return defined, [(name, line) for name, line in read if is_private(name)]


def trespasses(root):
    """A private name that the reader's package doesn't define, and another does. A library's names pass."""
    owners, reads = defaultdict(set), []
    for file in sorted(root.rglob("*.py")):
        path = file.relative_to(root)
        defined, read = defined_and_read(ast.parse(file.read_bytes()))
        for name in defined:
            owners[name].add(path.parts[0])
        reads += [(path, name, line) for name, line in read]
    return [
        f"{path.as_posix()}:{line} reads {name} of {', '.join(sorted(owners[name]))}"
        for path, name, line in reads
        if owners[name] and path.parts[0] not in owners[name] and name not in OF_LIBRARIES
    ]


def test_no_package_reads_anothers_private_names():
    assert trespasses(Path(replay.__file__).parent) == []


def test_such_a_read_is_seen(tmp_path):
    (tmp_path / "low.py").write_text("class Box:\n    def __init__(self):\n        self._held = 1\n")
    (tmp_path / "high.py").write_text("def peek(box, client):\n    return box._held, client._pool\n")
    assert trespasses(tmp_path) == ["high.py:2 reads _held of low.py"]
