"""Runs the examples of docs/traces.md."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import trio

import inferwire
from inferwire.traces.files import TraceReader
from tests.support.docs import ROOT, read_code_blocks
from tests.support.runtime import (
    ARGUMENTS,
    environment,
    get_installed_runtime,
    open_process,
    open_tcp_runtime,
)
from tests.support.traces import INFERWIRE

PAGE = "docs/traces.md"


def test_reading_a_trace():
    command, output = read_code_blocks(PAGE, "console")[0].split("\n", 1)
    arguments = [*INFERWIRE, *shlex.split(command)[2:]]
    assert subprocess.check_output(arguments, cwd=ROOT, text=True) == output


async def test_the_tap_on_tcp(tmp_path):
    async with open_tcp_runtime(tmp_path) as runtime:
        line = (
            read_code_blocks(PAGE, "sh")[0]
            .replace("4322", "0")
            .replace("127.0.0.1:4321", runtime.address)
        )
        async with open_process([*INFERWIRE, *shlex.split(line)[1:]], cwd=tmp_path) as tap:
            address = (await tap.stdout.receive_some()).split()[-1].decode()
            async with inferwire.connect(address):
                pass
    assert [r.sender for r in TraceReader(tmp_path / "run.jsonl")] == ["provider", "runtime"]


@pytest.mark.skipif(os.name != "posix", reason="a shell script")
async def test_the_script_for_stdio(tmp_path):
    script = tmp_path / "tapped"
    await trio.Path(script).write_text(read_code_blocks(PAGE, "sh")[1])
    script.chmod(0o755)
    env = environment(tmp_path / "home", REAL_RUNTIME=str(get_installed_runtime().binary))
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    async with inferwire.spawn([str(script), *ARGUMENTS, "--stdio"], env=env, cwd=tmp_path):
        pass
    [path] = tmp_path.glob("run-*.jsonl")
    assert [record.sender for record in TraceReader(path)] == ["provider", "runtime"]


def test_the_file(tmp_path):
    (tmp_path / "t").write_text(read_code_blocks(PAGE, "json")[0])
    assert [record.time for record in TraceReader(tmp_path / "t")] == [0.25, 0.26, 0.5]


def test_getting_at_the_bodies(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(read_code_blocks(PAGE, "python")[0], {})
    assert 'task-2 b\'{"type": "response.create"}\'' in capsys.readouterr().out
