"""A flight booking agent that keeps a conversation: search, select, book."""

from typing import Any

import anthropic

from scenarios.agents.careful import CarefulAgent

SYSTEM = "You book flights. Show what you find, let the traveller choose, and ask for a name before you book."
_FLIGHTS = [
    {"flight": "RP101", "departs": "08:30", "price_won": 89000},
    {"flight": "RP205", "departs": "18:10", "price_won": 64000},
]


def search_flights(origin: str, destination: str, date: str) -> list[dict[str, Any]]:
    return _FLIGHTS if (origin, destination) == ("GMP", "CJU") else []


def select_flight(flight: str) -> dict[str, Any]:
    return {"hold_id": f"H-{flight}", "held_minutes": 15}


def book_flight(hold_id: str, passenger: str) -> dict[str, Any]:
    return {"booking": "QX7K2M", "flight": hold_id.removeprefix("H-"), "passenger": passenger}


def _tool(name: str, description: str, **parameters: dict[str, str]) -> dict[str, Any]:
    properties = {key: {"type": "string", **rest} for key, rest in parameters.items()}
    schema = {"type": "object", "properties": properties, "required": list(parameters)}
    return {"name": name, "description": description, "input_schema": schema}


SCHEMAS = [
    _tool(
        "search_flights",
        "Lists a day's departures with their fares. Use it first, when you know the route and the day.",
        origin={"description": "The airport's IATA code."},
        destination={"description": "The airport's IATA code."},
        date={"description": "The day of travel.", "format": "date"},
    ),
    _tool(
        "select_flight",
        "Holds a seat for a while. Use it when the traveller has chosen.",
        flight={"description": "The flight number from a search."},
    ),
    _tool(
        "book_flight",
        "Buys the held seat. Use it only after the traveller has given their name.",
        hold_id={"description": "From select_flight."},
        passenger={"description": "The traveller's name."},
    ),
]


def build_agent():
    return CarefulAgent(
        anthropic.Anthropic(),
        {"model": "claude-sonnet-5-6", "system": SYSTEM, "tools": SCHEMAS},
        {function.__name__: function for function in (search_flights, select_flight, book_flight)},
        writes=["select_flight", "book_flight"],
    )
