"""Whole turns of the real runtime, offline, with the provider attached over TCP."""

import asyncio
import contextlib
import functools
import itertools
import time
import uuid
from collections.abc import Callable
from typing import TypeVar

import attrs
import msgspec
import psutil

from inferwire.core import encode_frame
from inferwire.runtime.install import InstalledRuntime
from inferwire.runtime.process import parse_listening_port

from .context import LOOPBACK, BenchContext
from .model import Json, MockModel
from .peers import RpcPeer
from .process import ChildProcess, start_process
from .sampling import SamplerIterator, Workload, WorkloadConfig
from .watchdog import ProviderFailure, Watchdog

T = TypeVar("T")


class RpcApplication(RpcPeer):
    """A minimal JSON-RPC client that creates sessions and runs turns."""

    def __init__(self, watchdog: Watchdog) -> None:
        super().__init__(watchdog)
        self._ids = itertools.count(1)
        self._replies: dict[int, asyncio.Future[Json]] = {}
        self._session_id = self._answer = ""
        self._idle: asyncio.Future[str] = asyncio.Future()

    async def send_call(self, method: str, **params: object) -> Json:
        call = {"jsonrpc": "2.0", "id": (number := next(self._ids)), "method": method}
        self._replies[number] = asyncio.Future()
        self.send([encode_frame(msgspec.json.encode({**call, "params": params}))])
        return await self.watchdog.wait_for(self._replies[number])

    async def call_checked(self, method: str, **params: object) -> None:
        if error := (await self.send_call(method, **params)).get("error"):
            raise ProviderFailure(f"was not measured, because the runtime failed {method}: {error}")

    async def create_session(self, provider_settings: Json) -> None:
        self._session_id = str(uuid.uuid4())
        await self.call_checked(
            "session.create",
            sessionId=self._session_id,
            model="bench",
            streaming=True,
            provider=provider_settings,
        )

    async def run_turn(self, prompt: str) -> str:
        self._answer, self._idle = "", asyncio.Future()
        await self.call_checked("session.send", sessionId=self._session_id, prompt=prompt)
        return await self.watchdog.wait_for(self._idle)

    def handle_message(self, body: bytes) -> None:
        match message := msgspec.json.decode(body):
            case {"params": {"event": {"type": "assistant.message", "data": data}}}:
                self._answer = data["content"]
            case {"params": {"event": {"type": "session.error", "data": data}}}:
                raise ProviderFailure(f"failed a turn: {data['message'][:200]}")
            case {"params": {"event": {"type": "session.idle"}}} if not self._idle.done():
                self._idle.set_result(self._answer)
            case {"id": int(number)} if "method" not in message:
                self._replies.pop(number).set_result(message)


async def _poll_until(watchdog: Watchdog, get_value: Callable[[], T | None], failure: str) -> T:
    deadline = time.monotonic() + watchdog.timeout
    while not (value := get_value()):
        watchdog.raise_if_failed()
        if time.monotonic() > deadline:
            raise ProviderFailure(failure)
        await asyncio.sleep(0.02)
    return value


def _is_connected(provider: ChildProcess, port: int) -> bool:
    provider.refresh()
    for process in provider.members:
        with contextlib.suppress(psutil.Error):
            if any(each.raddr and each.raddr.port == port for each in process.net_connections()):
                return True
    return False


@attrs.frozen
class TcpTurns(Workload):
    runtime: InstalledRuntime
    tokens: int
    websocket: bool

    @contextlib.asynccontextmanager
    async def open_sampler(self, config: WorkloadConfig) -> SamplerIterator:
        model = MockModel(self.tokens, websocket=self.websocket)
        # A rejected setProvider is the only sign that the provider has registered. If the call
        # is too early it succeeds, which cannot be undone, so restart with a longer delay.
        for delay in (0.3, 1.5, 6):
            with BenchContext(config.timeout) as context:
                origin = await context.start_upstream(lambda _path: model)
                application = await self._attach_provider(context, config)
                await asyncio.sleep(delay)
                if "error" in await application.send_call("llmInference.setProvider"):
                    take_sample = functools.partial(
                        model.measure_turns, application, context.provider, origin
                    )
                    await take_sample(min(config.warm_up, 1))
                    yield take_sample
                    return
        raise ProviderFailure("did not register with the real runtime")

    async def _attach_provider(
        self, context: BenchContext, config: WorkloadConfig
    ) -> RpcApplication:
        environment = self.runtime.make_offline_environment(context.directory)
        command = self.runtime.make_offline_command("--port", "0")
        runtime = context.enter_context(
            start_process(
                command, environment, context.directory / "runtime.log", context.working_directory
            )
        )
        port = await _poll_until(
            context.watchdog,
            lambda: parse_listening_port(runtime.read_output_tail().encode()),
            "was not measured, because the real runtime did not start",
        )
        context.start_provider(config.provider, port)
        await _poll_until(
            context.watchdog,
            lambda: _is_connected(context.provider, port),
            "timed out before it connected",
        )
        _, application = await asyncio.get_running_loop().create_connection(
            lambda: RpcApplication(context.watchdog), LOOPBACK, port
        )
        await application.call_checked("connect")
        return application
