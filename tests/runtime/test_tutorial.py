"""docs/tutorial.md, run step by step."""

import os
import subprocess
import sysconfig

import pytest
import trio

from inferwire_conformance.processes import open_process_tree
from tests.support.docs import read_code_blocks
from tests.support.runtime import TIMEOUT, TcpRuntime, environment

PAGE = "docs/tutorial.md"


@pytest.mark.sdk
async def test_the_tutorial_runs_a_turn(tmp_path):
    install, start, serve, run_turn = read_code_blocks(PAGE, "sh")
    await trio.run_process(["sh", "-ec", install], cwd=tmp_path)
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    options = {"cwd": tmp_path, "env": environment(tmp_path / "home", PATH=path)}
    (tmp_path / "model.py").write_text(read_code_blocks(PAGE, "python")[0])

    start = start.replace("4321", "0")
    with trio.fail_after(TIMEOUT):
        async with open_process_tree(["sh", "-ec", start], **options) as (runtime, _):
            port = str((await TcpRuntime.from_process(runtime)).port)
            (tmp_path / "app.mjs").write_text(read_code_blocks(PAGE, "js")[0].replace("4321", port))
            serve = ["sh", "-ec", serve.replace("4321", port)]
            async with open_process_tree(serve, stderr=subprocess.STDOUT, **options) as (server, _):
                assert b"registered" in await server.stdout.receive_some()
                result = await trio.run_process(
                    ["sh", "-ec", run_turn], capture_stdout=True, **options
                )
    answer, _, trace = result.stdout.decode().partition("\n")
    assert answer == "Hello from my-model"
    assert "200" in trace
