"""What makes a file unusable as a cassette: its size, its depth, and the mishaps of text files."""

from __future__ import annotations

import codecs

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


# What editors, git and operating systems do to text files


def tidied(data: bytes) -> bytes:
    """Without a byte order mark, and with LF for line ends."""
    data = data.removeprefix(codecs.BOM_UTF8)
    if b"\r" not in data:
        return data
    if b"\n" not in data:
        return data.replace(b"\r", b"\n")
    # CR CR LF is CRLF that was converted once more.
    return data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n")


def refuse_placeholder(text: bytes) -> None:
    if not text or text.isspace():
        raise Unusable("is empty. Restore it from version control, or delete it and record it again.")
    if text.startswith(b"version https://git-lfs."):
        raise Unusable("is a Git LFS pointer, not the cassette itself. Fetch it: git lfs pull")


def refuse_conflict(text: bytes) -> None:
    start = 0 if text.startswith(b"<<<<<<<") else text.find(b"\n<<<<<<<")
    if start >= 0:
        line = text.count(b"\n", 0, start + 1) + 1
        raise Unusable(
            f"has merge conflict marks at line {line}. Two recordings can't be merged: keep one whole "
            "(git checkout --ours or --theirs), or delete it and record it again."
        )
