"""Workloads in which an application spawns the real runtime on stdio, as the SDKs do by default.

Each SDK's program in `adapters/programs` is the application for that SDK. It reads two lines per
turn from stdin. The first is the JSON of a session's `provider` settings, to which it replies
"ready". The second is a prompt, to which it replies with the answer.
"""

import asyncio
import configparser
import contextlib
import functools
import importlib.metadata
import json
import os
import shlex
import sys
import time
from pathlib import Path

import attrs

from inferwire.runtime.install import InstalledRuntime

from ..adapters.sdks import SDKS
from ..providers import Provider
from .context import BenchContext
from .model import Json, MockModel
from .peers import Peer
from .sampling import NO_PROVIDER, Sample, SamplerIterator, Workload, WorkloadConfig
from .turns import RpcApplication
from .watchdog import ProviderFailure, Watchdog

_PROGRAM = "inferwire-runtime"


class _SdkApplication(Peer):
    def __init__(self, watchdog: Watchdog) -> None:
        super().__init__(watchdog, quickack=False)
        self._received = b""
        self._reply: asyncio.Future[str] = asyncio.Future()

    async def create_session(self, provider_settings: Json) -> None:
        await self.run_turn(json.dumps(provider_settings))

    async def run_turn(self, prompt: str) -> str:
        self._reply = asyncio.Future()
        self.send([f"{prompt}\n".encode()])
        return await self.watchdog.wait_for(self._reply)

    def handle_data(self, data: bytes) -> None:
        self._received += data
        if self._received.endswith(b"\n"):
            if self._reply.done():
                raise ProviderFailure(f"printed unexpected output: {self._received[:200]!r}")
            self._reply.set_result(self._received[:-1].decode(errors="replace"))
            self._received = b""


def _has_runtime_program(provider: Provider) -> bool:
    """Return True if `provider` is selected by the runtime's path, not by a request handler."""
    return provider is NO_PROVIDER or (provider.name == "reference" and os.name == "posix")


def _get_entry_point(reference: Provider) -> str:
    """Return the `MODULE:FUNCTION` of `inferwire-runtime`, which may differ in a checkout."""
    if not (search_path := reference.environment.get("PYTHONPATH")):
        return importlib.metadata.entry_points(group="console_scripts")[_PROGRAM].value
    setup = configparser.ConfigParser()
    setup.read(Path(search_path.split(os.pathsep)[0]).with_name("setup.cfg"), encoding="utf-8")
    for line in setup.get("options.entry_points", "console_scripts", fallback="").splitlines():
        name, _, entry_point = line.partition("=")
        if name.strip() == _PROGRAM:
            return entry_point.strip()
    raise ProviderFailure(f"has no {_PROGRAM} in its setup.cfg")


def _make_environment(
    runtime: InstalledRuntime, provider: Provider, directory: Path
) -> dict[str, str]:
    """Return an offline environment whose `COPILOT_CLI_PATH` is the program to spawn."""
    environment = {**runtime.make_offline_environment(directory), **provider.environment}
    environment["COPILOT_CLI_PATH"] = str(runtime.binary)
    if provider.name == "reference":
        module, _, function = _get_entry_point(provider).partition(":")
        command = [sys.executable, "-P", "-c", f"import {module}; {module}.{function}()"]
        launcher = directory / _PROGRAM
        launcher.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n', encoding="utf-8")
        launcher.chmod(0o700)
        environment["INFERWIRE_RUNTIME_PATH"] = str(runtime.binary)
        environment["COPILOT_CLI_PATH"] = str(launcher)
    return environment


@attrs.frozen
class StdioTurns(Workload):
    """An SDK uses its own handler. The reference and the floor run under `node`, without one."""

    runtime: InstalledRuntime
    node: Provider
    tokens: int
    websocket: bool

    def get_skip_reason(self, provider: Provider) -> str | None:
        is_supported = provider.name in SDKS or _has_runtime_program(provider)
        return None if is_supported else "attaches only over TCP"

    @contextlib.asynccontextmanager
    async def open_sampler(self, config: WorkloadConfig) -> SamplerIterator:
        model = MockModel(self.tokens, websocket=self.websocket)
        # The harness sees no traffic while a turn streams, so the timeout grows with its length.
        with BenchContext(config.timeout * max(1, self.tokens / 500)) as context:
            origin = await context.start_upstream(lambda _path: model)
            environment = _make_environment(self.runtime, config.provider, context.directory)
            command = config.provider.command
            if _has_runtime_program(config.provider):
                command, environment["INFERWIRE_NO_HANDLER"] = self.node.command, "1"
            application = _SdkApplication(context.watchdog)
            await context.start_on_stdio(command, environment, application)
            take_sample = functools.partial(
                model.measure_turns, application, context.provider, origin
            )
            await take_sample(0)  # Waits for the application to start, which is not warm-up.
            await take_sample(config.warm_up)
            yield take_sample


@attrs.frozen
class StdioStartUp(Workload):
    """The time from spawning the runtime's program until it replies to `connect`."""

    runtime: InstalledRuntime

    def get_skip_reason(self, provider: Provider) -> str | None:
        return None if _has_runtime_program(provider) else "does not wrap the runtime"

    @contextlib.asynccontextmanager
    async def open_sampler(self, config: WorkloadConfig) -> SamplerIterator:
        async def take_sample(_seconds: float) -> Sample:
            with BenchContext(config.timeout) as context:
                environment = _make_environment(self.runtime, config.provider, context.directory)
                _, *arguments = self.runtime.make_offline_command("--stdio")
                application = RpcApplication(context.watchdog)
                start_time = time.perf_counter()
                await context.start_on_stdio(
                    [environment["COPILOT_CLI_PATH"], *arguments], environment, application
                )
                await application.call_checked("connect")
                return Sample.from_start_up(context.provider, time.perf_counter() - start_time)

        await take_sample(0)  # Loads the programs' files into the page cache.
        yield take_sample
