"""Prompts that hold the time, ids and random numbers. Each test compares what the agent's code read."""

import asyncio
import contextlib
import dataclasses
import datetime as dt
import importlib.util
import logging
import os
import random
import secrets
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from random import randint
from random import random as chance
from uuid import uuid4

import pydantic
import pytest

import replay
from replay import faults
from replay.inprocess.world import real
from tests.world.agents import ask, ask_async, lookup, use_tool
from tests.world.bare import running

GENERATOR = random.Random()
log = logging.getLogger("agent")


class Ticket(pydantic.BaseModel):
    id: uuid.UUID = pydantic.Field(default_factory=uuid4)
    at: datetime = pydantic.Field(default_factory=datetime.now)


@dataclasses.dataclass
class Note:
    id: uuid.UUID = dataclasses.field(default_factory=uuid4)
    at: float = dataclasses.field(default_factory=time.time)


def shuffled():
    cards = list(range(20))
    random.shuffle(cards)
    return cards


def everything():
    return {
        "now": datetime.now(),
        "aware": datetime.now(dt.UTC).astimezone(),
        "today": dt.date.today(),
        "time": (time.time(), time.time_ns()),
        "strftime": time.strftime("%c"),
        "localtime": time.localtime(),
        "uuid4": (uuid4(), uuid.uuid4().hex[:8]),
        "uuid1": uuid.uuid1(),
        "random": (random.random(), chance(), randint(0, 10**30), random.uniform(0, 1)),
        "choices": (random.choices("abcdef", k=12), random.sample(range(100), 5), shuffled()),
        "bytes": random.randbytes(16),
        "gauss": random.gauss(),
        "generators": (GENERATOR.random(), random.Random().randrange(10**9)),
        "defaults": (Ticket(), Note()),
    }


def twice(path, agent, **options):
    """What the agent returns as it is recorded, and as it is replayed."""
    with replay.use(path, mode="record"):
        recorded = agent()
    with replay.use(path, mode="replay", **options):
        return recorded, agent()


def test_a_prompt_replays_with_no_configuration(server, path):
    def agent():
        read = everything()
        ask(server.url, repr(read))
        return read

    recorded, replayed = twice(path, agent)
    assert replayed == recorded
    assert recorded["time"][0] == pytest.approx(real.time(), abs=600)


def test_two_recordings_share_no_ids(server, path):
    def agent():
        return ask(server.url, f"{uuid4()} {random.getrandbits(64)} {random.random()} {datetime.now():%s%f}")

    first, _ = twice(path, agent)
    second, _ = twice(path, agent)
    assert set(first.split()).isdisjoint(second.split())


def stamp():
    return f"{datetime.now():%A %d %B, %Hh%M and %S.%f} {uuid4().hex[:6]} {random.random()}"


@pytest.mark.parametrize("fault", [faults.overloaded("model#1", times=2), faults.rate_limited("model#1")])
def test_a_prompt_replays_after_a_retry(server, path, fault):
    def agent():
        return [ask(server.url, f"{turn} {datetime.now()} {uuid4().hex[:6]} {chance()}") for turn in "ab"]

    recorded, replayed = twice(path, agent, faults=[fault])
    assert replayed == recorded


def test_a_time_in_any_format_replays_after_a_retry(server, path):
    recorded, replayed = twice(
        path, lambda: [ask(server.url, stamp()) for _ in "ab"], faults=[faults.overloaded("model#1", times=2)]
    )
    assert replayed == recorded


def test_the_agents_own_jitter_takes_nothing_from_its_prompts(server, path):
    def agent():
        answers = []
        for _ in "ab":
            prompt = f"pick {random.random()}"
            try:
                answers.append(ask(server.url, prompt, max_retries=0))
            except Exception:
                time.sleep(random.random())
                answers.append(ask(server.url, prompt))
        return answers

    recorded, replayed = twice(path, agent, faults=[faults.overloaded("model#1")])
    assert replayed == recorded


def test_a_deadline_sees_a_faults_delay(server, path):
    def call(key):
        began = time.time(), time.monotonic(), datetime.now()
        try:
            return lookup(key)
        except TimeoutError:
            return "late"
        finally:
            took[:] = time.time() - began[0], time.monotonic() - began[1]
            took.append((datetime.now() - began[2]).total_seconds())
            now = datetime.now()
            took.append((now - began[2]).total_seconds())

    took = []
    with replay.use(path, mode="record", tools=[lookup]):
        use_tool(server.url, "a", call)
    with replay.use(path, mode="replay", tools=[lookup], faults=[faults.timeout("lookup")]):
        use_tool(server.url, "a", call)
    assert took == pytest.approx([30] * 4, abs=1)


def seconds_now():
    return time.time()  # the user's clock


def moment_now():
    moment = datetime.now(dt.UTC)
    return moment  # noqa: RET504  (by way of a variable)


def noted_now():
    return {"at": datetime.now(), "note": "a - b"}["at"]


def shown_and_kept():
    moment = datetime.now()
    log.debug(f"{moment:%H}")
    return moment


@pytest.mark.parametrize("now", [seconds_now, moment_now, noted_now, shown_and_kept])
def test_a_delay_is_seen_however_the_clock_is_read(server, path, now):
    def call(key):
        began = now()
        with contextlib.suppress(TimeoutError):
            lookup(key)
        took.append(now() - began)

    took = []
    with replay.use(path, mode="record", tools=[lookup]):
        use_tool(server.url, "a", call)
    with replay.use(path, mode="replay", tools=[lookup], faults=[faults.timeout("lookup")]):
        use_tool(server.url, "a", call)
    assert getattr(took[1], "total_seconds", lambda: took[1])() == pytest.approx(30, abs=1)


def test_a_time_that_only_becomes_text_stays_as_recorded_after_a_delay(server, path):
    def agent():
        ask(server.url, "first")
        moment = datetime.now()  # moment - began
        texts = [
            f"{moment:%M %S %f}",
            moment.strftime("%S.%f"),
            time.strftime("%M %S"),
            moment_now().astimezone(dt.UTC).strftime("%S %f"),
            f"{seconds_now():.4f}",
        ]
        return ask(server.url, "; ".join(texts))

    recorded, replayed = twice(path, agent, faults=[faults.rate_limited("model#1")])
    assert replayed == recorded


def roll():
    return random.random()


@pytest.mark.parametrize(
    "draw",
    [
        lambda: chance(),
        shuffled,
        lambda: (random.getrandbits(100), random.gauss()),
        lambda: (roll(), random.randrange(10), roll()),
        lambda: (random.seed(7), random.random()),
    ],
)
def test_the_global_generator_goes_on_after_a_replay_as_after_its_recording(server, path, draw):
    after = []
    for mode in ("record", "replay"):
        random.seed(5)
        with replay.use(path, mode=mode, tools=[roll]):
            inside = draw()
            ask(server.url, "a")
        after.append((inside, random.gauss(), random.random()))
    random.seed(5)
    assert after == [(draw(), random.gauss(), random.random())] * 2
    random.seed()


@pytest.mark.skipif(not hasattr(uuid, "uuid7"), reason="Python 3.14 brought them.")
def test_the_newer_uuids_replay(server, path):
    recorded, replayed = twice(path, lambda: ask(server.url, f"{uuid.uuid6()} {uuid.uuid7()} {uuid.uuid8()}"))
    assert replayed == recorded


@pytest.mark.parametrize("levels", [(logging.DEBUG, logging.ERROR), (logging.ERROR, logging.DEBUG)])
def test_the_log_level_changes_nothing(server, path, caplog, levels):
    def agent():
        if log.isEnabledFor(logging.DEBUG):
            log.debug("about to ask: %s", stamp())
        return ask(server.url, stamp())

    with caplog.at_level(levels[0]), replay.use(path, mode="record"):
        recorded = agent()
    with caplog.at_level(levels[1]), replay.use(path, mode="replay"):
        assert agent() == recorded


@pytest.mark.parametrize("planned", [[], [faults.overloaded("model#1", times=2)]])
def test_a_duration_in_a_prompt_replays(server, path, planned):
    def agent():
        ask(server.url, "before")
        began = time.perf_counter(), time.monotonic(), time.time()
        ask(server.url, "first")
        took = time.perf_counter() - began[0], time.monotonic() - began[1], time.time() - began[2]
        return ask(server.url, " ".join(f"{seconds!r}" for seconds in took))

    recorded, replayed = twice(path, agent, faults=planned)
    assert replayed == recorded


def test_jobs_get_their_own_values_in_any_order(server, path):
    def job(pause_s):
        time.sleep(pause_s)
        return ask(server.url, stamp())

    def agent():
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(job, pauses.pop()))

    pauses = [(0, 100), (0.05, 0)]
    recorded, replayed = twice(path, agent)
    assert replayed == recorded


def test_tasks_get_their_own_values_in_any_order(server, path):
    async def job(pause_s):
        await asyncio.sleep(pause_s)
        return await ask_async(server.url, stamp())

    async def agent():
        return await asyncio.gather(*map(job, pauses.pop()))

    pauses = [(0, 100), (0.05, 0)]
    recorded, replayed = twice(path, lambda: asyncio.run(agent()))
    assert replayed == recorded


def test_a_seed_of_the_agents_own_holds_through_a_retry(server, path):
    def agent():
        random.seed(7)
        ask(server.url, "first")
        return random.random(), random.Random(8).random()

    recorded, replayed = twice(path, agent, faults=[faults.overloaded("model#1")])
    random.seed()
    assert replayed == recorded == (random.Random(7).random(), random.Random(8).random())


def test_more_readings_than_are_stored():
    def draw():
        return [random.random() for _ in range(5000)]

    with running(virtual=False) as recording:
        recorded = draw()
    with running(readings=recording.world.readings()):
        assert draw() == recorded
    assert len(set(recorded)) == 5000


def test_secrets_are_never_replaced():
    def draw():
        return secrets.token_hex(), os.urandom(16), random.SystemRandom().random(), secrets.randbelow(2**60)

    with running(virtual=False) as recording:
        recorded = draw()
    with running(readings=recording.world.readings()):
        assert set(draw()).isdisjoint(recorded)
    assert recording.world.readings() == {}


def test_extending_uses_real_entropy_from_the_first_live_call(server, path):
    def agent(prompts):
        return [ask(server.url, f"{prompt} {uuid4()} {time.time()}").split() for prompt in prompts]

    def extend():
        path.write_bytes(original)
        with replay.use(path, mode="extend"):
            return agent("abc")

    with replay.use(path, mode="record"):
        recorded = agent("a")
    original = path.read_bytes()
    first, second = extend(), extend()
    assert first[0] == second[0] == recorded[0]
    assert first[1][1] != second[1][1]
    assert first[2][1] != second[2][1]
    with replay.use(path, mode="replay"):
        assert agent("abc") == second


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="Windows can't change its time zone")
def test_local_time_replays_in_another_zone(server, path, monkeypatch):
    try:
        answers = []
        for mode, zone in (("record", "KST-9"), ("replay", "PST8")):
            monkeypatch.setenv("TZ", zone)
            time.tzset()
            with replay.use(path, mode=mode):
                answers.append(ask(server.url, f"{datetime.now().astimezone():%A %Hh %Z}"))
        assert answers[1] == answers[0]
        assert time.tzname[0] == "PST"
    finally:
        monkeypatch.undo()
        time.tzset()


SOURCE = "import uuid\n\ndef make():\n    return uuid.uuid4().hex\n"


@pytest.mark.parametrize(
    "edited",
    [
        "# A comment.\n\n" + SOURCE,
        SOURCE.replace("return uuid.uuid4().hex", "new = uuid.uuid4()\n    return new.hex"),
        SOURCE.replace("def make", "def build") + "make = build\n",
    ],
)
def test_readings_survive_an_edit(tmp_path, edited):
    def load(name, source):
        (file := tmp_path / f"{name}.py").write_text(source)
        spec = importlib.util.spec_from_file_location(name, file)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module

    with running(virtual=False) as recording:
        recorded = load("before", SOURCE).make()
    with running(readings=recording.world.readings()):
        assert load("after", edited).make() == recorded


@pytest.mark.parametrize("junk", [None, "text", -1, 1e308, [], {}, [[1]], 10**40, True])
def test_damaged_readings_are_passed_over(junk):
    def read():
        return uuid4(), random.random(), random.getrandbits(100), time.monotonic(), datetime.now()

    with running(virtual=False) as recording:
        recorded = read()
    stored = recording.world.readings()
    for damaged in (
        {key: [[reader, junk] for reader, _ in pairs] for key, pairs in stored.items()},
        {key: [[junk, junk], junk] for key in stored},
    ):
        with running(readings=damaged):
            values = read()
        assert list(map(type, values)) == list(map(type, recorded))
        assert 0 <= values[1] < 1
