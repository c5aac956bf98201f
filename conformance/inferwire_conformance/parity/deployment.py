"""The processes of one run: the real runtime, offline, with or without a provider."""

import contextlib
import subprocess
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from pathlib import Path

import attrs
import trio

from inferwire.core import encode_frame
from inferwire.errors import InferwireError
from inferwire.runtime.install import OFFLINE_ARGUMENTS, InstalledRuntime
from inferwire.runtime.process import read_listening_port
from inferwire.tasks import open_background_nursery
from inferwire.text import escape_unprintable
from inferwire.traces.records import Party

from ..harness.deadline import BUSY_START_SECONDS, START_SECONDS, Deadline
from ..harness.process import ProviderProcess, spawn_provider
from ..harness.write_queue import open_listener
from ..processes import ProcessTree, open_process_tree
from ..providers import Provider
from .application import Application, Message, receive_messages


class ProviderStartError(InferwireError):
    """The provider did not register with the runtime."""


class LinkRelay:
    """Relays the provider's link to the runtime's port, to record it and to see the registration.

    Attributes:
        on_message: Called with the sender and the value of each call and reply.
    """

    def __init__(self, runtime_port: int) -> None:
        self.on_message: Callable[[Party, Message], object] = lambda sender, message: None
        self.registered = trio.Event()
        self.closed = False
        self._runtime_port = runtime_port
        self._registration_id: object = None

    async def serve(self, listener: trio.SocketListener) -> None:
        # A provider may probe the port, or reconnect, before it registers.
        while not self.registered.is_set():
            async with (
                await listener.accept() as provider,
                await trio.open_tcp_stream("127.0.0.1", self._runtime_port) as runtime,
                open_background_nursery() as nursery,
            ):
                nursery.start_soon(self._relay_messages, "runtime", runtime, provider)
                await self._relay_messages("provider", provider, runtime)
        self.closed = True

    async def _relay_messages(
        self, sender: Party, source: trio.SocketStream, destination: trio.SocketStream
    ) -> None:
        with contextlib.suppress(trio.BrokenResourceError):
            async with contextlib.aclosing(receive_messages(source)) as messages:
                async for body, message in messages:
                    if isinstance(message, dict) and "id" in message:
                        self._observe_message(sender, message)
                    await destination.send_all(encode_frame(body))

    def _observe_message(self, sender: Party, message: Message) -> None:
        self.on_message(sender, message)
        if message.get("method") == "llmInference.setProvider":
            self._registration_id = message["id"]
        elif sender == "runtime" and "result" in message and message["id"] == self._registration_id:
            self.registered.set()


@attrs.frozen
class Deployment:
    """A running runtime. `provider` and `relay` are None unless a provider has its own link."""

    application: Application
    tree: ProcessTree
    provider: ProviderProcess | None = None
    relay: LinkRelay | None = None

    @property
    def has_lost_link(self) -> bool:
        return self.application.closed or (self.relay is not None and self.relay.closed)

    def is_runnable(self) -> bool:
        """Return True if the runtime or the provider is using a CPU or waiting for one."""
        return self.tree.is_runnable() or (
            self.provider is not None and self.provider.tree.is_runnable()
        )


@attrs.frozen
class Launcher:
    """Starts `runtime`, with `provider` unless that is None."""

    runtime: InstalledRuntime
    provider: Provider | None
    time_scale: float

    @contextlib.asynccontextmanager
    async def open_deployment(
        self,
        home: Path,
        environment: Mapping[str, str],
        runtime_environment: Mapping[str, str],
        *,
        shares_link: bool = False,
    ) -> AsyncIterator[Deployment]:
        """Run the processes for the duration of the block. Raises InferwireError.

        Args:
            home: The runtime's home and working directory.
            environment: Additional variables of the runtime and of the provider.
            runtime_environment: Additional variables of the runtime only.
            shares_link: Use stdio, and run the provider as `Provider.runtime_program`.
        """
        variables = {
            **self.runtime.make_offline_environment(home),
            **environment,
            **runtime_environment,
        }
        program: tuple[str, ...] = (str(self.runtime.binary),)
        if shares_link and self.provider:
            variables |= {**self.provider.environment, "INFERWIRE_RUNTIME_PATH": program[0]}
            program = self.provider.runtime_program
        transport = ["--stdio"] if shares_link else ["--port", "0"]
        command = [*program, *OFFLINE_ARGUMENTS, *transport]
        async with (
            open_process_tree(command, env=variables, cwd=home, stderr=subprocess.DEVNULL) as (
                process,
                tree,
            ),
            contextlib.AsyncExitStack() as stack,
        ):
            deadline = trio.current_time() + BUSY_START_SECONDS * self.time_scale
            stream: trio.abc.Stream | None = process.stdio
            provider_process = relay = None
            if not shares_link:
                with _fail_if_silent(program[0], deadline):
                    port = await read_listening_port(process)
                stream = await trio.open_tcp_stream("127.0.0.1", port)
                await stack.enter_async_context(stream)
                if self.provider:
                    relay = LinkRelay(port)
                    provider_process = await stack.enter_async_context(
                        self._open_provider(self.provider, environment, relay)
                    )
            assert stream is not None
            application = Application(stream)
            async with open_background_nursery() as nursery:
                nursery.start_soon(application.run)
                with _fail_if_silent(program[0], deadline):
                    await application.call("connect")
                if shares_link:
                    tree.refresh()  # The real runtime may be a child of the program.
                yield Deployment(application, tree, provider_process, relay)

    @contextlib.asynccontextmanager
    async def _open_provider(
        self, provider: Provider, environment: Mapping[str, str], relay: LinkRelay
    ) -> AsyncIterator[ProviderProcess]:
        provider = attrs.evolve(provider, environment={**provider.environment, **environment})
        listener, port = await open_listener()
        with listener.socket:
            async with (
                spawn_provider(provider, port) as process,
                open_background_nursery() as tasks,
            ):
                tasks.start_soon(relay.serve, listener)
                if reason := await self._wait_for_registration(process, relay):
                    await process.wait_for_final_output()
                    lines = [f"{provider.name} {reason}", *process.output.splitlines()[-20:]]
                    raise ProviderStartError("\n  ".join(map(escape_unprintable, lines)))
                yield process

    async def _wait_for_registration(
        self, process: ProviderProcess, relay: LinkRelay
    ) -> str | None:
        """Return None once the provider has registered, or else the reason."""
        scale = self.time_scale
        deadline = Deadline(START_SECONDS * scale, BUSY_START_SECONDS * scale, process.is_busy)
        while not relay.registered.is_set():
            if process.exit_description:
                return f"{process.exit_description} before it registered"
            if deadline.has_expired():
                return f"did not register: {deadline.format_timeout()}"
            with trio.move_on_at(deadline.next_tick):
                await relay.registered.wait()
        process.tree.refresh()
        return None


@contextlib.contextmanager
def _fail_if_silent(program: str, deadline: float) -> Iterator[None]:
    with trio.move_on_at(deadline) as scope:
        yield
    if scope.cancelled_caught:
        raise InferwireError(f"{program} started, but timed out before it accepted a client")
