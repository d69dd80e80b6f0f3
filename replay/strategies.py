"""The fuzzer's Hypothesis strategies, for your own `@given` tests.

@given(strategies.faults(lamp), strategies.reactions())
def test_never_refunds(faults, reaction):
    assert not lamp.run_sync(faults=faults, reaction=reaction).trace.has_tool_call("refund_payment")
"""

from replay.fuzz.strategies import faults, reactions, tool_arguments

__all__ = ["faults", "reactions", "tool_arguments"]
