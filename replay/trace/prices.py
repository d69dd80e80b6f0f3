"""What a model call costs, by the list prices that come with `genai-prices`. Nothing is ever fetched."""

from __future__ import annotations

import functools
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple


class Tokens(NamedTuple):
    request: int
    """All of it, cached or not."""
    cache_read: int
    cache_write: int
    reply: int


@functools.lru_cache(maxsize=4096)
def cost_usd(model: str, url: str, tokens: Tokens) -> float | None:
    """At the provider that `url` names; behind any other host, at the model's maker. None if unknown."""
    import genai_prices  # Here, since most runs never ask.

    read = min(tokens.cache_read, tokens.request)
    usage = genai_prices.Usage(
        input_tokens=tokens.request,
        cache_read_tokens=read,
        cache_write_tokens=min(tokens.cache_write, tokens.request - read),
        output_tokens=tokens.reply,
    )
    # Some prices follow the time of day, and a verdict must not.
    noon = datetime.now(UTC).replace(hour=12, minute=0)
    # A tag, as in `deepseek-r1:8b`, marks a model that runs locally, whatever its maker asks for it.
    for address in (url, None) if ":" not in model else (url,):
        with suppress(LookupError, ValueError):
            price = genai_prices.calc_price(
                usage, model, provider_api_url=address, genai_request_timestamp=noon
            )
            return float(price.total_price)
    return None


def money(usd: float) -> str:
    """With enough digits that one call's cost is not zero."""
    digits = 2 if usd >= 1 or not usd else 4 if usd >= 0.001 else 6
    return f"${usd:,.{digits}f}"
