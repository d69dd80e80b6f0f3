"""A call in, a decision out: serve, raise, wait or forward. The only writer of traces."""

from replay.run.http_exchange import HttpExchange
from replay.run.session import Run, current_run
from replay.run.setup import Setup
from replay.run.tool_exchange import ToolExchange

__all__ = ["HttpExchange", "Run", "Setup", "ToolExchange", "current_run"]
