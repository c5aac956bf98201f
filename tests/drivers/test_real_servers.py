"""The provider against servers that share no code with it, all on loopback."""

import contextlib
import os
import random
import socket
import subprocess
import threading
import time
from pathlib import Path

import pytest
import websockets.sync.server

from tests.drivers.provider import TIMEOUT, open_provider, send_request
from tests.support.tools import require_program
from tests.support.upstream import make_tls_context

SERVERS = Path(__file__).parent / "servers"
BODY = random.Random(0).randbytes(1_500_000)


@contextlib.contextmanager
def run_process(*command):
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def run_configured(program, directory, *options, **values):
    """Runs nginx or tinyproxy on our own configuration, and yields its port."""
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    text = (SERVERS / f"{program}.conf").read_text()
    for name, value in {"port": port, **values}.items():
        text = text.replace(f"@{name}", str(value))
    (path := directory / f"{program}.conf").write_text(text)
    with run_process(require_program(program), "-c", path, *options) as process:
        deadline = time.monotonic() + TIMEOUT
        while not is_listening(port):
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.01)
        yield port


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def certificate(authority):
    with authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.tempfile() as path:
        yield path


@pytest.fixture(scope="module", params=["node", "go"])
def ports(request, certificate, tmp_path_factory):
    """The server's plain port and its TLS port."""
    if request.param == "node":
        command = [require_program("node"), SERVERS / "server.mjs"]
    else:
        command = [tmp_path_factory.mktemp("go") / "server.exe"]
        build = [require_program("go"), "build", "-o", *command, SERVERS / "server.go"]
        subprocess.run(build, check=True, env=os.environ | {"GOTOOLCHAIN": "local"})
    with run_process(*command, certificate) as process:
        yield int(process.stdout.readline()), int(process.stdout.readline())


@pytest.fixture(params=["plain", "tls", "nginx", "tinyproxy", "tinyproxy-tunnel"])
def route(request, trusted, certificate, tmp_path, monkeypatch):
    """A function from a server's two ports to the URL that reaches it this way."""

    def open_route(plain, secure):
        if request.param == "nginx":
            options = ("-p", tmp_path, "-e", "stderr")
            nginx = run_configured(
                "nginx", tmp_path, *options, upstream=plain, certificate=certificate
            )
            secure = stack.enter_context(nginx)
        elif request.param.startswith("tinyproxy"):
            port = stack.enter_context(run_configured("tinyproxy", tmp_path, "-d"))
            for variable in ("HTTP_PROXY", "HTTPS_PROXY"):
                monkeypatch.setenv(variable, f"http://ann:secret@127.0.0.1:{port}")
        if request.param in ("plain", "tinyproxy"):
            return f"http://127.0.0.1:{plain}"
        return f"https://127.0.0.1:{secure}"

    with contextlib.ExitStack() as stack:
        yield open_route


async def test_http(ports, route):
    url = route(*ports)
    async with open_provider() as runtime:
        response = await runtime.request(f"{url}/moved", b"\xff", headers={"x-hints": "yes"})
        assert (response.status, response.body, response.error) == (200, b"\xff", None)
        assert response.headers["set-cookie"] == ["a=1", "b=2"]

        stream = await send_request(runtime, f"{url}/events")
        assert await stream.receive() == "data: é\n\n"
        assert (await runtime.request(f"{url}/release")).status == 204
        response = await stream.finished()
        assert (response.body.decode(), response.error) == ("data: é\n\ndata: [DONE]\n\n", None)

        response = await runtime.request(f"{url}/abort")
        assert (response.body, bool(response.error)) == (b"half", True)

        response = await runtime.request(f"{url}/echo", BODY)
        assert (response.body == BODY, response.error) == (True, None)


@pytest.mark.parametrize("route", ["plain", "tls", "tinyproxy-tunnel"], indirect=True)
async def test_a_connection_is_reused_and_an_early_refusal_corrupts_none(ports, route):
    url = route(*ports)
    async with open_provider() as runtime:
        first = await runtime.request(f"{url}/client")
        assert (await runtime.request(f"{url}/client")).body == first.body
        response = await runtime.request(f"{url}/refuse", "x" * 2**23)
        assert (response.status, response.body) == (413, b"too large")
        assert (await runtime.request(f"{url}/echo", "next")).body == b"next"


def echo(websocket):
    for message in websocket:
        if message == "fail":
            websocket.close(1011, "as asked")
        else:
            assert websocket.ping().wait(TIMEOUT)
            websocket.send([message[:1], message[1:]])


@pytest.fixture
def websocket_ports(authority):
    with contextlib.ExitStack() as stack:
        found = []
        for tls in (None, make_tls_context(authority.issue_cert("127.0.0.1"))):
            server = websockets.sync.server.serve(echo, "127.0.0.1", 0, ssl=tls, max_size=None)
            threading.Thread(target=server.serve_forever).start()
            found.append(stack.enter_context(server).socket.getsockname()[1])
        yield found


# tinyproxy drops the Upgrade header of a plain request, for the runtime as for the provider.
@pytest.mark.parametrize("route", ["plain", "tls", "nginx", "tinyproxy-tunnel"], indirect=True)
async def test_websocket(websocket_ports, route):
    url = route(*websocket_ports).replace("http", "ws")
    async with open_provider() as runtime:
        closing, failing = [await runtime.start(url, transport="websocket") for _ in range(2)]
        for message in ("é😀", BODY, ""):
            await closing.send(message)
            assert await closing.receive() == message
        await closing.send(end=True)
        assert (await closing.finished()).error is None
        await failing.send("fail")
        assert (await failing.finished()).error_code == "1011"
