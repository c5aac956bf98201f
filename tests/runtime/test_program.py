"""`inferwire-runtime`, between the real runtime and an application."""

import os
import re
import signal
from pathlib import Path

import psutil
import pytest
import trio

from inferwire.core import encode_frame
from inferwire.traces.exchanges import group
from inferwire.traces.files import TraceReader
from tests.runtime.applications import PROGRAM, write_node_application, write_python_application
from tests.runtime.program import (
    ACCEPT_PROVIDER,
    make_environment,
    make_reply_source,
    open_program,
    parametrize_links,
    run_program,
    wait_until_dead,
    write_fake_runtime,
)
from tests.support.docs import ROOT, read_code_blocks
from tests.support.model import LONG_ANSWER, Model, make_tool_prompt
from tests.support.runtime import (
    API_KEY,
    TIMEOUT,
    RpcError,
    Session,
    get_installed_runtime,
)


@pytest.mark.sdk
@parametrize_links
@pytest.mark.parametrize("application", [write_node_application, write_python_application])
def test_an_application_runs_a_turn_with_only_the_path_changed(tmp_path, model, application, link):
    env = make_environment(tmp_path, RECORD="run.jsonl") | {"COPILOT_CLI_PATH": PROGRAM}
    result = run_program(application(tmp_path, model.url, link), tmp_path, env)
    assert (result.stdout, result.returncode) == (b"Answer 1 to: hi\n", 0), result.stderr.decode()
    [exchange] = group(TraceReader(tmp_path / "run.jsonl"))
    assert exchange.status == 200
    assert API_KEY not in (tmp_path / "run.jsonl").read_text()


@pytest.mark.sdk
def test_the_examples_in_the_manual(tmp_path):
    record, replay = read_code_blocks("docs/runtime-program.md", "sh")
    env = make_environment(tmp_path)
    env["PATH"] = f"{Path(PROGRAM).parent}{os.pathsep}{env['PATH']}"
    with Model() as model:
        write_node_application(tmp_path, model.url)
        recorded = run_program(["sh", "-ec", record], tmp_path, env)
    for result in (recorded, run_program(["sh", "-ec", replay], tmp_path, env)):
        assert result.returncode == 0, result.stderr.decode()
        assert result.stdout.startswith(b"Answer 1 to: hi\n")


@parametrize_links
async def test_provider_frames_and_handler_output_do_not_reach_the_application(
    tmp_path, model, link
):
    (tmp_path / "mine.py").write_text(
        "import inferwire\n"
        "print('noise at import', flush=True)\n"
        "async def sign(exchange):\n"
        "    print('noise', flush=True)\n"
        "    await inferwire.forward(exchange.with_headers({'x-signed': 'yes'}))\n"
    )
    async with open_program(tmp_path, link, HANDLER="mine:sign") as (_, app):
        with pytest.raises(RpcError, match="already the"):
            await app.call("llmInference.setProvider")
        session = await Session.create(app, model.url)
        assert await session.turn("long") == LONG_ANSWER
        session = await Session.create(app, model.url, "websocket")
        answer = await session.turn(
            make_tool_prompt("bash", command="echo [$INFERWIRE_HANDLER]", description="x")
        )
        assert answer.startswith("The tool said: []")
    assert {request.headers["x-signed"] for request in model.requests} == {"yes"}
    assert not [m for m in app.received if m.get("method", "").startswith("llmInference")]
    assert not [m for m in app.received if m.get("id", 0) > 1000]


@parametrize_links
@pytest.mark.parametrize(
    ("target", "number", "status"),
    [
        ("program", signal.SIGTERM, 0),
        ("program", signal.SIGKILL, -signal.SIGKILL),
        ("runtime", signal.SIGKILL, 128 + signal.SIGKILL),
    ],
)
async def test_no_process_outlives_the_program(tmp_path, model, link, target, number, status):
    async with open_program(tmp_path, link) as (process, app):
        session = await Session.create(app, model.url)
        with app.notifications() as notifications:
            await session.call("send", prompt="endless")
            async for notification in notifications:
                if "assistant.message_delta" in str(notification.params):
                    break
        children = psutil.Process(process.pid).children(recursive=True)
        [runtime] = [child for child in children if "--headless" in child.cmdline()]
        (process if target == "program" else runtime).send_signal(number)
        with trio.fail_after(TIMEOUT):
            assert await process.wait() == status
            for child in children:
                await wait_until_dead(child)
        assert await trio.to_thread.run_sync(model.abandoned.wait, TIMEOUT)


def test_other_messages_and_the_exit_status_are_relayed_unchanged(tmp_path):
    echo = "while data := os.read(0, 1 << 16): sys.stdout.buffer.write(data); sys.stdout.flush()\n"
    source = ACCEPT_PROVIDER + echo + "sys.exit(7)"
    bodies = [
        b'{ "id" : 1 , "method":"a", "params":[1.10, 1e999, 123456789012345678901234567890]}',
        b'{"id":1,"result":"\\ud83d \\u00e9"}',
        b'{"id":9007199254740993123,"result":null}',
        b'{"id":"4503599627370496","result":' + b"[" * 5000 + b"]" * 5000 + b"}",
        b'{"method":"big","params":"' + b"x" * 3_000_000 + b'"}',
        b"not JSON \xff",
        b"[]",
    ]
    data = b"".join(map(encode_frame, bodies))
    env = make_environment(
        tmp_path, RUNTIME_PATH=write_fake_runtime(tmp_path, source), LIMIT="frame_bytes=9999"
    )
    result = run_program([PROGRAM, "--stdio"], tmp_path, env, input=data)
    assert (result.stdout, result.stderr, result.returncode) == (data, b"", 7)


def test_the_arguments_and_the_output_of_any_other_run_pass(tmp_path):
    path = write_fake_runtime(tmp_path, "print(sys.argv[1:], end=''); sys.exit(3)")
    arguments = ["--record", "a b", "--", "--help", ""]
    result = run_program(
        [PROGRAM, *arguments], tmp_path, make_environment(tmp_path, RUNTIME_PATH=path)
    )
    assert (result.stdout.decode(), result.returncode) == (str(arguments), 3)


def test_a_startup_error_of_the_runtime_is_relayed(tmp_path):
    arguments, env = ["--stdio", "--no-such-option"], make_environment(tmp_path)
    direct = run_program([get_installed_runtime().binary, *arguments], tmp_path, env)
    # With no path set, it finds the same runtime in the cache, which is under the real home.
    del env["INFERWIRE_RUNTIME_PATH"]
    env |= {name: os.environ[name] for name in os.environ if name == "HOME" or "CACHE" in name}
    result = run_program([PROGRAM, *arguments], tmp_path, env)
    assert (result.returncode, result.stderr) == (direct.returncode, direct.stderr)
    assert result.returncode


@pytest.mark.parametrize(
    ("source", "stdin", "message"),
    [
        (
            make_reply_source(b'"error":{"code":-32601,"message":"who?"}'),
            b"",
            "does not support model providers",
        ),
        ("", b"", "registration timed out"),
        (ACCEPT_PROVIDER, b"junk\r\n\r\n", "input is not framed"),
    ],
    ids=["refuses", "silent", "junk"],
)
def test_a_link_failure_stops_the_runtime(tmp_path, source, stdin, message):
    path = write_fake_runtime(tmp_path, source + "time.sleep(600)")
    limits = "shutdown_seconds=0.1" + ("" if source else "\nhandshake_seconds=0.1")
    env = make_environment(tmp_path, RUNTIME_PATH=path, LIMIT=limits)
    result = run_program(
        [PROGRAM, "--stdio"], tmp_path, env, input=stdin
    )  # It waits for every writer.
    [line] = result.stderr.decode().splitlines()
    assert (message in line, result.returncode) == (True, 2), line


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"RUNTIME_PATH": "/missing"}, "INFERWIRE_RUNTIME_PATH is '/missing'"),
        ({"RUNTIME_PATH": PROGRAM}, "must name the real runtime"),
        ({"RECORD": "old"}, "INFERWIRE_OVERWRITE"),
        ({"REPLAY": "old", "IGNORE": "a b\n(c d"}, "cannot ignore '(c d'"),
        ({"LOG_LEVEL": "loud"}, "INFERWIRE_LOG_LEVEL"),
        ({"REPLAY": ""}, "INFERWIRE_REPLAY is empty"),
        ({"HANDLER": " "}, "INFERWIRE_HANDLER is empty"),
        ({"RUNTIME_PATH": ""}, "INFERWIRE_RUNTIME_PATH is empty"),
    ],
)
def test_an_invalid_setting_is_a_one_line_error(tmp_path, variables, message):
    (tmp_path / "old").write_text("original")
    result = run_program([PROGRAM, "--stdio"], tmp_path, make_environment(tmp_path, **variables))
    [line] = result.stderr.decode().splitlines()
    assert (message in line, result.returncode, result.stdout) == (True, 2, b""), line
    assert (tmp_path / "old").read_text() == "original"


def test_the_help_lists_every_setting_in_the_manual(tmp_path):
    def find_variables(text):
        return set(re.findall(r"INFERWIRE_\w+", text))

    help_text = run_program(
        [PROGRAM, "--help"], tmp_path, make_environment(tmp_path)
    ).stdout.decode()
    assert find_variables(help_text) >= find_variables(
        (ROOT / "docs/runtime-program.md").read_text("utf-8")
    )


@pytest.mark.parametrize("arguments", [["--version"], ["-h"], ["--headless", "--help"]])
def test_version_and_help_need_no_download(tmp_path, arguments):
    env = {"INFERWIRE_CACHE": str(tmp_path / "cache"), "INFERWIRE_REPLAY": "missing"}
    result = run_program([PROGRAM, *arguments], tmp_path, env)
    assert (result.returncode, b"inferwire-runtime" in result.stdout) == (0, True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("arguments", [[], ["-p", "hi"], ["--port=1", "--prompt=hi"]])
@pytest.mark.parametrize("setting", [{"RECORD": "t"}, {"HANDLER": "inferwire:forward"}])
def test_a_mode_that_takes_no_provider_is_not_started(tmp_path, arguments, setting):
    path = write_fake_runtime(tmp_path, "open('started', 'w')")
    env = make_environment(tmp_path, RUNTIME_PATH=path, **setting)
    result = run_program([PROGRAM, *arguments], tmp_path, env)
    assert (result.returncode, b"no provider can register" in result.stderr) == (2, True)
    assert not (tmp_path / "started").exists()


@pytest.mark.parametrize(
    ("argument", "source", "message"),
    [
        ("--stdio", "sys.exit('its own error')", "its own error"),
        ("--headless", "", "announced no port"),
        ("--headless", "time.sleep(600)", "port timed out after 0.1 s"),
    ],
)
def test_the_status_is_2_if_a_requested_provider_never_registers(
    tmp_path, argument, source, message
):
    env = make_environment(tmp_path, RUNTIME_PATH=write_fake_runtime(tmp_path, source), RECORD="t")
    if "sleep" in source:
        env["INFERWIRE_LIMIT"] = "handshake_seconds=0.1"
    result = run_program([PROGRAM, argument], tmp_path, env)
    assert (result.returncode, message in result.stderr.decode()) == (2, True), result.stderr
