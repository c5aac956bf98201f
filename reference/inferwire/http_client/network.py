"""An application's `network.*` callbacks, called as the runtime calls them without a provider."""

import binascii
import contextlib
import ipaddress
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import trio

from ..errors import BadRequest, CallError, UpstreamError
from ..forwarding.urls import Origin, Url, parse_url

Callback = Callable[[dict[str, Any]], Awaitable[Any]]

_CACHE_SECONDS = 5
_PAC_SCHEMES = {"PROXY": "http", "HTTP": "http", "HTTPS": "https"}
_has_control_character = re.compile(r"[\x00-\x1f\x7f-\x9f]").search


class NetworkCallbacks:
    """A value for `Link.proxy_resolver`: callbacks choose proxies and answer their challenges.

    Each callback takes the params of the runtime's method and returns its result. If it raises
    CallError, the request fails: it is never sent directly instead.

    Args:
        resolve_proxy: `network.resolveProxy`. Takes `{"url"}` and returns `{"proxy"}`, a PAC list
            such as `PROXY host:8080; DIRECT`, or `{}` to use the environment.
        authenticate_basic: `network.authenticateBasic`. Takes `{"proxy", "realm",
            "previousRejected"}` and returns `{"username", "password"}`, or `{}` for none.
    """

    def __init__(
        self, *, resolve_proxy: Callback | None = None, authenticate_basic: Callback | None = None
    ) -> None:
        self._resolve_proxy = resolve_proxy
        self._authenticate_basic = authenticate_basic
        self._routes: dict[str, Sequence[Url | None] | None] = {}
        self._routes_expiry = 0.0
        self._authorizations: dict[Origin, bytes] = {}
        self._authenticating = trio.Lock()

    async def resolve_proxy(self, url: str) -> Sequence[Url | None] | None:
        """Return the proxies to try for `url`, where None is direct, or None for the default."""
        parsed = parse_url(url)
        origin = parsed.origin
        if self._resolve_proxy is None or _is_loopback(origin.host):
            return None
        scheme, target = ("https", "/") if origin.secure else ("http", parsed.target)
        url = f"{scheme}://{origin.host_header}{target}"
        if trio.current_time() >= self._routes_expiry:
            self._routes, self._routes_expiry = {}, trio.current_time() + _CACHE_SECONDS
        if url not in self._routes:
            result = await _call("resolveProxy", self._resolve_proxy, {"url": url}, "proxy")
            self._routes[url] = _parse_proxy_list(result[0]) if result[0].strip() else None
        return self._routes[url]

    def get_authorization(self, proxy: Url) -> bytes | None:
        """Return the remembered `Proxy-Authorization` value for `proxy`."""
        return self._authorizations.get(proxy.origin)

    async def authenticate(
        self, proxy: Url, realm: str | None, rejected: bytes | None
    ) -> bytes | None:
        """Return a `Proxy-Authorization` value that answers a challenge, or None if there is none.

        `rejected` is the value that `proxy` has just rejected, if one was sent.
        """
        if self._authenticate_basic is None:
            return None
        origin = proxy.origin
        async with self._authenticating:  # Concurrent connections share one answer.
            if self._authorizations.get(origin, rejected) != rejected:
                return self._authorizations[origin]
            self._authorizations.pop(origin, None)
            params = {
                "proxy": f"{'https' if origin.secure else 'http'}://{origin.address}",
                "previousRejected": rejected is not None,
                **({} if realm is None else {"realm": realm}),
            }
            username, password = await _call(
                "authenticateBasic", self._authenticate_basic, params, "username", "password"
            )
            if not username or ":" in username or _has_control_character(username + password):
                return None
            userinfo = f"{username}:{password}".encode(errors="replace")
            self._authorizations[origin] = b"Basic " + binascii.b2a_base64(userinfo, newline=False)
            return self._authorizations[origin]


async def _call(method: str, callback: Callback, params: dict[str, Any], *fields: str) -> list[str]:
    """Return the string `fields` of the callback's result. An absent or null field is empty."""
    try:
        result = await callback(params)
    except CallError as error:
        # Its message is not quoted, since it may hold the proxy's credentials.
        raise UpstreamError(f"network.{method} failed with error code {error.code!r}") from None
    if isinstance(result, dict):
        values = ["" if result.get(name) is None else result[name] for name in fields]
        if all(isinstance(value, str) for value in values):
            return values
    raise UpstreamError(f"network.{method} must return an object with string {', '.join(fields)}")


def _parse_proxy_list(text: str) -> list[Url | None]:
    routes: list[Url | None] = []
    for entry in text.split(";"):
        match entry.split():
            case [kind] if kind.upper() == "DIRECT":
                routes.append(None)
            case [kind, address] if kind.upper() in _PAC_SCHEMES:
                with contextlib.suppress(BadRequest):
                    routes.append(parse_url(f"{_PAC_SCHEMES[kind.upper()]}://{address}"))
    if not routes:
        raise UpstreamError("network.resolveProxy returned no PROXY, HTTP, HTTPS or DIRECT entry")
    return routes


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return f".{host.removesuffix('.')}".endswith(".localhost")
