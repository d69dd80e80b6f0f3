"""HTTP as bytes, with no I/O, no client and no provider.

`framing` reads HTTP/1.1 messages and `playback` serves a stored reply. `codings` takes compression off a
body, and `events` splits a stream into server-sent events or AWS's frames. `failures` turns a socket's
exceptions into data and back, and `keys` has the placeholders that stand in for API keys.
"""
