"""`replay.tool`, what a swapped function looks like, and the errors for what can't be listed."""

import asyncio
import functools
import inspect
import subprocess
import sys
import threading
import typing
import warnings
from unittest.mock import Mock

import anthropic
import pytest

import replay
from replay import faults
from replay.errors import UsageError
from replay.inprocess.tools.declare import resolve
from tests.support.newer import needs
from tests.support.servers import calls, model_server, says

RAN = []


@pytest.fixture
def path(tmp_path):
    RAN.clear()
    return tmp_path / "tools.cassette"


def search(query: str, /, limit: "int" = 5, *tags: str, exact: bool = False, **more: int) -> "list[str]":
    """Finds products."""
    RAN.append(query)
    return [query] * limit


async def fetch(sku: str = "L1") -> dict:
    """Fetches one."""
    return {"sku": sku}


def pages(count):
    yield from range(count)


async def async_pages(count):
    yield count


def looks_of(function):
    return (
        inspect.signature(function, eval_str=True),
        inspect.getfullargspec(function),
        typing.get_type_hints(function),
        (function.__name__, function.__qualname__, function.__module__, function.__doc__),
        (function.__defaults__, function.__kwdefaults__, dict(function.__kwdefaults__ or {})),
        inspect.getsource(function),
        inspect.isfunction(function),
        inspect.iscoroutinefunction(function),
        inspect.isgeneratorfunction(function),
        inspect.isasyncgenfunction(function),
    )


@pytest.mark.parametrize("function", [search, fetch, pages, async_pages])
def test_a_function_looks_the_same_swapped_or_declared(path, function):
    before, code, defaults = looks_of(function), function.__code__, function.__defaults__
    assert looks_of(replay.tool(function, effect="read")) == before
    with replay.use(path, mode="record", tools=[function]):
        assert function.__code__ is not code
        assert looks_of(function) == before
    assert function.__code__ is code
    assert function.__defaults__ is defaults


@pytest.mark.parametrize("function", [fetch, pages, async_pages])
def test_wrong_arguments_raise_the_same_error_at_once(path, function):
    with pytest.raises(TypeError) as real:
        function(nope=1)
    with replay.use(path, mode="record", tools=[function]) as trace, pytest.raises(TypeError) as swapped:
        function(nope=1)
    assert str(swapped.value) == str(real.value)
    assert trace.get_all_tool_calls() == []


def test_a_declared_function_is_inert_outside_a_run():
    async def drain():
        return [item async for item in replay.tool(async_pages)(2)]

    declared = replay.tool(effect="write")(search)
    assert declared("a") == ["a"] * 5
    assert declared("a", 1, "tag", exact=True, other=1) == ["a"]
    assert asyncio.run(replay.tool(fetch)()) == {"sku": "L1"}
    assert list(replay.tool(pages)(2)) == [0, 1]
    assert asyncio.run(drain()) == [2]


def test_one_function_can_have_other_options_in_each_list():
    read, write = replay.tool(search, effect="read"), replay.tool(search, effect="write", name="find")
    found = [resolve([item])[0].info for item in (read, write, search)]
    assert [(info.name, info.effect) for info in found] == [
        ("search", "read"),
        ("find", "write"),
        ("search", None),
    ]


def test_options_add_up_and_a_later_entry_overrides():
    (listed,) = resolve(
        [search, replay.tool(replay.tool(search, effect="write"), timeout_s=2, raises=KeyError)]
    )
    assert (listed.info.effect, listed.info.timeout_s, listed.info.raises) == ("write", 2, (KeyError,))
    assert listed.info.returns == list[str]
    assert listed.info.defaults == {"limit": 5, "exact": False}


def build():
    def find(query: str, limit: int = 3) -> list[int]: ...

    return find


PROMISED = {"max_chars": 50, "fixed_shape": True, "idempotent": "key", "may_skip": True}


def pay(amount: int, key: str) -> str:
    """Pays."""
    return "paid"


def run_tool(name, arguments):
    return "paid"


def in_toolsets():
    pytest.importorskip("pydantic_ai")
    from pydantic_ai import Tool
    from pydantic_ai.toolsets import CombinedToolset, FunctionToolset

    return [CombinedToolset([FunctionToolset([replay.tool(Tool(pay), **PROMISED)])])]


@pytest.mark.parametrize(
    "tools",
    [
        lambda: [replay.tool(pay, **PROMISED)],
        lambda: [replay.tool(f"{__name__}:pay", **PROMISED)],
        lambda: needs("anthropic>=2") or [replay.tool(anthropic.beta_tool(pay), **PROMISED)],
        lambda: [replay.tool(run_tool, name=lambda name: name, **PROMISED)],
        lambda: [replay.tool(run_tool, name=lambda name: name), replay.tool("pay", **PROMISED)],
        lambda: [replay.tool("pay", effect="local", **PROMISED)],
        in_toolsets,
    ],
)
def test_what_a_tool_promises_reaches_the_run_however_it_is_listed(path, tools):
    with replay.use(path, mode="record", tools=tools()) as trace:
        pay(1, "k")
        run_tool("pay", {"amount": 1, "key": "k"})
    assert {name: getattr(trace.harness.tools["pay"], name) for name in PROMISED} == PROMISED


def test_an_idempotency_key_must_be_an_argument_that_is_stored(path):
    with pytest.raises(UsageError, match=r"idempotent names 'kye', but pay has no such parameter"):
        resolve([replay.tool(pay, idempotent="kye")])
    with pytest.raises(UsageError, match="Take it out of ignore_args"):
        resolve([replay.tool(pay, idempotent="key", ignore_args=["key"])])
    tools = [replay.tool(run_tool, name=lambda name: name), replay.tool("pay", idempotent="kye")]
    with (
        pytest.warns(replay.ReplayWarning, match="idempotent names 'kye', but no call of pay"),
        replay.use(path, mode="record", tools=tools),
    ):
        run_tool("pay", {"amount": 1, "key": "k"})


@pytest.mark.skipif(sys.version_info < (3, 14), reason="Annotations are lazy from Python 3.14.")
def test_annotations_may_name_what_is_not_defined(path):
    class Shop:
        def __call__(self, context: RunContext, *skus: Missing) -> list[Missing]:  # noqa: F821
            RAN.append(skus)
            return []

    def name(*skus: Missing) -> Missing:  # noqa: F821
        return "stock"

    shop = Shop()
    for mode, context in (("record", 1), ("replay", 2)):
        with replay.use(path, mode=mode, tools=[replay.tool(shop, name=name)]):
            assert shop(context, "L1") == []
    assert RAN == [("L1",)]


def test_a_closure_that_does_not_exist_yet_has_its_annotations():
    (listed,) = resolve([f"{__name__}:build.find"])
    assert (listed.info.returns, listed.info.defaults) == (list[int], {"limit": 3})


@replay.tool(effect="write")
def ticket(title, priority=1):
    RAN.append(title)
    return 7


class Shop:
    @replay.tool
    def stock(self, sku):
        RAN.append(sku)
        return 3

    @replay.tool(name="opening_hours")
    @classmethod
    def hours(cls):
        RAN.append(cls)
        return "9-5"

    @replay.approval
    async def confirm(self, question):
        RAN.append(question)
        return True


@pytest.mark.parametrize("tools", [[], [ticket, Shop().stock, Shop.hours, Shop.confirm]])
def test_decorated_tools_are_intercepted_listed_or_not(path, tools):
    def agent():
        return [ticket("broken"), Shop().stock("L1"), Shop.hours(), asyncio.run(Shop().confirm("Sure?"))]

    for mode in ("record", "replay"):
        with replay.use(path, mode=mode, tools=tools) as trace:
            assert agent() == [7, 3, "9-5", True]
        assert len(RAN) == 4
    assert [(call.name, call.effect, call.parameters) for call in trace.get_all_tool_calls()] == [
        ("ticket", "write", {"title": "broken"}),
        ("stock", None, {"sku": "L1"}),
        ("opening_hours", None, {}),
    ]
    with replay.use(path, tools=tools, faults=[faults.returns("ticket", 8)]):
        assert agent()[0] == 8


def test_the_list_wins_over_the_decorator(path):
    with replay.use(path, mode="record", tools=[replay.tool(ticket, effect="read")]) as trace:
        ticket("a")
    assert [call.effect for call in trace.get_all_tool_calls()] == ["read"]


def test_a_decorated_closure_is_intercepted_each_time_it_is_built(path):
    def agent(user):
        @replay.tool(effect="read")
        @functools.cache
        def orders():
            RAN.append(user)
            return [user]

        return orders()

    for mode in ("record", "replay"):
        with replay.use(path, mode=mode):
            assert [agent("a"), agent("b")] == [["a"], ["b"]]
    assert RAN == ["a", "b"]


def test_a_tool_stays_intercepted_until_the_last_run_ends(tmp_path, path):
    for name in ("long", "short"):
        with replay.use(tmp_path / f"{name}.cassette", mode="record", tools=[search]):
            search(name, 1)
    RAN.clear()
    code = search.__code__

    async def run(name, turns):
        with replay.use(tmp_path / f"{name}.cassette", tools=[search]):
            for _ in range(turns):
                await asyncio.sleep(0)
            return search(name, 1)

    async def both():
        return await asyncio.gather(run("long", 5), run("short", 1))

    assert asyncio.run(both()) == [["long"], ["short"]]
    assert RAN == []
    assert search.__code__ is code


def test_a_run_that_does_not_list_a_function_runs_it_untouched(tmp_path, path):
    with replay.use(path, mode="record", tools=[search]) as outer:
        with replay.use(tmp_path / "inner.cassette", mode="record") as inner:
            assert search("a") == ["a"] * 5
        thread = threading.Thread(target=search, args=["b"])
        thread.start()
        thread.join()
    assert inner.get_all_tool_calls() == []
    assert [call.parameters for call in outer.get_all_tool_calls()] == [{"query": "b"}]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: replay.tool(search, efect="read"), "no option 'efect'. Did you mean 'effect'"),
        (lambda: replay.tool(search, effect="reads"), "no effect 'reads'. Did you mean 'read'"),
        (lambda: replay.approval(search, effect="read"), "replay.approval has no option 'effect'"),
        (lambda: replay.tool(search, name="model"), "can't be named 'model'"),
        (lambda: replay.tool(search, name="a#1"), "has no '#'"),
        (lambda: replay.tool(search, timeout_s=0), "seconds above 0"),
        (lambda: replay.tool(search, raises=[KeyError()]), "Give exception classes"),
        (lambda: replay.tool(fetch, ignore_args="skew"), "fetch has no such parameter. Did you mean 'sku'"),
        (lambda: [search, replay.tool(fetch, name="search")], "Two different tools are listed as 'search'"),
        (lambda: [search, replay.tool(search, name="find")], "listed as both 'search' and 'find'"),
        (lambda: len, "not written in Python"),
        (lambda: functools.partial(len), "not written in Python"),
        (lambda: Shop, "Shop is a class"),
        (lambda: {"name": "search"}, "is not a tool"),
        (lambda: None, "None is not a tool"),
        (Mock, "has no name"),
        (lambda: "no_such_module:search", "can't be imported"),
        (lambda: f"{__name__}:serch", "Did you mean 'search'"),
        (lambda: f"{__name__}:build.fnd", "build defines no function 'fnd'. Did you mean 'find'"),
    ],
)
def test_misuse_is_explained(make, message):
    with pytest.raises(UsageError, match=message):
        resolve([make()])


def test_a_function_named_like_a_site_is_refused():
    def http(url): ...

    with pytest.raises(UsageError, match="can't be named 'http'"):
        resolve([http])


def test_a_bare_name_must_be_local(monkeypatch):
    monkeypatch.delitem(sys.modules, "mcp", raising=False)
    assert resolve([replay.tool("final_result", effect="local")])[0].info.by_name
    with pytest.raises(UsageError, match="no function to intercept"):
        resolve([replay.tool("refund", effect="write")])


def test_no_framework_is_imported(tmp_path):
    program = """
import sys, replay
from replay.inprocess import agents
def tool(): return 1
with replay.use("a.cassette", mode="record", tools=[replay.tool(tool)]):
    agents.text_of(agents.adapt(lambda turn: tool())("hi")), agents.listing(tool, ())
print(sorted({"agents", "anthropic", "langchain_core", "mcp", "pydantic_ai"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[]\n", "")


@pytest.mark.parametrize(("result", "warned"), [("3 left", 1), ("Error: the sku is missing.", 0)])
def test_recording_warns_of_a_listed_function_that_is_not_the_one_that_answers(tmp_path, result, warned):
    def stock(sku): ...

    with (
        model_server([calls(("stock", {"sku": "L1"})), says("Yes.")]) as server,
        anthropic.Anthropic(base_url=server.url, api_key="test") as client,
        warnings.catch_warnings(record=True, action="always") as caught,
        replay.use(tmp_path / "a.cassette", mode="record", tools=[stock]),
    ):
        messages = [{"role": "user", "content": "Any left?"}]
        (use,) = client.messages.create(model="m", max_tokens=9, messages=messages).content
        block = {"type": "tool_result", "tool_use_id": use.id, "content": result}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [block]}]
        client.messages.create(model="m", max_tokens=9, messages=messages)
    assert sum("result of stock" in str(warning.message) for warning in caught) == warned
