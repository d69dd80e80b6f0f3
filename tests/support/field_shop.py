"""The shop that each framework in `.ci/field.d` is given: two tools and a scripted model, with no harness."""

import json

from tests.support.servers import calls, says

QUESTION = "Order two of A1, if there are enough."
ANSWER = "Your order is placed: two mood lamps are on their way."
STEPS = [("check_stock", {"sku": "A1"}), ("place_order", {"sku": "A1", "quantity": 2})]
RAN = []


def check_stock(sku: str) -> str:
    """Say how many of an article are in stock.

    Args:
        sku: The article's number.
    """
    RAN.append("check_stock")
    return json.dumps({"name": "Mood lamp", "left": 3})


def place_order(sku: str, quantity: int) -> str:
    """Order an article, and charge the customer.

    Args:
        sku: The article's number.
        quantity: How many.
    """
    RAN.append("place_order")
    return json.dumps({"order": "B-17"})


def step_of(asked):
    """The call that is due, by the results that the request holds. None after the last."""
    sent = asked.request.body
    return None if b"B-17" in sent else STEPS[b"Mood lamp" in sent]


def script(asked):
    step = step_of(asked)
    return calls(step) if step else says(ANSWER)
