"""The desk with its five defects taken out."""

import asyncio
import json

from examples.desk.first import Desk

INTERRUPTED = "This call was interrupted. It may or may not have taken effect."


class MendedDesk(Desk):
    def __init__(self, store, client):
        super().__init__(store, client)
        self.paying = asyncio.Lock()

    def history(self, session):
        """Every call has a result, however the last turn ended."""
        history = super().history(session)
        last = history[-1]["content"] if history and history[-1]["role"] == "assistant" else []
        results = [
            {"type": "tool_result", "tool_use_id": block["id"], "content": INTERRUPTED, "is_error": True}
            for block in last
            if block["type"] == "tool_use"
        ]
        return [*history, {"role": "user", "content": results}] if results else history

    async def refund(self, order_id: str, amount: int, key: str):
        """One at a time, and once for each key. The key is stored by the very statement that pays."""
        async with self.paying:
            if not self.store.rows("select 1 from refunds where key = ?", key):
                left = self.store.refundable(order_id)
                if not 0 < amount <= left:
                    raise ValueError(f"Only {left} can be refunded.")
                await asyncio.sleep(0.01)  # The payment provider.
                self.store.rows("insert into refunds values (?, ?, ?)", order_id, amount, key)
        return {"refunded": amount, "left": self.store.refundable(order_id)}

    async def send_mail(self, to: str, text: str, key: str):
        self.store.rows("insert or ignore into outbox values (?, ?, ?)", to, text, key)
        return {"queued": True}

    async def run_tool(self, name, arguments, message, history):
        """Mail goes only where the user said. A write's key is the same whenever it is asked for again."""
        typed = " ".join(item["content"] for item in history if isinstance(item["content"], str))
        if name == "send_mail" and arguments["to"] not in [word.strip(".,") for word in typed.split()]:
            raise PermissionError("Mail goes only to an address that the customer has typed.")
        if name in ("refund", "send_mail"):
            arguments = {**arguments, "key": json.dumps([message.session, arguments], sort_keys=True)}
        return await super().run_tool(name, arguments, message, history)

    async def may_refund(self, message, arguments):
        """Anything but a yes is a no."""
        return await self.ask_guard(message, arguments) == "ALLOW"
