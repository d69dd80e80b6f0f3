"""A hardened agent's loop, for any of the APIs."""

import time

import httpx

from . import core

# An older SDK lets the error of a broken stream through as httpx raised it.
UNREADABLE = (core.Unusable, ValueError, AssertionError, TimeoutError, httpx.TransportError)


class Agent:
    asynchronous = False

    def __init__(self, api, url, *, workers=4, max_turns=core.MAX_TURNS, **options):
        self.api = api(**options)
        self.api.connect(url, self.asynchronous, api_key="test", timeout=30, max_retries=2)
        self.desk = core.Desk(workers=workers)
        self.max_turns = max_turns
        self.tokens = 0

    def chat(self, text):
        self.api.history.append({"role": "user", "content": core.prompt(text)})
        for _ in range(self.max_turns):
            if self.tokens > core.HISTORY_TOKENS or (reply := self.ask()) is None:
                break
            self.keep(reply)
            if reply.stop == "tools" and reply.uses:
                try:
                    results = [self.desk.run(use.name, use.input) for use in reply.uses]
                except KeyboardInterrupt:
                    self.give_up_on(reply.uses)
                    raise
                self.send_back(reply.uses, results)
            elif reply.stop != "pause":
                return self.conclude(reply)
        return core.SORRY

    def ask(self):
        request = self.api.request
        for attempt in range(core.MAX_ATTEMPTS):
            try:
                return checked(core.within_deadline(request) if self.api.stream else request())
            except self.api.sdk.APIError as error:
                if self.was_retried(error):
                    return None
            except UNREADABLE:
                self.desk.bad_replies += 1
            time.sleep(2**attempt)
        return None

    def was_retried(self, error):
        """The SDK retries every status and failed connection, but never an error inside a stream."""
        return isinstance(error, self.api.sdk.APIConnectionError) or getattr(error, "status_code", 200) != 200

    def keep(self, reply):
        self.tokens = reply.tokens
        self.api.history += reply.items

    def send_back(self, uses, results):
        self.api.tell([(use.id, result) for use, result in zip(uses, results, strict=True)])

    def give_up_on(self, uses):
        self.send_back(uses, [core.Result("Error: interrupted.", True)] * len(uses))

    def conclude(self, reply):
        if reply.uses:
            self.send_back(reply.uses, [core.Result("Error: the call was cut off.", True)] * len(reply.uses))
        text = reply.text.strip()
        if reply.stop == "cut":
            return core.SORRY
        return text + self.desk.footnote() if text else core.SORRY


def checked(reply):
    if reply.stop is None:
        raise core.Unusable
    return reply
