"""Every file of real traffic imports, and replays its requests to the recorded responses."""

import contextlib
import gzip
import json

import httpx
import pytest
import yaml

import replay
from replay.cassette import conversion, store
from replay.cassette.requests import body_of
from tests.support.corpus import CORPUS, index, needs_corpus

pytestmark = needs_corpus


class _Untagged(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
    pass


_Untagged.add_multi_constructor(
    "tag:yaml.org,2002:python/",
    lambda loader, tag, node: getattr(loader, f"construct_{node.id}")(node),
)


def recorded_bodies(path):
    """Each response as bytes or parsed JSON, read without the code under test."""
    data = path.read_bytes()
    if path.suffix == ".json":
        return [item["response"]["body"] for item in json.loads(data)]
    document = yaml.load(gzip.decompress(data) if path.suffix == ".gz" else data, _Untagged)
    bodies = []
    for response in document.get("responses") or [item["response"] for item in document["interactions"]]:
        body = response.get("parsed_body", response.get("content", response.get("body", {}).get("string")))
        if isinstance(body, bytes):
            with contextlib.suppress(gzip.BadGzipFile):
                body = gzip.decompress(body)
        bodies.append(body)
    return bodies


@pytest.mark.parametrize("file", index(), ids=lambda file: file["path"])
def test_a_file_imports_and_replays(file, tmp_path):
    source = CORPUS / file["path"]
    sent = [entry.request for entry in store.load(source).entries]
    imported = conversion.convert(source, tmp_path / "a.cassette")
    # No body in the corpus holds a secret, so any change would be a false redaction.
    assert [body_of(entry.request) for entry in imported.entries] == [body_of(request) for request in sent]

    for path in (source, tmp_path / "a.cassette"):
        with replay.use(path, mode="replay"), httpx.Client() as client:
            responses = [
                client.request(call["method"], call["uri"], content=body_of(request))
                for call, request in zip(file["interactions"], sent, strict=True)
            ]
        assert [item.status_code for item in responses] == [call["status"] for call in file["interactions"]]
        for response, body in zip(responses, recorded_bodies(source), strict=True):
            if isinstance(body, dict | list):
                assert response.json() == body
            else:
                assert response.content == (body.encode() if isinstance(body, str) else body or b"")
