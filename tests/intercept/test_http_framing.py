import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replay.calls.http import Chunk, HttpReply, WireFailure
from replay.http import codings, failures, playback
from replay.http.framing import Message
from replay.http.playback import on_the_wire

quick = settings(derandomize=True, deadline=None, database=None, max_examples=60)


@quick
@given(st.lists(st.binary(min_size=1), max_size=4), st.booleans(), st.integers(1, 40))
def test_what_is_written_is_read_back_however_it_is_split(parts, sized, step):
    reply = HttpReply(200, (("content-length", "1"),) * sized, tuple(map(Chunk, parts)))
    data = b"HTTP/1.1 100 Continue\r\n\r\n" + b"".join(item for _, item in on_the_wire(reply, "GET", None))
    message, pieces = Message(reply_to="GET"), []
    for start in range(0, len(data), step):
        pieces += message.feed(data[start : start + step])
    assert (message.done, message.status, b"".join(pieces)) == (True, 200, reply.body)
    assert message.feed(b"junk") == []


@pytest.mark.parametrize("data", [b"SSH-2.0\r\n\r\n", b"HTTP/1.1 200\ntransfer-encoding: chunked\n\nxyz\n"])
def test_what_is_not_http_is_junk(data):
    message = Message(reply_to="GET")
    assert message.feed(data) == []
    assert message.junk


def test_gzip_of_several_members_is_decoded_byte_by_byte():
    _, decode = codings.decoding((("content-encoding", "GZIP"),))
    data = gzip.compress(b"one") + gzip.compress(b"two")
    assert b"".join(decode(bytes([byte])) for byte in data) == b"onetwo"


def test_plain_bytes_stored_under_a_gzip_header_are_served_as_plain():
    reply = HttpReply(200, (("content-encoding", "gzip"), ("content-length", "99")), (Chunk(b"{}"),))
    assert playback.served_headers(reply, "POST") == (("content-length", "2"),)


@pytest.mark.parametrize("type_name", ["os.system", "builtins.exec", "builtins.SystemExit", "this.Error"])
def test_a_cassette_can_name_only_a_sockets_errors(type_name):
    error = failures.socket_error(WireFailure("reset", message="x", type_name=type_name))
    assert type(error) is ConnectionResetError
