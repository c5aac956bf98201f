"""Relays bytes unchanged between a runtime and its client, and records the frames."""

import contextlib
import itertools
import logging
import os
from collections.abc import Callable, Sequence

import trio

from ..core import FrameDecoder, FramingError, Oversize
from ..errors import InferwireError, format_root_cause
from ..limits import Limits
from ..streams.sockets import READ_BYTES
from ..tasks import open_background_nursery
from ..traces.files import decode_json
from ..traces.recorder import Recorder
from ..traces.records import UNREADABLE
from .process import Child, run_child

_DISCONNECT_ERRORS = (trio.BrokenResourceError, trio.ClosedResourceError)

_logger = logging.getLogger("inferwire")
_link_numbers = itertools.count(1)


class _FrameObserver:
    """Decodes and records the frames of one direction. Invalid input never stops the relay."""

    def __init__(self, recorder: Recorder, link: int, outgoing: bool) -> None:
        self._recorder, self._link, self._outgoing = recorder, link, outgoing
        self._decoder: FrameDecoder | None = FrameDecoder()
        self._is_provider_link = False

    def feed(self, data: bytes) -> None:
        if self._decoder is None:
            return
        try:
            self._record_frames(self._decoder.feed(data))
        except FramingError as error:
            self._record_frames(error.frames)
            self._decoder = None
            self._record_unreadable(f"unframed bytes ({error}), so the rest is not recorded")

    def _record_frames(self, frames: list[bytes | Oversize]) -> None:
        # Notes never quote a frame, because it may contain credentials.
        for frame in frames:
            if isinstance(frame, Oversize):
                self._record_note(f"a frame of {frame.length:,} bytes, too large to record")
                continue
            try:
                message = decode_json(frame)
            except ValueError:
                message = None
            if isinstance(message, dict):
                self._recorder.observe(self._outgoing, message, frame, self._link)
                self._is_provider_link |= str(message.get("method")).startswith("llmInference.")
            else:
                self._record_unreadable(
                    f"a frame of {len(frame):,} bytes that is not a JSON object"
                )
        self._recorder.flush()

    def _record_unreadable(self, description: str) -> None:
        # Any client may connect. Invalid input is a violation only on a provider's link.
        self._record_note(description, UNREADABLE if self._is_provider_link else "")

    def _record_note(self, description: str, prefix: str = "") -> None:
        _logger.warning("the %s sent %s", "client" if self._outgoing else "runtime", description)
        self._recorder.note(self._outgoing, prefix + description)


async def _copy_stream(
    source: trio.abc.ReceiveStream, sink: trio.abc.HalfCloseableStream, observer: _FrameObserver
) -> None:
    """Copy `source` to `sink` until `source` reaches EOF or `sink` disconnects."""
    while True:
        try:
            data = await source.receive_some(READ_BYTES)
        except _DISCONNECT_ERRORS:
            data = b""
        observer.feed(bytes(data))  # First, so that no reply is recorded before its call.
        try:
            await (sink.send_all(data) if data else sink.send_eof())
        except _DISCONNECT_ERRORS:
            return
        if not data:
            return


async def tap_tcp(
    recorder: Recorder,
    runtime: tuple[str, int],
    listen: tuple[str, int],
    on_listening: Callable[[str, int], None],
) -> None:
    """Accept clients at `listen` and relay each to `runtime`, until cancelled."""

    async def relay(client: trio.SocketStream) -> None:
        try:
            server = await trio.open_tcp_stream(*runtime)
        except (OSError, UnicodeError):
            _logger.error(
                "cannot reach the runtime at %s:%d, so a client was disconnected", *runtime
            )
            return
        link = next(_link_numbers)
        # When one side disconnects, the task that reads it delivers the remaining bytes and ends.
        async with server, trio.open_nursery() as nursery:
            nursery.start_soon(_copy_stream, client, server, _FrameObserver(recorder, link, True))
            nursery.start_soon(_copy_stream, server, client, _FrameObserver(recorder, link, False))

    host, port = listen
    try:
        listeners = await trio.open_tcp_listeners(port, host=host)
    except (OSError, UnicodeError) as error:
        raise InferwireError(
            f"cannot listen on {host}:{port}: {format_root_cause(error)}"
        ) from error
    on_listening(*listeners[0].socket.getsockname()[:2])
    await trio.serve_listeners(relay, listeners)


async def tap_stdio(recorder: Recorder, command: Sequence[str]) -> int:
    """Run `command`, relay this process's stdin and stdout to it, and return its exit status."""
    link = next(_link_numbers)

    async def relay(child: Child) -> None:
        observer = _FrameObserver(recorder, link, False)
        async with trio.lowlevel.FdStream(os.dup(0)) as stdin, open_background_nursery() as nursery:
            nursery.start_soon(
                _copy_stream, stdin, child.stdio, _FrameObserver(recorder, link, True)
            )
            with contextlib.suppress(trio.ClosedResourceError):
                async for data in child.stdout:
                    observer.feed(bytes(data))
                    await child.write_output(bytes(data))
            await child.process.wait()

    return await run_child(command, relay, stop_timeout=Limits().shutdown_seconds, stdout=1)
