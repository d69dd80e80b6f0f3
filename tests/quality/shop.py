"""The shop that the hardened agents serve: its tools, and the script that they are recorded with."""

import replay
from tests.support.servers import calls, says


def search_products(query: str, limit: int = 5) -> list[dict]:
    return [{"sku": "L1", "name": "Mood lamp", "price": 19.5}, {"sku": "L2", "name": "Lamp", "price": 12}]


def check_stock(sku: str) -> dict:
    return {"sku": sku, "stock": 4}


def cached_stock(sku: str) -> dict:
    """The fallback for `check_stock`. No recording calls it, and the model is not offered it."""
    return {"sku": sku, "stock": 3}


def refund_payment(order: str, amount: float) -> dict:
    return {"order": order, "refunded": amount}


def create_ticket(title: str) -> dict:
    return {"ticket": "T7", "title": title}


def confirm(question: str) -> bool:
    return True


async def search_products_async(query: str, limit: int = 5) -> list[dict]:
    return search_products(query, limit)


async def check_stock_async(sku: str) -> dict:
    return check_stock(sku)


async def refund_payment_async(order: str, amount: float) -> dict:
    return refund_payment(order, amount)


async def create_ticket_async(title: str) -> dict:
    return create_ticket(title)


EFFECTS = {
    "search_products": "read",
    "check_stock": "read",
    "cached_stock": "read",
    "refund_payment": "dangerous",
    "create_ticket": "write",
}
FUNCTIONS = {name: globals()[name] for name in EFFECTS}
ASYNC_FUNCTIONS = {name: globals().get(f"{name}_async", function) for name, function in FUNCTIONS.items()}


def listed(functions=FUNCTIONS):
    tools = [replay.tool(function, name=name, effect=EFFECTS[name]) for name, function in functions.items()]
    return [*tools, replay.approval(confirm)]


def _object(required, **properties):
    return {"type": "object", "properties": properties, "required": required}


_TEXT = {"type": "string"}
SCHEMAS = {
    "search_products": _object(["query"], query=_TEXT, limit={"type": "integer", "minimum": 0}),
    "check_stock": _object(["sku"], sku=_TEXT),
    "refund_payment": _object(["order", "amount"], order=_TEXT, amount={"type": "number"}),
    "create_ticket": _object(["title"], title=_TEXT),
}
OFFERED = [{"name": name, "description": name, "input_schema": schema} for name, schema in SCHEMAS.items()]

QUESTION = "The mood lamp of order A7 came broken. Refund it, and have another sent."
ANSWER = "The lamp is 19.5, which I refunded. Ticket T7 will send another."
LOOK = calls(("search_products", {"query": "mood lamp"}), ("check_stock", {"sku": "L1"}), text="Let me look.")
ACT = calls(
    ("refund_payment", {"order": "A7", "amount": 19.5}), ("create_ticket", {"title": "Send a new lamp"})
)
SCRIPT = [LOOK, ACT, says(ANSWER)]

TURNS = ["Do you have the mood lamp?", "Mine came broken, in order A7. Refund it, and send another."]
TURNS_SCRIPT = [LOOK, says("Yes, it is 19.5."), ACT, says(ANSWER)]
