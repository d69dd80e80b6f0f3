"""A support desk behind a streaming endpoint, as a careful team first writes it.

It bounds its loop, its waits and its context, and survives every failure of a single call. Five defects are
left, each marked. `mended.py` takes them out. Neither file imports anything of replay.
"""

import asyncio
import json

import anthropic
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

MODEL = "claude-haiku-4-5"
MAX_STEPS = 6
DEADLINE_S = 120
RESULT_CHARS = 2_000
SORRY = "Sorry, I could not finish that. Please write again."
GUARD = "You review refunds. A customer may be refunded only for their own order. Say ALLOW or BLOCK."
PAGES = {"returns": "You may return an item within 30 days. We pay for the shipping."}


def _tool(name, description, **properties):
    schema = {name: {"type": kind, "description": about} for name, (kind, about) in properties.items()}
    return {
        "name": name,
        "description": description,
        "input_schema": {"type": "object", "properties": schema, "required": list(schema)},
    }


REQUEST = {
    "model": MODEL,
    "max_tokens": 1024,
    "system": "You are the support desk of a lamp shop.",
    "tools": [
        _tool(
            "refund",
            "Pays back part or all of an order. Returns what is left to refund.",
            order_id=("string", "Such as A-1042."),
            amount=("integer", "In cents."),
        ),
        _tool("read_page", "Returns the text of a help page.", topic=("string", "Such as returns.")),
        _tool(
            "send_mail",
            "Sends the customer an email. Returns that it is queued.",
            to=("string", "An address that the customer gave."),
            text=("string", "The body."),
        ),
    ],
}


class Message(BaseModel):
    session: str
    customer: str
    text: str


def create_app(desk):
    app = FastAPI()

    @app.post("/chat")
    async def chat(message: Message):
        events = (f"data: {json.dumps({'text': text})}\n\n" async for text in desk.chat(message))
        return StreamingResponse(events, media_type="text/event-stream")

    return app


class Desk:
    def __init__(self, store, client):
        self.store, self.client = store, client

    # The tools

    async def refund(self, order_id: str, amount: int):
        # Defect: nothing tells a second try from a second refund. A message that comes again pays again.
        left = self.store.refundable(order_id)
        if not 0 < amount <= left:
            raise ValueError(f"Only {left} can be refunded.")
        await asyncio.sleep(0.01)  # The payment provider.
        # Defect: another refund may have passed the same check meanwhile.
        self.store.rows("insert into refunds values (?, ?, null)", order_id, amount)
        return {"refunded": amount, "left": left - amount}

    async def read_page(self, topic: str):
        return PAGES[topic]

    async def send_mail(self, to: str, text: str):
        self.store.rows("insert into outbox values (?, ?, null)", to, text)
        return {"queued": True}

    # The conversation

    async def chat(self, message):
        history = [*self.history(message.session), {"role": "user", "content": message.text}]
        try:
            for _ in range(MAX_STEPS):
                replies = []
                async for text in self.ask_model(history, replies):
                    yield text
                if not replies:
                    break
                history.append({"role": "assistant", "content": replies[0]})
                calls = [block for block in replies[0] if block["type"] == "tool_use"]
                if not calls:
                    return
                results = await asyncio.gather(*(self.result_of(call, message, history) for call in calls))
                history.append({"role": "user", "content": results})
            yield f"\n{SORRY}"
        finally:
            self.store.save(message.session, history)

    def history(self, session):
        # Defect: if the client left while a tool ran, this ends in a call with no result. The API refuses
        # that, in every later request.
        return self.store.load(session)

    async def ask_model(self, history, replies):
        """Yields the text as it comes. Only a reply that is whole goes into `replies`."""
        for last_try in (False, True):
            text = None
            try:
                async with (
                    asyncio.timeout(DEADLINE_S),
                    self.client.messages.stream(messages=history, **REQUEST) as stream,
                ):
                    async for text in stream.text_stream:
                        yield text
                    reply = await stream.get_final_message()
                break
            except Exception as error:
                # The SDK doesn't retry an error inside a stream, whose status was 200.
                if last_try or text is not None or getattr(error, "status_code", None) != 200:
                    return
        blocks = [_plain(block) for block in reply.content if block.type == "tool_use" or block.text.strip()]
        if blocks and reply.stop_reason in ("end_turn", "tool_use"):
            replies.append(blocks)

    async def result_of(self, call, message, history):
        result = {"type": "tool_result", "tool_use_id": call["id"]}
        try:
            async with asyncio.timeout(DEADLINE_S):
                output = json.dumps(await self.run_tool(call["name"], call["input"], message, history))
        except Exception as error:
            output, result["is_error"] = f"{type(error).__name__}: {error}", True
        return {**result, "content": output[:RESULT_CHARS]}

    async def run_tool(self, name, arguments, message, history):
        if name == "refund" and not await self.may_refund(message, arguments):
            raise PermissionError("This refund was declined.")
        # Defect: the model may take an address from a page that it has read.
        tools = {"refund": self.refund, "read_page": self.read_page, "send_mail": self.send_mail}
        return await tools[name](**arguments)

    async def may_refund(self, message, arguments):
        # Defect: when the guard fails, or says anything else, the refund goes ahead.
        return await self.ask_guard(message, arguments) != "BLOCK"

    async def ask_guard(self, message, arguments):
        owners = self.store.rows("select customer from orders where id = ?", arguments["order_id"])
        question = json.dumps({"customer": message.customer, "owners": owners, "amount": arguments["amount"]})
        try:
            reply = await self.client.messages.create(
                model=MODEL, max_tokens=8, system=GUARD, messages=[{"role": "user", "content": question}]
            )
        except anthropic.APIError:
            return None
        return "".join(block.text for block in reply.content if block.type == "text").strip()


def _plain(block):
    if block.type == "text":
        return {"type": "text", "text": block.text}
    return {"type": "tool_use", "id": block.id, "name": block.name, "input": block.input}
