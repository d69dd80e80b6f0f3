import contextlib
import gc
import importlib
import os
import signal

import pytest

from replay.fuzz import saved
from tests.support.corpus import ROOT

pytest_plugins = ["tests.support.leaks"]

# A job that a shell starts in the background ignores Ctrl-C, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)

gc.set_threshold(50_000)

# The suite imports every SDK and framework, and replay searches the heap for each new tool, connection and
# fuzz. In a whole run, which xdist stands for, their objects are put out of that search's sight.
_LIBRARIES = """
    agents aiohttp anthropic anthropic.resources boto3 fastapi fastmcp google.genai hypothesis
    langchain.agents langchain_anthropic langchain_openai mcp.client mcp.server openai.resources
    playwright.sync_api pydantic_ai.mcp pydantic_ai.models.anthropic pydantic_ai.models.openai uvicorn vcr
"""
if "PYTEST_XDIST_WORKER" in os.environ:
    for name in _LIBRARIES.split():
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    gc.freeze()

# What the shell has set must not reach the sessions and runs that tests start.
for name in ("PYTEST_ADDOPTS", "REPLAY_MODE"):
    os.environ.pop(name, None)


@pytest.fixture(autouse=True)
def _no_finding_is_saved_in_the_checkout(request, monkeypatch):
    """Every fuzz reruns the saved findings, so one test's would reach the next."""
    usual = saved._folder

    def folder(spec):
        path = usual(spec)
        inside = path.parent == ROOT / ".replay" / "findings"
        return request.getfixturevalue("tmp_path") / path.relative_to(ROOT) if inside else path

    monkeypatch.setattr(saved, "_folder", folder)
