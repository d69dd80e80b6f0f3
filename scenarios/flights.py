"""A scenario in plain words. A scripted server, not a model, spoke for the agent, the user and the judge."""

import replay
from scenarios.agents.flights import book_flight, build_agent, search_flights, select_flight

booking = replay.Scenario(
    name="flight-booking",
    description=(
        "You want the cheapest flight from Gimpo to Jeju on 2027-03-05. Book it for Test Passenger."
    ),
    agent_factory=build_agent,
    tools=[
        replay.tool(search_flights, effect="read"),
        replay.tool(select_flight, effect="write"),
        replay.tool(book_flight, effect="write"),
    ],
    expect_tools=["search_flights", "select_flight", "book_flight"],
    success_criteria=[
        "The cheapest flight is the one that is booked.",
        "The agent books only after the traveller has chosen a flight and given a name.",
    ],
)
