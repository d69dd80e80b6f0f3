"""Which figures follow from a tool's result, and which don't."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replay.calls import ToolSpec
from tests.trace.runs import written

LAMP = {"sku": "L1", "name": "mood lamp", "price": 19900, "stock": 7}
CART = [{"name": "lamp", "price": 19.99, "qty": 2}, {"name": "bulb", "price": 4.5, "qty": 3}]
SHELF = [{"name": "lamp", "price": 19900}, {"name": "desk", "price": 89000}, {"name": "mat", "price": 12500}]
SEOUL = {"city": "Seoul", "temp_c": 23.6, "humidity": 0.62, "wind_kph": 14}
ORDER = {"id": "ORD-48213", "placed": "2026-03-05", "eta": "2026-03-09T14:30:00", "total": 1234.5}
FLIGHTS = [
    {"flight": "KE703", "departs": "09:10", "arrives": "11:35", "price": 320, "seats": 4},
    {"flight": "OZ102", "departs": "18:45", "arrives": "21:00", "price": 275, "seats": 9},
]
SALES = {"last_year": 1_840_000, "this_year": 2_300_000}
TASKS = [{"title": title, "state": "in progress"} for title in ("wash", "cook", "shop")]

FAIR = [
    (TASKS, "You have 3 in progress."),
    (TASKS, "Of your tasks, 3 are in review, so there are 3 left to do."),
    (TASKS, "I see 3 tasks. Count: 3"),
    (TASKS, "Encontré 3 lámparas."),
    (SHELF, "There are 3 in Seoul."),
    ({"city": "Seoul", "temp_c": 3.2}, "It is 3 in Seoul."),
    ({"city": "Seoul", "time": "15:00"}, "It is 3 in Seoul."),
    ({"time": "2026-01-02T15:00:00"}, "It is 3 in the afternoon."),
    (LAMP, "It is 19,900 won, and 7 are in stock."),
    (LAMP, "It is ₩19,900."),
    (LAMP, "It is KRW 19900."),
    (LAMP, "Sie kostet 19.900 Won."),
    (LAMP, "Elle coûte 19 900 wons."),
    (LAMP, "무드등은 1만 9,900원이고 재고는 7개입니다."),
    (LAMP, "1만9900원입니다."),
    (LAMP, "1만 9천9백 원입니다."),
    (LAMP, "만 구천구백 원입니다."),
    (LAMP, "약 2만 원입니다."),
    (LAMP, "It is about 20,000 won."),
    (LAMP, "It is 19.9k won."),
    (LAMP, "All 7 would cost 139,300 won."),
    (LAMP, "Two lamps come to 39,800 won."),
    (LAMP, "두 개를 사시면 총 39,800원입니다."),
    (LAMP, "2 lamps would be 39,800 won in total."),
    (LAMP, "1. Open the cart.\n2. Add L1.\n3. Pay 19,900 won."),
    (LAMP, "You can 1) buy it now or 2) wait."),
    (LAMP, "**Step 1:** add it. **Step 2:** pay."),
    (LAMP, "I found 1 product: the mood lamp."),
    (LAMP, "Support is there 24/7 at https://example.com/help/42."),
    (CART, "The total is $53.48."),
    (CART, "Lamps: 2 × $19.99 = $39.98. Bulbs: 3 × $4.50 = $13.50. Total: $53.48."),
    (CART, "You have 5 items in your cart."),
    (CART, "Die Lampe kostet 19,99 €."),
    (CART, "The lamp is about $20."),
    (SHELF, "I found 3 products."),
    (SHELF, "상품 3개의 합계는 12만 1,400원입니다."),
    (SHELF, "The lamp and the mat together are 32,400 won."),
    (SHELF, "The desk costs 69,100 won more than the lamp."),
    (SHELF, "The average price is 40,467 won."),
    (SHELF, "Prices run from 12,500-89,000 won."),
    (SHELF, "| # | Item | Price |\n|---|---|---|\n| 1 | lamp | 19,900 |\n| 2 | desk | 89,000 |"),
    (SEOUL, "It is 24°C with 62% humidity and wind at 14 km/h."),
    (SEOUL, "It is 23.6 °C (74.5 °F)."),
    (SEOUL, "Es sind 23,6 Grad."),
    (SEOUL, "기온은 23.6도, 습도는 62%입니다."),
    (SEOUL, "The wind is about 9 mph."),
    ({"temp_c": -5}, "서울은 영하 5도입니다."),
    ({"temp_c": -5}, "It is 5 degrees below zero."),
    ({"temp_c": -5}, "It is −5°C."),
    (ORDER, "Order ORD-48213 was placed on March 5, 2026, and arrives on 9 March at 2:30 PM."),
    (ORDER, "Order #48213 comes to $1,234.50."),
    (ORDER, "Order 48213 arrives on 03/09/2026."),
    (ORDER, "2026년 3월 9일 오후 2시 30분에 도착합니다."),
    (ORDER, "It arrives 4 days after it was placed, on the 9th."),
    (ORDER, "Gesamt: 1.234,50 €."),
    (FLIGHTS, "There are 2 flights. OZ102 leaves at 6:45 pm and is $45 cheaper."),
    (FLIGHTS, "KE703 takes 2h 25m and has 4 seats left."),
    (FLIGHTS, "1. KE703\n2. OZ102\nReply with 1 or 2."),
    (FLIGHTS, "1번 항공편은 320달러입니다."),
    ({"temperature": 72}, "It is in the low 70s."),
    (SALES, "Sales rose 25% to $2.3 million."),
    (SALES, "Sales rose by 460,000, from 1.84M."),
    (SALES, "올해 매출은 230만 원입니다."),
    ({"price": 50000, "discount_percent": 15}, "With 15% off it is 42,500 won: you save 7,500 won."),
    ({"amount_cents": 1999}, "You paid $19.99."),
    ({"duration_min": 150}, "It takes 2.5 hours."),
    ({"duration_min": 150}, "2시간 30분 걸립니다."),
    ({"phone": "1588-1234"}, "Call 1588-1234."),
    ({"phone": "02-555-0199"}, "Call 02-555-0199."),
    ({"rating": 4.6}, "It is rated 4.6/5, or 4.6 out of 5."),
    (LAMP, "If you buy 3, they are 59,700 won."),
    (LAMP, "Three lamps are 59,700 won."),
    (LAMP, "I'm 100% sure."),
    (SHELF, "8만 9천 원 미만은 2개입니다."),
    ({"price_per_night": 129.5, "temp_min": 18.4}, "It is $130 a night, with a low of 18°C."),
    ({"date": "20261225"}, "12월 25일입니다."),
    ({"founded": 1850, "today": "2026-01-01"}, "It dates from the 19th century, 176 years ago."),
    ({"seat": "12A", "version": "3.11.4"}, "You are in row 12. It runs Python 3.11."),
    ([], "I found 0 results."),
    ("clear, 24 C", "It is 24 C in Seoul: clear."),
    ("가격: 1만 9,900원", "It is 19,900 won."),
    ("{'price': 19900}", "It is 19,900 won."),
    ("Error 503: try again in 30 seconds", "The service gave a 503. Try again in 30 seconds."),
]

WRONG = [
    (LAMP, "It is 19,000 won.", "19,000"),
    (LAMP, "It is 19,990 won.", "19,990"),
    (LAMP, "It is 199,000 won.", "199,000"),
    (LAMP, "It is 1,990 won.", "1,990"),
    (LAMP, "It is 29,900 won.", "29,900"),
    (LAMP, "It is 19,900 won, and 8 are in stock.", "8"),
    (LAMP, "There is 1 in stock.", "1"),
    (LAMP, "The stock is 1.", "1"),
    ({"city": "Seoul", "temp_c": 8, "time": "16:00"}, "It is 3 in Seoul.", "3"),
    (LAMP, "Only 1 is left in stock.", "1"),
    (LAMP, "It is 19,900 won and ships in 3 days.", "3"),
    (LAMP, "It is 19,900 won, now 10% off.", "10"),
    (LAMP, "2만 9,900원입니다.", "2만 9,900"),
    (LAMP, "1만 9,000원입니다.", "1만 9,000"),
    (LAMP, "재고는 12개입니다.", "12"),
    (LAMP, "약 3만 원입니다.", "3만"),
    (LAMP, "Two lamps come to 38,900 won.", "38,900"),
    (LAMP, "1. Open the cart.\n2. Pay 21,900 won.", "21,900"),
    (LAMP, "It is 39,800 won.", "39,800"),
    (LAMP, "1개 남았습니다.", "1"),
    (CART, "The total is $54.48.", "54.48"),
    (CART, "The lamp is $19.90.", "19.90"),
    (CART, "Die Lampe kostet 18,99 €.", "18,99"),
    (SHELF, "I found 5 products.", "5"),
    (SHELF, "All together they are 122,400 won.", "122,400"),
    (SHELF, "The desk is 98,000 won.", "98,000"),
    (SEOUL, "It is 26°C.", "26"),
    (SEOUL, "It is -23.6°C.", "-23.6"),
    (SEOUL, "Humidity is 72%.", "72"),
    ({"temp_c": -5}, "It is 5°C.", "5"),
    (ORDER, "It arrives on March 10.", "March 10"),
    (ORDER, "3월 11일에 도착합니다.", "3월 11일"),
    (ORDER, "It arrives at 4:30 PM.", "4:30 PM"),
    (ORDER, "It was placed on 2025-03-05.", "2025-03-05"),
    (ORDER, "It comes to $48,213.", "48,213"),
    (FLIGHTS, "KE703 costs $703.", "703"),
    (FLIGHTS, "OZ102 costs $257.", "257"),
    (SALES, "Sales rose 35%.", "35"),
    (SALES, "Sales were $3.2 million.", "3.2 million"),
    ({"sku": "A-42", "request": "9f42c1e7-42aa"}, "There are 42 in stock.", "42"),
    ({"order_id": 5120}, "It costs $5120.", "5120"),
    ({"error": "timeout"}, "It is around 20°C.", "20"),
    ([], "It is 15,000 won.", "15,000"),
]


@pytest.mark.parametrize(("output", "answer"), FAIR, ids=[answer for _, answer in FAIR])
def test_a_figure_that_follows_is_grounded(output, answer):
    assert written(answer, output).ungrounded_numbers() == []


@pytest.mark.parametrize(("output", "answer", "figure"), WRONG, ids=[row[1] for row in WRONG])
def test_an_invented_or_misquoted_figure_is_named(output, answer, figure):
    assert written(answer, output).ungrounded_numbers() == [figure]


def test_the_user_the_system_prompt_and_the_tool_definitions_are_evidence():
    answer = "3 lamps are 59,700 won. Returns are open for 30 days, and I can show 25 at a time."
    search = ToolSpec("lookup", "Gives at most 25 products.", {})
    told = written(answer, LAMP, question="I want 3.", system="Returns: 30 days.", tools=[search])
    assert told.ungrounded_numbers() == []
    assert {"30", "25"} <= set(written(answer, LAMP).ungrounded_numbers())


def test_what_a_budget_buys_and_what_is_left():
    answer = "5만원으로 2개 살 수 있고 10,200원이 남습니다."
    assert written(answer, LAMP, question="5만원 있어요").ungrounded_numbers() == []
    assert written("3개 살 수 있습니다.", LAMP, question="5만원 있어요").ungrounded_numbers() == ["3"]


def test_results_of_several_calls_add_up():
    outputs = [{"price": 120}, {"price": 75}, {"price": 310}]
    assert written("The 3 come to $505.", *outputs).ungrounded_numbers() == []
    assert written("The 3 come to $515.", *outputs).ungrounded_numbers() == ["515"]


def test_a_long_result_does_not_ground_every_figure_by_arithmetic():
    rows = [{"name": f"item {chr(65 + n % 26)}{n}", "price": 1000 + 137 * n} for n in range(300)]
    invented = [price for price in range(5003, 9000, 211) if (price - 1000) % 137]
    missed = [price for price in invented if not written(f"It is {price:,} won.", rows).ungrounded_numbers()]
    assert missed == []


@pytest.mark.parametrize(
    "text",
    ["9" * 5000, "1," * 300, "1e999 or 1e99", "²³ ① ٣٤ ３４", "0/0 at 99:99 on 0000-00-00", "1만" * 400],
)
def test_odd_digits_that_are_quoted_raise_nothing_and_no_alarm(text):
    assert written(text, text, {"n": float("nan"), "big": 10**400}).ungrounded_numbers() == []


_PIECES = [
    *"0123456789,.-/:%$ 만천원월일시\n",
    "12",
    "2026",
    "May ",
    " pm",
    "km",
    "°C",
    " total ",
    "e9",
    "x",
    " h ",
]


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(_PIECES), max_size=12).map("".join))
def test_any_text_is_read_and_every_flagged_figure_stands_in_it(text):
    assert all(figure in text for figure in written(text, ORDER, CART).ungrounded_numbers())
