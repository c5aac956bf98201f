"""Statuses, unusual heads and framing, and truncated bodies."""

from collections.abc import Iterator

from ..answers import encode_event, make_chat_completion
from ..authority import get_trusted_tls
from ..context import EVENT_STREAM, JSON, ModelCall
from ..scenario import (
    ANSWERED,
    CHAT,
    RECOVERED,
    RETRYING_AGAIN,
    Scenario,
    Script,
    StatedDifference,
    expect,
    format_failure,
)
from .scripts import ERROR_BODY, respond_with, write_and_close

_OK = b"HTTP/1.1 200 OK\r\n"
_TYPE = b"Content-Type: text/event-stream\r\n"
_LENGTH = b"Content-Length: {length}\r\n"
_CHUNKED = b"Transfer-Encoding: chunked\r\n"
_CHUNK = b"%x\r\n%b\r\n"
_LAST_CHUNK = b"0\r\n\r\n"
_RETRIED = expect(RECOVERED, CHAT, CHAT)
_INVALID_UTF8_REJECTED = StatedDifference(
    "the runtime rejects a provider's JSON answer that is not UTF-8, and HTTP-6 forbids a repair",
    expect(RETRYING_AGAIN, CHAT),
)


def _write_response(
    head: bytes, chunk_format: bytes | None = None, end: bytes = b"", *, is_truncated: bool = False
) -> Script:
    """Return a script that writes `head`, the answer in `chunk_format` if any, and `end`.

    `{length}` in `head` is the length of the whole answer, even if `is_truncated`.
    """

    async def write(call: ModelCall) -> None:
        chunks = call.chunks[:1] if is_truncated else call.chunks
        if chunk_format:
            chunks = [chunk_format % (len(chunk), chunk) for chunk in chunks]
        complete_head = head.replace(b"{length}", b"%d" % len(call.body))
        call.request.write_and_close(b"".join([complete_head, *chunks, end]))

    return write


def _make_head(*fields: bytes, start: bytes = _OK) -> bytes:
    # Announcing the close keeps a client from reusing the connection for a retry.
    return b"".join([start, _TYPE, *fields, b"Connection: close\r\n\r\n"])


async def _reset_after_first_token(call: ModelCall) -> None:
    call.request.send_head(200, [EVENT_STREAM])
    call.request.send(call.chunks[0])
    await call.context.wait_until(lambda: call.context.turn.streamed_text)
    call.request.connection.reset()


async def _omit_end_of_body(call: ModelCall) -> None:
    call.request.start_chunked_response(headers=[EVENT_STREAM])
    call.request.send(call.body)


async def _answer_with_invalid_utf8(call: ModelCall) -> None:
    if call.context.scenario.session.get("streaming", True):
        body, content_type = call.body, EVENT_STREAM
    else:
        body, content_type = (
            encode_event(make_chat_completion(call.context.scenario.tokens)).encode(),
            JSON,
        )
    call.request.respond(body.replace("\ufffd".encode(), b"\xe9"), headers=[content_type])


def _make_status_scenarios() -> Iterator[Scenario]:
    for status in 400, 403, 404, 413, 422:
        yield Scenario(
            f"status.{status}",
            "HTTP-4",
            f"the upstream responds with {status}",
            expect(format_failure(None if status == 413 else status), CHAT),
            [respond_with(status)],
        )
    for status in 401, 408, 429, 500, 503:
        yield Scenario(
            f"status.{status}",
            "HTTP-4",
            f"the upstream responds with {status} once",
            _RETRIED,
            [respond_with(status, [("Retry-After", "0")])],
        )
    yield Scenario(
        "status.should-not-retry",
        "HTTP-5",
        "a 500 has x-should-retry: false",
        expect(format_failure(500), CHAT),
        [respond_with(500, [("X-Should-Retry", "false")])],
    )
    for name, rule, condition, response in (
        ("reason-phrase", "ALONE-1", "only the reason phrase explains a 400", b" Unknown Model"),
        ("no-reason-phrase", "HTTP-15", "a 400 has no reason phrase and no body", b""),
    ):
        head = b"HTTP/1.1 400%b\r\nContent-Length: 0\r\n\r\n" % response
        yield Scenario(
            f"status.{name}",
            rule,
            condition,
            expect(format_failure(400), CHAT),
            [write_and_close(head)],
        )
    yield Scenario(
        "status.latin-1-body",
        "ALONE-1",
        "an error's body is not UTF-8",
        expect(format_failure(400), CHAT),
        [respond_with(400, body=ERROR_BODY.decode().encode("latin-1"))],
    )
    yield Scenario(
        "status.html-page",
        "HTTP-4",
        "a gateway responds with a 502 and an HTML page of 200 KB",
        _RETRIED,
        [respond_with(502, [("Retry-After", "0")], b"<html>%b</html>" % (b"<p>down" * 30_000))],
    )
    yield Scenario(
        "status.204",
        "HTTP-4",
        "the upstream responds with 204",
        _RETRIED,
        [write_and_close(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")],
        faulty_upstream=True,
    )


def _make_head_scenarios() -> Iterator[Scenario]:
    for name, rule, condition, start in (
        ("no-reason", "HTTP-15", "the status line has no reason phrase", b"HTTP/1.1 200\r\n"),
        ("latin-1-reason", "HTTP-15", "the reason phrase is not ASCII", b"HTTP/1.1 200 \xe7a\r\n"),
        ("http-1.0", "HTTP-6", "the upstream speaks HTTP/1.0", b"HTTP/1.0 200 OK\r\n"),
        ("leading-lines", "HTTP-15", "empty lines precede the status line", b"\r\n\r\n" + _OK),
        (
            "continue",
            "HTTP-12",
            "an unrequested 100 comes first",
            b"HTTP/1.1 100 Continue\r\n\r\n" + _OK,
        ),
        ("early-hints", "HTTP-12", "a 103 comes first", b"HTTP/1.1 103 Early Hints\r\n\r\n" + _OK),
        ("latin-1-value", "HTTP-5", "a response header is not UTF-8", _OK + b"X-City: K\xf6ln\r\n"),
        (
            "utf-8-value",
            "HTTP-5",
            "a response header is in UTF-8",
            _OK + "X-City: 東京\r\n".encode(),
        ),
        ("empty-value", "HTTP-5", "a response header is empty", _OK + b"X-Empty:\r\n"),
        (
            "constructor",
            "HTTP-5",
            "a response header is named constructor",
            _OK + b"constructor: 1\r\n",
        ),
        ("repeated", "HTTP-5", "the response sets 90 cookies", _OK + b"Set-Cookie: a=1\r\n" * 90),
        (
            "large-head",
            "HTTP-15",
            "a response header has 100 KB",
            _OK + b"X-A: %b\r\n" % (b"a" * 10**5),
        ),
    ):
        script = _write_response(_make_head(_LENGTH, start=start))
        yield Scenario(f"response.{name}", rule, condition, scripts=[script])
    yield Scenario(
        "response.bare-line-feeds",
        "HTTP-15",
        "the head's lines end with bare line feeds",
        scripts=[_write_response(_make_head(_LENGTH).replace(b"\r", b""))],
        faulty_upstream=True,
    )
    for suffix, kind, streaming in ("", "a streamed", True), ("-not-streamed", "a JSON", False):
        yield Scenario(
            f"response.invalid-utf-8{suffix}",
            "ALONE-1",
            f"{kind} answer has a byte that is not UTF-8",
            scripts=[_answer_with_invalid_utf8],
            session={"streaming": streaming},
            tokens=["caf", "\ufffd!"],
            difference=None if streaming else _INVALID_UTF8_REJECTED,
            faulty_upstream=True,
        )
    yield Scenario(
        "response.byte-order-mark",
        "HTTP-6",
        "the body starts with a byte order mark",
        scripts=[_write_response(_make_head() + "\ufeff".encode())],
    )
    for name, condition, head in (
        ("not-http", "the upstream does not speak HTTP", b"SSH-2.0-OpenSSH_9.2\r\n\r\n"),
        ("partial-head", "the upstream disconnects inside the head", _OK + _TYPE),
        ("none", "the upstream disconnects without a response", b""),
    ):
        script = write_and_close(head)
        yield Scenario(
            f"response.{name}", "FAIL-1", condition, _RETRIED, [script], faulty_upstream=True
        )


def _make_framing_scenarios() -> Iterator[Scenario]:
    identity = b"Transfer-Encoding: identity\r\n"
    for name, rule, condition, fields, chunk_format in (
        ("until-close", "HTTP-6", "the body ends when the connection closes", b"", None),
        ("length-twice", "HTTP-15", "content-length is repeated", _LENGTH * 2, None),
        (
            "length-list",
            "HTTP-15",
            "content-length is a list",
            b"Content-Length: {length}, {length}\r\n",
            None,
        ),
        ("identity", "HTTP-15", "transfer-encoding is identity", identity, None),
        (
            "chunked-twice",
            "HTTP-15",
            "transfer-encoding: chunked is repeated",
            _CHUNKED * 2,
            _CHUNK,
        ),
        (
            "chunked-last",
            "HTTP-15",
            "chunked follows another transfer coding",
            identity + _CHUNKED,
            _CHUNK,
        ),
        (
            "chunked-and-length",
            "HTTP-15",
            "a chunked body has a content-length",
            _CHUNKED + _LENGTH,
            _CHUNK,
        ),
        (
            "upper-case",
            "HTTP-6",
            "the chunked framing is in upper case",
            _CHUNKED.upper(),
            b"%X\r\n%b\r\n",
        ),
        ("extensions", "HTTP-6", "chunks have extensions", _CHUNKED, b"%x;a=b\r\n%b\r\n"),
        ("padded-size", "HTTP-15", "a space follows each chunk's size", _CHUNKED, b"%x \r\n%b\r\n"),
        ("leading-zeros", "HTTP-6", "chunk sizes have leading zeros", _CHUNKED, b"%08x\r\n%b\r\n"),
    ):
        end = _LAST_CHUNK if chunk_format else b""
        script = _write_response(_make_head(fields), chunk_format, end)
        yield Scenario(
            f"framing.{name}", rule, condition, scripts=[script], faulty_upstream=rule == "HTTP-15"
        )
    yield Scenario(
        "framing.trailers",
        "HTTP-6",
        "the response has trailers",
        scripts=[_write_response(_make_head(_CHUNKED), _CHUNK, b"0\r\nX-Usage: 2\r\n\r\n")],
    )
    yield Scenario(
        "framing.no-close-notify",
        "HTTP-6",
        "a TLS upstream ends the body by closing without close_notify",
        scripts=[_write_response(_make_head())],
        url="https://$upstream/v1",
        make_tls=get_trusted_tls,
    )
    yield Scenario(
        "framing.open-after-last-event",
        "FLOW-2",
        "the body stays open after the last event",
        scripts=[_omit_end_of_body],
    )


def _make_truncation_scenarios() -> Iterator[Scenario]:
    chunked_head = _make_head(_CHUNKED)
    for name, rule, condition, script in (
        (
            "chunked",
            "FAIL-2",
            "a chunked body is cut short",
            _write_response(chunked_head, _CHUNK, is_truncated=True),
        ),
        (
            "length",
            "FAIL-2",
            "the body is shorter than its content-length",
            _write_response(_make_head(_LENGTH), is_truncated=True),
        ),
        (
            "invalid-chunk",
            "FAIL-2",
            "a chunk's size is invalid",
            _write_response(chunked_head, _CHUNK, b"xyz\r\n", is_truncated=True),
        ),
        ("reset", "FAIL-7", "the connection is reset in the body", _reset_after_first_token),
    ):
        yield Scenario(
            f"truncation.{name}", rule, condition, _RETRIED, [script], faulty_upstream=True
        )
    yield Scenario(
        "truncation.error-body",
        "FAIL-2",
        "the body of a 400 is cut short",
        _RETRIED,
        [_write_response(_make_head(_LENGTH, start=b"HTTP/1.1 400 Bad\r\n"), is_truncated=True)],
        faulty_upstream=True,
    )
    yield Scenario(
        "truncation.after-last-event",
        "FAIL-3",
        "the upstream disconnects after the last event, before the last chunk",
        expect(ANSWERED, CHAT),
        [_write_response(chunked_head, _CHUNK)],
        faulty_upstream=True,
    )


def make_scenarios() -> Iterator[Scenario]:
    yield from _make_status_scenarios()
    yield from _make_head_scenarios()
    yield from _make_framing_scenarios()
    yield from _make_truncation_scenarios()
