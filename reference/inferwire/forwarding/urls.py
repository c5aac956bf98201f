"""Parses a URL as the runtime does, by the WHATWG URL standard."""

import binascii
import functools
import ipaddress
import re
import string
from typing import NamedTuple
from urllib.parse import quote, unquote, unquote_to_bytes, urlsplit

import attrs

from ..core import Transport
from ..errors import BadRequest

_SECURE = {"http": False, "https": True, "ws": False, "wss": True}
_SAFE_IN_PATH = "".join(set(string.punctuation) - set('"#<>?`{}'))
_SAFE_IN_QUERY = "".join(set(string.punctuation) - set("\"#<>'"))
_is_domain = re.compile(r"[a-z0-9_.-]{1,254}").fullmatch
_is_number = re.compile(r"[0-9]+|0x[0-9a-f]*").fullmatch


class Origin(NamedTuple):
    """A scheme, host and port. ws and wss count as http and https, as in the Fetch standard."""

    secure: bool
    host: str
    port: int

    @property
    def address(self) -> str:
        """HOST:PORT, with an IPv6 address in brackets."""
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def host_header(self) -> str:
        """The address, without the scheme's default port."""
        return self.address.removesuffix(":443" if self.secure else ":80")


@attrs.frozen(repr=False, cache_hash=True)
class Url:
    """A parsed URL. It has no repr, because it may hold credentials."""

    scheme: str
    origin: Origin
    target: str  # The path and the query.
    userinfo: str  # As written, with its "@". Empty if there is none.
    authorization: bytes | None  # The Basic credentials from the userinfo.

    @property
    def http_url(self) -> str:
        """The normalized URL, with the scheme http or https and no userinfo."""
        scheme = "https" if self.origin.secure else "http"
        return f"{scheme}://{self.origin.host_header}{self.target}"


@functools.lru_cache(256)
def parse_url(url: str) -> Url:
    """Parse an http, https, ws or wss URL. Raises BadRequest if it is invalid."""
    base, separator, query = url.strip().partition("#")[0].partition("?")
    try:
        parts = urlsplit(base.replace("\\", "/"))
        secure = _SECURE[parts.scheme]
        port = (443 if secure else 80) if parts.port is None else parts.port
        origin = Origin(secure, _normalize_host(parts.hostname or ""), port)
        target = quote(_remove_dot_segments(parts.path), safe=_SAFE_IN_PATH)
        target += separator + quote(query, safe=_SAFE_IN_QUERY)
    except (ValueError, KeyError):
        raise BadRequest("the URL has no valid scheme, host or port") from None
    authorization = None
    if parts.username or parts.password:
        credentials = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        authorization = b"Basic " + binascii.b2a_base64(credentials, newline=False)
    userinfo = "".join(parts.netloc.rpartition("@")[:2])
    return Url(parts.scheme, origin, target, userinfo, authorization)


def parse_request_url(method: str, url: str, transport: Transport) -> Url:
    """Parse the URL of a request. Raises BadRequest if that request cannot be forwarded."""
    parsed = parse_url(url)
    if transport is Transport.HTTP and parsed.scheme not in ("http", "https"):
        raise BadRequest("the http transport needs an http or https URL")
    if method == "CONNECT":
        raise BadRequest("the method CONNECT cannot be forwarded")
    return parsed


def _remove_dot_segments(path: str) -> str:
    segments: list[str] = []
    name = ""
    for segment in path.split("/")[1:]:
        name = segment.lower().replace("%2e", ".")
        if name == "..":
            del segments[-1:]
        elif name != ".":
            segments.append(segment)
    if name in (".", ".."):
        segments.append("")
    return "/" + "/".join(segments)


def _normalize_host(host: str) -> str:
    if ":" in host and "%" not in host:
        return str(ipaddress.IPv6Address(host))
    host = unquote(host).lower()
    if not host.isascii():
        try:
            import idna  # type: ignore[import-not-found, unused-ignore]  # Slow, and rarely needed.
        except ImportError:
            raise BadRequest("a URL with a non-ASCII host needs the package idna") from None
        host = idna.encode(host, uts46=True).decode()
    labels = host.removesuffix(".").split(".")
    if not _is_domain(host) or not all(0 < len(label) < 64 for label in labels):
        raise ValueError
    return _parse_ipv4(labels) if _is_number(labels[-1]) else host


def _parse_ipv4(labels: list[str]) -> str:
    """Accept the forms of inet_aton, such as 127.1, in which the last number fills the rest."""
    *leading, last = (
        int(label[2:] or "0", 16) if label[:2] == "0x" else int(label, 8 if label[0] == "0" else 10)
        for label in labels
    )
    if len(leading) > 3 or not 0 <= last < 256 ** (4 - len(leading)):
        raise ValueError
    return str(ipaddress.IPv4Address(bytes(leading) + last.to_bytes(4 - len(leading))))
