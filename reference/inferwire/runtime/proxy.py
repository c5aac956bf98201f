"""Runs the runtime on behalf of an application, and registers as its provider."""

import contextlib
import functools
import itertools
import math
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence

import attrs
import trio

from .. import Handler, InferwireError, Limits, LinkError
from ..drivers.async_exchange import RecorderProtocol
from ..tasks import open_background_nursery
from .process import Child, parse_listening_port, run_child

_WILDCARD_TO_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_SERVER_OPTIONS = {"--headless", "--server", "--stdio", "--port"}
_PROMPT_OPTIONS = {"-p", "--prompt", "-i", "--interactive"}


def is_server_mode(arguments: Sequence[str]) -> bool:
    """Return True if a runtime with `arguments` waits for a client before it calls a model."""
    options = {argument.partition("=")[0] for argument in arguments}
    return bool(options & _SERVER_OPTIONS) and not options & _PROMPT_OPTIONS


@attrs.frozen
class RuntimeProxy:
    command: Sequence[str]
    environment: Mapping[str, str]
    stdin: int  # The application's descriptors.
    stdout: int
    handler: Handler
    limits: Limits
    recorder: RecorderProtocol | None
    requires_provider: bool  # If true, the runtime must not run without this provider.

    async def run(self) -> int:
        """Return the runtime's exit status, or 128 plus the number of the signal that killed it."""
        on_stdio = "--stdio" in self.command
        return await run_child(
            self.command,
            self._relay_stdio if on_stdio else self._relay_tcp,
            stop_timeout=self.limits.shutdown_seconds,
            stdin=subprocess.PIPE if on_stdio else self.stdin,
            stdout=self.stdout,
            environment=self.environment,
        )

    async def _relay_stdio(self, child: Child) -> None:
        # Imported while the runtime starts.
        from ..provider import attach
        from .multiplexer import FIRST_CALL_ID, MultiplexedStream

        stream = MultiplexedStream(child)
        async with contextlib.AsyncExitStack() as stack:
            stdin = await stack.enter_async_context(trio.lowlevel.FdStream(os.dup(self.stdin)))
            nursery = await stack.enter_async_context(open_background_nursery())
            nursery.start_soon(stream.writer.run)
            stack.callback(stream.writer.stop, -math.inf)
            link = await stack.enter_async_context(
                attach(
                    stream,
                    self.handler,
                    limits=self.limits,
                    recorder=self.recorder,
                    register=False,
                    first_call_id=FIRST_CALL_ID,
                )
            )
            # `connect` is left to the application: it carries options, and stdio needs no token.
            with self._translate_registration_error():
                await link.register(connect=False)
            child.before_signal = link.end_exchanges
            stream.on_network_callbacks = functools.partial(setattr, link, "proxy_resolver")
            nursery.start_soon(stream.relay_application, stdin)
            await link.wait_closed()

    async def _relay_tcp(self, child: Child) -> None:
        from ..provider import connect  # Imported while the runtime starts.

        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(contextlib.suppress(trio.ClosedResourceError))
            with self._translate_registration_error():
                port, output = await self._read_until_port(child)
                # Register before relaying the port, so that no session can start first.
                if port:
                    address = f"{self._get_host()}:{port}"
                    link = await stack.enter_async_context(
                        connect(address, self.handler, limits=self.limits, recorder=self.recorder)
                    )
                    child.before_signal = link.end_exchanges
                elif self.requires_provider:
                    raise LinkError("the runtime announced no port")
            await child.write_output(output)
            with contextlib.suppress(trio.ClosedResourceError):
                async for data in child.stdout:
                    await child.write_output(bytes(data))
            await child.process.wait()

    async def _read_until_port(self, child: Child) -> tuple[int | None, bytes]:
        """Relay stdout up to the line with the port. Return the port and the unrelayed output."""
        pending = b""
        seconds, timeout = self.limits.select_registration_timeout()
        with trio.move_on_after(seconds) as scope:
            if not self.requires_provider:
                scope.deadline = math.inf
            async for data in child.stdout:
                pending += data
                if port := parse_listening_port(pending):
                    return port, pending
                lines, newline, pending = pending.rpartition(b"\n")
                await child.write_output(lines + newline)
            return None, pending
        raise LinkError(f"waiting for the runtime's port {timeout}")

    @contextlib.contextmanager
    def _translate_registration_error(self) -> Iterator[None]:
        try:
            yield
        except LinkError as error:
            # After a LinkError, `run_child` gives the runtime time to exit with its own status.
            error_type = InferwireError if self.requires_provider else LinkError
            raise error_type(f"cannot register with {self.command[0]}: {error}") from None

    def _get_host(self) -> str:
        arguments = [part for argument in self.command for part in argument.split("=", 1)]
        host = dict(itertools.pairwise(arguments)).get("--host", "127.0.0.1")
        return _WILDCARD_TO_LOOPBACK.get(host, host)
