"""Credentials in errors. HTTP libraries quote the value that they reject."""

import base64
from collections.abc import Callable
from typing import Any

from ..harness import CaseContext, ScriptedExchange
from .common import SECRET
from .group import CaseGroup
from .transports import parametrize_transports, send_on_transport

group = CaseGroup(since="0.2")

_MAX_ATTEMPTS = 25
_USERINFO = f"user:{SECRET}"
# Most of a key is as good as all of it. The last form is the Basic encoding of _USERINFO.
_LEAKED_FORMS = (SECRET[:-4], SECRET[4:], base64.b64encode(_USERINFO.encode()).decode()[:-4])
_KEY_HEADERS = {
    "authorization": "Bearer {}",
    "x-api-key": "{}",
    "api-key": "{}",
    "x-goog-api-key": "{}",
    "x-acme-pass": "{}",
    "cookie": "session={}",
}
_MALFORMED_KEYS = {
    "trailing-space": ("a trailing space", f"{SECRET} "),
    "leading-space": ("a leading space", f" {SECRET}"),
    "trailing-tab": ("a trailing tab", f"{SECRET}\t"),
    "trailing-newline": ("a trailing line feed", f"{SECRET}\n"),
    "carriage-return": ("a carriage return", f"{SECRET}\rx"),
    "null": ("a null character", f"{SECRET}\0"),
    "control": ("a control character", f"{SECRET}\x1b"),
    "delete": ("a delete character", f"{SECRET}\x7f"),
    "latin-1": ("a no-break space", f"{SECRET}\xa0"),
    "unicode": ("a zero-width space", f"{SECRET}\u200b"),
}
# {scheme} and {address} are those of a port that refuses connections.
_MALFORMED_URLS = {
    "port": ("an invalid port", "{scheme}://{userinfo}127.0.0.1:99999/v1{query}"),
    "host": ("an invalid host", "{scheme}://{userinfo}[::1/v1{query}"),
    "scheme": ("an unknown scheme", "pigeon://{userinfo}{address}/v1{query}"),
    "no-scheme": ("no scheme", "//{userinfo}{address}/v1{query}"),
    "space": ("a space", "{scheme}://{userinfo}{address}/v 1{query} "),
    "control": ("a control character", "{scheme}://{userinfo}{address}/v1{query}\x01"),
    "refused": ("a closed port", "{scheme}://{userinfo}{address}/v1{query}"),
}
_OK = "HTTP/1.1 200 OK\r\n"
_ECHOING_RESPONSES = {
    "status-line": ("its status line", f"invalid key {SECRET}\r\n\r\n"),
    "header": ("a header line", f"{_OK}invalid key {SECRET}\r\n\r\n"),
    "length": ("its content-length", f"{_OK}Content-Length: {SECRET}\r\n\r\n"),
}


def _expect_no_secret(exchange: ScriptedExchange) -> None:
    text = f"{exchange.head} {exchange.error} {bytes(exchange.body)!r}"
    exchange.require(not any(form in text for form in _LEAKED_FORMS), f"no {SECRET} in the error")


async def _assert_no_secret_in_error(
    context: CaseContext, transport: str, response: str = "", **start: Any
) -> None:
    """If the provider does send the request, the upstream writes `response` and disconnects."""
    context.ignore_should_rules()
    exchange = send_on_transport(context, transport, **start)
    for _ in range(_MAX_ATTEMPTS):
        if request := await context.wait_for_upstream_request_or_end(exchange, rule="RESP-4"):
            request.write_and_close(response.encode())
    if exchange.failed:
        _expect_no_secret(exchange)


@parametrize_transports(
    group,
    "secret.key",
    "FAIL-4",
    "No key is in the error for a request whose key has {}",
    _MALFORMED_KEYS,
)
async def check_key(context: CaseContext, transport: str, key: str) -> None:
    for name, template in _KEY_HEADERS.items():
        await _assert_no_secret_in_error(context, transport, headers={name: [template.format(key)]})


@parametrize_transports(
    group,
    "secret.url",
    "FAIL-4",
    "No key is in the error for a request whose URL has a key and {}",
    _MALFORMED_URLS,
)
async def check_url(context: CaseContext, transport: str, template: str) -> None:
    parts = {"scheme": "http" if transport == "http" else "ws", "address": context.refusing_address}
    for userinfo, query in (f"{_USERINFO}@", ""), ("", f"?api-version=1&key={SECRET}"):
        url = template.format(userinfo=userinfo, query=query, **parts)
        await _assert_no_secret_in_error(context, transport, url=url)


@parametrize_transports(
    group,
    "secret.echo",
    "FAIL-4",
    "No key is in the error for a request whose invalid response repeats the key in {}",
    _ECHOING_RESPONSES,
)
async def check_echo(context: CaseContext, transport: str, response: str) -> None:
    headers = {"authorization": [f"Bearer {SECRET}"]}
    await _assert_no_secret_in_error(context, transport, response, headers=headers)


@group.parametrize(
    "secret.socket",
    "FAIL-4",
    "The error for a WebSocket that {} does not quote the key",
    {
        "closed": ("closes with 1008", lambda socket: socket.close(1008, "not allowed")),
        "reason": ("has it in its close reason", lambda socket: socket.close(1008, SECRET)),
        "reset": ("is reset", lambda socket: socket.connection.reset()),
    },
    needs="websocket",
)
async def check_socket(context: CaseContext, disrupt: Callable[..., None]) -> None:
    exchange, socket = await context.start_websocket_exchange(
        target=f"/v1?key={SECRET}", headers={"authorization": [f"Bearer {SECRET}"]}
    )
    disrupt(socket)
    await exchange.wait_for_end(rule="RESP-4")
    _expect_no_secret(exchange)
