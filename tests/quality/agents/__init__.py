"""Hardened agents. `tests.quality.defects` breaks copies of this package, one line at a time."""
