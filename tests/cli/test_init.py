"""`replay init`."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import weather_agent

EXAMPLES = Path(__file__).parents[2] / "scenarios/agents"


@pytest.fixture(autouse=True)
def no_scenario_yet(project):
    shutil.rmtree("scenarios")


def written(project, target, *arguments):
    project.replay("init", target, "--name", "first", "--input", "Any L1 left?", *arguments)
    return project.read("scenarios/first_scenario.py")


@pytest.mark.parametrize("target", ["agent:run_agent", "agent.py:Chat", "app/bot/agent.py:run_agent"])
def test_what_it_writes_records_and_replays(project, target):
    if target.startswith("app"):
        project.write("app/bot/agent.py", project.read("agent.py"))
        (project.root / "agent.py").unlink()
    assert "replay init" in project.replay("run", status=2)
    source = written(project, target)
    assert 'replay.tool(agent.check_stock, effect="read")' in source
    assert 'replay.tool(agent.create_ticket, effect="write")' in source
    project.record()
    project.replay("run")
    assert project.ran == ["check_stock"]


def test_tools_in_another_module_and_behind_an_approval(project):
    project.write("src/shop/__init__.py", "")
    project.write("src/shop/tools.py", (EXAMPLES / "shop_tools.py").read_text())
    source = (EXAMPLES / "shop_first.py").read_text()
    project.write("src/shop/agent.py", source.replace("scenarios.agents.shop_tools", ".tools"))
    source = written(project, "shop.agent:run_agent")
    assert 'replay.tool(shop.tools.refund_payment, effect="dangerous")' in source
    assert 'replay.tool(shop.tools.create_ticket, effect="write")' in source
    assert "replay.approval(shop.agent.confirm_with_human)" in source


def test_a_tool_that_is_a_method(project):
    project.write("weather.py", Path(weather_agent.__file__).read_text())
    source = written(project, "weather:WeatherAgent")
    assert "agent_factory=weather.WeatherAgent," in source
    assert 'replay.tool(weather.WeatherAgent.get_weather, effect="read")' in source


def test_a_tool_that_is_built_for_each_request(project):
    project.edit("agent.py", "def check_stock(sku: str)", "def _look(sku: str)")
    project.edit("agent.py", 'FUNCTIONS = {"check_stock": check_stock, "create_ticket": create_ticket}', "")
    closure = "def _result(use):\n    def check_stock(sku):\n        return _look(sku)\n"
    project.edit("agent.py", "def _result(use):\n", closure)
    project.edit("agent.py", "FUNCTIONS[use.name]", "check_stock")
    assert 'replay.tool("agent:_result.check_stock", effect="read")' in written(project, "agent:run_agent")
    project.record()
    project.replay("run")
    assert project.ran == ["check_stock"]


PLAIN_FUNCTIONS = """
SEARCH = {"type": "web_search"}

def get_order(order_id): ...
def tidy(text): ...

def run_agent(question):
    return tidy(Agent(tools=[get_order, SEARCH]).run(question))
"""


def test_functions_that_are_handed_to_any_library(project):
    project.write("desk.py", PLAIN_FUNCTIONS)
    assert 'TOOLS = [\n    replay.tool(desk.get_order, effect="read"),\n]' in written(
        project, "desk:run_agent"
    )


FRAMEWORK = """
import agent as other
from pydantic_ai import Agent

bot = Agent("anthropic:lamp")

@bot.tool_plain
def check_stock(sku: str) -> dict:
    return other.check_stock(sku)

async def ask(question):
    return (await bot.run(question)).output
"""


@pytest.mark.parametrize("target", ["framed:bot", "framed:ask"])
def test_a_frameworks_agent_bare_or_inside_a_function(project, target):
    pytest.importorskip("pydantic_ai")
    project.write("framed.py", FRAMEWORK)
    source = written(project, target)
    assert 'replay.tool(framed.check_stock, effect="read")' in source
    assert target.endswith("ask") or "create_ticket" not in source


def test_a_dispatcher_and_a_tool_with_no_function(project):
    schemas = "TOOLS = [{'name': 'look', 'input_schema': {}}]\ndef run(client, question): ...\n"
    project.write("bare.py", schemas)
    assert "No function was found for look" in project.replay("init", "bare:run")
    assert "lambda question: bare.run(client=..., question=question)" in project.read(
        "scenarios/run_scenario.py"
    )
    project.write("routed.py", schemas + "def execute(name, arguments): ...\n")
    assert "replay.tool(routed.execute, name=lambda name: name)" in written(project, "routed:run")


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_git_is_set_up_once_and_nothing_is_overwritten(project):
    subprocess.run(["git", "init", "-q"], check=True)
    project.write(".gitignore", "*.log")
    source = written(project, "agent:run_agent")
    assert "exists already" in project.replay("init", "agent:Chat", "--name", "first", status=2)
    assert project.read("scenarios/first_scenario.py") == source
    project.replay("init", "agent:Chat")
    assert project.read(".gitignore").startswith("*.log\n*.cassette.partial\n")
    assert project.read(".gitattributes").count("diff=replay") == 1
    assert "textconv = replay show --textconv" in project.read(".git/config")


def test_with_no_key_it_writes_replies_that_record(project):
    assert "    # replies=[" in written(project, "agent:run_agent")
    project.replay("init", "agent:run_agent", "--scripted")
    assert "Here is what I found." in project.replay("record", "scenarios/run_agent_scenario.py")
    assert project.ran == ["check_stock"]


def test_it_takes_the_input_and_the_replies_from_an_incident(project):
    shutil.copy(Path(__file__).parents[1] / "replies/traces/openai_v2.json", "incident.json")
    assert "2 conversations" in project.replay(
        "init", "agent:run_agent", "--replies", "incident.json", status=2
    )
    project.replay("init", "agent:run_agent", "--replies", "incident.json#2")
    assert 'input="Is B2 in stock?"' in project.read("scenarios/run_agent_scenario.py")
    assert "0 of B2 are left." in project.replay("record")


WEB = """
import contextlib
import fastapi, pydantic
import agent

@contextlib.asynccontextmanager
async def life(app):
    agent.DB.append(4)
    yield
    agent.DB.clear()

app = fastapi.FastAPI(lifespan=life)

class Said(pydantic.BaseModel):
    role: str
    content: str

class Chat(pydantic.BaseModel):
    session_id: str
    messages: list[Said]

@app.get("/stock")
def stock(sku: str):
    return agent.run_agent(sku)

@app.post("/{shop}/chat")
def chat(shop: int, body: Chat, x_user: str = fastapi.Header()):
    assert body.messages[-1].role == "user"
    return {"reply": agent.run_agent(body.messages[-1].content)}
"""


@pytest.mark.parametrize(("target", "path"), [("web:app", "/0/chat"), ("web:stock", "/stock")])
def test_a_fastapi_app_or_one_of_its_endpoints(project, target, path):
    project.edit("agent.py", '"count": 4}', '"count": DB[0]}\n\nDB = []')
    project.write("web.py", WEB)
    assert f"({path!r}, " in written(project, target)
    assert "answer: There are 4 left." in project.record()
    project.replay("run")
    assert project.ran == ["check_stock"]
    project.replay("verify")
