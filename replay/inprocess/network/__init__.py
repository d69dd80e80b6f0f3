"""What stands between a run and the network: a file for each HTTP client, then `raw`, then `sockets`.

A client's hook turns a request into an `HttpRequest`, asks the run, and serves or forwards it. Each file
ends with its `GROUPS` of hooks, and a client's private names stand only there.

The hooks are our own, not vcrpy's. Its stubs lift every patch, for all threads, while one of them builds a
connection, so concurrent calls reach the network in replay. They also read a whole body before they return
it, and keep neither chunks nor failures.
"""
