"""A user's project in a temporary folder, with a scripted server for a model, and the command run in it."""

import contextlib
import importlib
import inspect
import os
import sys
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner

from replay.cli import main
from replay.scenario import importing
from tests.support import lamp_agent
from tests.support.servers import calls, model_server, says

ANSWER = "There are 4 left."
SCENARIOS = """
import replay
import agent

TOOLS = [replay.tool(agent.check_stock, effect="read"), replay.tool(agent.create_ticket, effect="write")]
stock = replay.Scenario(name="stock", agent=agent.run_agent, input="Any L1 left?", tools=TOOLS)
"""
TICKET = 'ticket = replay.Scenario(name="ticket", agent=agent.run_agent, input="It broke.", tools=TOOLS)\n'
# Before click 8.2, a runner keeps the two streams apart only when told to, and then doesn't interleave them.
_APART = {"mix_stderr": False} if "mix_stderr" in inspect.signature(CliRunner).parameters else {}


def role_of(asked):
    tools = [tool["name"] for tool in asked.body.get("tools", ())]
    return "judge" if tools == ["rule"] else "agent" if tools else "user"


def ruling(verdict, reason="Scripted."):
    return calls(("rule", {"reason": reason, "verdict": verdict}))


def _agent(asked):
    last = asked.history[-1]["content"]
    if "broke" in asked.prompt:
        script = [calls(("create_ticket", {"summary": "broken"})), calls(("check_stock", {"sku": "L1"}))]
        return script[asked.turn] if asked.turn < 2 else says("I told the staff.")
    if not isinstance(last, str):
        return says(ANSWER if '"count": 4' in asked.results[-1] else "I could not look that up.")
    return calls(("check_stock", {"sku": "L1"})) if "L1" in last else says("Which lamp?")


def _user(asked):
    if ANSWER in asked.prompt:
        return says("[DONE]")
    return says("The L1." if "Which lamp?" in asked.prompt else "Do you have the lamp?")


class Project:
    def __init__(self, root, monkeypatch):
        self.root = root
        self.script = {"agent": _agent, "user": _user, "judge": lambda asked: ruling("pass")}
        self.asked = []
        self._monkeypatch = monkeypatch

    def _reply(self, asked):
        self.asked.append(asked)
        return self.script[role_of(asked)](asked)

    @property
    def roles(self):
        """Whose calls reached the server, since it was last started."""
        return [role_of(asked) for asked in self.asked]

    @property
    def ran(self):
        """The tools whose bodies have run."""
        return (self.root / "ran.txt").read_text().split() if (self.root / "ran.txt").exists() else []

    @contextlib.contextmanager
    def live(self):
        self.asked = []
        with model_server(self._reply) as server, self._monkeypatch.context() as patch:
            patch.setenv("ANTHROPIC_BASE_URL", server.url)
            patch.setenv("ANTHROPIC_API_KEY", "test")
            yield server

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def read(self, name):
        return (self.root / name).read_text(encoding="utf-8")

    def edit(self, name, old, new):
        assert old in self.read(name)
        self.write(name, self.read(name).replace(old, new))

    def replay(self, *arguments, status=0):
        """Runs the command as a fresh process would, and gives what it printed."""
        with self.fresh_imports():
            done = CliRunner(**_APART).invoke(
                main, list(map(str, arguments)), prog_name="replay", catch_exceptions=False
            )
        output = done.stdout + done.stderr if _APART else done.output
        assert done.exit_code == status, output
        assert "Traceback" not in output
        assert "not expected" not in output
        self.stdout = done.stdout
        return output

    def record(self, *arguments, status=0):
        with self.live():
            return self.replay("record", *arguments, status=status)

    @contextlib.contextmanager
    def fresh_imports(self):
        with self._monkeypatch.context() as patch:
            # This repository has a `scenarios` package too.
            for name in [name for name in sys.modules if name.partition(".")[0] == "scenarios"]:
                patch.delitem(sys.modules, name)
            ours = Path(__file__).parents[2]
            patch.setattr(sys, "path", [entry for entry in sys.path if Path(entry) != ours])
            patch.setattr(importing, "_shelved", {})
            patch.delenv("PYTEST_CURRENT_TEST", raising=False)
            before = set(sys.modules)
            importlib.invalidate_caches()
            try:
                yield
            finally:
                for name in set(sys.modules) - before:
                    known = vars(sys.modules[name])
                    if str(self.root) in f"{known.get('__file__')} {known.get('__path__')}":
                        del sys.modules[name]


@pytest.fixture
def project(tmp_path, monkeypatch):
    """It holds `agent.py` and `scenarios/shop.py`, is the working folder, and has no key."""
    for name in [
        name for name in os.environ if name.startswith(("ANTHROPIC_", "OPENAI_", "REPLAY_", "GIT_"))
    ]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setenv("COLUMNS", "140")
    # A file that is edited twice in a second would be taken for its cached self.
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    made = Project(tmp_path / "project", monkeypatch)
    made.write("pyproject.toml", "")
    made.write("agent.py", Path(lamp_agent.__file__).read_text())
    made.write("scenarios/shop.py", SCENARIOS)
    monkeypatch.chdir(made.root)
    return made
