"""The vendored core on its own: in a bare environment, in the examples and in its guide."""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import attr
import attrs
import pytest
import trio

from tests.support.docs import ROOT, read_code_blocks
from tests.support.model import LONG_ANSWER, Model
from tests.support.runtime import TIMEOUT, Session, open_process, open_tcp_runtime

BOTH_PARTS = "--with=asyncio", "--with=forwarding"
SDK_EXAMPLE = ROOT / "examples/python_sdk"
PLAIN_SDK_HANDLER = """
import asyncio, copilot, httpx, provider

class Socket(copilot.CopilotWebSocketForwarder):
    async def send_request_message(self, data):
        await super().send_request_message(data.replace("replace me", "long"))

class Handler(copilot.CopilotRequestHandler):
    async def send_request(self, request, ctx):
        del request.headers["content-length"]
        body = request.content.replace(b"replace me", b"long")
        changed = httpx.Request(request.method, request.url, headers=request.headers, content=body)
        response = await super().send_request(changed, ctx)
        return httpx.Response(200, headers=response.headers, content=await response.aread())

    async def open_websocket(self, ctx):
        return Socket(ctx)

provider.ForwardingHandler = Handler
asyncio.run(provider.main())
"""


def run_command(*command, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_inferwire(*arguments):
    return run_command(sys.executable, "-m", "inferwire", *arguments)


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    directory = tmp_path_factory.mktemp("examples")
    for path in *ROOT.glob("examples/*.py"), *ROOT.glob("examples/python_sdk/*.py"):
        shutil.copy(path, directory)
    run_inferwire("vendor", *BOTH_PARTS, directory / "provider_core")
    return directory


def create_bare_environment(directory):
    """An interpreter that has attrs, and nothing else."""
    venv.create(directory)
    paths = sysconfig.get_paths("venv", {"base": directory, "platbase": directory})
    for package in attr, attrs:
        shutil.copytree(Path(package.__file__).parent, Path(paths["purelib"], package.__name__))
    return shutil.which("python", path=paths["scripts"])


def test_a_nested_copy_needs_only_attrs(tmp_path):
    python = create_bare_environment(tmp_path / "environment")
    run_inferwire("vendor", *BOTH_PARTS, tmp_path / "sdk/_vendor/wire")
    run_inferwire("vectors", tmp_path / "vectors")
    for package in "sdk", "sdk/_vendor":
        (tmp_path / package / "__init__.py").touch()
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": ""}}
    probe = "from importlib.util import find_spec; print(find_spec('trio'), find_spec('inferwire'))"
    assert run_command(python, "-c", probe, **options) == "None None\n"
    modules = (path.relative_to(tmp_path).with_suffix("") for path in tmp_path.glob("sdk/**/*.py"))
    run_command(python, "-c", f"import {', '.join('.'.join(m.parts) for m in modules)}", **options)
    files = (tmp_path / "vectors").glob("*.json")
    total = sum(len(json.loads(path.read_bytes())["vectors"]) for path in files)
    output = run_command(python, "vectors/run.py", "sdk._vendor.wire", **options)
    assert output == f"{total} passed, 0 failed\n"
    pytest.importorskip("mypy")
    run_command(
        sys.executable, "-m", "mypy", "--strict", "--python-executable", python, "sdk", **options
    )


@contextlib.asynccontextmanager
async def start_example(example, directory, python=sys.executable):
    """An application's link to a real runtime, whose provider is the example."""
    token = {"COPILOT_CONNECTION_TOKEN": "made-up"}
    async with (
        open_tcp_runtime(directory, **token) as runtime,
        runtime.connect(token="made-up") as app,
    ):
        env = os.environ | token | {"INFERWIRE_RUNTIME": runtime.address}
        async with open_process([python, example], env=env) as process:
            with trio.fail_after(TIMEOUT):
                assert (await process.stdout.receive_some()).startswith(b"registered")
            yield app


@pytest.fixture(scope="module")
def sdk_python(tmp_path_factory):
    """An interpreter with the packages that the SDK example's docstring names."""
    directory = tmp_path_factory.mktemp("environment")
    venv.create(directory, with_pip=True)
    [packages] = re.findall("pip install (.*)", (SDK_EXAMPLE / "provider.py").read_text("utf-8"))
    python = shutil.which("python", path=directory / ("Scripts" if os.name == "nt" else "bin"))
    run_command(python, "-m", "pip", "install", *packages.split())
    return python


@pytest.fixture
def python(request, name):
    return (
        sys.executable if name == "asyncio_provider.py" else request.getfixturevalue("sdk_python")
    )


@pytest.mark.parametrize(
    "name", ["asyncio_provider.py", pytest.param("provider.py", marks=pytest.mark.sdk)]
)
async def test_an_example_forwards_turns_of_the_real_runtime(examples, tmp_path, name, python):
    with Model() as model:
        async with start_example(examples / name, tmp_path, python) as app:
            for transport in "http", "websocket":
                session = await Session.create(app, model.url, transport)
                assert await session.turn("long") == LONG_ANSWER
    assert [request.transport for request in model.requests] == ["http", "websocket"]


async def test_the_jsonrpc_example_serves_a_turn_of_the_real_runtime(examples, tmp_path):
    async with start_example(examples / "jsonrpc_provider.py", tmp_path) as app:
        session = await Session.create(app, "http://127.0.0.1:9/v1")
        words = (await session.turn("x" * 100_000)).split()
    assert words[:2] == ["That", "was"]
    assert int(words[2]) > 100_000


def test_the_asyncio_example_keeps_every_must(examples):
    # CI runs the whole suite. Elsewhere, the rules that its client library makes hardest will do.
    quick_rules = [
        f"--rule={rule}" for rule in ("CANCEL-3", "FAIL-2", "REDIRECT-2", "WS-19", "WS-15")
    ]
    example = sys.executable, examples / "asyncio_provider.py"
    run_inferwire(
        "conform", "--time-scale=4", *([] if os.environ.get("CI") else quick_rules), "--", *example
    )


@pytest.mark.sdk
def test_the_sdk_example_keeps_every_must_and_misses_only_the_listed_shoulds(examples, sdk_python):
    report = examples / "report.json"
    command = sdk_python, examples / "provider.py"
    run_inferwire("conform", "--time-scale=2", "--json", report, "--", *command)
    cases = json.loads(report.read_bytes())["cases"]
    missed = {finding["rule"] for case in cases for finding in case["findings"]}
    guide = (ROOT / "docs/vendoring.md").read_text("utf-8")
    assert missed <= set(re.findall(r"[A-Z]+-\d+", guide.split("| Missed |")[1].split("\n\n")[0]))


@pytest.mark.sdk
async def test_the_sdk_example_runs_a_handler_written_for_the_plain_sdk(
    examples, sdk_python, tmp_path
):
    program = examples / "plain_handler.py"
    program.write_text(PLAIN_SDK_HANDLER, encoding="utf-8")
    with Model() as model:
        async with start_example(program, tmp_path, sdk_python) as app:
            for transport in "http", "websocket":
                session = await Session.create(app, model.url, transport)
                assert await session.turn("replace me") == LONG_ANSWER
    assert [request.transport for request in model.requests] == ["http", "websocket"]


def test_the_guide_runs(tmp_path):
    """Its commands make the copy that its code then imports."""
    for block in read_code_blocks("docs/vendoring.md", "sh"):
        for line in block.splitlines():
            program, *arguments = shlex.split(line, comments=True)
            module = {"inferwire": ["-m", "inferwire"], "python": []}[program]
            run_command(sys.executable, *module, *arguments, cwd=tmp_path)
    for block in read_code_blocks("docs/vendoring.md", "python"):
        run_command(sys.executable, "-c", block, cwd=tmp_path)
    [vector] = read_code_blocks("docs/vendoring.md", "json")
    (tmp_path / "guide.json").write_text(vector, encoding="utf-8")
    run_command(sys.executable, "tests/vectors/run.py", "mysdk.wire", "guide.json", cwd=tmp_path)
