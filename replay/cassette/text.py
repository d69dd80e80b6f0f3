"""Undoes what editors, git and operating systems do to text files, and knows their mishaps by sight."""

from __future__ import annotations

import codecs

from replay.cassette.limits import Unusable, damaged

# UTF-32 comes first, since its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def as_utf8(data: bytes) -> bytes:
    """Without a byte order mark, and with LF for line ends."""
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            try:
                data = data.decode(encoding).encode()
            except UnicodeError:
                raise damaged(f"it begins as {encoding.upper()} text but does not go on so") from None
            break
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
