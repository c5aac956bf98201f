"""The library's entry points: reach a runtime and register as its provider."""

import contextlib
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import TypedDict, Unpack

import trio

from .drivers.async_exchange import RecorderProtocol
from .drivers.exchange import Handler
from .drivers.link import Link
from .drivers.trio_only import require_trio
from .errors import LinkError, format_root_cause
from .handlers import forward
from .http_client.settings import merge_child_environment
from .limits import Limits
from .output import install_default_log_handler
from .processes import open_child
from .signals import defer_stop_signals
from .streams import ByteStream
from .streams.pipes import get_stdio_stream


class Options(TypedDict, total=False):
    """The keyword arguments that `connect`, `spawn` and `serve` pass to `attach`."""

    limits: Limits | None
    recorder: RecorderProtocol | None


@contextlib.asynccontextmanager
async def attach(
    stream: ByteStream,
    handler: Handler = forward,
    *,
    token: str | None = None,
    limits: Limits | None = None,
    recorder: RecorderProtocol | None = None,
    register: bool = True,
    first_call_id: int = 1,
    environment: Mapping[str, str] | None = None,
) -> AsyncIterator[Link]:
    """Serve the runtime at the other end of `stream` for the duration of the block.

    When the block ends, every open exchange gets a terminal frame and `stream` is closed. In the
    main thread, SIGINT, SIGTERM and SIGHUP end the block in that way before they have their default
    effect, unless the program handles them itself.

    Args:
        stream: The byte stream that carries the link.
        handler: The async function that is called with each `Exchange`, in its own task.
        token: The runtime's connection token, if it was started with one.
        limits: Size limits and timeouts. The default is `Limits()`.
        recorder: A `Recorder` that writes the link's provider traffic to a trace.
        register: If False, skip registration; call `Link.register` later.
        first_call_id: The first JSON-RPC id to use. If another client shares the link, choose it so
            that their ids never collide.
        environment: Where `forward` reads proxy and CA variables. The default is `os.environ`.

    Yields:
        The `Link`.

    Raises:
        LinkError: The runtime rejected the registration, closed the link, or did not reply within
            `limits.connect_seconds` or `limits.handshake_seconds`.
    """
    require_trio()
    link = Link(
        stream,
        handler,
        limits=limits,
        recorder=recorder,
        first_call_id=first_call_id,
        environment=environment,
    )
    install_default_log_handler()
    async with defer_stop_signals((limits or Limits()).shutdown_seconds), link.running():
        if register:
            await link.register(token)
        yield link


def split_address(address: str) -> tuple[str, int]:
    """Split `HOST:PORT` or `[IPV6]:PORT`. Raise LinkError if `address` is neither."""
    host, _, port = address.strip().rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536) or "/" in host:
        raise LinkError(f"the runtime's address must be HOST:PORT, not {address!r}")
    return host.strip("[]"), int(port)


@contextlib.asynccontextmanager
async def connect(
    address: str,
    handler: Handler = forward,
    *,
    token: str | None = None,
    **options: Unpack[Options],
) -> AsyncIterator[Link]:
    """Connect to a runtime over TCP, and serve it for the duration of the block.

    Args:
        address: `HOST:PORT` of a runtime that was started with `--headless --port PORT`.
        handler: The async function that is called with each `Exchange`.
        token: The runtime's connection token. The default is `$COPILOT_CONNECTION_TOKEN`.
        options: `limits` and `recorder`, as for `attach`.

    Yields:
        The registered `Link`.

    Raises:
        LinkError: `address` is invalid, the connection failed or timed out after
            `limits.connect_seconds`, or registration failed.
    """
    require_trio()
    token = os.environ.get("COPILOT_CONNECTION_TOKEN") if token is None else token
    timeout = (options.get("limits") or Limits()).connect_seconds
    try:
        with trio.fail_after(timeout):
            stream = await trio.open_tcp_stream(*split_address(address))
    except (OSError, UnicodeError, trio.TooSlowError) as error:
        timed_out = isinstance(error, trio.TooSlowError)
        cause = f"timed out after {timeout:g} s" if timed_out else format_root_cause(error)
        raise LinkError(
            f"cannot reach a runtime at {address} ({cause}): start one with --headless --port PORT"
        ) from None
    async with attach(stream, handler, token=token, **options) as link:
        yield link


@contextlib.asynccontextmanager
async def spawn(
    command: Sequence[str | os.PathLike[str]],
    handler: Handler = forward,
    *,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    **options: Unpack[Options],
) -> AsyncIterator[Link]:
    """Start a runtime as a child process, and serve it on stdio for the duration of the block.

    When the block ends, the runtime gets SIGTERM, and SIGKILL after `limits.shutdown_seconds`.

    Args:
        command: The runtime's command line, which must include `--stdio`.
        handler: The async function that is called with each `Exchange`.
        env: The runtime's whole environment. The default is this process's. `forward` uses its
            proxy and CA settings or, where it has none, this process's.
        cwd: The runtime's working directory.
        options: `limits` and `recorder`, as for `attach`.

    Yields:
        The registered `Link`. Use `Link.call` to create sessions.

    Raises:
        LinkError: The runtime could not be started, or registration failed.
    """
    require_trio()
    timeout = (options.get("limits") or Limits()).shutdown_seconds
    environment = merge_child_environment(env, cwd)
    async with (
        defer_stop_signals(timeout),
        open_child(command, stop_timeout=timeout, env=env, cwd=cwd) as process,
        attach(get_stdio_stream(process), handler, environment=environment, **options) as link,
    ):
        yield link


async def serve(
    address: str,
    handler: Handler = forward,
    *,
    token: str | None = None,
    **options: Unpack[Options],
) -> None:
    """Connect to a runtime over TCP, and serve it until it closes the link.

    SIGINT, SIGTERM and SIGHUP first end every open exchange, and then have their default effect.

    Args:
        address: `HOST:PORT` of the runtime.
        handler: The async function that is called with each `Exchange`.
        token: The runtime's connection token. The default is `$COPILOT_CONNECTION_TOKEN`.
        options: `limits` and `recorder`, as for `attach`.

    Raises:
        LinkError: As for `connect`, or the runtime sent bytes that are not framed JSON-RPC.
    """
    async with connect(address, handler, token=token, **options) as link:
        await link.wait_closed()
