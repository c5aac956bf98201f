"""Other modules' cases, repeated over TLS, after a redirect and on a reused connection.

A provider often has a separate code path for each of these routes to the upstream. A case is
skipped if its route does not work at all, which other cases report.
"""

import fnmatch
import functools
from collections.abc import Awaitable, Callable, Iterable, Iterator

import attrs
import trio

from ..harness import ANSWER, Case, CaseContext, ScriptedUpstream, UpstreamRequest
from .tls import open_trusted_upstream

_HOP_PATH = "/redirect-to"

_RESPONSE_CASES = (
    "response.plain",
    "response.empty-*",
    "flow.waits-*",
    "flow.event-by-event",
    "flow.not-held-buffer-sizes",
    "flow.at-once-known-length",
    "flow.refused-then-silent",
    "flow.back-pressure",
    "cancel.silent-*",
    "http.status-429",
    "http.set-cookie",
    "http.body-binary",
    "http.no-content-204",
    "http.interim-103",
    "coding.decoded-gzip",
    "coding.headers-agree",
    "coding.damaged-truncated",
    "fail.no-head-half-head",
    "fail.reset-before-head",
    "fail.reset-until-close",
    "fail.stream-*",
    "fail.broken-body-short",
    "fail.data-before-error",
)
_REQUEST_CASES = ("body.exact-mixed", "http.request-header-credentials", "http.no-cookie-jar")
_TLS_CASES = (
    "cancel.in-upload",
    "cancel.in-handshake",
    "cancel.idle-websocket",
    "http.idle-*",
    "http.no-retry-*",
    "isolate.leftovers-*",
    "isolate.surplus",
    "ws.refused-401",
    "ws.message-behind-handshake",
    "ws.mixed-burst",
    "ws.ping",
    "ws.end-with-data",
    "ws.queued-at-close",
    "ws.*-close-no-close-frame",
    "ws.*-close-reset",
)


class _RedirectingUpstream(ScriptedUpstream):
    """Its URLs lead to their target through one 307."""

    def get_url(self, target: str = "", *, websocket: bool = False) -> str:
        return super().get_url(target and _HOP_PATH + target, websocket=websocket)

    async def serve(self, listener: trio.SocketListener, nursery: trio.Nursery) -> None:
        on_request = self._on_request

        async def redirect(request: UpstreamRequest) -> None:
            while not (request.complete or request.connection.closed):
                await trio.sleep(0.001)
            location = request.target.removeprefix(_HOP_PATH)
            request.respond(status=307, headers=[("Location", location), ("Set-Cookie", "hop=1")])

        def route_request(request: UpstreamRequest) -> None:
            if request.target.startswith(_HOP_PATH):
                nursery.start_soon(redirect, request)
            else:
                on_request(request)

        self._on_request = route_request
        await super().serve(listener, nursery)


async def _use_upstream(context: CaseContext, upstream: ScriptedUpstream, *, keeps: bool) -> None:
    """Make `upstream` the default after one round trip, whose connection stays open if `keeps`."""
    context.upstream = upstream
    exchange = context.send_request()
    if request := await context.wait_for_upstream_request_or_end(exchange, rule="RESP-4"):
        await request.expect_complete(rule="BODY-1")
        request.respond(ANSWER, headers=[] if keeps else [("Connection", "close")])
    await exchange.wait_for_end(rule="RESP-4")
    if exchange.body != ANSWER:
        context.skip(f"a plain request on this route got {exchange.summary}")
    context.upstream_requests.clear()


async def _route_over_tls(context: CaseContext) -> None:
    await _use_upstream(context, await open_trusted_upstream(context), keeps=False)


async def _route_through_redirect(context: CaseContext) -> None:
    await _use_upstream(context, await context.open_server(_RedirectingUpstream), keeps=False)


async def _route_over_reused_connection(context: CaseContext) -> None:
    await _use_upstream(context, context.upstream, keeps=True)


_Setup = Callable[[CaseContext], Awaitable[None]]
_ROUTES: dict[str, tuple[str, _Setup, tuple[str, ...]]] = {
    "over-tls": ("over TLS", _route_over_tls, _RESPONSE_CASES + _REQUEST_CASES + _TLS_CASES),
    "after-redirect": (
        "after a redirect",
        _route_through_redirect,
        _RESPONSE_CASES + _REQUEST_CASES,
    ),
    "after-reuse": ("on a reused connection", _route_over_reused_connection, _RESPONSE_CASES),
}


async def _run_on_route(set_up: _Setup, case: Case, context: CaseContext) -> None:
    await set_up(context)
    await case.script(context)


def derive_route_cases(cases: Iterable[Case]) -> Iterator[Case]:
    for case in cases:
        for suffix, (title, set_up, patterns) in _ROUTES.items():
            if any(fnmatch.fnmatchcase(case.id, pattern) for pattern in patterns):
                yield attrs.evolve(
                    case,
                    id=f"{case.id}-{suffix}",
                    title=f"{case.title}, {title}",
                    script=functools.partial(_run_on_route, set_up, case),
                    since="0.2",
                    long=True,
                    needs=case.needs | {"ca-file"} if set_up is _route_over_tls else case.needs,
                )
