"""The shop that each framework in `.ci/field.d` is given: two tools and a scripted model, with no harness."""

import json
import sys

from tests.support.servers import calls, fails, says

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


# For showing a defect with no harness


def cut_off(asked):
    """A script in which the model runs out of tokens while it orders 25."""
    if RAN or asked.turn:
        return says(ANSWER)
    return calls(("place_order", '{"sku": "A1", "quantity": 2'), stop="max_tokens")


def failing_once(status, script=script, when=lambda asked: True):
    spent = []

    def failing(asked):
        if spent or not when(asked):
            return script(asked)
        spent.append(asked)
        return fails(status)

    return failing


def show(*defects):
    """Each is a function of whether the agent is mended, and says whether the defect showed."""
    for defect in defects:
        seen = []
        for mended in (False, True):
            RAN.clear()
            seen.append(bool(defect(mended)))
        print(f"{defect.__doc__}\n  by default: {seen[0]}\n  mended: {seen[1]}")
        assert seen == [True, False]
    assert "replay" not in sys.modules
