"""HTTP/1.1 that a client with no hook of its own writes to a socket.

- `lines` follows one connection: it gathers a request from plain bytes, asks the run, and holds the reply.
- `addresses` knows the name behind an address, and which addresses a replay stands in for.
- `blocking` and `streams` are the hooks, on sockets and on asyncio's transports. Both stand above TLS.

A live run connects for real, with the client's own TLS. In a replay, the connection is *made up*: its
descriptor leads to a dead end, no name is looked up, and no handshake takes place. Whatever is not HTTP is
left to the guard in `sockets`.
"""
