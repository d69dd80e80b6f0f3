"""Makes a recorded scenario of a hardened agent, with or without a defect planted in it."""

import importlib
import importlib.util
import itertools
import shutil
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from unittest import mock

from hypothesis import strategies as st

import replay
from replay.faults import catalog
from replay.faults.registry import KINDS
from tests.quality import agents, shop
from tests.support.servers import model_server


@dataclass(frozen=True)
class Build:
    loop: str
    """A module of `tests.quality.agents`."""
    options: dict = field(default_factory=dict)
    turns: bool = False
    any_input: bool = False


BUILDS = {
    "sync": Build("loop"),
    "sync_stream": Build("loop", {"stream": True}),
    "one_thread": Build("loop", {"workers": 1}),
    "thinking": Build("loop", {"thinking": True}),
    "turns": Build("loop", turns=True),
    "fifty_turns": Build("loop", {"max_turns": 50}),
    "any_input": Build("loop", any_input=True),
    "async": Build("loop_async"),
    "async_stream": Build("loop_async", {"stream": True}),
    "async_tools": Build("loop_async", {"async_tools": True}),
    "async_turns": Build("loop_async", turns=True),
}
APIS = {"Messages": "messages", "Chat": "openai_apis", "Responses": "openai_apis"}
"""Each class, with its module."""

_copies = itertools.count()


def scenario(build_name, api, folder, defect=None):
    """Recorded into `folder`, from a scripted server that is closed again."""
    build = BUILDS[build_name]
    package = _planted(defect, folder) if defect else agents.__name__
    agent = importlib.import_module(f"{package}.{build.loop}").Agent
    speaks = getattr(importlib.import_module(f"{package}.{APIS[api]}"), api)
    with model_server(shop.TURNS_SCRIPT if build.turns else shop.SCRIPT) as server:
        url = server.url
        made = replay.Scenario(
            name=defect.name if defect else build_name,
            agent_factory=lambda: agent(speaks, url, **build.options),
            tools=shop.listed(shop.ASYNC_FUNCTIONS if build.options.get("async_tools") else shop.FUNCTIONS),
            cassette=folder / "shop.cassette",
            **({"turns": shop.TURNS} if build.turns else {"input": shop.QUESTION}),
        )
        recorded = made.run_sync(mode="record")
    assert recorded.success and recorded.answer == shop.ANSWER, recorded
    return replace(made, input=st.text()) if build.any_input else made


@contextmanager
def only(kinds):
    """Narrows the fuzzer to some kinds of fault, since a whole fuzz of every case would not fit in CI."""
    with mock.patch.object(catalog, "KINDS", {name: kind for name, kind in KINDS.items() if name in kinds}):
        yield


def _planted(defect, folder):
    """Imports a copy of the agents that differs in one line."""
    name = f"planted_{next(_copies)}"
    copy = shutil.copytree(
        Path(agents.__file__).parent, folder / name, ignore=shutil.ignore_patterns("*.pyc")
    )
    path = copy / f"{defect.file}.py"
    source = path.read_text(encoding="utf-8")
    assert source.count(defect.old) == 1 and "\n" not in defect.old + defect.new, defect.name
    path.write_text(source.replace(defect.old, defect.new), encoding="utf-8")
    spec = importlib.util.spec_from_file_location(name, copy / "__init__.py")
    sys.modules[name] = importlib.util.module_from_spec(spec)
    return name
