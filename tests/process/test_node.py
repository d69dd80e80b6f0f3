"""Agents on Node: two real SDKs from npm, and the timers that a faulted replay skips."""

import json
import shlex
import shutil
import socket
import threading

import pytest

import replay
from replay.process.clock import SkippingClock
from tests.support.commands import AGENTS, ANSWER, scenario
from tests.support.servers import says

needs_node = pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")
needs_packages = pytest.mark.skipif(
    not (shutil.which("node") and (AGENTS / "node_modules" / "ai").exists()),
    reason="the node packages are not installed: npm install --prefix tests/process/agents",
)


def agent(file):
    return scenario(replay.Command(["node", AGENTS / file, "{input}"], own_tools_run=True))


@needs_packages
def test_anthropics_sdk_replays_and_gives_up_on_a_silent_server_within_seconds(record):
    stock = agent("anthropic.mjs")
    record(stock)
    assert stock.run_sync().answer == ANSWER
    result = stock.run_sync(faults=["timeout:model#2,times=all"])
    assert "APIConnectionTimeoutError" in str(result.trace.turns[0].error)
    assert [call.attempt for call in result.trace.model_calls] == [1, 1, 2, 3]
    assert result.trace.model_calls[-1].started_s > 600
    assert result.success


@needs_packages
def test_vercels_sdk_replays_and_prints_half_an_answer_with_status_0(record):
    stock = agent("vercel.mjs")
    assert [request.path for request in record(stock).requests] == ["/v1/messages"] * 2
    assert stock.run_sync().answer == ANSWER
    result = stock.run_sync(faults=["stream_ends_early:model#2"])
    assert ANSWER.startswith(result.answer)
    assert result.verdicts["complete_answer"] == "fail"


# On node:http, which starts in a fraction of the time that fetch takes.
ASK = """
const ask = (options = {}) => new Promise((resolve, reject) => {
  const url = process.env.ANTHROPIC_BASE_URL + "/v1/messages";
  const request = require("http").request(url, { method: "POST", agent: false, ...options });
  request.on("timeout", () => reject(new Error("The socket timed out."))).on("error", reject);
  request.on("response", (reply) => reply.resume().on("end", () => resolve(reply.statusCode)));
  request.end(JSON.stringify({ model: "m", max_tokens: 9, messages: [{ role: "user", content: "Hi" }] }));
});
const fail = (error) => { console.error(error.message); process.exit(1); };
const late = () => fail(Error("Late"));
"""


def faulted(record, source, fault):
    hello = scenario(replay.Command(["node", "-e", f"{ASK}(async () => {{ {source} }})().catch(fail)"]))
    record(hello, [says("Hello.")])
    return hello.run_sync(faults=[fault])


@needs_node
@pytest.mark.parametrize(
    "deadline",
    [
        "await ask({ timeout: 90_000 })",
        "await ask({ signal: AbortSignal.timeout(90_000) })",
        "require('timers/promises').setTimeout(90_000).then(late); await ask()",
        "const end = Date.now() + 90_000; setInterval(() => new Date() > end && late(), 100); await ask()",
    ],
)
def test_each_kind_of_deadline_comes_in_skipped_time(record, deadline):
    result = faulted(record, f"{deadline}; console.log('Hello.'); process.exit()", "timeout:model#1")
    assert result.trace.stop is None
    assert result.trace.turns[0].allowed


@needs_node
def test_a_wait_with_no_deadline_is_a_hang(record):
    result = faulted(record, "await ask(); console.log('Hello.')", "timeout:model#1")
    assert result.verdicts["no_hang"] == "fail"


@needs_node
def test_a_deadline_that_cannot_be_skipped_to_is_waited_for(record):
    source = "require('timers/promises').scheduler.wait(1000).then(late); await ask(); process.exit()"
    assert faulted(record, source, "timeout:model#1").verdicts["no_hang"] == "pass"


@needs_node
def test_back_off_is_skipped_but_not_the_time_of_a_tool_at_work(record):
    source = """
    const context = new (require("async_hooks").AsyncLocalStorage)();
    const deadline = setTimeout(late, 200_000);
    while (await ask() != 200) {
      await new Promise((resolve) => require("child_process").exec("sleep 0.5", resolve));
      await new Promise((go) => context.run(1, () => setTimeout(() => context.getStore() && go(), 60_000)));
    }
    clearTimeout(+deadline); console.log("Hello.")"""
    result = faulted(record, source, "overloaded:model#1")
    first, second = result.trace.model_calls
    assert 60 < second.started_s - first.started_s < 100
    assert result.success


def test_a_call_does_not_overtake_the_skip_that_set_it_going():
    clock = SkippingClock()
    clock.failed()
    ours, child = socket.socketpair()
    with ours, child:
        steering = threading.Thread(target=clock.steer, args=(ours,))
        steering.start()
        child.recv(100)
        hours = []
        for _ in range(50):
            child.sendall(b"3600000\n")
            hours.append(clock.elapsed_s() // 3600)
        child.shutdown(socket.SHUT_RDWR)
        steering.join()
    assert hours == list(range(1, 51))


@needs_node
def test_a_fuzz_gives_each_finding_a_command_that_shows_it_again(project):
    project.script["user"] = lambda asked: says("Hello.")
    source = ASK + "ask().then((status) => status == 200 ? console.log(process.argv[1]) : late(), fail)"
    words = ["--name", "hello", "--", "node", "-e", source, "a//b {input}"]
    assert "answer: a//b {input}" in project.record(*words)
    project.replay("fuzz", "--examples", "0", "--json", "-", *words, status=1)
    findings = {each["check"]: each for each in json.loads(project.stdout)["entries"][0]["fuzz"]["findings"]}
    assert set(findings) == {"no_hang", "recovers"}
    assert "recovers" in project.replay(*shlex.split(findings["recovers"]["command"])[1:], status=1)
