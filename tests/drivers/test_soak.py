"""The short soak, and proof that a soak can fail."""

import re
import shlex
import subprocess
import sys

import pytest
import trio

import inferwire
from tests.support.docs import ROOT, read_code_blocks

if sys.platform != "linux":
    pytest.skip("the soak reads Linux's gauges", allow_module_level=True)

from tools.soak import scale

leaked = []


def run_soak(*options):
    command = [sys.executable, "-m", "tools.soak", *options]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)


def test_the_short_soak():
    [example] = [
        block for block in read_code_blocks("docs/soak.md", "sh") if "--exchanges" in block
    ]
    result = run_soak(*shlex.split(example.partition("tools.soak")[2]))
    assert result.returncode == 0, result.stdout + result.stderr
    assert "passed: 1,500 exchanges" in result.stdout
    counts = re.findall(r"(?m)^\S.*? +(\d+) +(\d+)$", result.stdout)
    assert len(counts) == 16
    assert all(int(count) for pair in counts for count in pair), "a fault never occurred"


async def changes_a_request(exchange):
    if exchange.transport is inferwire.Transport.HTTP:
        exchange = exchange.with_body((await exchange.read()).replace(b"a", b"b", 1))
    await inferwire.forward(exchange)


async def hides_a_failure(exchange):
    try:
        await inferwire.forward(exchange)
    except inferwire.UpstreamError:
        exchange.end()


async def leaks_a_task(exchange):
    trio.lowlevel.spawn_system_task(trio.sleep_forever)
    await inferwire.forward(exchange)


async def leaks_a_descriptor(exchange):
    leaked.append(trio.socket.socket())
    await inferwire.forward(exchange)


async def leaks_the_exchange(exchange):
    leaked.append(exchange)
    await inferwire.forward(exchange)


@pytest.mark.parametrize(
    ("handler", "expected_error"),
    [
        (changes_a_request, "request is not what was sent"),
        (hides_a_failure, "response is not what was sent|ended with status"),
        (leaks_a_task, "tasks were left"),
        (leaks_a_descriptor, "descriptors were left"),
        (leaks_the_exchange, "objects were left"),
    ],
)
def test_a_soak_catches_a_handler_that(handler, expected_error):
    name = f"tests.drivers.test_soak:{handler.__name__}"
    result = run_soak("--exchanges=40", "--rounds=2", f"--handler={name}")
    assert result.returncode == 1
    assert re.match(f"failed: .*({expected_error})", result.stderr)


@pytest.mark.parametrize("name", scale.JOBS)
async def test_a_measured_job_arrives_whole(name):
    job, size = scale.JOBS[name]
    _, memory = await scale.measure_job(job, size // 10)
    assert memory < 32 * 2**20
