"""What can be an agent, and what counts as its answer."""

from types import SimpleNamespace

import anthropic
import pytest

from replay.errors import UsageError
from replay.inprocess.adapters.registry import own_tools
from replay.inprocess.agents import adapt, text_of, text_of_stream
from tests.support.servers import model_server, says

MESSAGES = [{"role": "user", "content": "Hi"}]


@pytest.mark.parametrize("method", ["run", "invoke", "chat"])
def test_an_objects_method_gets_the_input_unchanged(method):
    given = object()
    agent = SimpleNamespace(**{method: lambda turn: turn})
    assert adapt(agent)(given) is given
    assert own_tools(agent) is None


def test_what_cannot_be_run_is_explained():
    class Shop:
        def run(self, turn): ...

    with pytest.raises(UsageError, match="agent_factory=Shop"):
        adapt(Shop)
    with pytest.raises(UsageError, match="run, invoke or chat"):
        adapt("shop")


@pytest.mark.parametrize(
    ("result", "text"),
    [
        ("", ""),
        (None, None),
        (42, None),
        ({"answer": "Yes", "steps": 3}, "Yes"),
        (SimpleNamespace(text="Yes"), "Yes"),
        ({"messages": [*MESSAGES, {"role": "assistant", "content": "Yes"}]}, "Yes"),
        ([*MESSAGES, {"role": "assistant", "content": [{"type": "text", "text": "Yes"}]}], "Yes"),
        (MESSAGES, None),
        ([{"type": "text", "text": "Yes"}], None),
        ({"status": "done"}, None),
    ],
)
def test_plain_results(result, text):
    assert text_of(result) == text


def test_pieces_of_text_are_joined():
    assert text_of_stream(["It ", "is."]) == "It is."
    assert text_of_stream([1, 2]) is None


def test_replies_of_the_sdks_whole_and_streamed():
    openai = pytest.importorskip("openai")
    with model_server([says("It is 24 C.")]) as server:
        claude = anthropic.Anthropic(base_url=server.url, api_key="test")
        gpt = openai.OpenAI(base_url=server.url + "/v1", api_key="test")
        for create in (
            lambda **more: claude.messages.create(model="m", max_tokens=9, messages=MESSAGES, **more),
            lambda **more: gpt.chat.completions.create(model="m", messages=MESSAGES, **more),
            lambda **more: gpt.responses.create(model="m", input="Hi", **more),
        ):
            assert text_of(create()) == "It is 24 C."
            assert text_of_stream(list(create(stream=True))) == "It is 24 C."
        assert text_of(claude.messages.create(model="m", max_tokens=9, messages=MESSAGES).content) is None
