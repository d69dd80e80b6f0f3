"""The host for an agent that is another process: a loopback server in front of the engine.

- `command` is `replay.Command`, and `profile` what is known of its program.
- `host` is one run: it starts a `child` for each message, watches it, and reads how it ended. The child's
  `keeper` is a small program that isolates it, and always ends it.
- `gateway` hands each request that reaches the `server` to the `run`. `providers` says which URL a request
  stands for, and `upstream` sends it there.
- `clock` skips the time that a child spends waiting after a failure, through `timers.cjs`.
- `mcp` is the run's side of an MCP server. `relay` is the child's side, `replay mcp`. It finds its run
  through `runs`, and the real server through `remote` or `posted`.
"""
