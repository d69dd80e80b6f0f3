"""Breaks a recorded run in many ways, and reports what fails. Only this package imports Hypothesis.

A *plan* is what one run is to meet: faults, the stand-in's reaction, and perhaps an input. A *trial* is one
run of a plan, read into plain data. `trials.Trials.attempt` makes the one of the other.
The rest only chooses plans:

- `sweep`: every fault that fits at every site, and what those runs show to be worth trying.
- `search`: combinations, which Hypothesis draws from `strategies`.
- `shrink`: simpler plans that still fail.

`campaign` runs these in order, and `findings` puts what failed in words.
The faults come from `faults.catalog`.
"""
