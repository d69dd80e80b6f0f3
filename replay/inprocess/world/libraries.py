"""What the world must know of libraries. It names none itself: each adapter tells it of its own."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Habits:
    """Packages go by their top-level names."""

    own_readings: tuple[str, ...] = ()
    """What these packages read from the clock and from entropy is for their own use, so it is not stored.
    Any other library is taken to read on behalf of its caller."""
    connections: tuple[str, ...] = ()
    """Their tasks keep a connection open from run to run, so a stopped run raises no error in them."""
    services: tuple[tuple[str, str], ...] = ()
    """Threads that belong to no run, by their package and the name of their class or function."""


own_readings: set[str] = set()
connections: set[str] = set()
services: set[tuple[str, str]] = set()


def declare(habits: Habits) -> None:
    own_readings.update(habits.own_readings)
    connections.update(habits.connections)
    services.update(habits.services)
