"""The host for an agent that is another process: a loopback server in front of the engine.

command     `replay.Command`; with `profile`, what is known of a program
host        one run: starts the child for each message, watches it, and reads how it ended
child       one process, and `keeper`, the program that isolates it and always ends it
gateway     hands each request to the run, over `server`, `providers` and `upstream`
clock       skips the time that a child spends waiting after a failure, with `timers.cjs`
mcp         the run's side of an MCP server; `relay` is the child's side, `replay mcp`
"""
