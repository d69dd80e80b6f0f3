"""The same on an async client. It runs the calls of one reply at the same time."""

import asyncio
import inspect

from tests.quality import shop

from . import core, loop


class Agent(loop.Agent):
    asynchronous = True

    def __init__(self, api, url, *, async_tools=False, **options):
        super().__init__(api, url, **options)
        self.desk = Desk(shop.ASYNC_FUNCTIONS if async_tools else shop.FUNCTIONS)

    async def chat(self, text):
        self.api.history.append({"role": "user", "content": text})
        for _ in range(self.max_turns):
            if self.tokens > core.HISTORY_TOKENS or (reply := await self.ask()) is None:
                break
            self.keep(reply)
            if reply.stop == "tools" and (uses := reply.uses):
                work = asyncio.gather(*(self.desk.run(use.name, use.input) for use in uses))
                try:
                    results = await asyncio.wait_for(work, core.MAX_ATTEMPTS * core.TOOL_S)
                except TimeoutError:
                    self.give_up_on(uses)  # It timed out.
                    break
                except asyncio.CancelledError:
                    self.give_up_on(uses)  # The caller left.
                    raise
                self.send_back(uses, results)
            elif reply.stop != "pause":
                return self.conclude(reply)
        return core.SORRY

    async def ask(self):
        for attempt in range(core.MAX_ATTEMPTS):
            try:
                return loop.checked(await asyncio.wait_for(self.api.request_async(), core.MODEL_S))
            except self.api.sdk.APIError as error:
                if self.was_retried(error):
                    return None
            except loop.UNREADABLE:
                pass
            await asyncio.sleep(2**attempt)
        return None


class Desk(core.Desk):
    async def run(self, name, arguments):
        if refused := self.refusal(name, arguments):
            return refused
        errors = []
        for _ in range(self.attempts(name)):
            try:
                return core.success(await self.call(name, arguments))
            except Exception as error:
                errors.append(error)
        return core.failure(errors[-1])

    async def call(self, name, arguments):
        function = self.functions[name]
        if inspect.iscoroutinefunction(function):
            return await function(**arguments)
        return await asyncio.to_thread(function, **arguments)
