"""Replay needs no key, and what stands in for one is never sent."""

import asyncio
import contextlib
import os

import anthropic
import boto3
import dotenv
import openai
import pytest
import requests

import replay
from replay.cassette.store import load
from replay.errors import UsageError
from replay.inprocess.hooks import placeholders
from tests.support.newer import needs
from tests.support.servers import Server, model_server, says

VARIABLES = {"anthropic": "ANTHROPIC_API_KEY", "openai": "OPENAI_API_KEY"}
both_sdks = pytest.mark.parametrize("sdk", VARIABLES)


@pytest.fixture(autouse=True)
def no_keys(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_", "AZURE_", "AWS_", "LANGSMITH_", "LANGCHAIN_")):
            monkeypatch.delenv(name)
    for name in ("HOME", "USERPROFILE", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
def server():
    with model_server([says("Hi.")]) as server:
        yield server


@pytest.fixture
def path(tmp_path, server):
    """Holds one call from each SDK."""
    with replay.use(tmp_path / "calls.cassette", mode="record"):
        for sdk in VARIABLES:
            ask(build(sdk, server, api_key="own-key"))
    assert keys_sent(server) == ["own-key", "own-key"]
    server.requests.clear()
    return tmp_path / "calls.cassette"


pytestmark = pytest.mark.filterwarnings("ignore::replay.errors.ReplayWarning")


built = contextlib.ExitStack()


@pytest.fixture(autouse=True)
def close_clients():
    with built:
        yield


def build(sdk, server, **options):
    client_class = anthropic.Anthropic if sdk == "anthropic" else openai.OpenAI
    return built.enter_context(client_class(base_url=server.url, **options))


def ask(client, text="Hello"):
    messages = [{"role": "user", "content": text}]
    if isinstance(client, anthropic.Anthropic):
        return client.messages.create(model="m", max_tokens=9, messages=messages).content[0].text
    return client.chat.completions.create(model="m", messages=messages).choices[0].message.content


def keys_sent(server):
    sent = (
        request.headers.get("authorization") or request.headers["x-api-key"] for request in server.requests
    )
    return [key.removeprefix("Bearer ") for key in sent]


@both_sdks
@pytest.mark.parametrize("mode", ["replay", "extend"])
def test_a_recorded_run_needs_no_key(path, server, sdk, mode):
    before = dict(os.environ)
    with replay.use(path, mode=mode):
        assert ask(build(sdk, server, api_key=os.environ[VARIABLES[sdk]])) == "Hi."
    assert dict(os.environ) == before
    assert server.requests == []


def test_a_client_built_with_no_key_before_the_run(path, server):
    client, async_client = build("anthropic", server), anthropic.AsyncAnthropic(base_url=server.url)
    with replay.use(path, mode="replay"):
        assert ask(client) == "Hi."
    with replay.use(path, mode="replay"):
        messages = [{"role": "user", "content": "Hello"}]
        message = asyncio.run(async_client.messages.create(model="m", max_tokens=9, messages=messages))
    assert message.content[0].text == "Hi."
    with pytest.raises(TypeError, match="authentication"):
        ask(client)


@both_sdks
@pytest.mark.parametrize("mode", ["record", "extend"])
def test_a_kept_client_sends_the_real_key_or_nothing(path, server, sdk, mode, monkeypatch):
    with placeholders():
        client = build(sdk, server)
    before = path.read_bytes()
    with (
        pytest.raises(UsageError, match=f"Set {VARIABLES[sdk]}"),
        replay.use(path, mode=mode),
        contextlib.suppress(BaseException),
    ):
        ask(client, "New")
    assert (server.requests, path.read_bytes()) == ([], before)
    monkeypatch.setenv(VARIABLES[sdk], "real-key")
    with replay.use(path, mode=mode):
        assert ask(client, "New") == "Hi."
    assert keys_sent(server) == ["real-key"]


@both_sdks
def test_a_client_kept_beyond_every_run(path, server, sdk, monkeypatch):
    with replay.use(path, mode="replay"):
        client = build(sdk, server, max_retries=0)
    with pytest.raises((UsageError, anthropic.APIConnectionError, openai.APIConnectionError)):
        ask(client)
    monkeypatch.setenv(VARIABLES[sdk], "real-key")
    ask(client)
    assert keys_sent(server) == ["real-key"]


@pytest.mark.parametrize("through", ["sdk", "requests"])
def test_a_live_tool_sends_no_placeholder(path, server, through):
    def summarise():
        if through == "sdk":
            return ask(build("openai", server))
        return requests.get(server.url, headers={"Authorization": os.environ["OPENAI_API_KEY"]}).text

    with (
        pytest.raises(UsageError, match="OPENAI_API_KEY"),
        replay.use(path, mode="extend", tools=[summarise]),
    ):
        summarise()
    assert server.requests == []


def test_recording_sets_no_placeholder(tmp_path):
    with replay.use(tmp_path / "a.cassette", mode="record"):
        assert "OPENAI_API_KEY" not in os.environ


def test_a_key_that_the_program_brings_wins(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("OPENAI_API_KEY=from-file\n")
    for name in VARIABLES.values():
        monkeypatch.setenv(name, "")
        monkeypatch.delenv(name)
    with placeholders():
        dotenv.load_dotenv(tmp_path / ".env")
        os.environ.setdefault("ANTHROPIC_API_KEY", "default")
    assert [os.environ[name] for name in VARIABLES.values()] == ["default", "from-file"]


def test_a_test_module_that_asks_for_a_key_at_import_finds_none():
    with placeholders(lambda file: file == __file__):
        assert os.environ["OPENAI_API_KEY"]
        assert os.getenv("OPENAI_API_KEY") is os.environ.get("OPENAI_API_KEY") is None
        assert "OPENAI_API_KEY" not in os.environ


def test_no_profile_is_read_in_replay(path, server):
    needs("anthropic>=2")
    with replay.use(path, mode="replay"):
        assert ask(build("anthropic", server, profile="not-on-this-machine")) == "Hi."


def test_a_token_exchange_is_neither_recorded_nor_made_in_replay(tmp_path, server):
    needs("anthropic>=2")

    def provider(**_):
        return anthropic.lib.credentials.AccessToken(token=requests.post(issuer.url).text, expires_at=None)

    path = tmp_path / "token.cassette"
    with Server(lambda request: b"token") as issuer:
        for mode in ("record", "replay"):
            with replay.use(path, mode=mode):
                assert ask(build("anthropic", server, credentials=provider)) == "Hi."
    assert keys_sent(server) == ["token"]
    assert len(issuer.requests) == len(load(path).entries) == 1


def test_boto3_asks_no_metadata_service_and_signs_no_live_call_with_a_placeholder(tmp_path, monkeypatch):
    def s3(**keys):
        return boto3.Session().client("s3", endpoint_url=store.url, region_name="us-east-1", **keys)

    def read(client, key="k"):
        return client.get_object(Bucket="b", Key=key)["Body"].read()

    path = tmp_path / "aws.cassette"
    with Server(lambda request: b"file") as store, Server(lambda request: b"") as metadata:
        with replay.use(path, mode="record"):
            read(s3(aws_access_key_id="own", aws_secret_access_key="own"))
        built_before = s3()
        with monkeypatch.context() as patch:
            patch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.url)
            patch.delenv("AWS_EC2_METADATA_DISABLED")
            with replay.use(path, mode="replay"):
                built_in_replay = s3()
                assert read(built_in_replay) == b"file"
        for mode in ("replay", "extend"):
            with replay.use(path, mode=mode):
                assert read(built_before) == b"file"
        with pytest.raises(UsageError, match="AWS"), replay.use(path, mode="extend"):
            read(built_before, "new")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "real")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "real")
        with replay.use(path, mode="record"):
            read(built_in_replay)
    assert metadata.connections == 0
    assert [key.split("Credential=")[1].split("/")[0] for key in keys_sent(store)] == ["own", "real"]


def test_langsmith_uploads_no_trace(tmp_path):
    pytest.importorskip("langchain_core")
    from langchain_core.runnables import RunnableLambda
    from langsmith import Client, tracing_context

    with Server(lambda request: {}) as collector:
        client = Client(api_url=collector.url, api_key="test", auto_batch_tracing=False)
        with replay.use(tmp_path / "a.cassette", mode="record"), tracing_context(enabled=True, client=client):
            assert RunnableLambda(str.upper).invoke("a") == "A"
    assert collector.requests == []


CLOUDS = {
    "AZURE_OPENAI_API_KEY": lambda url, **key: openai.AzureOpenAI(
        azure_endpoint=url, api_version="2024-10-21", **key
    ),
    "ANTHROPIC_FOUNDRY_API_KEY": lambda url, **key: anthropic.AnthropicFoundry(base_url=url, **key),
}


@pytest.mark.parametrize("variable", CLOUDS)
def test_a_clouds_client_replays_with_no_key_and_sends_no_placeholder(tmp_path, server, variable):
    if "FOUNDRY" in variable and not hasattr(anthropic, "AnthropicFoundry"):
        pytest.skip("This anthropic has no Foundry client.")
    path, build = tmp_path / "cloud.cassette", CLOUDS[variable]
    with replay.use(path, mode="record"), build(server.url, api_key="own-key") as client:
        ask(client)
    with replay.use(path, mode="replay") as trace, build(server.url) as client:
        ask(client)
    assert trace.answer == "Hi."
    with placeholders():
        at_import = build(server.url)
    with at_import:
        with replay.use(path, mode="replay"):
            ask(at_import)
        with pytest.raises(UsageError, match=variable), replay.use(path, mode="record"):
            ask(at_import)
    assert len(server.requests) == 1


def test_the_azure_variable_is_set_only_for_a_recording_of_azure(path, tmp_path, server):
    azure = tmp_path / "azure.cassette"
    with replay.use(azure, mode="record"), CLOUDS["AZURE_OPENAI_API_KEY"](server.url, api_key="k") as client:
        ask(client)
    for cassette, is_set in ((azure, True), (path, False)):
        with replay.use(cassette, mode="replay"):
            assert ("AZURE_OPENAI_API_KEY" in os.environ) is is_set
