"""Splits a request's URL and headers into the values that could be credentials."""

import binascii
import contextlib
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import unquote

from ._allowlist import is_allowlisted_header
from ._classification import is_credential
from ._encodings import encode_utf8
from ._urls import USERINFO, split_url_values

URL = ":url"  # Used in place of a header name.

# A value and its role. Only a definite credential has a role, which identifies its position in the
# request, so that the corresponding credential of another request can be found.
Candidate = tuple[str, str | None]


def iter_sensitive_fields(
    url: str, headers: Mapping[str, Sequence[str]]
) -> Iterator[tuple[str, str]]:
    """Yield the URL and each header that is not allowlisted, as (name, value)."""
    yield URL, url
    for name, values in headers.items():
        if not is_allowlisted_header(name):
            yield from ((name.lower(), value) for value in values)


def iter_request_candidates(url: str, headers: Mapping[str, Sequence[str]]) -> Iterator[Candidate]:
    """Yield each value of a request that could be a credential, with its role."""
    for name, value in iter_sensitive_fields(url, headers):
        yield from iter_candidates(name, value)


def iter_candidates(name: str, value: str) -> Iterator[Candidate]:
    """Yield the candidates in one header, or in a URL if `name` is URL."""
    indexes = itertools.count()
    for word, named in _split_url(value) if name == URL else _split_value(name, value):
        yield word, f"{name} {next(indexes)}" if named else None


def _split_url(url: str) -> Iterator[tuple[str, bool]]:
    for name, encoded_value in split_url_values(url)[1]:
        value = unquote(encoded_value)
        if name == USERINFO:  # It is sent as basic authentication.
            user_and_password = value if ":" in value else f"{value}:"
            encoded = binascii.b2a_base64(encode_utf8(user_and_password), newline=False)
            name, value = "authorization", f"Basic {encoded.decode()}"
        yield from _split_value(name, value)


def _split_value(name: str, value: str) -> Iterator[tuple[str, bool]]:
    """Yield each word of `value`, and whether it is certainly a credential."""
    if name in ("cookie", "set-cookie"):
        for cookie in value.split(";")[: 1 if name == "set-cookie" else None]:
            label, equals, content = cookie.partition("=")
            content = (content if equals else label).strip(' "')
            label = "token" if re.search("(?i)sess|sid", label) else f"cookie {label}"
            for form in dict.fromkeys((content, unquote(content))):
                yield from _split_value(label, form)
        return
    named = is_credential(name, value)
    if not named and re.match(r"(https?|wss?)://|/.*\?", value):
        yield from _split_url(value)
        return
    words = re.findall(r"[^\s\x00-\x1f]+", value)
    has_scheme = len(words) > 1 and (
        words[0].lower() in ("basic", "bearer") or "authorization" in name
    )
    if has_scheme and words.pop(0).lower() == "basic":
        with contextlib.suppress(ValueError):
            user, _, password = binascii.a2b_base64(words[0]).decode().partition(":")
            yield from _split_value("password", password or user)
            yield from _split_value("", user)
    for word in words:
        yield word.strip(","), named
        # An upstream may echo only one part, as of `Signature="..."` or of a subprotocol.
        parts = re.split(r"""[=,;:"']|api-key\.""", word)
        if len(parts) > 1:
            yield from ((part, False) for part in parts)
