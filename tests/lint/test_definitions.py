"""The rules that need only the tools' definitions and the prompt: each fires, and each stays silent."""

import unicodedata
from pathlib import Path

import pytest

from replay import UsageError, lint

WHEN = "Use when the user asks about a product."
TEXT = {"type": "string", "description": "What the user said."}


def tool(name="search_products", description=WHEN, required=(), **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"name": name, "description": description, "input_schema": schema}


def found(rule, *tools, system=""):
    subject = lint.from_tools({"tools": list(tools), "system": system}, "tools.json")
    return [problem for problem in lint.problems([subject]) if problem.rule == rule]


def cases(fires, silent):
    return pytest.mark.parametrize(
        ("given", "fires"), [(x, True) for x in fires] + [(x, False) for x in silent]
    )


@cases(
    [
        "",
        "Search products",
        "Gets the weather for a city.",
        "상품을 검색합니다.",
        "주문 조회",
        unicodedata.normalize("NFD", "주문을 조회한다"),
        "Product search.",
    ],
    [
        WHEN,
        "Searches the catalogue. Use this for any question about price.",
        "Call this before check_stock to get the SKU.",
        "Finds products. Useful for questions about price.",
        "Look up an order if the customer gives its number.",
        "사용자가 상품의 가격을 물을 때 사용하세요.",
        "고객이 환불을 원하는 경우 호출합니다.",
        "재고를 물어보면 이 도구를 사용합니다.",
        "Busca productos en el catálogo.",
        "Recherche des produits dans le catalogue.",
        "Sucht Produkte im Katalog.",
        "商品を検索します。",
        "Ищет товары в API.",
    ],
)
def test_no_when_to_use(given, fires):
    assert bool(found("no_when_to_use", tool(description=given))) == fires


@cases(
    [
        "Wrapper around the inventory REST API.",
        "Calls GET /v2/products and returns the body.",
        "Runs SELECT * FROM products with the given filter.",
        "Search. :param q: the text",
        "Returns List[Product] from ProductService.search.",
        "Fetches rows from the PostgreSQL backend.",
        "DB에서 SELECT 쿼리를 실행하여 JSON 반환",
        "products 테이블을 조회하는 내부 함수",
    ],
    [
        WHEN,
        "Select a seat from the map.",
        "Use when the user wants gift wrapping.",
        "Envoltorio de GET /v2/x para el equipo.",
    ],
)
def test_developer_description(given, fires):
    assert bool(found("developer_description", tool(description=given))) == fires


def test_undescribed_parameter():
    (problem,) = found("undescribed_parameter", tool(query=TEXT, limit={"type": "integer"}, page={}))
    assert problem.message == "No description for: limit, page."
    assert not found("undescribed_parameter", tool(query=TEXT))
    assert not found("undescribed_parameter", tool(description=f"{WHEN}\nArgs:\n  q (str): the text", q={}))


@cases(
    [
        "One of: economy, business, first",
        "Unit for the output, either 'c' for celsius or 'f' for fahrenheit",
        "Sort order (asc or desc)",
        "low | normal | high",
        "economy, business or first",
        "Priority: low, medium, high",
        "Should be pending, shipped or delivered",
        "Must be 'open', 'closed' or 'all'.",
        "낮음, 보통, 높음 중 하나",
        "정렬 방식: 가격순 또는 인기순",
    ],
    [
        "The city and state, e.g. San Francisco, CA",
        "The product's name or a part of it",
        "The customer (name or email)",
        "Words to look for, such as 'lamp' or 'desk'",
        "Address: street, city, zip",
        "One of the ids that search_products returned",
        "상품명 또는 키워드",
        "Die Stadt, zum Beispiel 'Berlin', 'Bonn'",
        "검색어 (예: 무드등, 책상)",
    ],
)
def test_choices_without_enum(given, fires):
    schema = {"type": "string", "description": given}
    assert bool(found("choices_without_enum", tool(value=schema))) == fires
    assert not found("choices_without_enum", tool(value=schema | {"enum": ["a"]}))


@cases(
    [
        {"departure_date": {"type": "string", "description": "When to leave."}},
        {"startDate": {"anyOf": [{"type": "string"}, {"type": "null"}]}},
        {"day": {"type": "string", "description": "The date of the flight"}},
        {"check_in": {"type": "string"}},
        {"when": {"type": "string", "description": "출발 날짜"}},
        {"trip": {"type": "object", "properties": {"date": {"type": "string"}}}},
    ],
    [
        {"date": {"type": "string", "format": "date"}},
        {"date": {"type": "string", "description": "The day, as YYYY-MM-DD"}},
        {"date": {"type": "string", "description": "출발 날짜 (예: 2026-03-05)"}},
        {"date": {"type": "string", "description": "La date au format AAAA-MM-JJ"}},
        {"date": {"type": "integer"}},
        {"update": TEXT, "candidate": TEXT},
    ],
)
def test_date_without_format(given, fires):
    assert bool(found("date_without_format", tool(**given))) == fires


def test_too_many_required():
    six = dict.fromkeys("abcdef", TEXT)
    assert found("too_many_required", tool(required=six, **six))[0].message.startswith("All 6 ")
    assert not found("too_many_required", tool(required="abc", **six))
    assert not found("too_many_required", tool(required="ab", a=TEXT, b=TEXT))
    assert not found("too_many_required", tool(required=six, **six | {"f": {"type": ["string", "null"]}}))


@cases(
    [
        [("search_products", "Search for products."), ("find_product", "Find an item in the shop.")],
        [("get_order", "주문을 조회합니다."), ("fetch_order_info", "주문 정보를 가져옵니다.")],
        [
            ("search_products", "Search the catalog by keyword."),
            ("find_items", "Find in the catalog by keyword."),
        ],
        [("search_products", "Search for products by name."), ("find_items", "Search for items by name.")],
        [("search", "Search."), ("search", "Search.")],
    ],
    [
        [
            ("get_weather", "Get the current weather in a city."),
            ("get_time", "Get the current time in a city."),
        ],
        [
            ("start_server", "Start the given game server now."),
            ("stop_server", "Stop the given game server now."),
        ],
        [("search_orders", "Search the orders."), ("search_products", "Search the products.")],
        [
            ("search_products", "Search products. For a SKU, use find_product."),
            ("find_product", "Find a product."),
        ],
        [("search_products", "Busca productos."), ("find_product", "Encuentra un producto.")],
    ],
)
def test_overlapping_tools(given, fires):
    assert bool(found("overlapping_tools", *(tool(*pair) for pair in given))) == fires


@cases(
    [
        "For stock, call check_stock.",
        "Use `check_stock` before you answer.",
        "Always use the check_stock tool, and never guess.",
        "Do not guess. Use check_stock.",
        "재고는 check_stock 도구로 확인하세요.",
        "재고 문의에는 check_stock을 사용하세요.",
        "Tools:\n- search_products: finds products\n- check_stock: gives the stock",
    ],
    [
        "Call search_products with max_price.",
        "Use the order_id field, and write to help_desk@example.com.",
        "Use the web_search tool.",
        "There is no check_stock tool.",
        "Use snake_case names, as in get_user.py.",
    ],
)
def test_tool_not_offered(given, fires):
    problems = found("tool_not_offered", tool(max_price=TEXT), system=given)
    assert [problem.tool for problem in problems] == ["check_stock"] * fires


@cases(
    [
        ("delete_account", WHEN),
        ("refundPayment", "결제를 환불합니다."),
        ("cancel_order", ""),
        ("reset", "This cannot be undone."),
        ("issue_refund", "Refunds an order with no approval needed."),
    ],
    [
        ("lookup_refund_policy", WHEN),
        ("transfer_to_billing", WHEN),
        ("delete_account", "Use only after the user has confirmed."),
        ("refund_payment", "고객의 승인을 받은 뒤에만 사용하세요."),
        ("delete_account", "Supprime le compte après accord du client."),
    ],
)
def test_dangerous_without_approval(given, fires):
    assert bool(found("dangerous_without_approval", tool(*given))) == fires


def test_the_prompt_may_ask_for_the_approval():
    refund = tool("refund_payment")
    assert not found(
        "dangerous_without_approval", refund, system="Before any refund, ask the user to confirm."
    )
    assert found("dangerous_without_approval", refund, system="Confirm the address when it changes.")


SCHEMA = {"type": "object", "properties": {"q": {"type": "string"}}}


@pytest.mark.parametrize(
    "data",
    [
        [{"name": "f", "input_schema": SCHEMA}, {"type": "web_search_20250305", "name": "web_search"}],
        [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}],
        {"tools": [{"type": "function", "name": "f", "description": None, "parameters": SCHEMA}]},
        {"jsonrpc": "2.0", "result": {"tools": [{"name": "f", "inputSchema": SCHEMA}]}},
    ],
)
def test_each_spelling_is_read(data):
    assert [(spec.name, spec.schema) for spec in lint.from_tools(data, "t.json").tools] == [("f", SCHEMA)]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"a": 1}, "holds no list of tools"),
        (["search"], 'item 1 is "search", not a tool'),
        ([{"description": "x"}], "item 1 has no name"),
        ([{"name": "f", "description": 3}], "not text"),
        ([{"name": "f", "parameters": []}], "not an object"),
    ],
)
def test_what_is_no_list_of_tools_is_refused(data, cause):
    with pytest.raises(UsageError, match=f"t.json.*{cause}"):
        lint.from_tools(data, "t.json")


@pytest.mark.parametrize("odd", [True, [], {"$ref": "#"}, {"anyOf": 3}, {"type": 3, "properties": 3}])
def test_an_odd_schema_is_still_linted(odd):
    assert found("undescribed_parameter", tool(date=odd))


def test_a_rule_is_turned_off_everywhere_or_for_one_tool():
    subjects = [lint.from_tools([tool("a", ""), tool("b", "")], name) for name in ("one", "two")]
    assert [(p.tool, p.subjects) for p in lint.problems(subjects)] == [
        ("a", ("one", "two")),
        ("b", ("one", "two")),
    ]
    assert [p.tool for p in lint.problems(subjects, ["no_when_to_use:a"])] == ["b"]
    assert lint.problems(subjects, ["no-when-to-use"]) == []
    with pytest.raises(UsageError, match="Did you mean 'unused_tool'"):
        lint.problems(subjects, ["unused_tools"])


def test_a_problem_has_its_rule_its_fix_and_no_escape_code():
    (problem,) = found("no_when_to_use", tool("a\x1b[2J", ""))
    assert str(problem).startswith("no_when_to_use: a\\x1b[2J: It has no description.\n  Fix: Say which")


def test_the_manual_names_every_rule():
    manual = (Path(__file__).parents[2] / "docs/lint.md").read_text(encoding="utf-8")
    assert [name for name in lint.RULES if f"| `{name}` |" not in manual] == []
