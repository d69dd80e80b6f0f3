"""Hands each request that reaches the loopback server to the run, and carries out the decision on the wire.

Under its address, which holds the run's token, there are:

    /PROVIDER/...   a provider's API, as `providers` maps it
    /mcp/N          an MCP server that the child reaches by HTTP
    /relay          for `replay mcp`, which then speaks for a server
    /clock          for `timers.cjs`, which is then told when to skip
"""

from __future__ import annotations

import hmac
import json
import math
import queue
import re
import secrets
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from replay import wire
from replay.calls import HttpReply, HttpRequest, Returned, ToolInfo, WireFailure
from replay.calls.http import without
from replay.engine import Setup
from replay.errors import Halt, ReplayError
from replay.host import HttpExchange
from replay.http import framing, keys, playback
from replay.matching.ignore import Ignore
from replay.matching.recording import SIDE_CALL
from replay.process import upstream
from replay.process.mcp import Named, Servers
from replay.process.profile import Profile, filled
from replay.process.providers import Routes
from replay.process.run import ChildRun
from replay.process.server import Caller, Incoming, Server
from replay.wire.payloads import load_object

_POLL_S = 0.05
_LINGER_S = 5.0
"""How long a client may take to leave a reply that it also left early when that was recorded."""
_CONNECTION = ("connection", "keep-alive")
_MCP_URL = re.compile(r"\{mcp:(https?://[^{}\s]+)\}")


class Gateway:
    def __init__(
        self,
        setup: Setup,
        profile: Profile,
        env: Mapping[str, str],
        named: Named,
        *,
        port: int = 0,
        is_open: bool = False,
        on_halt: Callable[[], None] | None = None,
    ) -> None:
        """`env` is what the program would have without replay. `is_open`: the address has no token.

        With `on_halt`, a call that ends the run is answered with an error. Without, it gets no answer,
        since the program is about to be killed and must not act on an error that no fault made.
        """
        own, given = Ignore.of(profile.ignore), setup.ignore
        ignore = Ignore((*given.paths, *own.paths), (*given.patterns, *own.patterns))
        self.run = ChildRun(replace(setup, ignore=ignore))
        self.clock = self.run.clock
        self.strangers = 0
        """Requests that came without the token."""
        self._profile, self._env, self._on_halt = profile, env, on_halt
        self._recorded = [item.entry.request.url for item in setup.recording.http]
        self._routes = Routes(profile.all_providers, env, () if setup.policy.live else self._recorded)
        self.servers = Servers(self.run, named)
        self._token = "" if is_open else f"/{secrets.token_hex(12)}"
        self.server = Server(self._handle, port)
        self.address = f"http://127.0.0.1:{self.server.port}{self._token}"

    def close(self) -> None:
        self.clock.stop()
        try:
            self.run.close()
        finally:
            self.server.close()

    # What the program is told

    def variables(self, folder: str) -> dict[str, str]:
        """Those to set. The profile's files are written to `folder`."""
        setup, profile = self.run.setup, self._profile
        urls = self._routes.variables(self.address)
        values = {**urls, "files": folder}
        for name, text in profile.files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(filled(text, values), encoding="utf-8")
        own = {**profile.env, **(profile.faulted_env if setup.faults and not setup.policy.live else {})}
        found = {name: filled(text, values) for name, text in own.items() if name not in self._env}
        return {**found, **urls, **self._placeholders(), **self._past_proxies()}

    def _placeholders(self) -> dict[str, str]:
        policy = self.run.policy
        if policy.afresh:
            return {}
        wanted = keys.variables_for(self._recorded)
        held = [*self._profile.keys, *(key for each in self._profile.all_providers for key in each.keys)]
        if policy.live:
            groups = [keys.VARIABLES.get(name, (name,)) for name in wanted | {*self._profile.keys}]
            names = {group[0] for group in groups if not any(map(self._env.get, group))}
        else:
            names = {*wanted, *self._profile.keys, *filter(self._env.get, held)}
        return {name: keys.placeholder(name) for name in sorted(names)}

    def _past_proxies(self) -> dict[str, str]:
        if not any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in self._env):
            return {}
        spared = self._env.get("no_proxy") or self._env.get("NO_PROXY")
        hosts = spared if spared == "*" else ",".join(filter(None, [spared, "127.0.0.1"]))
        return {"no_proxy": hosts, "NO_PROXY": hosts}

    def in_front_of_mcp(self, text: str) -> str:
        """With the gateway's own URL in place of each `{mcp:URL}`."""
        return _MCP_URL.sub(lambda found: f"{self.address}/mcp/{self.servers.number(found[1])}", text)

    # Requests

    def _handle(self, caller: Caller, request: Incoming) -> None:
        token, target = request.target[: len(self._token)], request.target[len(self._token) :]
        if not hmac.compare_digest(token.encode(), self._token.encode()):
            self.strangers += 1
            _refuse(caller, 403, "Use the whole base URL that this run gave you, with its path.")
            return
        try:
            if target == "/clock":
                self.clock.steer(caller.switch())
            elif target == "/relay":
                self.servers.relay(caller.switch(), self._halted)
            elif target.startswith("/mcp/"):
                self.servers.post(target.removeprefix("/mcp/"), caller, request)
            elif urls := self._routes.urls_for(target):
                self._call(caller, request, *urls)
            else:
                _refuse(caller, 404, "No provider is under this path. Use the whole base URL of yours.")
        except OSError:
            raise  # The caller has gone.
        except (Halt, Exception) as error:
            if (reply := self._halted(error)) and caller.awaits_reply:
                _refuse(caller, 400, reply)
            while not (reply or caller.has_left(_POLL_S)):
                pass

    def _halted(self, error: BaseException) -> str:
        """What the caller is told, if anything. It must not be blamed for a failure of ours."""
        if not isinstance(error, Halt):
            bug = ReplayError(f"replay failed on a request with {error!r}. That is a bug; please report it.")
            bug.__cause__ = error
            self.run.give_up(error if isinstance(error, ReplayError) else bug)
        if self._on_halt is None:
            return ""
        self._on_halt()
        return str(error)

    def _call(self, caller: Caller, incoming: Incoming, url: str, real_url: str) -> None:
        if "upgrade" in dict(incoming.headers):
            _refuse(caller, 426, "replay records HTTP requests, and no WebSocket.")
            return
        headers = without(incoming.headers, upstream.HOP_BY_HOP)
        request = framing.reported(incoming.method, url, headers, incoming.body, None)
        dialect = wire.dialect_for(request.method, url, request.body)
        if dialect and (self._profile.side_calls or self.servers.unnamed):
            asked = dialect.read_request(load_object(request.body) or {}, lambda id: None)
            if name := self._profile.side_call(asked.system):
                self._side_call(caller, replace(request, url=real_url), name)
                return
            self.servers.offered(asked.tools)
        if dialect:
            self.clock.gave_up_on_tools()
        exchange = self.run.begin_http(request)
        assert exchange is not None
        if exchange.reply is None:
            self._forward(caller, replace(request, url=real_url), exchange)
        else:
            self._serve(caller, request.method, exchange, exchange.reply)

    def _serve(self, caller: Caller, method: str, exchange: HttpExchange, reply: HttpReply) -> None:
        """The waits of a recording are left out. Those of a fault are what it is."""
        injected = self.run.faulted
        with self.clock.holding(caller.has_left) as wait:
            if reply.status:
                if not wait(reply.wait_s * injected):
                    return
                caller.head(reply.status, without(playback.served_headers(reply, method), _CONNECTION))
            steps = playback.steps(reply, None) if reply.status else [playback.opening(reply, None, None)]
            for wait_s, step in steps if framing.has_body(method, reply.status or 200) else ():
                silent = isinstance(step, WireFailure) and step.kind in ("timeout", "connect_timeout")
                if not wait(math.inf if silent else wait_s if injected else 0):
                    self.clock.failed()
                    return
                if isinstance(step, bytes):
                    caller.data(step)
                elif step:
                    caller.hang_up(reset=step.kind != "protocol")
        if reply.closed_early and not reply.failure:
            if not caller.has_left(_LINGER_S):
                exchange.read_past_end()
        elif not reply.failure:
            if self.run.failed or not reply.ok:
                self.clock.failed()
            caller.end()
        else:
            self.clock.failed()

    def _forward(self, caller: Caller, request: HttpRequest, exchange: HttpExchange) -> None:
        arrivals: queue.SimpleQueue[HttpReply | bytes | WireFailure | None] = queue.SimpleQueue()
        done, sent = threading.Event(), self._with_real_keys(request)

        def receive() -> None:
            try:
                with closing(upstream.exchange(sent)) as items:
                    for item in items:
                        arrivals.put(item)
                        if done.is_set():
                            break
            except Exception as error:  # Such as a header that can't be sent.
                arrivals.put(WireFailure("other", message=str(error)))
            arrivals.put(None)

        threading.Thread(target=receive, daemon=True).start()
        try:
            while True:
                since_s = time.monotonic()
                item, waited_s = _next(arrivals, caller), time.monotonic() - since_s
                self.clock.touch()
                if isinstance(item, HttpReply):
                    exchange.head(item.status, item.headers, waited_s)
                    # Sent with no length, so that the caller sees no end before the run knows of it.
                    has_body = framing.has_body(request.method, item.status)
                    caller.head(item.status, without(item.headers, ("content-length",) * has_body))
                elif isinstance(item, bytes):
                    exchange.chunk(item, waited_s)
                    caller.data(item)
                else:
                    break
            exchange.finish(item and replace(item, wait_s=waited_s))
            caller.end() if item is None else caller.hang_up(reset=item.kind != "protocol")
        except OSError:
            unanswered = caller.awaits_reply
            exchange.finish(WireFailure("cancelled") if unanswered else None, closed_early=not unanswered)
            raise
        finally:
            done.set()

    def _with_real_keys(self, request: HttpRequest) -> HttpRequest:
        headers = tuple((name, keys.swap_placeholders(value)) for name, value in request.headers)
        return replace(request, url=keys.swap_placeholders(request.url), headers=headers)

    def _side_call(self, caller: Caller, request: HttpRequest, name: str) -> None:
        """It is matched by its name alone, takes no fault, and stays out of the trace."""
        setup, info = self.run.setup, ToolInfo(SIDE_CALL + name)
        if info.name not in setup.recording.tools and not setup.policy.live:
            _refuse(caller, 404, f"The side call {name} is not in the recording.")
            return
        exchange = self.run.begin_tool(info, info.name, {})
        if (outcome := exchange.outcome) is None:
            exchange.finish(outcome := Returned(_whole(self._with_real_keys(request))))
        if not isinstance(outcome, Returned):
            _refuse(caller, 404, f"The side call {name} had not ended when it was recorded.")
            return
        caller.reply(outcome.value["status"], outcome.value["body"].encode(), outcome.value["type"])


def _next(
    arrivals: queue.SimpleQueue[HttpReply | bytes | WireFailure | None], caller: Caller
) -> HttpReply | bytes | WireFailure | None:
    while True:
        with suppress(queue.Empty):
            return arrivals.get(timeout=_POLL_S)
        if caller.has_left():
            raise BrokenPipeError


def _whole(request: HttpRequest) -> dict[str, Any]:
    head, *rest = upstream.exchange(request)
    pieces = [piece for piece in rest if isinstance(piece, bytes)]
    if not isinstance(head, HttpReply) or len(pieces) < len(rest):
        return {"status": 502, "type": "text/plain", "body": "The connection to the provider broke."}
    kind = dict(head.headers).get("content-type", "application/json")
    return {"status": head.status, "type": kind, "body": b"".join(pieces).decode(errors="replace")}


def _refuse(caller: Caller, status: int, message: str) -> None:
    """In a form that each provider's SDK shows, and none retries."""
    error = {"type": "invalid_request_error", "code": status, "message": f"replay: {message}"}
    body = json.dumps({"type": "error", "error": error}).encode()
    caller.reply(status, body, "application/json", ("x-should-retry", "false"))
