"""Each shape of tool runs while recording, and never in replay."""

import asyncio
import functools
import inspect
import sqlite3
import threading
import time
import traceback
from collections.abc import Awaitable
from dataclasses import dataclass
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock, create_autospec

import pydantic
import pytest
import tenacity

import replay
from replay import faults
from replay.errors import UsageError

RAN = []


@pytest.fixture
def path(tmp_path):
    RAN.clear()
    return tmp_path / "tools.cassette"


@pytest.fixture
def twice(path):
    """Records, replays, and gives what the agent returned with the calls in the trace."""

    def run(tools, agent):
        with replay.use(path, mode="record", tools=tools):
            live = agent()
        assert RAN
        RAN.clear()
        with replay.use(path, tools=tools) as trace:
            replayed = agent()
        assert RAN == []
        assert replayed == live
        return replayed, [(call.name, call.parameters) for call in trace.get_all_tool_calls()]

    return run


def work(value):
    RAN.append(value)
    return value


def search(query, limit=5, *, exact=False):
    return work([query, limit, exact])


async def fetch(sku):
    await asyncio.sleep(0)
    return work({"sku": sku})


DISPATCH = {"search": search, "double": lambda n: work(2 * n)}


def test_a_function_held_in_a_dict_since_import(twice):
    assert twice([search], lambda: DISPATCH["search"]("lamp")) == (
        ["lamp", 5, False],
        [("search", {"query": "lamp"})],
    )


def test_a_default_that_is_passed_on_purpose_is_an_argument(twice):
    _, calls = twice([search], lambda: search("lamp", 5, exact=False))
    assert calls == [("search", {"query": "lamp", "limit": 5, "exact": False})]


def test_a_lambda_is_named_by_its_key(twice):
    assert twice([DISPATCH["double"]], lambda: DISPATCH["double"](4)) == (8, [("double", {"n": 4})])


def test_a_dispatch_dict_can_be_the_list(twice):
    assert twice(DISPATCH, lambda: DISPATCH["double"](4))[0] == 8


def test_a_dispatch_dicts_keys_are_the_names(twice):
    tools = {"find": search, "look_up": search, "half": lambda n: work(n / 2), "twice": lambda n: work(n * 2)}
    _, calls = twice(tools, lambda: [tools[name](4) for name in tools])
    assert [name for name, _ in calls] == ["find", "find", "half", "twice"]


def test_a_lazy_iterator_is_read_as_a_generator(twice):
    def rows():
        return map(work, range(2))

    assert twice([rows], lambda: list(rows()))[0] == [0, 1]


def test_a_coroutine_function(twice):
    assert twice([fetch], lambda: asyncio.run(fetch("L1"))) == ({"sku": "L1"}, [("fetch", {"sku": "L1"})])


def test_every_kind_of_parameter(twice):
    def tool(a, /, b, *rest, c, **more):
        return work([a, b, list(rest), c, more])

    result, calls = twice([tool], lambda: tool(1, 2, 3, c=4, z=5))
    assert result == [1, 2, [3], 4, {"z": 5}]
    assert calls == [("tool", {"a": 1, "b": 2, "c": 4, "rest": [3], "z": 5})]


def pages(count):
    for number in range(count):
        yield work({"page": number})
    return "end"


async def async_pages(count):
    for number in range(count):
        yield work(number)
    raise KeyError("no more")


def test_a_generator_keeps_its_items_and_its_return_value(twice):
    def agent():
        def read():
            yield (yield from pages(2))

        return list(read())

    assert twice([pages], agent)[0] == [{"page": 0}, {"page": 1}, "end"]


def test_an_async_generator_keeps_its_items_and_its_error(twice):
    async def agent():
        seen = []
        with pytest.raises(KeyError, match="no more"):
            async for item in async_pages(2):
                seen.append(item)
        return seen

    assert twice([async_pages], lambda: asyncio.run(agent()))[0] == [0, 1]


def test_calls_between_a_generators_items_are_the_agents_own(twice):
    _, calls = twice([pages, search], lambda: [search(str(page)) for page in pages(2)])
    assert sorted(name for name, _ in calls) == ["pages", "search", "search"]


def test_reading_past_a_generator_that_was_closed_early_diverges(twice, path):
    def first():
        items = pages(3)
        page = next(items)
        items.close()
        return page

    assert twice([pages], first)[0] == {"page": 0}
    with pytest.raises(replay.Divergence), replay.use(path, tools=[pages]):
        list(pages(3))


def test_values_are_sent_into_a_live_generator(twice):
    def echo():
        yield work((yield "ready"))

    def agent():
        items = echo()
        return [next(items), items.send("hello"), list(items)]

    assert twice([echo], agent)[0] == ["ready", "hello", []]


def test_a_plain_function_that_returns_an_awaitable(twice, path):
    def later(sku):
        return fetch(sku)

    async def agent():
        return await asyncio.gather(later("L1"))

    assert twice([later], lambda: asyncio.run(agent()))[0] == [{"sku": "L1"}]
    with replay.use(path, tools=[later], faults=[faults.returns("later", 7)]):
        assert asyncio.run(agent()) == [7]


def test_a_plain_function_annotated_as_awaitable_returns_what_that_gives(twice):
    def later(sku) -> Awaitable[dict]:
        return fetch(sku)

    assert twice([later], lambda: asyncio.run(later("L1")))[0] == {"sku": "L1"}


def test_a_plain_function_that_returns_a_generator(twice):
    def rows():
        return (work(n) for n in range(2))

    assert twice([rows], lambda: list(rows()))[0] == [0, 1]


def make_getter(table):
    def get(key):
        return work((table, key))

    return get


def test_two_closures_of_one_definition_are_two_tools(twice, path):
    users, orders, unlisted = map(make_getter, ("users", "orders", "other"))
    tools = [replay.tool(users, name="user"), replay.tool(orders, name="order")]
    result, calls = twice(tools, lambda: [orders(1), users(1)])
    assert result == [("orders", 1), ("users", 1)]
    assert [name for name, _ in calls] == ["order", "user"]
    with replay.use(path, tools=tools):
        assert [orders(1), users(1), unlisted(1)][2] == ("other", 1)
    assert RAN == [("other", 1)]


def build_tools(database):
    def find(query: str, limit: int = 3) -> list[str]:
        """Finds things."""
        return work([database, query, limit])

    async def count():
        return work(len(database))

    return find, count


def reference(name):
    return f"{__name__}:{name}"


def test_closures_built_for_each_request(twice):
    def agent():
        find, count = build_tools("db")
        assert (find.__name__, find.__doc__) == ("find", "Finds things.")
        assert str(inspect.signature(find)) == "(query: str, limit: int = 3) -> list[str]"
        assert inspect.iscoroutinefunction(count)
        return find("lamp"), asyncio.run(count())

    result, calls = twice([reference("build_tools.find"), reference("build_tools.<locals>.count")], agent)
    assert result == (["db", "lamp", 3], 2)
    assert calls == [("find", {"query": "lamp"}), ("count", {})]


def test_a_listed_closure_stands_for_those_that_the_agent_builds_again(twice):
    assert twice(build_tools("db"), lambda: build_tools("db")[0]("lamp"))[1] == [("find", {"query": "lamp"})]


def test_a_closure_built_before_the_run_is_caught_too(twice):
    for database in ("first", "second"):
        find, _ = build_tools(database)
        code = find.__code__
        assert twice([reference("build_tools.find")], functools.partial(find, "x"))[0] == [database, "x", 3]
        assert find.__code__ is code


def build_agent():
    def agent(query):
        def find(query):
            return work(query)

        return find(query)

    return agent


def test_a_closure_is_caught_when_the_one_that_builds_it_is_from_before_the_run(twice):
    agent = build_agent()
    code = agent.__code__
    assert twice([reference("build_agent.agent.find")], lambda: agent("x"))[1] == [("find", {"query": "x"})]
    assert agent.__code__ is code


def test_a_closure_that_outlives_its_run_runs_its_body_and_is_caught_again(twice, path):
    tools = [reference("build_tools.find")]
    with replay.use(path, mode="record", tools=tools):
        find, _ = build_tools("db")
        find("a")
    assert find("b") == ["db", "b", 3]
    assert twice(tools, lambda: find("c"))[0] == ["db", "c", 3]


class Base:
    def get(self, key):
        return work((self.table, key))


class Store(Base):
    def __init__(self, table):
        self.table = table
        self.lock = threading.Lock()

    def get(self, key):
        return super().get(key)

    def __call__(self, key):
        return work(("called", key))

    @classmethod
    def kind(cls, key):
        return work((cls.__name__, key))

    @staticmethod
    def version(key):
        return work(("v1", key))


def test_bound_class_and_static_methods_and_a_callable_object(twice):
    store = Store("users")
    tools = [store.get, Store.kind, reference("Store.version"), store]
    result, calls = twice(tools, lambda: [store.get(1), store.kind(2), store.version(3), store(4)])
    assert result == [("users", 1), ("Store", 2), ("v1", 3), ("called", 4)]
    assert calls == [
        ("get", {"key": 1}),
        ("kind", {"key": 2}),
        ("version", {"key": 3}),
        ("Store", {"key": 4}),
    ]


@pytest.mark.parametrize("listed", [Store("users").get, Store.get, reference("Store.get")])
def test_a_method_of_an_object_that_is_built_for_each_run(twice, listed):
    assert twice([listed], lambda: Store("users").get(1))[1] == [("get", {"key": 1})]


def test_two_objects_of_one_class_under_different_names(twice):
    users, orders = Store("users"), Store("orders")
    tools = [replay.tool(users.get, name="user"), replay.tool(orders.get, name="order")]
    _, calls = twice(tools, lambda: [orders.get(1), users.get(1)])
    assert [name for name, _ in calls] == ["order", "user"]


def test_objects_built_anew_stand_for_the_listed_ones_that_they_are_like(twice, path):
    tools = [replay.tool(Store("users").get, name="user"), replay.tool(Store("orders").get, name="order")]
    _, calls = twice(tools, lambda: [Store("orders").get(1), Store("users").get(1)])
    assert [name for name, _ in calls] == ["order", "user"]
    with pytest.raises(UsageError, match="could stand for user or order"), replay.use(path, tools=tools):
        Store("other").get(1)
    assert RAN == []


def test_a_method_named_by_its_object(twice):
    tools = [replay.tool(Store.get, name=lambda self: self.table)]
    assert twice(tools, lambda: Store("users").get(1))[1] == [("users", {"key": 1})]


def test_an_inherited_method_is_another_tool_in_another_class(path):
    class Users(Base):
        table = "users"

    class Orders(Base):
        table = "orders"

    with replay.use(path, mode="record", tools=[Users().get]) as trace:
        Users().get(1), Orders().get(2)
    assert [call.parameters for call in trace.get_all_tool_calls()] == [{"key": 1}]


def test_home_made_tool_objects(twice):
    @dataclass
    class Wrapping:
        name: str
        func: object

        def __call__(self, **arguments):
            return self.func(**arguments)

    class Running:
        def __init__(self, name):
            self.name = name

        def run(self, key):
            return work((self.name, key))

    find = Wrapping("find", search)
    _, calls = twice(
        [find, Running("a"), Running("b")], lambda: [find(query="x"), find.func("y"), Running("b").run(1)]
    )
    assert calls == [("find", {"query": "x"}), ("find", {"query": "y"}), ("b", {"key": 1})]


def test_a_method_with_several_bodies_is_refused(path):
    class Shop:
        @functools.singledispatchmethod
        def find(self, key): ...

    with pytest.raises(UsageError, match="several bodies"):
        replay.use(path, tools=[Shop().find])


def test_partials_of_one_function(twice):
    def query(table, key, *, token):
        return work((table, key))

    user = functools.partial(query, "users", token="secret")
    order = functools.partial(query, "orders", token="secret")
    tools = [replay.tool(user, name="user"), replay.tool(order, name="order")]
    assert twice(tools, lambda: [order(1), user(key=2)])[1] == [("order", {"key": 1}), ("user", {"key": 2})]


def test_a_cache_neither_hides_a_call_nor_keeps_an_injected_value(twice, path):
    @functools.lru_cache
    def price(sku):
        return work(19)

    price("L1")
    assert twice([price], lambda: price("L1"))[1] == [("price", {"sku": "L1"})]
    with replay.use(path, tools=[price], faults=[faults.returns("price", -1)]):
        assert price("L1") == -1
    assert price("L1") == 19


def test_a_retrying_decorator_retries_an_injected_error(twice, path):
    @tenacity.retry(wait=tenacity.wait_fixed(600), stop=tenacity.stop_after_attempt(2))
    def price(sku):
        return work(19)

    twice([price], lambda: price("L1"))
    with replay.use(path, tools=[price], faults=[faults.error("price")]) as trace:
        assert price("L1") == 19
    assert [call.origin for call in trace.get_all_tool_calls()] == ["injected", "recorded"]
    assert RAN == []


def test_a_decorator_that_keeps_the_function_in_an_object(twice):
    @pydantic.validate_call
    def price(count: int):
        return work(19)

    assert twice([price], lambda: price("2"))[1] == [("price", {"count": 2})]


def test_a_decorator_without_wraps(twice):
    def logged(function):
        def call(*args, **kwargs):
            return function(*args, **kwargs)

        return call

    @logged
    def price(sku):
        return work(19)

    assert twice([price], lambda: price("L1"))[1] == [("price", {"sku": "L1"})]


def test_a_function_that_only_borrows_a_signature(twice):
    @functools.wraps(search)
    def remote(*args, **kwargs):
        return work("from afar")

    assert twice([remote], lambda: remote("lamp")) == ("from afar", [("search", {"query": "lamp"})])


def test_a_nested_tool_is_part_of_the_outer_call(twice):
    def outer():
        return search("inner")

    assert twice([outer, search], outer)[1] == [("outer", {})]


def by_name_and_dict(name, arguments, request_id=None):
    return work([name, arguments])


def by_keywords(tool, **arguments):
    return work([tool, arguments])


def by_block(block):
    return work(block.name)


@pytest.mark.parametrize(
    ("function", "name", "args", "kwargs"),
    [
        (by_name_and_dict, lambda name, arguments: name, ("stock", {"sku": "L1"}, 7), {}),
        (by_name_and_dict, lambda n, a, r: n, ("stock", {"sku": "L1"}), {}),
        (by_name_and_dict, lambda name, **_: name, ("stock", '{"sku": "L1"}'), {}),
        (by_name_and_dict, lambda *args, **_: args[0], ("stock", {"sku": "L1"}), {}),
        (by_name_and_dict, lambda given: given["name"], ("stock", {"sku": "L1"}), {}),
        (by_keywords, lambda tool: tool, ("stock",), {"sku": "L1"}),
        (by_block, lambda b: b.name, (SimpleNamespace(name="stock", id="1", input={"sku": "L1"}),), {}),
    ],
)
def test_a_dispatcher_shows_the_models_tool_and_arguments(twice, function, name, args, kwargs):
    _, calls = twice([replay.tool(function, name=name)], lambda: function(*args, **kwargs))
    assert calls == [("stock", {"sku": "L1"})]


def test_a_dispatchers_tools_take_options_by_their_names(path):
    tools = [
        replay.tool(by_name_and_dict, name=lambda name: name, effect="read"),
        replay.tool("refund", effect="dangerous", ignore_args=["nonce"]),
        replay.tool("note", effect="local"),
    ]
    for nonce, mode in enumerate(("record", "replay")):
        RAN.clear()
        with replay.use(path, mode=mode, tools=tools) as trace:
            for name, arguments in [("stock", {}), ("refund", {"nonce": nonce}), ("note", {})]:
                by_name_and_dict(name, arguments)
    assert [call.effect for call in trace.get_all_tool_calls()] == ["read", "dangerous", "local"]
    assert RAN == [["note", {}]]


@dataclass
class Session:
    started_ns: int


def test_handles_contexts_and_ignored_arguments_are_not_compared(twice):
    def order(ctx, connection, sku, request_id, context):
        return work(sku)

    def agent():
        connection = sqlite3.connect(":memory:")
        try:
            return order(Session(time.perf_counter_ns()), connection, "L1", time.perf_counter_ns(), "a gift")
        finally:
            connection.close()

    with pytest.warns(
        replay.ReplayWarning, match=r"The argument (ctx|connection) of order can't be compared"
    ):
        _, calls = twice([replay.tool(order, ignore_args=["request_id"])], agent)
    assert calls == [("order", {"sku": "L1", "context": "a gift"})]


def test_a_local_tool_runs_in_replay_and_takes_faults(path):
    tools = [replay.tool(search, effect="local")]
    with replay.use(path, mode="record", tools=tools):
        search("a")
    with replay.use(path, tools=tools):
        search("a")
    assert len(RAN) == 2
    with replay.use(path, tools=tools, faults=[faults.timeout("search")]), pytest.raises(TimeoutError):
        search("a")
    assert len(RAN) == 2
    with replay.use(path, tools=tools, faults=[faults.lost_reply("search")]), pytest.raises(TimeoutError):
        search("a")
    assert len(RAN) == 3


@pytest.mark.parametrize(
    "make",
    [
        lambda: Mock(name="search", spec=search, return_value=3),
        lambda: Mock(name="search", side_effect=lambda query: 3),
        lambda: create_autospec(search, return_value=3),
    ],
)
@pytest.mark.parametrize("declare", [lambda mock: mock, replay.tool])
def test_a_mock_runs_in_replay_and_takes_faults(path, make, declare):
    mock, other = make(), Mock(return_value=4)
    for mode in ("record", "replay"):
        with replay.use(path, mode=mode, tools=[declare(mock)]) as trace:
            assert (mock("lamp"), other()) == (3, 4)
        assert [(c.name, c.parameters) for c in trace.get_all_tool_calls()] == [("search", {"query": "lamp"})]
    with replay.use(path, tools=[mock], faults=[faults.timeout("search")]), pytest.raises(TimeoutError):
        mock("lamp")
    assert mock.call_count == 2


async def test_an_async_mock(path):
    mock = AsyncMock(return_value={"temperature": 22})
    tools = [replay.tool(mock, name="weather")]
    for mode in ("record", "replay"):
        with replay.use(path, mode=mode, tools=tools) as trace:
            await mock(city="Seoul")
        assert trace.get_tool_result("weather").output == {"temperature": 22}
    assert mock.await_count == 2
    with replay.use(path, tools=tools, faults=[faults.returns("weather", None)]):
        assert await mock(city="Seoul") is None


def test_an_approval_is_replayed_and_can_be_denied(twice, path):
    def confirm(question):
        return work(True)

    tools = [replay.approval(confirm)]
    assert twice(tools, lambda: confirm("Refund?")) == (True, [])
    with replay.use(path, tools=tools, faults=[faults.deny("confirm")]):
        assert not confirm("Refund?")


def test_an_injected_error_points_at_no_line_of_the_tools_body(twice, path):
    twice([search], lambda: search("a"))
    with (
        replay.use(path, tools=[search], faults=[faults.error("search")]),
        pytest.raises(Exception) as caught,
    ):
        search("a")
    frames = traceback.extract_tb(caught.tb)
    assert [frame.name for frame in frames if frame.filename == __file__] == [frames[0].name]
    assert not any("work(" in (frame.line or "") for frame in frames)
