"""Entries made by hand, so that snapshots change only when the report does."""

from replay import report
from replay.report import words
from replay.report.grid import cells

NASTY = (
    "</script><img src=x onerror=document.title='run'><!-- [bold red]x[/] ``` | @all $style ]]> &amp; "
    "\x1b[2J\x1b]0;t\x07\x9b\r\x00\u202e\u2066\u200f\ud800\uffff"
)
RAW = "\x1b\x07\x9b\r\x00\u202e\u2066\u200f\ud800\uffff"


def line(kind, text="", site="", origin=None, fault=None, tokens=None):
    return {
        "kind": kind,
        "text": text,
        "more": 0,
        "site": site,
        "origin": origin,
        "fault": fault,
        "attempt": 1,
        "tokens": tokens,
        "growth": None,
        "request_tokens": tokens and tokens[0],
        "seconds": None,
    }


def conversation(rounds, tool="재고_확인"):
    lines = [line("user", "무드등 얼마예요? " * 6)]
    for at in range(1, rounds + 1):
        lines += [
            line("model", site=f"model#{at}", origin="recorded", tokens=[100 * at, 12]),
            line("decision", f'{tool}(sku="L{at}")', f"model#{at}", "recorded"),
            line("result", f'{{"count": {at}}}', f"{tool}#{at}", "recorded"),
        ]
    return [*lines, line("answer", "39,000원입니다.", origin="recorded")]


def crashed(rounds, fault):
    struck = line("result", "raised TimeoutError", f"재고_확인#{rounds}", "injected", fault)
    return [*conversation(rounds)[:-2], struck, line("crash", "TimeoutError: no reply after 30 s")]


def entry(name, action="run", status="passed", **fields):
    return {**report.of_error(name, "", action=action, status=status), **fields}


def run(*faults, outcome="held", findings=(), stage="sweep", **fields):
    return {
        "stage": stage,
        "faults": list(faults),
        "fired": list(faults),
        "reaction": "give_up",
        "outcome": "failed" if findings else outcome,
        "findings": list(findings),
        "why": "",
        "real": False,
        "spans": None,
        **fields,
    }


def finding(id, fault, rounds=1, **fields):
    return {
        "id": id,
        "check": id.partition("-")[0],
        "severity": "defect",
        "known": False,
        "message": "The tool raised, and the agent crashed with TimeoutError: no reply came within 30 s",
        "where": "shop/agent.py:43 in answer",
        "places": [],
        "new_places": [],
        "faults": [fault],
        "input": None,
        "reaction": "give_up",
        "real": True,
        "fix": "Catch exceptions around the tool call, and send the model an error result.",
        "command": f"replay run scenarios/shop.py --scenario lamp --finding {id} --verbose --full",
        "test": "def test_lamp():\n    assert lamp.run_sync(faults=FAULTS).success\n",
        "trace": crashed(rounds, fault),
        **fields,
    }


def fuzzed(name, runs, findings=(), skipped=None, rounds=1, fixed=(), lines=(), **fields):
    new = any(not item["known"] for item in findings)
    fuzz = {
        "seed": 0,
        "interrupted": False,
        "fail_on": "hardening",
        "coverage": {
            "runs": len(runs),
            "unjudged_runs": sum(item["outcome"] == "unjudged" for item in runs),
            "untried_runs": 0,
            "faults_planned": sum(len(item["faults"]) for item in runs),
            "faults_fired": sum(len(item["fired"]) for item in runs),
            "verdicts": 9 * len(runs),
            "real_verdicts": 9,
        },
        "findings": list(findings),
        "fixed": list(fixed),
        "never_reached": [],
        "grid": cells(runs, skipped or {}, [item["id"] for item in findings]),
        "runs": runs,
        "lines": list(lines),
    }
    status, message = ("failed", words.new_in(fuzz)) if new else ("passed", "")
    fields = {"source": "a scripted server", "trace": conversation(rounds), "token_limit": 100_000, **fields}
    return entry(name, "fuzz", status, message=message, fuzz=fuzz, **fields)


def short_fuzz():
    findings = [
        finding("no_crash-1a2b3c", "timeout:재고_확인#1"),
        finding("terminates-4d5e6f", "loop:model#1", known=True, real=False, message="It went on and on."),
    ]
    runs = [
        run(stage="clean"),
        run("timeout:재고_확인#1", findings=["no_crash-1a2b3c"]),
        run("empty:재고_확인#1"),
        run("hang:재고_확인#1", outcome="unjudged"),
        run("deny:confirm_with_human#1"),
        run("timeout:confirm_with_human#1"),
        run("overloaded:model#1"),
        run("overloaded:model#2"),
        run("loop:model#1", findings=["terminates-4d5e6f"]),
    ]
    return fuzzed("lamp", runs, findings, fixed=["no_hang-777777"], notes=["1 run was not judged."])


def long_fuzz():
    """Fifty turns, of which the middle ones were only probed."""
    runs, skipped = [], {}
    for at in range(1, 51):
        for site, probe, other in (
            (f"재고_확인#{at}", "timeout", "huge"),
            (f"model#{at}", "unknown_tool", "reset"),
        ):
            runs.append(run(f"{probe}:{site}", findings=["no_crash-1a2b3c"] * (site == "재고_확인#30")))
            if at in (1, 2, 50):
                runs.append(run(f"{other}:{site}"))
            else:
                skipped[site] = [f"{other}:{site}"]
    return fuzzed("long", runs, [finding("no_crash-1a2b3c", "timeout:재고_확인#30", 30)], skipped, rounds=50)


def check(name, outcome="pass", message="", where=None, fix=""):
    severity = "defect" if outcome == "fail" else None
    return {
        "name": name,
        "outcome": outcome,
        "severity": severity,
        "message": message,
        "where": where,
        "fix": fix,
    }


def runs():
    usage = {"calls_replayed": 3, "tokens_saved": 1234, "calls_live": 0, "tokens_spent": 0}
    fault = "timeout:재고_확인#1"
    return [
        entry("lamp", checks=[check("no_crash"), check("terminates")], usage=usage, trace=conversation(1)),
        entry(
            "무드등",
            status="failed",
            message="no_crash failed",
            faults=[fault],
            usage=usage,
            trace=crashed(1, fault),
            checks=[
                check("no_crash", "fail", "The agent crashed.", "shop/agent.py:43 in answer", "Catch it."),
                check("terminates"),
                check("grounded", "inconclusive", "There is no answer."),
            ],
            criteria=[{"criterion": "It gives the price", "outcome": "fail", "reason": "It gave none."}],
        ),
        report.of_error(
            "orders", "cassettes/orders.cassette is missing.\nRecord it: replay record x.py", action="run"
        ),
        report.of_skip("refund", "up to date", action="record"),
    ]


def cassette():
    def branch(*faults):
        return {"faults": list(faults), "trace": [*crashed(1, faults[-1])[-2:-1], line("answer", "Sorry.")]}

    return entry(
        "lamp",
        "show",
        cassette="cassettes/lamp.cassette",
        source="a scripted server",
        recorded_at="2026-01-02T03:04:05Z",
        usage={"calls_replayed": 3, "tokens_saved": 1234, "calls_live": 0, "tokens_spent": 0},
        trace=conversation(1),
        branches=[branch("timeout:재고_확인#1"), branch("timeout:재고_확인#1", "error:재고_확인#2")],
    )
