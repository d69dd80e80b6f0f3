"""Which exceptions are a clear way for an agent to fail. Classes are known by name, so none is imported."""

from __future__ import annotations

from collections.abc import Iterator

from replay.errors import Halt

_API_ERRORS = {
    "anthropic": {"APIError"},
    "openai": {"APIError", "LengthFinishReasonError", "ContentFilterFinishReasonError"},
    "groq": {"APIError"},
    "google": {"APIError", "GoogleAPIError"},
    "cohere": {"ApiError"},
    "mistralai": {"SDKError", "MistralError"},
    "ollama": {"ResponseError"},
    "botocore": {"ClientError", "HTTPClientError", "ConnectionError"},
}
_GIVING_UP = {
    "langgraph": {"GraphRecursionError", "GraphInterrupt", "NodeTimeoutError"},
    "langchain_core": {"ModelError", "OutputParserException"},
    "langchain": {"ModelCallLimitExceededError", "ToolCallLimitExceededError", "StructuredOutputError"},
    "langchain_anthropic": {"PauseTurnLimitExceededError", "StreamChunkTimeoutError"},
    "langchain_openai": {"OpenAIModerationError", "StreamChunkTimeoutError"},
    "pydantic_ai": {"AgentRunError", "FallbackExceptionGroup"},
    "agents": {
        *(
            "MaxTurnsExceeded",
            "ModelBehaviorError",
            "ModelRefusalError",
            "ModelTimeoutError",
            "ToolTimeoutError",
        ),
        *("InputGuardrailTripwireTriggered", "OutputGuardrailTripwireTriggered"),
        *("ToolInputGuardrailTripwireTriggered", "ToolOutputGuardrailTripwireTriggered"),
    },
}


def _is_one_of(error: BaseException, names: dict[str, set[str]]) -> bool:
    return any(cls.__name__ in names.get(cls.__module__.partition(".")[0], ()) for cls in type(error).__mro__)


def is_api_error(error: BaseException) -> bool:
    return _is_one_of(error, _API_ERRORS)


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error, then what it was raised `from`, and so on."""
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        yield link
        link = link.__cause__


def may_raise(error: BaseException, allowed: tuple[type, ...] | None) -> bool:
    """With None, the default: API errors, and those by which frameworks give up on purpose."""
    return _may_raise(error, allowed, set())


def _may_raise(error: BaseException, allowed: tuple[type, ...] | None, open_groups: set[int]) -> bool:
    for link in causes(error):
        if isinstance(link, Halt):
            return True
        if (
            isinstance(link, allowed)
            if allowed is not None
            else is_api_error(link) or _is_one_of(link, _GIVING_UP)
        ):
            return True
        if isinstance(link, BaseExceptionGroup) and id(link) not in open_groups:
            inner = open_groups | {id(link)}
            if all(_may_raise(member, allowed, inner) for member in link.exceptions):
                return True
    return False
