import base64
import json
import random
import re
import string
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferwire.credentials import Secrets, filter_allowlisted_headers, redact_url

KEY = "made-up-4fQ9zLx27TbWk3Jd8"
KEY_WITH_SPECIAL_CHARACTERS = 'made/up+4fQ9"zLx27&TbW=='


def make_secrets(url="https://example.test/", **headers):
    secrets = Secrets()
    secrets.add_request_secrets(
        url, {name.replace("_", "-"): [value] for name, value in headers.items()}
    )
    return secrets


def test_only_known_headers_are_allowlisted():
    headers = {
        "content-type": ["application/json"],
        "X-RateLimit-Remaining-Tokens": ["5"],
        "authorization": [KEY],
        "x-acme-thing": [KEY],
        "sec-websocket-protocol": [KEY],
    }
    assert list(filter_allowlisted_headers(headers)) == [
        "content-type",
        "X-RateLimit-Remaining-Tokens",
    ]


@pytest.mark.parametrize(
    ("url", "safe"),
    [
        ("https://h/v1/chat/completions", None),
        ("https://[::1]:8/v1?api-version=2024-10-21&alt=sse&flag&empty=", None),
        ("https://h/models/claude@2024:streamGenerateContent", None),
        ("https://h/v1?", None),
        ("not a url", None),
        ("https://user:pw@h:1/a", "https://h:1/a"),
        ("https://user:p@w@h/a@b", "https://h/a@b"),
        ("https://user:p/w?x@h/a", "https://h/a"),
        ("user:pw@h/a", "h/a"),
        (f"wss://h/?key={KEY}&model=m#{KEY}", "wss://h/?key=REDACTED&model=m"),
        (f"https://h/?{KEY}", "https://h/?REDACTED"),
        ("https://h/?c2VjcmV0MQ==", "https://h/?REDACTED"),
        (f"https://h/{KEY}/chat", "https://h/REDACTED/chat"),
        ("https://h/bot1:AAE4fQ9zLx27TbWk3Jd8/chat", "https://h/REDACTED/chat"),
        ("https://h/0d9f4c1e-77aa-4b0e-9c55-3e1f0a6b2d18/v1", "https://h/REDACTED/v1"),
        ("https://h/4fQ9zLx27Tb-Wk3Jd8Hs3nW6_yK1p7Pq4/v1", "https://h/REDACTED/v1"),
        ("https://h/v1/4fQ9zLx27TbWk3Jd", "https://h/v1/REDACTED"),
        ("https://h/v1#4fQ9zLx27", "https://h/v1"),
        ("https://h/Qwen3-Coder-480B-A35B-Instruct-2507/v1", None),
        ("http://[broken/?a=b", "http://[broken/?a=REDACTED"),
    ],
)
def test_redact_url(url, safe):
    assert redact_url(url) == (safe or url)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.text(alphabet="a:/@?#&=[]% \n\ud800é"))
def test_no_value_raises(text):
    secrets = Secrets()
    secrets.add_request_secrets(
        text, {"cookie": [text], "authorization": [f"Basic {text}"], "x-a": [text]}
    )
    assert KEY not in redact_url(f"{text}?key={KEY}")
    assert secrets.redact("plain") == "plain"


@pytest.mark.parametrize(
    "request_",
    [
        {"authorization": f"Bearer {KEY}"},
        {"authorization": f"Bearer {KEY}\nx"},
        {"authorization": "Basic " + base64.b64encode(f"me:{KEY}".encode()).decode()},
        {"authorization": f'Acme id="me", Signature="{KEY}"'},
        {"x_acme_thing": KEY},
        {"cookie": f"theme=dark; anything={KEY}"},
        {"set_cookie": f"a={KEY}; Path=/"},
        {"location": f"https://h/?code={KEY}"},
        {"sec_websocket_protocol": f"realtime, openai-insecure-api-key.{KEY}"},
        {"url": f"https://h/?whatever={KEY}"},
        {"url": f"https://me:{KEY}@h/"},
        {"url": f"https://{KEY}@h/"},
        {"url": f"https://h/{KEY}/v1"},
    ],
)
@pytest.mark.parametrize("content", [False, True])
def test_a_key_is_learnt_from_anywhere(request_, content):
    assert make_secrets(**request_).redact(f"bad {KEY}!", content=content) == "bad REDACTED!"


@pytest.mark.parametrize(
    "encoded_form",
    [
        KEY_WITH_SPECIAL_CHARACTERS,
        quote(KEY_WITH_SPECIAL_CHARACTERS, safe=""),
        quote(KEY_WITH_SPECIAL_CHARACTERS).replace("%2B", "%2b").replace("%3D", "%3d"),
        json.dumps(KEY_WITH_SPECIAL_CHARACTERS)[1:-1],
        json.dumps(KEY_WITH_SPECIAL_CHARACTERS)[1:-1].replace("/", "\\/"),
        json.dumps(KEY_WITH_SPECIAL_CHARACTERS)[1:-1].replace("&", "\\u0026"),
        json.dumps(json.dumps(KEY_WITH_SPECIAL_CHARACTERS)[1:-1])[1:-1],
    ],
)
def test_encoded_forms(encoded_form):
    assert (
        make_secrets(api_key=KEY_WITH_SPECIAL_CHARACTERS).redact(f"<{encoded_form}>")
        == "<REDACTED>"
    )


@pytest.mark.parametrize("value", ["user", "message", "Assistant", "1500", "2024-10-21", "true"])
def test_an_ordinary_value_in_an_unknown_header_is_no_secret(value):
    assert make_secrets(x_acme=value, cookie=f"a={value}").redact(f"a {value}") == f"a {value}"


@pytest.mark.parametrize(
    "headers", [{"authorization": "Bearer ollama"}, {"x_acme": "gpt-4o-mini"}, {"api_key": "1234"}]
)
def test_a_low_confidence_value_is_redacted_only_in_errors(headers):
    word = next(iter(headers.values())).split()[-1]
    secrets = make_secrets(**headers)
    assert secrets.redact(f"Bearer%20{word}, {word}s") == f"Bearer%20REDACTED, {word}s"
    assert secrets.redact(f"use {word}", content=True) == f"use {word}"


def test_a_value_becomes_high_confidence_once_it_is_used_as_a_key():
    secrets = make_secrets(x_acme="blue-fish-7")
    secrets.add_request_secrets("", {"api-key": ["blue-fish-7"]})
    assert secrets.redact("blue-fish-7", content=True) == "REDACTED"


def test_an_allowed_id_is_no_secret_unless_it_is_used_as_a_key():
    secrets = Secrets(capacity=2)
    secrets.add_public_values(["a", "b", "4fQ9zLx27TbW"])
    secrets.add_request_secrets("", {"x-session": ["4fQ9zLx27TbW"]})
    assert secrets.redact("4fQ9zLx27TbW") == "4fQ9zLx27TbW"
    secrets.add_request_secrets("", {"api-key": ["4fQ9zLx27TbW"]})
    assert secrets.redact("4fQ9zLx27TbW") == "REDACTED"


@pytest.mark.parametrize("shape", ["4fQ9zLx27TbW%03d", "4fQ9z%03d", "4f+Q9+z+%03d"])
def test_many_keys_are_found_at_any_offset_and_the_least_used_is_forgotten(shape):
    secrets = Secrets(capacity=100)
    for number in range(300):
        secrets.add_request_secrets("", {"api-key": [shape % 0], "x-signature": [shape % number]})
    for offset in range(9):
        padding = "é" + "." * offset
        assert secrets.redact(padding + shape % 0, content=True) == padding + "REDACTED"
    assert secrets.redact(shape % 299) == "REDACTED"
    assert shape % 1 not in [match.value for match in secrets.find_matches(shape % 1)]


@pytest.mark.parametrize("length", [512, 513, 5000])
def test_a_very_long_key_is_removed_whole(length):
    key = base64.b64encode(random.Random(1).randbytes(length)).decode()[:length]
    assert re.fullmatch("<(REDACTED)+>", make_secrets(api_key=key).redact(f"<{key}>", content=True))


def test_an_unknown_key_of_a_well_known_format_is_redacted():
    assert Secrets().redact(f"bad key sk-{KEY}") == "bad key REDACTED"


def test_an_id_that_is_still_in_use_stays_public():
    session = "0d9f4c1e-77aa-4b0e-9c55-3e1f0a6b2d18"
    secrets = Secrets(capacity=3)
    for invocation in "abc":
        secrets.add_public_values([session, invocation])
    secrets.add_request_secrets("", {"x-session": [session]})
    assert secrets.redact(session) == session


def make_random_text(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


@pytest.mark.parametrize(
    "key",
    [
        *(
            prefix + make_random_text(40)
            for prefix in ("sk-proj-", "sk-ant-api03-", "ghp_", "github_pat_", "AIza", "xoxb-1-")
        ),
        "sk_live_" + make_random_text(24),
        "hf_" + make_random_text(34),
        "AKIA" + make_random_text(16, string.ascii_uppercase + string.digits),
        f"eyJ{make_random_text(17)}.eyJ{make_random_text(30)}.{make_random_text(43)}",
    ],
    ids=lambda key: key[:6],
)
@pytest.mark.parametrize("before", ["KEY=", " ", "\\n", "%20", "\\u003d"])
def test_well_known_formats_in_a_prompt(key, before):
    assert Secrets().redact(f"{before}{key}\\n", content=True) == f"{before}REDACTED\\n"


def test_a_private_key_with_numbered_lines():
    label = "PRIVATE KEY-----"
    text = f"1. -----BEGIN {label}\\n2. %s\\n3. %s\\n4. -----END {label}"
    lines = make_random_text(64), make_random_text(22) + "=="
    assert Secrets().redact(text % lines, content=True) == text % ("REDACTED", "REDACTED")


@pytest.mark.parametrize(
    "text", ["sk-learn-tutorial-part-one", f"task-{KEY}", "AKIAIOSFODNN7EXAMPLE", "a placeholder"]
)
def test_ordinary_text_is_neither_a_key_nor_a_fragment(text):
    assert make_secrets(api_key="my-placeholder-7Hq2nW6yK1p").redact(text, content=True) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{KEY[:-3]}...", "REDACTED..."),
        (f"...{KEY[-13:]}", "...REDACTED"),
        (f"{KEY[:13]}***{KEY[-9:]}", "REDACTED***REDACTED"),
        (f"\\n{KEY[9:]}", "\\nREDACTED"),
    ],
)
def test_a_partly_echoed_key(text, expected):
    assert make_secrets(api_key=KEY).redact(text) == expected


def test_many_keys_with_a_common_prefix_in_one_text():
    prefix = f"eyJ{make_random_text(17)}.eyJ{make_random_text(30)}."
    keys = [prefix + random.Random(seed).randbytes(20).hex() for seed in range(300)]
    text = "é ".join([*keys, keys[-1][-30:]])
    assert Secrets().redact(text, content=True) == "é ".join(["REDACTED"] * 301)
