"""What is taken for a secret, and what is not. Every secret here is made up."""

import base64
import dataclasses
import json
import re

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replay import UsageError, values
from replay.calls import Chunk, HttpReply, HttpRequest, Site, WireFailure
from replay.cassette.entries import Cassette, HttpEntry
from replay.cassette.redacting import redacted
from replay.cassette.requests import body_of
from replay.redaction import Redactor
from tests.cassette.samples import stored_request

# In pieces, so that secret scanners don't stop at this file.
RANDOM = "Zq81mXv0Tb7Lk2Wd9Hs4" + "Yc6Nf3Ra5Pe0Ug8Jx1Vo"
KEY = "sk-" + "ant-api03-" + RANDOM
URL = "https://api.test/v1/messages"
SHAPED = [
    KEY,
    *(prefix + RANDOM for prefix in ("sk-", "sk-proj-", "ghp_", "github_pat_", "AIza", "hf_", "sk_live_")),
    *(prefix + RANDOM for prefix in ("xoxb-", "glpat-", "gsk_", "tvly-", "ya29.", "xai-")),
    "AKIA" + "Q7ZL2M9XW4TB6NCD",
    "eyJhbGciOiJIUzI1NiJ9" + ".eyJzdWIiOiIxIn0." + RANDOM,
    "-----BEGIN RSA " + f"PRIVATE KEY-----\n{RANDOM}\n{RANDOM}==\n-----END RSA PRIVATE KEY-----",
]
ORDINARY = [
    "The task-management-and-planning-tool asks for a risk-assessment-2026-q1-report.",
    "pip install sk-learn-compatible-estimators",
    "Order 550e8400-e29b-41d4-a716-446655440000, commit 9fceb02d0ae598e95dc970b74767f19372d61af8",
    "toolu_01G6mKjGsi6xkPWzLnVGbPDP msg_01XFDUDYJgAACzvnptvVoYEL call_Ab12Cd34Ef56Gh78Ij90Kl12",
    "Send the header Authorization: Bearer YOUR_ACCESS_TOKEN_HERE",
    "api_key = settings.openai_api_key",
    "The password must hold 12 characters; the key is under the mat.",
    "https://shop.test/search?q=lamp&page_token=CiAKGjBpNDd2Nmp2Zml2cXRwYjBpOXA&code=KR&key=colour",
    "Write to sales@shop.test, or ssh://git@host.test/shop.git, at 12:30@home",
    '{"max_tokens": 1024, "key": "PROJ-1234", "token": "lamp", "next_page_token": "CiAKGjBpNDd2Nmp2Zml2"}',
    '{"idempotency_key": "550e8400-e29b-41d4-a716-446655440000", "sort_key": "2026-01-02T03:04:05"}',
    '{"signature": "' + base64.b64encode(bytes(range(256))).decode() + '"}',
    '{"status": "approved", "authorization": "granted", "secret": "no", "token_count": "12"}',
    'password = get_password2(); api_key=os.environ["KEY_2"]; DB_PASSWORD=${DB_PASSWORD_2}',
    "password: Optional[str] = None, PARTITION_KEY=customer-10001 PWD=/home/me2/shop Password: required!",
    '{"required": ["password", "address1"], "authorization": "AUTH-12345", "password_hint": "my 1st cat"}',
    "See http://shop.test:8080/users/@ada and http://[::1]:80/?to=ada@shop.test",
    "ASIA-PACIFIC 램프 19,50 €",
]


def reply_of(*pieces, headers=(), url=URL, redactor=None):
    chunks = tuple(Chunk(piece if isinstance(piece, bytes) else piece.encode(), 0.5) for piece in pieces)
    return (redactor or Redactor()).reply(HttpReply(200, headers, chunks), HttpRequest("POST", url))


def talk(*texts, **fields):
    messages = [{"role": "user", "content": text} for text in texts]
    return HttpRequest("POST", URL, body=json.dumps({**fields, "messages": messages}).encode())


def imported(request):
    entry = HttpEntry(Site("model", 1), stored_request(request, exact=True), HttpReply(200))
    return redacted(Cassette((entry,)), Redactor()).entries[0].request


@pytest.mark.parametrize("secret", SHAPED, ids=lambda secret: secret[:8])
def test_a_key_shaped_string_goes_wherever_it_stands(secret):
    text = f"램프\n{secret}, then more"
    clean = Redactor().text(text)
    assert re.fullmatch(r"램프\n\[redacted:(key|token)\], then more", clean)
    assert Redactor().text(clean) == clean
    assert Redactor().request(talk(text, json.dumps({"a": text}))) == talk(clean, json.dumps({"a": clean}))
    assert json.loads(body_of(imported(talk(text)))) == json.loads(talk(clean).body)
    assert reply_of(text).body.decode() == clean
    stored = Redactor().data(values.encode({text: (text.encode(), {text}, KeyError(text))}, where="tool"))
    assert repr(values.decode(stored)) == repr({clean: (clean.encode(), {clean}, KeyError(clean))})


@pytest.mark.parametrize("text", ORDINARY, ids=lambda text: text[:20])
def test_ordinary_data_is_left_alone(text):
    request = talk(text)
    assert Redactor().text(text) == text
    assert Redactor().request(request).body is request.body
    assert reply_of(text).body.decode() == text
    if text.startswith("{"):
        assert Redactor().data(json.loads(text)) == json.loads(text)


@pytest.mark.parametrize(
    "name",
    [
        *("authorization", "proxy-authorization", "x-api-key", "api-key", "x-goog-api-key", "x-auth-token"),
        *("x-amz-security-token", "ocp-apim-subscription-key", "cookie", "set-cookie", "x-csrftoken"),
        *("anthropic-organization-id", "openai-organization", "openai-project", "helicone-auth"),
    ],
)
def test_a_credential_header_goes_however_short(name):
    headers = ((name, "a=hunter2"), ("retry-after", "3"), ("idempotency-key", RANDOM))
    for clean in (Redactor().request(HttpRequest("GET", URL, headers)), reply_of(headers=headers)):
        assert "hunter2" not in repr(clean)
        assert clean.headers[1:] == headers[1:]


def test_a_cookie_keeps_its_name_and_attributes():
    clean = reply_of(headers=(("set-cookie", "sid=abc; Path=/; HttpOnly"),))
    assert clean.headers == (("set-cookie", "sid=[redacted:cookie]; Path=/; HttpOnly"),)


@pytest.mark.parametrize(
    ("url", "clean"),
    [
        (f"https://a.test/v1?key={RANDOM}&alt=sse", "https://a.test/v1?key=[redacted:url]&alt=sse"),
        ("https://a.test/?q=1&api_key=x", "https://a.test/?q=1&api_key=[redacted:url]"),
        ("https://a.test/?token=abc12345", "https://a.test/?token=[redacted:url]"),
        (f"https://a.test/?X-Amz-Signature={RANDOM}", "https://a.test/?X-Amz-Signature=[redacted:url]"),
        ("https://me:hunter2@a.test/a", "https://a.test/a"),
        (f"https://a.test/bot123456789:{RANDOM}/getMe", "https://a.test/bot[redacted:url]/getMe"),
        ("https://a.test/get?key=colour&token=ETH", "https://a.test/get?key=colour&token=ETH"),
    ],
)
def test_urls(url, clean):
    assert Redactor().url(url) == clean == Redactor().url(clean)


NAMED = [
    "password: %s",
    "export DB_PASSWORD='%s'\nexport DB_USER=shop",
    "first\nVAULT_TOKEN=%s\nlast",
    'api_key: str = "%s"',
    'api_key: SecretStr | None = SecretStr("%s")',
    "connect(user='shop', password='%s')",
    'os.environ["DB_PASSWORD"] = "%s"',
    '{"db": {"password": "%s"}}',
    '[{"name": "DB_PASSWORD", "value": "%s"}]',
    "- name: VAULT_TOKEN\n  value: %s\n",
    "[('x-api-key', '%s')]",
    "<password>%s</password>",
    "Server=db.test;Pwd=%s;User Id=shop",
    "AccountName=shop;AccountKey=%s;EndpointSuffix=core.test",
    "host=db.test password=%s dbname=shop",
    '--b\r\nContent-Disposition: form-data; name="api_key"\r\n\r\n%s\r\n--b--',
]


@pytest.mark.parametrize("secret", ["Tr0ub4dor&3!x#", "p@ss;word$%^", "hvs.CAESIJ" + RANDOM])
@pytest.mark.parametrize("form", NAMED)
def test_a_named_secret_goes_whole(form, secret):
    text, clean = form % secret, form % "[redacted:token]"
    assert Redactor().text(text) == clean == Redactor().text(clean)
    assert Redactor().request(talk(text, json.dumps([text]))) == talk(clean, json.dumps([clean]))
    if text.startswith(("{", "[{")):
        assert Redactor().data(json.loads(text)) == json.loads(clean)
        assert json.loads(reply_of(text).body) == json.loads(clean)


def test_any_number_of_named_secrets_go_wherever_they_recur():
    redactor, secrets = Redactor(), [f"{RANDOM}{number:03}" for number in range(300)]
    redactor.data([{"api_key": secret} for secret in secrets])
    assert redactor.text(" ".join(secrets)).split() == ["[redacted:token]"] * 300


@pytest.mark.parametrize("password", ["p#ss/w0rd?", "a:b"])
def test_punctuation_in_the_password_of_a_url(password):
    assert Redactor().text(f"mysql://shop:{password}@db/shop") == "mysql://shop:[redacted:password]@db/shop"


def test_a_password_in_a_connection_string():
    text = "can't reach postgres://shop:p@ss-w0rd@db.test:5432/shop"
    assert Redactor().text(text) == "can't reach postgres://shop:[redacted:password]@db.test:5432/shop"


def test_a_token_exchange_and_later_uses_of_its_token():
    redactor, url = Redactor(), "https://auth.test/oauth/token"
    request = HttpRequest("POST", url, body=b"grant_type=refresh_token&refresh_token=r1&client_secret=s1")
    assert redactor.request(request).body == (
        b"grant_type=refresh_token&refresh_token=[redacted:token]&client_secret=[redacted:token]"
    )
    body = json.dumps({"access_token": RANDOM, "id_token": "short", "token_type": "Bearer", "expires_in": 60})
    clean = reply_of(body, headers=(("content-length", str(len(body))),), url=url, redactor=redactor)
    assert list(json.loads(clean.body).values()) == ["[redacted:token]", "[redacted:token]", "Bearer", 60]
    assert clean.headers == (("content-length", str(len(clean.body))),)
    assert redactor.text(f"sent {RANDOM}") == "sent [redacted:token]"


def test_a_password_in_a_login_form_goes_however_short():
    request = HttpRequest("POST", "https://a.test/session", body=b'{"user": "me", "password": "cat"}')
    assert json.loads(Redactor().request(request).body) == {"user": "me", "password": "[redacted:token]"}


def test_a_named_field_beside_the_messages():
    request = talk("hello", api_key=RANDOM)
    assert RANDOM.encode() not in Redactor().request(request).body + body_of(imported(request))


def test_environment_variables(monkeypatch):
    redactor, secret = Redactor(), 'correct "horse" battery/staple'
    monkeypatch.setenv("SHOP_DB_PASSWORD", secret)
    kept = {
        "SHOP_TOKEN": "too-short",
        "SHOP_REGION": "a-long-name-of-a-region",
        "SHOP_KEY_FILE": "/etc/shop/a.pem",
    }
    for name, value in kept.items():
        monkeypatch.setenv(name, value)
    assert redactor.request(talk(secret, *kept.values())) == talk("[redacted:env]", *kept.values())
    assert redactor.url("https://a.test/?q=correct+%22horse%22+battery%2Fstaple").endswith(
        "?q=[redacted:env]"
    )


def test_the_users_own_secrets():
    redactor = Redactor(["Ada", re.compile(r"\d{3}-\d{4}"), None])
    assert redactor.data({"Ada": ["call 555-0100"]}) == {"[redacted:custom]": ["call [redacted:custom]"]}
    with pytest.raises(UsageError, match="redact holds"):
        Redactor([b"bytes"])


def test_a_secret_str_and_a_failures_message():
    stored = Redactor().data(values.encode(pydantic.SecretStr("cat"), where="tool"))
    assert values.decode(stored).get_secret_value() == "[redacted:secret]"
    failed = HttpReply(0, failure=WireFailure("refused", message=f"GET /?key={RANDOM} failed"))
    assert RANDOM not in Redactor().reply(failed, HttpRequest("GET", URL)).failure.message


def test_placeholders_tell_nothing_of_the_secret():
    assert Redactor().request(talk(KEY)) == Redactor().request(talk(KEY[:-9] + "other"))
    assert imported(talk(KEY)).digest == b""


DELTAS = {
    "anthropic": lambda piece: {"type": "content_block_delta", "index": 0, "delta": {"text": piece}},
    "tool input": lambda piece: {"type": "content_block_delta", "index": 1, "delta": {"partial_json": piece}},
    "chat": lambda piece: {"choices": [{"index": 0, "delta": {"content": piece}}]},
    "responses": lambda piece: {"type": "response.output_text.delta", "output_index": 0, "delta": piece},
    "gemini": lambda piece: {"candidates": [{"content": {"parts": [{"text": piece}]}}]},
}


@pytest.mark.parametrize("delta", DELTAS.values(), ids=list(DELTAS))
def test_a_key_split_across_deltas_at_every_place(delta):
    text = json.dumps({"램프": f"use {KEY}."}, ensure_ascii=False)
    for pieces in [list(text), *([text[:at], text[at:]] for at in range(1, len(text)))]:
        events = [f"data: {json.dumps(delta(piece))}\n\n: ping\n\n" for piece in pieces]
        said = []
        for line in re.findall("data: (.*)", reply_of(*events).body.decode()):
            event = json.loads(line)
            piece = json.loads(re.findall(r'"(?:[^"\\]|\\.)*"', line)[-1])
            assert event == delta(piece)
            said.append(piece)
        assert "".join(said) == text.replace(KEY, "[redacted:key]")


def test_a_key_split_across_chunks_at_every_byte():
    body = f'data: {{"text": "램프 {KEY}"}}\n\n'.encode()
    for pieces in [[bytes([byte]) for byte in body], *([body[:at], body[at:]] for at in range(1, len(body)))]:
        clean = reply_of(*pieces)
        assert clean.body == body.replace(KEY.encode(), b"[redacted:key]")
        assert sum(chunk.wait_s for chunk in clean.chunks) == 0.5 * len(pieces)


def test_a_key_split_across_the_events_of_an_aws_stream():
    from botocore.eventstream import EventStreamBuffer

    from replay.http.events import write_frame

    def event(payload):
        return write_frame(json.dumps(payload).encode(), {":event-type": "chunk"})

    def wrapped(piece):
        return {
            "bytes": base64.b64encode(json.dumps(DELTAS["anthropic"](piece)).encode()).decode(),
            "p": "ab",
        }

    for spell in (lambda piece: {"contentBlockIndex": 0, "delta": {"text": piece}}, wrapped):
        for pieces in (["a " + KEY[:20], KEY[20:] + " b"], ["a " + KEY, " b"]):
            parser = EventStreamBuffer()
            parser.add_data(reply_of(*(event(spell(piece)) for piece in pieces)).body)
            assert [json.loads(item.payload) for item in parser] == [spell("a [redacted:key]"), spell(" b")]


def test_a_growing_conversation_is_redacted_as_each_request_would_be_alone():
    redactor, texts = Redactor(), []
    for text in ["hello", KEY, "램프", f'{{"a": "{KEY}"}}', "bye", f"and {SHAPED[3]}"]:
        texts.append(text)
        for request in (talk(*texts), talk("changed", *texts[1:]), talk(*texts, system=KEY)):
            assert redactor.request(request) == Redactor().request(request)


def test_a_credential_goes_from_the_calls_before_the_one_that_gave_it_away():
    later = dataclasses.replace(talk("go"), headers=(("authorization", f"Bearer {RANDOM}"),))
    entries = [HttpEntry(None, stored_request(request), HttpReply(200)) for request in (talk(RANDOM), later)]
    first = redacted(Cassette(tuple(entries)), Redactor()).entries[0]
    assert json.loads(body_of(first.request)) == json.loads(talk("[redacted:header]").body)


fragments = st.sampled_from(
    [
        *(
            f" {KEY} ",
            RANDOM,
            "Bearer ",
            "api_key=",
            '"password": "',
            "https://a.test/?token=",
            "://a:b",
            "@",
        ),
        *('"', "\\", "\\u0041", "\n", "\udc80", "😀", "{", "}", "&", "data: ", "[redacted:key]", "$replay"),
    ]
)
texts = st.lists(fragments, max_size=6).map("".join)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.dictionaries(texts, texts | st.lists(texts, max_size=2), max_size=3))
def test_any_json_stays_valid_and_loses_its_keys(document):
    body = json.dumps(document)
    events = reply_of(f"data: {body}\n\n").body.decode()
    stored = Redactor().data(values.encode(document, where="tool"))
    for clean in (
        json.loads(reply_of(body).body),
        json.loads(events.removeprefix("data: ")),
        json.loads(Redactor().request(talk(body)).body),
        values.decode(stored),
    ):
        assert KEY not in repr(clean)
