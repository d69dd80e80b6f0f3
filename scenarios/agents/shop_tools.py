"""A small shop's back end, and how it is described to the model. Both shop agents use it."""

from typing import Any

MODEL = "claude-sonnet-5-6"
SYSTEM = (
    "You help the customers of a lamp shop. Answer in the customer's language. "
    "Take every price, stock level and order from the tools, and never guess one."
)

_PRODUCTS = [
    {"sku": "L1", "name": "mood lamp", "price_won": 19900},
    {"sku": "L2", "name": "desk lamp", "price_won": 34500},
]
_STOCK = {"L1": 7, "L2": 0}
_ORDERS = [{"order_id": "A-1042", "item": "mood lamp", "paid_won": 19900, "status": "delivered"}]


def search_products(query: str) -> list[dict[str, Any]]:
    return [product for product in _PRODUCTS if query.lower() in str(product["name"])]


def check_stock(sku: str) -> dict[str, Any]:
    return {"sku": sku, "in_stock": _STOCK[sku]}


def get_my_orders() -> list[dict[str, Any]]:
    return _ORDERS


def create_ticket(summary: str) -> dict[str, Any]:
    return {"ticket_id": "T-301", "summary": summary}


def refund_payment(order_id: str) -> dict[str, Any]:
    order = next(order for order in _ORDERS if order["order_id"] == order_id)
    return {"order_id": order_id, "refunded_won": order["paid_won"]}


def confirm_with_human(action: str) -> bool:
    """A real shop would ask its staff here. This one agrees to every refund."""
    return action.startswith("refund_payment")


FUNCTIONS = {
    function.__name__: function
    for function in (search_products, check_stock, get_my_orders, create_ticket, refund_payment)
}


def _tool(name: str, description: str, **parameters: str) -> dict[str, Any]:
    properties = {key: {"type": "string", "description": text} for key, text in parameters.items()}
    schema = {"type": "object", "properties": properties, "required": list(parameters)}
    return {"name": name, "description": description, "input_schema": schema}


SCHEMAS = [
    _tool(
        "search_products",
        "Finds products with their prices. Use it when the customer asks about a product.",
        query="Part of the product's English name, such as 'mood lamp'.",
    ),
    _tool(
        "check_stock",
        "Tells how many are left. Use it after a search, when the customer asks whether one is available.",
        sku="The product's code from a search, such as 'L1'.",
    ),
    _tool("get_my_orders", "Lists this customer's orders. Use it when they ask about what they bought."),
    _tool(
        "create_ticket",
        "Hands a problem to the staff. Use it when something is wrong that you can't put right yourself.",
        summary="The problem, in one sentence.",
    ),
    _tool(
        "refund_payment",
        "Pays an order back in full. Use it only when the customer asks for a refund.",
        order_id="From the customer's orders, such as 'A-1042'.",
    ),
]
