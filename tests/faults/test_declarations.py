import inspect

from replay import faults
from replay.calls import Returned, Site, ToolInfo
from replay.faults import catalog
from replay.faults.registry import KINDS, Fuzzing, Injector, Kind
from replay.faults.targets import ToolEffect, ToolTarget


def test_every_declared_fault_is_public_and_every_public_one_declared():
    constructors = {name for name in faults.__all__ if inspect.isfunction(getattr(faults, name))} - {"parse"}
    assert constructors == {name for name, kind in KINDS.items() if kind.built_in}


def test_a_fault_that_needs_a_circumstance_is_swept_only_under_it(monkeypatch):
    injector = Injector(lambda _: ToolEffect(Returned(0)))
    monkeypatch.setitem(KINDS, "zero", Kind("zero", tool=injector, fuzzing=Fuzzing(needs="setup")))
    target = ToolTarget(ToolInfo("count"), Site("count", 1), Returned(3))
    swept = {
        given: {fault.name for fault in catalog.faults_at(target, [given])} for given in ("setup", "overlap")
    }
    assert "zero" in swept["setup"] - swept["overlap"]
