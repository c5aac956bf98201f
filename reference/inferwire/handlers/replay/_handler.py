"""The handler that serves a recording."""

import contextlib
import json
import logging
from collections.abc import Iterable
from typing import Any

import attrs
import trio

from ...credentials import Secrets, iter_request_candidates
from ...drivers.exchange import Exchange, Handler
from ...errors import CallError, LinkError
from ...text import escape_unprintable
from ...traces.placeholders import PLACEHOLDER
from ...traces.runtime_facts import GET_SESSION, GET_STATUS, parse_session_directories
from ._heads import Head
from ._hidden_values import Bindings, Resolver, UnresolvedPlaceholder
from ._ledger import Ledger
from ._normalization import Conversation, NormalizedRequest, Run
from ._ordering import GRACE_SECONDS, Scheduler
from ._recording import Recording
from ._responses import RecordedResponse, WebSocketMessage, filter_response_headers
from ._selection import Dispenser, Miss, Selector
from ._variables import RunVariables

_CALL_TIMEOUT = 10
_MAX_UNUSED_SHOWN = 10

_logger = logging.getLogger("inferwire")


@attrs.frozen
class ReplayReport:
    """The outcome of a replay. Both lists are empty if the run repeated the recording exactly.

    Attributes:
        misses: The message of each request that could not be answered.
        unused: A description of each recorded request that was never made.
    """

    misses: list[str]
    unused: list[str]


@attrs.frozen
class _Selection:
    """A recorded response, with what is needed to convert it for a live request."""

    response: RecordedResponse
    variables: RunVariables
    resolver: Resolver
    bindings: Bindings
    is_retry: bool

    def render_body(self) -> bytes:
        return self._restore_values(self.response.render_body(self.variables))

    def render_messages(self) -> list[WebSocketMessage]:
        messages = self.response.render_messages(self.variables)
        return [(self._restore_values(data), binary) for data, binary in messages]

    def _restore_values(self, data: bytes) -> bytes:
        try:
            return self.resolver.restore_values(data, self.bindings)
        except UnresolvedPlaceholder as error:
            raise Miss(f"the recorded response has a hidden value, and {error}") from None


class Replay:
    """A handler that answers from a recording. `replay` creates it."""

    def __init__(
        self, recording: Recording, ledger: Ledger, repeat: bool, fallback: Handler | None
    ) -> None:
        self._recording = recording
        self._ledger = ledger
        self._dispenser = Dispenser(ledger, repeat)
        self._fallback = fallback
        self._run = Run(recording.builder, recording.file_names)
        self._selector = Selector(recording)
        self._scheduler = Scheduler(recording.responses)
        self._secrets = Secrets()

    async def __call__(self, exchange: Exchange) -> None:
        identity = (exchange.session_id, exchange.agent_id, exchange.agent_invocation_id)
        self._secrets.add_public_values(filter(None, (*identity, exchange.parent_agent_id)))
        session = exchange.session_id
        if (
            session
            and self._recording.session_directories
            and not self._run.get_directories(session)
        ):
            snapshot = await _call_runtime(exchange, GET_SESSION, {"sessionId": session})
            self._run.get_directories(session).update(parse_session_directories(snapshot))
        if exchange.transport == "websocket":
            await self._serve_websocket(exchange)
            return
        try:
            await self._serve_http(exchange)
        except Miss as miss:
            if self._fallback:
                self._format_message(f"forwarding a miss: {miss}", logging.INFO)
                await self._fallback(exchange)
            else:
                exchange.refuse(await self._report_miss(exchange, miss))

    def get_report(self) -> ReplayReport:
        """Return the misses and the unused responses so far, of every provider of the run."""
        with self._ledger.synchronize():
            return ReplayReport(list(self._ledger.misses), self._describe_unused(None))

    def finish(self) -> None:
        """Log a warning about responses that were never requested. Call it at the end of a run."""
        with self._ledger.synchronize():
            self._ledger.add_entry(finished=True)
        # Until the run's last provider, the others' responses may still be requested.
        is_last = (
            not self._ledger.is_shared
            or self._ledger.finished_count >= self._recording.header.runtimes
        )
        if unused := self._describe_unused(None if is_last else self._dispenser.recorded_runtimes):
            lines = [*unused[:_MAX_UNUSED_SHOWN], *(["…"] if unused[_MAX_UNUSED_SHOWN:] else [])]
            _logger.warning(
                "inferwire replay: %d of %d recorded responses were unused:\n  %s",
                len(unused),
                len(self._recording.responses),
                "\n  ".join(lines),
            )

    def delete_shared_state(self) -> None:
        """Let the next replay with this run id start from the beginning."""
        self._ledger.delete_file()

    def _describe_unused(self, runtimes: set[int] | None) -> list[str]:
        return [
            escape_unprintable(response.summary)
            for response in self._recording.responses
            if response.index not in self._ledger.served
            and not response.is_catalog
            and (runtimes is None or response.exchange.runtime in runtimes)
        ]

    async def _serve_http(self, exchange: Exchange) -> None:
        selection = await self._select_http_response(exchange)
        response = selection.response
        try:
            head, body = response.get_http_head(), selection.render_body()
            await self._scheduler.wait_for_turn(response)
            if head and (response.is_complete or not selection.is_retry):
                exchange.start(*head)
                await exchange.send(body, end=response.is_complete)
        finally:
            self._scheduler.mark_finished(response)
        if not (head and response.is_complete):
            message = self._format_message(await _wait_and_describe_truncation(selection))
            # After a head the runtime retries any failure, and the retry is refused.
            (exchange.fail if exchange.started else exchange.refuse)(message)

    async def _select_http_response(self, exchange: Exchange) -> _Selection:
        session = exchange.session_id
        conversation = self._run.get_http_conversation(session, session, exchange.agent_id)
        original, body = exchange.original, await exchange.read()
        try:
            return self._select_response(
                exchange, conversation.normalize_request(body), exchange.agent_invocation_id
            )
        except Miss:
            if not self._recording.has_handler or (original_body := await original.read()) == body:
                raise
        return self._select_response(
            exchange, conversation.normalize_request(original_body), exchange.agent_invocation_id
        )

    async def _serve_websocket(self, exchange: Exchange) -> None:
        heads = [Head.from_request(x.method, x.url, {}) for x in self._get_versions(exchange)]
        compare_urls = self._recording.comparer.compare_urls
        handshake = next(
            (
                handshake
                for recorded, handshake in self._recording.handshakes.items()
                if not all(compare_urls(recorded, head) for head in heads)
            ),
            None,
        )
        initial_messages = None
        if handshake and not self._fallback:
            with contextlib.suppress(UnresolvedPlaceholder):
                resolver = self._make_resolver(exchange, {})
                initial_messages = [
                    (resolver.restore_values(c.data, {}), c.binary)
                    for c in handshake.initial_messages
                ]
        if handshake is None or initial_messages is None:
            # The runtime falls back to HTTP, where the request is matched or reported.
            exchange.refuse("the recording has no WebSocket to this URL")
            return
        exchange.start(101, filter_response_headers(handshake.response_headers))
        await _send_messages(exchange, initial_messages)
        conversation = Conversation(self._run, exchange.session_id, exchange.session_id)
        while chunk := await exchange.receive():
            try:
                request = conversation.normalize_request(chunk.data)
                selection = self._select_response(exchange, request, chunk.agent_invocation_id)
                problem = await self._serve_turn(exchange, conversation, selection)
            except Miss as miss:
                problem = await self._report_miss(exchange, miss)
            if problem:
                # The only code that the runtime shows and does not retry.
                error = {"code": "bad_request", "message": problem}
                await exchange.send(json.dumps({"type": "error", "error": error}))
        exchange.end()

    async def _serve_turn(
        self, exchange: Exchange, conversation: Conversation, selection: _Selection
    ) -> str | None:
        """Send the response's messages. Return an error message if the turn must then fail."""
        response = selection.response
        try:
            messages = selection.render_messages()
            conversation.record_response(data for data, _ in messages)
            await self._scheduler.wait_for_turn(response)
            await _send_messages(exchange, messages)
        finally:
            self._scheduler.mark_finished(response)
        if not response.is_complete:
            return self._format_message(await _wait_and_describe_truncation(selection))
        if not messages:  # An HTTP error, which has no form as messages.
            body = selection.render_body().decode(errors="replace")
            return self._format_message(f"recorded: {response.exchange.status} {body}")
        return None

    def _get_versions(self, exchange: Exchange) -> list[Exchange]:
        """Return the forms of a request that the recording may have, the most specific first.

        A trace holds what the runtime sent, without the changes of a handler.
        """
        original = exchange.original
        if exchange.url == original.url and exchange.method == original.method:
            return [exchange] if exchange.headers == original.headers else [exchange, original]
        return [exchange, original] if self._recording.has_handler else [exchange]

    def _make_resolver(self, exchange: Exchange, more_headers: dict[str, list[str]]) -> Resolver:
        requests = [(x.url, x.headers | more_headers) for x in (exchange, exchange.original)]
        candidates: list[tuple[str, str | None]] = []
        for url, headers in requests[: 1 if requests[0] == requests[1] else 2]:
            self._secrets.add_request_secrets(url, headers)
            candidates += iter_request_candidates(url, headers)
        return Resolver(self._recording.hidden, self._secrets, candidates)

    def _select_response(
        self, exchange: Exchange, request: NormalizedRequest, invocation_id: str | None
    ) -> _Selection:
        resolver = self._make_resolver(exchange, request.headers)
        misses = []
        for version in self._get_versions(exchange):
            head = Head.from_request(version.method, version.url, version.headers | request.headers)
            try:
                candidates = self._selector.find_candidates(
                    request, head, exchange.session_id, resolver
                )
            except Miss as miss:
                misses.append(miss)
                continue
            response, is_retry = self._dispenser.claim_response(candidates, invocation_id)
            bindings = next(c.bindings for c in candidates if c.has_response(response))
            return _Selection(response, request.variables, resolver, bindings, is_retry)
        raise misses[-1]

    async def _report_miss(self, exchange: Exchange, miss: Miss) -> str:
        problem = str(miss)
        if recorded := self._recording.runtime_versions:
            version = exchange.driver.link.runtime_version
            if version is None and isinstance(
                status := await _call_runtime(exchange, GET_STATUS, {}), dict
            ):
                version = status.get("version")
            if version and {version} != recorded:
                versions = " and ".join(sorted(recorded))
                problem += f"\nThis runtime is version {version}. The recording is of {versions}."
        message = self._format_message(problem)
        with self._ledger.synchronize():
            self._ledger.add_entry(miss=message)
        return message

    def _format_message(self, problem: str, level: int = logging.WARNING) -> str:
        """Log `problem`, and return it as the application will see it."""
        problem = PLACEHOLDER.sub("⟨hidden⟩", problem)
        message = escape_unprintable(
            self._secrets.redact(f"inferwire replay: {problem}"), keep="\n"
        )
        _logger.log(level, "%s", message)
        return message


async def _call_runtime(exchange: Exchange, method: str, params: object) -> Any:
    """Return the result, or None if the call fails."""
    with trio.move_on_after(_CALL_TIMEOUT), contextlib.suppress(CallError, LinkError):
        return await exchange.driver.link.call(method, params)
    return None


async def _send_messages(exchange: Exchange, messages: Iterable[WebSocketMessage]) -> None:
    for data, binary in messages:
        await exchange.send(data if binary else data.decode(errors="replace"))


async def _wait_and_describe_truncation(selection: _Selection) -> str:
    """Say why a response is incomplete. If it was aborted, first wait for the same to happen."""
    exchange, turn = selection.response.exchange, selection.response.turn
    # After an abort, the runtime may reject a chunk before it sends the cancellation.
    if exchange.ending in ("cancelled", "dropped") and exchange.ended is not None:
        if not selection.is_retry:
            await trio.sleep(max(0, exchange.ended - turn.started) + GRACE_SECONDS)
        return "the response to this request was aborted at this point of the recording"
    if exchange.error:
        return f"in the recording, this request failed: {exchange.error}"
    return "the recording stops before the end of the response to this request"
