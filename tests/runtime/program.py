"""Runs `inferwire-runtime`, on the real runtime or on a scripted one."""

import contextlib
import subprocess
import sys

import psutil
import pytest
import trio

from inferwire.core import encode_frame
from tests.runtime.applications import PROGRAM
from tests.support.runtime import (
    ARGUMENTS,
    TIMEOUT,
    TcpRuntime,
    environment,
    get_installed_runtime,
    open_peer,
    open_process,
)

parametrize_links = pytest.mark.parametrize("link", ["stdio", "tcp"])


def make_environment(directory, **variables):
    variables = {"RUNTIME_PATH": str(get_installed_runtime().binary), **variables}
    return environment(directory / "home", **{f"INFERWIRE_{k}": v for k, v in variables.items()})


def run_program(arguments, directory, env, **options):
    options.setdefault("input", b"")
    return subprocess.run(
        arguments, cwd=directory, env=env, capture_output=True, timeout=TIMEOUT, **options
    )


@contextlib.asynccontextmanager
async def open_program(directory, link, stderr=None, env=(), **variables):
    """The process, and a connected peer that plays the application."""
    env, arguments = make_environment(directory, **variables) | dict(env), ["--stdio"]
    if link == "tcp":
        env["COPILOT_CONNECTION_TOKEN"], arguments = "secret", ["--host=127.0.0.1"]
    async with open_process(
        [PROGRAM, *ARGUMENTS, *arguments], env=env, cwd=directory, stderr=stderr
    ) as process:
        if link == "tcp":
            async with (await TcpRuntime.from_process(process)).connect(token="secret") as app:
                yield process, app
        else:
            async with open_peer(process.stdio) as app:
                await app.call("connect")
                yield process, app


def write_fake_runtime(directory, source):
    path = directory / "fake-runtime"
    path.write_text(f"#!{sys.executable}\nimport os, sys, time\n{source}")
    path.chmod(0o755)
    return str(path)


def make_reply_source(reply):
    """Return source code that replies to the provider's first call."""
    frame = encode_frame(b'{"jsonrpc":"2.0","id":%d,%b}' % (2**52, reply))
    return f"os.read(0, 1000); os.write(1, {frame!r})\n"


ACCEPT_PROVIDER = make_reply_source(b'"result":{"success":true}')


async def wait_until_dead(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE:
            await trio.sleep(0.01)
