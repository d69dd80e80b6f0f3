"""Finds what makes tools hard for a model to use. No model is asked, and no tool is run."""

from replay.lint.rules import RULES, Problem, Rule, problems
from replay.lint.subjects import Subject, from_tools, from_traces

__all__ = ["RULES", "Problem", "Rule", "Subject", "from_tools", "from_traces", "problems"]
