import importlib
import sys
import textwrap

import pytest


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes a module into a folder, by default one that libraries are installed in, and imports it."""
    names = set()

    def write(name, source, folder="site-packages"):
        home = tmp_path / folder
        home.mkdir(parents=True, exist_ok=True)
        (home / f"{name}.py").write_text(textwrap.dedent(source))
        monkeypatch.syspath_prepend(home)
        names.add(name)
        sys.modules.pop(name, None)
        return importlib.import_module(name)

    yield write
    for name in names:
        del sys.modules[name]


@pytest.fixture
def findings_aside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
