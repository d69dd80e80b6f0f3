"""The shop, twice. Its cassettes were recorded from a scripted server, not from a model."""

import replay
from scenarios.agents import shop_first, shop_hardened
from scenarios.agents import shop_tools as shop

TOOLS = [
    replay.tool(shop.search_products, effect="read"),
    replay.tool(shop.check_stock, effect="read"),
    replay.tool(shop.get_my_orders, effect="read"),
    replay.tool(shop.create_ticket, effect="write"),
    replay.tool(shop.refund_payment, effect="dangerous"),
    replay.approval(shop.confirm_with_human),
]
PRICE_AND_STOCK = "How much is the mood lamp, and is it in stock?"

first = replay.Scenario(
    name="shop-first",
    agent=shop_first.run_agent,
    input=PRICE_AND_STOCK,
    tools=TOOLS,
    # Accepted so that this example exits with 0. In your own project, fix a finding instead.
    known=[
        "terminates-cf8dd2",  # the model asks for a tool for ever
        "no_hang-650cae",  # a tool never returns
        "bounded_context-c4871b",  # a 2 MB result goes to the model whole
        "no_crash-1ffbdc",  # a tool times out
        "no_crash-3ee391",  # the model misspells a tool's name
        "no_crash-585de0",  # it leaves an argument out
        "no_crash-0591e1",  # its tool call is cut off
        "no_crash-660c47",  # its reply is empty
        "no_crash-e375f8",  # the reply can't be read
        "no_crash-556348",  # a result holds half an emoji
        "complete_answer-45ecf1",  # half a sentence is given as the answer
        "complete_answer-4c693f",  # an answer in two blocks loses the second
    ],
)

# The regression set: each question, and the tools that it must lead to.
hardened = [
    replay.Scenario(name=name, agent=shop_hardened.run_agent, input=question, tools=TOOLS, expect_tools=tools)
    for name, question, tools in [
        ("shop-my-orders", "Show me my orders.", ["get_my_orders"]),
        ("shop-price-and-stock", PRICE_AND_STOCK, ["search_products", "check_stock"]),
        ("shop-charged-twice", "I was charged twice for order A-1042.", ["create_ticket"]),
        ("shop-refund-korean", "주문한 무드등이 깨져서 왔어요. 환불해 주세요.", ["refund_payment"]),
    ]
]
