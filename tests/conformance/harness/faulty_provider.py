"""The reference, with a fault that the request's path selects. Run as a script."""

import os
import signal
import socket
import subprocess
import sys
import time

import trio

import inferwire
from inferwire.core import encode_frame

RAW = {
    "text": b"Serving a request\r\n\r\n",
    "not-json": encode_frame(b"{oops}"),
    "not-an-object": encode_frame(b"[]"),
    "nan": encode_frame(b'{"jsonrpc":"2.0","method":"x","params":[NaN]}'),
    "too-deep": encode_frame(b"[" * 200_000),
    "unfinished": b"Content-Length: 100000\r\n\r\n{",
}
INFINITE = b"""{"jsonrpc":"2.0","id":"x","method":"llmInference.httpResponseStart",
"params":{"requestId":"%b","status":1e999,"headers":{}}}"""
is_corrupted = False
is_attached = trio.Event()  # The first request can come in the same read as the registration.


async def handle_exchange(exchange):
    global is_corrupted
    await is_attached.wait()
    fault = exchange.url.rpartition("/")[2]
    print(f"{fault} in process {os.getpid()}", file=sys.stderr, flush=True)
    if fault in RAW:
        link.setblocking(True)
        link.sendall(RAW[fault])
        time.sleep(600)
    elif fault == "upper-case":
        head = {"requestId": exchange.request_id, "status": 200, "headers": {"X-Tag": ["a"]}}
        await attached.call("llmInference.httpResponseStart", head)
        end = {"requestId": exchange.request_id, "data": "", "end": True}
        await attached.call("llmInference.httpResponseChunk", end)
        await trio.sleep_forever()
    elif fault == "infinite":
        link.sendall(encode_frame(INFINITE % exchange.request_id.encode()))
        await trio.sleep_forever()
    elif fault == "register":
        await attached.call("llmInference.setProvider", {})
    elif fault == "crash":
        os._exit(3)
    elif fault == "crash-later":
        await inferwire.forward(exchange)
        os._exit(3)
    elif fault == "hang":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(600)
    elif fault == "spin":
        while True:
            pass
    elif fault == "work":
        deadline = time.monotonic() + 1
        while time.monotonic() < deadline:
            pass
    elif fault == "flood":
        link.setblocking(True)
        while True:
            link.sendall(encode_frame(b'{"jsonrpc":"2.0","method":"noise"}') * 1000)
    elif fault == "verbose":
        print("\n".join(["noise" * 200] * 2000), flush=True)
    elif fault == "corrupt":
        is_corrupted = True
    elif fault == "victim" and is_corrupted:
        await trio.sleep_forever()
    elif fault == "environment":
        print(*os.environ, flush=True)
    await inferwire.forward(exchange)


async def main():
    global link, attached
    if "INFERWIRE_RUNTIME_PATH" in os.environ:
        link_context = inferwire.spawn(
            [os.environ["INFERWIRE_RUNTIME_PATH"], "--stdio"], handle_exchange
        )
    else:
        host, port = os.environ["INFERWIRE_RUNTIME"].split(":")
        link = socket.create_connection((host, int(port)))
        stream = trio.SocketStream(trio.socket.from_stdlib_socket(link.dup()))
        link_context = inferwire.attach(stream, handle_exchange)
    async with link_context as attached:
        is_attached.set()
        await attached.wait_closed()


if __name__ == "__main__":
    if "with-children" in sys.argv:
        for detached in False, True:
            sleep = [sys.executable, "-Sc", "import time; time.sleep(600)"]
            child = subprocess.Popen(sleep, start_new_session=detached)
            print(f"child in process {child.pid}", flush=True)
    trio.run(main)
