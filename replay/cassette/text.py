"""Undoes what editors, git and operating systems do to text files, and knows their mishaps by sight."""

from __future__ import annotations

import codecs

from replay.cassette.limits import Unusable


def as_utf8(data: bytes) -> bytes:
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
