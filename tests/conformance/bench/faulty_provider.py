"""A blocking provider that shares no code with inferwire, with the fault that argv[1] names."""

import base64
import collections
import http.client
import itertools
import json
import os
import socket
import sys
import time
from urllib.parse import urlsplit

FAULT = sys.argv[1]
if FAULT == "crashes":
    sys.exit("injected crash")

host, port = os.environ["INFERWIRE_RUNTIME"].split(":")
link = socket.create_connection((host, int(port)))
incoming = link.makefile("rb")
pending_requests = collections.deque()
ids = itertools.count(1)


def encode_frame(**message):
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    return b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


def read_message():
    length = int(incoming.readline().split(b":")[1])
    return json.loads(incoming.read(length + 2))


def call_runtime(method, **params):
    link.sendall(encode_frame(id=str(next(ids)), method=method, params=params))
    while "method" in (message := read_message()):
        pending_requests.append(message)
    return message


def read_request():
    message = pending_requests.popleft() if pending_requests else read_message()
    link.sendall(encode_frame(id=message["id"], result={}))
    return message["params"]


def send_head(request_id, status):
    call_runtime("llmInference.httpResponseStart", requestId=request_id, status=status, headers={})


def send_chunk(request_id, **params):
    call_runtime("llmInference.httpResponseChunk", requestId=request_id, **params)


def fetch_upstream(url, body):
    if FAULT == "garbles-http":
        with socket.create_connection((url.hostname, url.port)) as raw:
            raw.sendall(b"nonsense\r\n\r\n")
            time.sleep(60)
    connection = http.client.HTTPConnection(url.netloc)
    path = "/elsewhere" if FAULT == "changes-path" else url.path
    connection.request("POST", path, iter([body[:10], body[10:]]))
    return connection.getresponse().read()


def serve_http(request_id, url):
    body = read_request()["data"].encode()
    if FAULT == "alters-request":
        body = body.replace(b"e", b"E", 1)
    if FAULT == "repeats-request":
        fetch_upstream(url, body)
    data = b"" if FAULT == "skips-upstream" else fetch_upstream(url, body)
    if FAULT == "pipelines":
        calls = [
            {"method": "llmInference.httpResponseStart", "params": {"requestId": request_id}}
        ] * 2
        link.sendall(b"".join(encode_frame(id=next(ids), **each) for each in calls))
    if FAULT != "omits-head":
        send_head(request_id, 500 if FAULT == "changes-status" else 200)
    if FAULT == "reports-error":
        send_chunk(request_id, data="", error={"message": "no \x1b[31mroute"})
    while FAULT == "trickles":
        send_chunk(request_id, data="")
        time.sleep(0.01)
    if FAULT == "alters-response":
        data = data[:-1] + b"?"
    if FAULT == "truncates":
        data = data[:-1]
    if FAULT == "pads":
        data += b"\n"
    request_id = "stranger" if FAULT == "changes-id" else request_id
    send_chunk(request_id, data=base64.b64encode(data).decode(), binary=True, end=True)


def serve_websocket(request_id, url):
    from websockets.sync.client import connect

    with connect(url.geturl()) as upstream:
        upstream.ping().wait()
        send_head(request_id, 502 if FAULT == "refuses-socket" else 101)
        while True:
            text = read_request()["data"]
            if FAULT == "invents-message":
                send_chunk(request_id, data="made up")
            if FAULT == "repeats-message":
                upstream.send(text)
            upstream.send(text.encode() if FAULT == "sends-binary" else [text[:150], text[150:]])
            reply = upstream.recv()
            if FAULT == "repeats-message":
                time.sleep(60)
            if FAULT == "alters-message":
                reply = reply.strip()
            if FAULT == "closes-socket":
                upstream.close()
            send_chunk(request_id, data=reply, end=FAULT == "closes-socket")


assert call_runtime("connect")["result"]["protocolVersion"] == 3
assert call_runtime("no.such.method")["error"]["code"] == -32601
call_runtime("llmInference.setProvider")
if FAULT == "garbles-link":
    link.sendall(b"Content-Length: 1\r\n\r\n{")
while FAULT != "hangs":
    start = read_request()
    serve = serve_websocket if start["transport"] == "websocket" else serve_http
    serve(start["requestId"], urlsplit(start["url"]))
time.sleep(60)
