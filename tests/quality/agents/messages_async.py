"""A hardened agent on Anthropic's async client. It runs the calls of one reply at the same time."""

import asyncio
import inspect

import anthropic

from tests.quality import shop

from . import core, messages


class Agent(messages.Agent):
    connect = anthropic.AsyncAnthropic

    def __init__(self, url, *, stream=False, async_tools=False):
        super().__init__(url, stream=stream)
        self.desk = Desk(shop.ASYNC_FUNCTIONS if async_tools else shop.FUNCTIONS)

    async def chat(self, text):
        self.messages.append({"role": "user", "content": text})
        for _ in range(self.max_turns):
            if self.tokens > core.HISTORY_TOKENS or (reply := await self.ask()) is None:
                break
            uses = self.keep(reply)
            if reply.stop_reason == "tool_use" and uses:
                work = asyncio.gather(*(self.desk.run(use.name, use.input) for use in uses))
                try:
                    results = await asyncio.wait_for(work, core.MAX_ATTEMPTS * core.TOOL_S)
                except TimeoutError:
                    self.send_back(uses, [core.Result("Error: interrupted.", True)] * len(uses))
                    break
                self.send_back(uses, results)
            elif reply.stop_reason != "pause_turn":
                return self.conclude(reply, uses)
        return core.SORRY

    async def ask(self):
        for attempt in range(core.MAX_ATTEMPTS):
            try:
                return messages.checked(await asyncio.wait_for(self.request(), core.MODEL_S))
            except anthropic.APIStatusError as error:
                if error.status_code != 200:
                    return None
            except anthropic.APIConnectionError:
                return None
            except messages.UNREADABLE:
                pass
            await asyncio.sleep(2**attempt)
        return None

    async def request(self):
        if not self.stream:
            return await self.client.messages.create(messages=self.messages, **self.settings)
        async with self.client.messages.stream(messages=self.messages, **self.settings) as stream:
            return await stream.get_final_message()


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
