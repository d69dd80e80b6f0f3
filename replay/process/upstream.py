"""Sends a request to a real service, and reads its reply as it comes."""

from __future__ import annotations

import http.client
import urllib.error
import urllib.request
from collections.abc import Generator

from replay.calls.http import Headers, HttpReply, HttpRequest, WireFailure, without
from replay.http import codings, failures

HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "proxy-connection", "proxy-authorization", "te", "trailer", "upgrade"}
    | {"transfer-encoding", "expect", "host"}
)
_SILENCE_S = 3600.0
"""Longer than any client waits. It only frees the thread."""


def exchange(request: HttpRequest) -> Generator[HttpReply | bytes | WireFailure, None, None]:
    """The head, then decoded pieces of the body. A failure is the last item."""
    try:
        reply = _open(request)
    except urllib.error.URLError as error:
        cause = error.reason if isinstance(error.reason, Exception) else error
        yield failures.socket_failure(cause, connecting=True)
        return
    except (OSError, http.client.HTTPException) as error:
        yield failures.socket_failure(error, connecting=False)
        return
    with reply:
        given: Headers = tuple((name.lower(), value) for name, value in reply.getheaders())
        headers, decode = codings.decoding(without(given, HOP_BY_HOP))
        yield HttpReply(reply.status, headers)
        try:
            while data := reply.read1(2**16):
                yield decode(data) if decode else data
        except OSError as error:
            yield failures.socket_failure(error, connecting=False)
        except http.client.HTTPException:
            yield WireFailure("protocol")
        except Exception:  # Each codec has its own error class.
            yield failures.UNDECODABLE
        else:
            if reply.length:
                yield WireFailure("protocol")


def _open(request: HttpRequest) -> http.client.HTTPResponse:
    """With the environment's proxy, but with no redirect followed and no status taken for an error."""
    opener = urllib.request.OpenerDirector()
    opener.addheaders = []
    opener.add_handler(urllib.request.HTTPHandler())
    if request.url.startswith("https:"):
        opener.add_handler(urllib.request.HTTPSHandler())
        opener.add_handler(urllib.request.ProxyHandler())
    # The child may accept a coding that can't be taken off here.
    headers = dict(without(request.headers, HOP_BY_HOP | {"accept-encoding", "content-length"}))
    sent = urllib.request.Request(request.url, request.body or None, headers, method=request.method)
    reply: http.client.HTTPResponse = opener.open(sent, timeout=_SILENCE_S)
    return reply
