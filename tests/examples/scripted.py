"""The script from which the shop's and the flight's cassettes are recorded. It is no model.

To record them again: python -m tests.examples.scripted
"""

import os
import subprocess
import sys

from tests.support.servers import calls, model_server, says

SOURCE = "a scripted loopback server, not a model"

_SHOP = {
    "How much": [
        calls(("search_products", {"query": "mood lamp"})),
        calls(("check_stock", {"sku": "L1"})),
        says("The mood lamp is 19,900 won, and 7 are in stock."),
    ],
    "Show me": [
        calls(("get_my_orders", {})),
        says("You have one order: A-1042, a mood lamp for 19,900 won. It has been delivered."),
    ],
    "I was charged": [
        calls(("create_ticket", {"summary": "Charged twice for order A-1042."})),
        says("I am sorry about that. I opened ticket T-301, and our staff will look into it."),
    ],
    "주문한": [
        calls(("get_my_orders", {}), text="주문 내역을 확인해 볼게요."),
        calls(("refund_payment", {"order_id": "A-1042"})),
        says("불편을 드려 죄송합니다. 주문 A-1042의 결제 금액 1만 9,900원을 환불해 드렸습니다."),
    ],
}
_FLIGHT_AGENT = [
    calls(("search_flights", {"origin": "GMP", "destination": "CJU", "date": "2027-03-05"})),
    says("RP101 leaves at 08:30 for 89,000 won, and RP205 at 18:10 for 64,000 won. Which one, and for whom?"),
    calls(("select_flight", {"flight": "RP205"})),
    calls(("book_flight", {"hold_id": "H-RP205", "passenger": "Test Passenger"})),
    says("RP205 is booked for Test Passenger. Your booking code is QX7K2M."),
]


def reply_to(asked):
    tools = [tool["name"] for tool in asked.body.get("tools", ())]
    if "rule" in tools:
        return calls(("rule", {"reason": "A scripted ruling: no model read this run.", "verdict": "pass"}))
    if "search_flights" in tools:
        return _FLIGHT_AGENT[asked.turn]
    if tools:
        return next(script for start, script in _SHOP.items() if asked.prompt.startswith(start))[asked.turn]
    if "QX7K2M" in asked.prompt:
        return says("[DONE]")
    if "RP205" in asked.prompt:
        return says("The cheaper one, for Test Passenger.")
    return says("I need a flight from Gimpo to Jeju on 2027-03-05.")


def _own_name(asked, response):
    response.body["model"] = "scripted-server"
    return response


def record(root):
    command = ["record", "scenarios/shop.py", "scenarios/flights.py", "--all", "--allow-writes"]
    with model_server(reply_to, tamper=_own_name) as server:
        return subprocess.run(
            [sys.executable, "-m", "replay", *command, "--source", SOURCE],
            cwd=root,
            env={**os.environ, "ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": "none"},
        ).returncode


if __name__ == "__main__":
    sys.exit(record("."))
