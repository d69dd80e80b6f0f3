"""A clock as the user's code sees it in replay: the stored readings, kept in step with virtual time."""

from __future__ import annotations

from dataclasses import dataclass

_SLACK_NS = 50_000_000
"""By how much rounding in the recorded durations may put virtual time ahead of a stored reading."""
_LEAD_NS = 500_000_000
"""After a fault, a reading that is further ahead than this was meant for a later turn."""
_SHIFT_NS = 10**9 // 512
"""Adding a multiple of this to two floats of seconds leaves their difference exact."""
_TICK_NS = 1000
"""Each look at the clock finds it later, or code that divides by a duration would divide by zero."""


@dataclass(slots=True)
class Dial:
    drift_ns: int = 0
    """How far it is ahead of virtual time, in which computing takes none."""
    shift_ns: int = 0
    """How far faults have moved it from the recording. A duration that holds no fault stays as recorded."""
    last_ns: int = 0

    def read(self, stored_ns: int | None, virtual_ns: int, *, faulted: bool) -> int:
        due_ns = virtual_ns + self.drift_ns
        if stored_ns is None:
            return self.show(max(due_ns, self.last_ns + _TICK_NS), virtual_ns)
        ahead_ns = stored_ns + self.shift_ns - due_ns
        if ahead_ns < -_SLACK_NS or (faulted and ahead_ns > _LEAD_NS):
            self.shift_ns -= ahead_ns // _SHIFT_NS * _SHIFT_NS
        return self.show(stored_ns + self.shift_ns, virtual_ns)

    def show(self, at_ns: int, virtual_ns: int) -> int:
        self.drift_ns = max(self.drift_ns, at_ns - virtual_ns)
        self.last_ns = max(self.last_ns, at_ns)
        return at_ns
