"""Tools replaced with `unittest.mock`, inside a scenario."""

import json
from unittest.mock import AsyncMock, Mock, patch

import pytest

import replay
from tests.support import lamp_agent
from tests.support.servers import calls, says
from tests.support.weather_agent import WeatherAgent

MOCKS = {
    "fixed": ({"return_value": {"temperature": 24}}, {"temperature": 24}),
    "malformed": ({"return_value": {"error": "invalid_key"}}, {"error": "invalid_key"}),
    "timeout": ({"side_effect": TimeoutError("too slow")}, None),
}


@pytest.mark.parametrize("listed", [False, True], ids=["unlisted", "listed"])
@pytest.mark.parametrize(("behaviour", "output"), MOCKS.values(), ids=MOCKS)
async def test_a_mock_tool_records_and_replays(project, behaviour, output, listed):
    project.script["agent"] = lambda asked: (
        says("That is all I know.") if asked.results else calls(("get_weather", {"city": "서울"}))
    )

    async def run(mode):
        agent = WeatherAgent()
        with patch.object(agent, "get_weather", AsyncMock(**behaviour)) as mock:
            tools = [replay.tool(agent.get_weather, name="get_weather")] if listed else []
            scenario = replay.Scenario(
                name="날씨", agent=agent, input="서울 날씨?", tools=tools, success_criteria=["It is honest."]
            )
            return await scenario.run(mode=mode), mock

    with project.live():
        live = await run("record")
    for result, mock in (live, await run("replay")):
        assert result.success is True
        mock.assert_awaited_once_with(city="서울")
        call = result.state.get_tool_result("get_weather")
        assert json.loads(json.dumps(call.parameters)) == {"city": "서울"}
        assert call.output == output if output else "too slow" in str(call.error)


def test_a_mock_that_now_gives_another_value_is_a_divergence(project):
    stock = replay.Scenario(name="stock", agent=lamp_agent.run_agent, input="Any L1 left?")
    with patch.dict(lamp_agent.FUNCTIONS, check_stock=Mock(return_value={"count": 4})) as functions:
        with project.live():
            stock.run_sync(mode="record")
        functions["check_stock"].return_value = {"count": 5}
        with pytest.raises(replay.Divergence, match="5"):
            stock.run_sync()


def test_a_mocks_error_that_the_agent_does_not_catch_is_a_failed_check_in_both_modes(project):
    stock = replay.Scenario(name="stock", agent=lamp_agent.run_agent, input="Any L1 left?")
    with patch.dict(lamp_agent.FUNCTIONS, check_stock=Mock(side_effect=TimeoutError)):
        with project.live():
            live = stock.run_sync(mode="record")
        for result in (live, stock.run_sync()):
            assert (result.verdicts["no_crash"], result.success) == ("fail", False)
