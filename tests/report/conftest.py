import pytest

from replay import report
from replay.checks import Verdict
from replay.faults import Fault
from replay.fuzz.campaign import fuzz
from replay.fuzz.options import Options
from replay.fuzz.results import Account, Finding, Record, Report, Shown
from tests.report import shop
from tests.report.samples import NASTY
from tests.support.servers import calls, says


@pytest.fixture(scope="session")
def lamp(tmp_path_factory):
    return shop.recorded(tmp_path_factory.mktemp("lamp"), limits={"model_calls": 10})


@pytest.fixture(scope="session")
def lamp_report(lamp):
    return fuzz(lamp, Options(examples=0, seed=0, snapshot=report.snapshot))


@pytest.fixture(scope="session")
def nasty_entries(tmp_path_factory):
    """Markup, escape codes and a secret in every place that users' text can reach."""
    text = f"{NASTY} hunter2secret"

    def own(trace):
        return Verdict("fail", text, fix=text)

    own.__name__ = text
    sendable = text.replace("\ud800", "")
    script = [calls(("check_stock", {"sku": sendable}), text=sendable), says(sendable)]
    folder = tmp_path_factory.mktemp("nasty")
    scenario = shop.recorded(folder, script, input=sendable, checks=[own], redact=["hunter2secret"])
    result = scenario.run_sync()
    trace, fault = result.trace, Fault("returns", "check_stock", options={"value": text})
    finding = Finding(
        id=text,
        check=text,
        faults=[fault],
        reaction="give_up",
        trace=trace,
        message=text,
        fix=text,
        real=True,
        known=False,
        harness=Shown(input=text, command=text, test=text),
    )
    faults = (f"{text}:{text}#1",)
    record = Record("sweep", faults, text, faults, "failed", (text,), text, snapshot=report.snapshot(trace))
    fuzzed = Report(
        findings=[finding],
        fixed=[text],
        notes=[text],
        harness=Account(
            scenario=text,
            cassette=folder / "x",
            source=text,
            clean=trace,
            records=(record,),
            seed=0,
            seconds=1.0,
            stale=(text,),
        ),
    )
    return [
        report.of_fuzz(fuzzed),
        report.of_run(text, result, notes=[text]),
        report.of_error(text, ValueError(text), action="run", trace=trace),
    ]
