"""How large and how deep a cassette may be, and the error for content that can't be used."""

from __future__ import annotations

MAX_BYTES = 512 * 2**20
"""Of a file, and of what it holds once it is decompressed or its YAML aliases are expanded."""

MAX_CONTAINERS = 2**24
"""Lists and maps in one file. Each takes a byte there, and many times that in memory."""

MAX_ITEMS = 2**25
"""In one list."""

MAX_DEPTH = 500
"""Lists and maps inside one another."""


class Unusable(Exception):
    """What is wrong, worded to follow a file's name. Whoever knows the file makes it a `CassetteError`."""


def damaged(cause: str) -> Unusable:
    return Unusable(
        f"is damaged: {cause}. Restore it from version control, or delete it and record it again."
    )


def check_size(size_bytes: int, what: str) -> None:
    if size_bytes > MAX_BYTES:
        raise Unusable(
            f"is too large: {what} is over the limit of {MAX_BYTES // 2**20} MiB. "
            "Split the recording into several cassettes."
        )


def too_many() -> Unusable:
    return Unusable(
        f"is too large: the limits are {MAX_CONTAINERS:,} lists and maps, and {MAX_ITEMS:,} items in a list. "
        "Split the recording into several cassettes."
    )


def too_deep() -> Unusable:
    return Unusable(
        f"is nested too deeply: the limit is {MAX_DEPTH} levels. Flatten the value and record it again."
    )
