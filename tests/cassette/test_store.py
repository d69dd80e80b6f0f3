"""Cassettes come back whole in both spellings, and a file that can't be used says why."""

import codecs
import dataclasses
import gzip
import hashlib
import json
import math
import struct
import tracemalloc
import zlib

import pytest
import zstandard
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from replay import CassetteError, values
from replay.calls import Chunk, HttpReply, HttpRequest, Site, WireFailure
from replay.cassette import binary, jsonl, limits, store
from replay.cassette.entries import Branch, Cassette, HttpEntry, RemarkEntry, ToolEntry
from replay.cassette.from_records import cassette_of
from replay.cassette.requests import Digests, body_digest, body_of
from replay.cassette.sharing import Pool
from replay.cassette.to_records import records_of
from tests.cassette.samples import contents, conversation, every_record, stored_request

quick = settings(
    derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
both = pytest.mark.parametrize("name", ["lamp.cassette", "lamp.jsonl"])

text = st.text(max_size=8) | st.sampled_from(["\udc80", "a\r\nb", "\u2028", "x" * 70, "<<<<<<< a"])
data = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3),
    max_leaves=6,
)
maps = st.dictionaries(text, data, max_size=3)
seconds = st.integers(0, 10**9).map(lambda ticks: ticks / 10_000) | st.just(math.inf)
headers = st.lists(st.tuples(st.sampled_from(["accept", "x-a", ":path"]), text), max_size=2).map(tuple)
sites = st.builds(Site, text, st.integers(1, 99))
chunks = st.builds(Chunk, st.binary(max_size=8), seconds)
json_bodies = (
    st.lists(data, max_size=2) | maps | st.fixed_dictionaries({"messages": st.lists(maps, max_size=3)})
)
bodies = st.binary(max_size=8) | json_bodies.map(lambda body: json.dumps(body).encode())
requests = st.builds(HttpRequest, st.just("POST"), text, headers, bodies)
failures = st.builds(WireFailure, st.sampled_from(["timeout", "reset"]), seconds, text, text)
replies = st.builds(
    HttpReply,
    st.integers(0, 999),
    headers,
    st.lists(chunks, max_size=3).map(tuple),
    seconds,
    st.none() | failures,
    st.booleans(),
    st.none() | chunks,
)
entries = st.lists(
    st.one_of(
        st.builds(
            HttpEntry, st.none() | sites, st.builds(stored_request, requests, exact=st.booleans()), replies
        ),
        st.builds(
            ToolEntry,
            sites,
            st.sampled_from(["tool", "approval"]),
            maps,
            maps,
            seconds,
            text,
            st.sampled_from([None, "write"]),
            text,
            st.booleans(),
        ),
        st.builds(RemarkEntry, st.sampled_from(["judge", "user"]), text, maps, text, st.integers(0, 99)),
    ),
    max_size=4,
).map(tuple)
readings = st.dictionaries(text, st.lists(data, max_size=2), max_size=2)
branches = st.lists(st.builds(Branch, st.tuples(text), entries, readings), max_size=2).map(tuple)
cassettes = st.builds(Cassette, entries, branches, readings, st.floats(0, 2e9), text, text, metadata=maps)


def refused(path, content=None):
    if content is not None:
        path.unlink(missing_ok=True)  # Some file systems sync a file that is truncated and rewritten.
        path.write_bytes(content)
    with pytest.raises(CassetteError) as caught:
        store.load(path)
    assert str(path) in str(caught.value)
    return str(caught.value).replace(str(path), "")


def saved(path, cassette=None):
    store.save(path, cassette or every_record())
    return path.read_bytes()


def sealed(payload):
    """A file whose checksums are right, whatever it holds."""
    content = binary.prefix(binary.MAGIC) + payload
    return content + hashlib.sha256(content).digest()


@quick
@given(cassettes)
def test_any_cassette_comes_back_and_both_spellings_hold_the_same_records(cassette):
    records = records_of(cassette)
    for spelling in (binary, jsonl):
        copy = cassette_of(spelling.read(spelling.write(records)), "file")
        assert repr(contents(copy)) == repr(contents(cassette))
        assert binary.write(records_of(copy)) == binary.write(records)


@quick
@given(st.lists(st.tuples(st.integers(0, 3), st.lists(maps, max_size=2), maps), max_size=6), st.booleans())
def test_requests_that_grow_or_are_rewritten_keep_their_bytes(turns, spaced):
    pool, history = Pool(), []
    for dropped, added, rest in turns:
        history = history[: max(len(history) - dropped, 0)] + added
        body = {"model": "m", "messages": history, **rest}
        sent = json.dumps(body, separators=None if spaced else (",", ":")).encode()
        assert body_of(pool.store(HttpRequest("POST", "http://a.test", body=sent), exact=True)) == sent


@both
def test_size_grows_linearly_with_the_conversation(tmp_path, name):
    short, long = (len(saved(tmp_path / name, conversation(turns))) for turns in (50, 200))
    assert long < 4.5 * short


@both
def test_every_cut_is_refused(tmp_path, name):
    whole = saved(tmp_path / name)
    if name.endswith(".jsonl"):
        whole = whole.rstrip()  # Editors drop the last line end, and nothing is lost with it.
    for length in range(len(whole)):
        assert "newer" not in refused(tmp_path / name, whole[:length])


@both
def test_every_changed_byte_is_refused(tmp_path, name):
    whole = saved(tmp_path / name)
    for at in range(len(whole)):
        changed = bytearray(whole)
        changed[at] ^= 1 << at % 8
        refused(tmp_path / name, changed)


@settings(quick, max_examples=150)
@given(st.data())
def test_a_wrong_record_under_a_right_checksum_gives_no_other_exception(tmp_path_factory, drawn):
    records = list(binary.read(binary.write(records_of(every_record()))))
    node = drawn.draw(st.sampled_from(records))
    while True:
        key = drawn.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not (isinstance(node[key], dict | list) and node[key] and drawn.draw(st.booleans())):
            break
        node = node[key]
    if drawn.draw(st.booleans()):
        node[key] = drawn.draw(data | st.binary(max_size=4))
    else:
        del node[key]
    path = tmp_path_factory.getbasetemp() / "wrong.cassette"
    path.write_bytes(binary.write(records))
    try:
        contents(store.load(path))
    except CassetteError as error:
        assert str(path) in str(error)


@both
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf\r\n", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"<<<<<<< HEAD\na\n=======\nb\n>>>>>>> other\n", "merge conflict marks at line 1"),
        (b'{"version": 1, "type": "replay-cassette"}\n', "reformatted"),
        (b"Dear diary\n", "vcrpy's YAML"),
        (b'{"name": "package"}', "vcrpy's YAML"),
        (b"\x89PNG\r\n\x1a\n\0\0", "vcrpy's YAML"),
        (b"requests: [\n", "vcrpy's YAML"),
    ],
)
def test_a_file_that_is_no_cassette_is_named_and_never_overwritten(tmp_path, name, content, cause):
    path = tmp_path / name
    assert cause in refused(path, content)
    for write in (lambda: store.save(path, Cassette()), lambda: store.Writer(path, recover=False)):
        with pytest.raises(CassetteError, match="never recorded over"):
            write()
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (content, [path])


def test_conflict_marks_inside_a_text_cassette(tmp_path):
    lines = saved(tmp_path / "a.jsonl").splitlines(keepends=True)
    lines[2:3] = [b"<<<<<<< HEAD\n", lines[2], b"=======\n", b">>>>>>> other\n"]
    assert "merge conflict marks at line 3" in refused(tmp_path / "a.jsonl", b"".join(lines))


def test_a_missing_file_and_a_folder(tmp_path):
    saved(tmp_path / "lamps.cassette")
    assert "Did you mean 'lamps.cassette'?" in refused(tmp_path / "lamp.cassette")
    assert "is a directory" in refused(tmp_path)


def test_a_newer_version_says_to_upgrade(tmp_path):
    prefix = binary.MAGIC + struct.pack(">HI", 2, zlib.crc32(binary.MAGIC + b"\0\2"))
    for content in (prefix + b"anything", b'{"type":"replay-cassette","version":2}\nanything\n'):
        message = refused(tmp_path / "a", content)
        assert "format version 2" in message
        assert "Upgrade" in message


def test_later_releases_can_add_fields_and_optional_records(tmp_path):
    records = [record | {"later": 1} for record in records_of(every_record())]
    (tmp_path / "a").write_bytes(binary.write([*records, {"type": "later", "optional": True}]))
    assert contents(store.load(tmp_path / "a")) == contents(every_record())
    assert "Upgrade" in refused(tmp_path / "a", binary.write([*records, {"type": "later"}]))


@pytest.mark.parametrize(
    "resave",
    [
        lambda content: content.replace(b"\n", b"\r\n"),
        lambda content: codecs.BOM_UTF8 + content.replace(b"\n", b"\r\n"),
        lambda content: content.rstrip(),
        lambda content: content + b"\n\n",
    ],
)
def test_the_text_spelling_opens_as_editors_and_git_leave_it(tmp_path, resave):
    path = tmp_path / "a.jsonl"
    path.write_bytes(resave(saved(path)))
    assert contents(store.load(path)) == contents(every_record())
    assert store.is_ours(path)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32"])
def test_another_encoding_is_named_as_the_cause(tmp_path, encoding):
    path = tmp_path / "a.jsonl"
    assert "Save it as UTF-8" in refused(path, saved(path).decode().encode(encoding))


def test_a_request_that_repeats_one_part_past_the_limit_is_refused(tmp_path):
    request = {"method": "POST", "url": "https://a.test/", "fields": {"messages": {"link": 1000}}}
    records = [
        {"type": "replay-cassette", "version": 1},
        {"type": "part", "id": 1, "json": b'"%b"' % (b"a" * 2**20)},
        {"type": "links", "id": 1000, "after": 0, "parts": [1] * 1000},
        {"type": "http", "request": request, "reply": {"status": 200}},
    ]
    assert "one of its requests is over the limit" in refused(tmp_path / "a", binary.write(records))


@both
def test_a_tool_result_of_50_mb(tmp_path, name):
    result = "0123456789 lamps\n" * 3_000_000
    outcome = {"returned": values.encode(result, where="export")}
    store.save(tmp_path / name, Cassette((ToolEntry(Site("export", 1), "tool", {}, outcome),)))
    assert values.decode_outcome(store.load(tmp_path / name).entries[0].outcome).value == result


def test_bombs_are_refused_before_they_take_memory(tmp_path):
    compressor = zstandard.ZstdCompressor(level=1).compressobj(size=600 * 2**20)
    zeros = bytes(2**20)
    stated = b"".join([compressor.compress(zeros) for _ in range(600)]) + compressor.flush()
    aliases = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40))
    compress = zstandard.ZstdCompressor().compress
    head = binary.pack(records_of(Cassette()))
    deep = b"[" * 100_000 + b"]" * 100_000
    bombs = [
        (sealed(stated), "too large"),
        (sealed(zstandard.ZstdCompressor(write_content_size=False).compress(zeros)), "does not state"),
        (sealed(compress(head + b"\x91" * 100_000)), "nested too deeply"),
        (sealed(compress(head + b"\xdd\x7f\xff\xff\xff")), "not valid msgpack"),
        (f"a0: &a0 [x]\n{aliases}interactions: []".encode(), "too large"),
        (b"interactions: " + deep, "nested too deeply"),
        (b'{"interactions": %b}' % deep, "nested too deeply"),
    ]
    refused(tmp_path / "a", b"interactions: [1]")
    tracemalloc.start()
    try:
        for content, cause in bombs:
            assert cause in refused(tmp_path / "a", content)
        with (tmp_path / "a").open("wb") as sparse:
            sparse.truncate(limits.MAX_BYTES + 1)
        assert "too large" in refused(tmp_path / "a")
        assert tracemalloc.get_traced_memory()[1] < 20 * 2**20
    finally:
        tracemalloc.stop()


def test_a_gzip_bomb_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 2**25)
    assert "too large" in refused(tmp_path / "a.yaml.gz", gzip.compress(bytes(2**22)) * 9)


def test_a_small_file_of_countless_empty_items_is_refused(tmp_path):
    count = limits.MAX_ITEMS + 1
    payload = binary.pack(records_of(Cassette())) + b"\xdd" + count.to_bytes(4) + b"\x90" * count
    assert "too large" in refused(tmp_path / "a", sealed(zstandard.ZstdCompressor().compress(payload)))


def test_too_many_lists_are_neither_written_nor_read(tmp_path, monkeypatch):
    cassette = Cassette(metadata={"lists": [[]] * 200})
    saved(tmp_path / "a", cassette)
    monkeypatch.setattr(binary, "MAX_CONTAINERS", 100)
    assert "too large" in refused(tmp_path / "a")
    with pytest.raises(CassetteError, match="too large"):
        store.save(tmp_path / "b", cassette)


@both
def test_what_could_not_be_read_back_is_not_written(tmp_path, name):
    before = saved(tmp_path / name)
    deep = []
    for _ in range(limits.MAX_DEPTH + 1):
        deep = [deep]
    for metadata in ({"a": deep}, {"a": object()}):
        with pytest.raises(CassetteError, match="was not written"):
            store.save(tmp_path / name, dataclasses.replace(every_record(), metadata=metadata))
    assert (tmp_path / name).read_bytes() == before


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 40_000), st.integers(0, 20_000), st.binary(max_size=3)), max_size=6))
def test_a_digest_that_reuses_the_last_body_equals_a_fresh_one(edits):
    digests, body = Digests(), b""
    for kept, added, filler in edits:
        body = body[:kept] + filler * added
        assert digests.of(body) == body_digest(body)
