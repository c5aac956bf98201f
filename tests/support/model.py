"""A model server on loopback: chat completions and Responses over SSE, Responses over WebSocket.

It runs in threads, on `http.server` and `websockets`, so it shares no code with the provider and
serves synchronous and trio tests alike. The last item of the history selects its answer:

    use TOOL {json}   calls that tool (one call per such line)
    long              LONG_ANSWER, in 1,500 tokens
    endless           streams until the client disconnects
    a tool's result   "The tool said: " and the result
    anything else     "Answer N to: " and the prompt, where N counts the prompts so far
"""

import contextlib
import itertools
import json
import re
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import attrs
from websockets.frames import Opcode
from websockets.server import ServerProtocol

LONG_TOKENS = [f"{word}{n} " for n in range(300) for word in ("a", "é", "日本", "😀", '"\\')]
LONG_TOKENS[-1] = "end"
LONG_ANSWER = "".join(LONG_TOKENS)
INPUT_TOKENS = 11  # Reported with every answer. The output is counted token by token.


def make_tool_prompt(tool, **arguments):
    """The prompt that makes the model call a tool."""
    return f"use {tool} {dumps(arguments)}"


def make_delegation_prompt(prompt, name="helper", agent_type="explore"):
    """The prompt that makes the model start a subagent."""
    return make_tool_prompt(
        "task", description=name, prompt=prompt, agent_type=agent_type, name=name
    )


@attrs.frozen
class Call:
    tool: str
    arguments: str


@attrs.frozen
class Request:
    transport: str
    path: str
    headers: dict
    body: dict
    connection: int  # Requests that came over one TCP connection have the same number.


def get_text(item):
    content = item.get("content") or item.get("output") or ""
    text = content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
    return re.sub(r"<(current_datetime|system_reminder)>.*?</\1>", "", text, flags=re.S).strip()


def is_tool_result(item):
    return item.get("role") == "tool" or item.get("type") == "function_call_output"


def respond_to_prompt(history):
    """The default script: from a history, the tokens or the calls that answer it."""
    if results := list(itertools.takewhile(is_tool_result, reversed(history))):
        return ["The tool said: ", " | ".join(get_text(item) for item in reversed(results))]
    prompt = get_text(history[-1])
    if calls := re.findall(r"^use (\w+) (\{.*\})$", prompt, re.MULTILINE):
        return [Call(*call) for call in calls]
    if prompt == "long":
        return LONG_TOKENS
    if prompt == "endless":
        return (time.sleep(0.02) or "more " for _ in range(3000))
    prompts = [item for item in history if item.get("role") == "user" and get_text(item)]
    return ["Answer ", str(len(prompts)), " to: ", prompt]


def split_arguments(arguments):
    """Real models stream a call's arguments in fragments, which split_offset through paths."""
    return [arguments[offset : offset + 7] for offset in range(0, len(arguments), 7)]


def make_chat_events(answer, number=0):
    """The chat completion chunks of an answer, which is made of tokens or of calls."""
    base = {"id": f"chat-{number}", "object": "chat.completion.chunk", "created": 1, "model": "m"}

    def make_chunk(delta, finish=None):
        return {**base, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield make_chunk({"role": "assistant"})
    finish, count = "stop", 0
    for count, part in enumerate(answer, 1):
        if isinstance(part, Call):
            finish, index = "tool_calls", count - 1
            head = {"index": index, "id": f"call_{number}_{index}", "type": "function"}
            yield make_chunk({"tool_calls": [{**head, "function": {"name": part.tool}}]})
            for fragment in split_arguments(part.arguments):
                yield make_chunk(
                    {"tool_calls": [{"index": index, "function": {"arguments": fragment}}]}
                )
        else:
            yield make_chunk({"content": part})
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": count}
    yield {**make_chunk({}, finish), "usage": {**usage, "total_tokens": INPUT_TOKENS + count}}


def make_response_events(answer, number=0):
    """The same answer as events of the Responses API."""
    response = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": "m"}
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "content": []}
    location = {"item_id": message["id"], "output_index": 0, "content_index": 0}
    empty_part = {"type": "output_text", "text": "", "annotations": []}

    def make_event(kind, **fields):
        return {"type": f"response.{kind}", **fields}

    yield make_event("created", response={**response, "status": "in_progress", "output": []})
    output, tokens = [], []
    for index, part in enumerate(answer):
        if isinstance(part, Call):
            call = {"id": f"fc_{number}_{index}", "call_id": f"call_{number}_{index}"}
            call |= {"type": "function_call", "name": part.tool, "arguments": ""}
            call_location = {"item_id": call["id"], "output_index": index}
            yield make_event("output_item.added", output_index=index, item=call)
            for fragment in split_arguments(part.arguments):
                yield make_event("function_call_arguments.delta", **call_location, delta=fragment)
            yield make_event(
                "function_call_arguments.done", **call_location, arguments=part.arguments
            )
            output.append({**call, "arguments": part.arguments, "status": "completed"})
            yield make_event("output_item.done", output_index=index, item=output[-1])
        else:
            if not tokens:
                yield make_event("output_item.added", output_index=0, item=message)
                yield make_event("content_part.added", **location, part=empty_part)
            tokens.append(part)
            yield make_event("output_text.delta", **location, delta=part)
    if tokens:
        content = [{**empty_part, "text": "".join(tokens)}]
        output.append({**message, "content": content, "status": "completed"})
        yield make_event("output_item.done", output_index=0, item=output[-1])
    count = len(tokens) or len(output)
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": count}
    usage["total_tokens"] = INPUT_TOKENS + count
    done = {**response, "status": "completed", "output": output, "usage": usage}
    yield make_event("completed", response=done)


def dumps(event):
    return json.dumps(event, ensure_ascii=False)


def encode_sse(events):
    """Server-sent events, as text, in the dialect that the events belong to."""
    for event in events:
        yield (f"event: {event['type']}\n" if "type" in event else "") + f"data: {dumps(event)}\n\n"
    if "type" not in event:
        yield "data: [DONE]\n\n"


class Model(ThreadingHTTPServer):
    """Use as a context manager. `url` is the base URL for a session."""

    daemon_threads = False  # So that closing waits for them.

    def __init__(self, script=respond_to_prompt):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script = script
        self.requests = []
        self.connections = []
        self.abandoned = threading.Event()  # A client disconnected during an answer.
        self._numbers = itertools.count(1)
        self._histories = {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.shutdown()
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()

    def process_request(self, request, client_address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connections.append(request)
        super().process_request(request, client_address)

    def make_events(self, request):
        self.requests.append(request)
        number, body = next(self._numbers), request.body
        if "messages" in body:
            return make_chat_events(self.script(body["messages"]), number)
        history = self._histories.get(body.get("previous_response_id"), []) + body["input"]
        self._histories[f"resp_{number}"] = [*history, {"role": "assistant"}]
        return make_response_events(self.script(history), number)


class _Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, format, *args):
        pass

    def make_events(self, transport, body):
        headers = {name.lower(): value for name, value in self.headers.items()}
        number = self.server.connections.index(self.connection)
        return self.server.make_events(
            Request(transport, self.path, headers, json.loads(body), number)
        )

    def write(self, data):
        try:
            self.wfile.write(data)
        except ConnectionError:
            self.server.abandoned.set()
            raise

    def read_body(self):
        if length := self.headers["content-length"]:
            return self.rfile.read(int(length))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def do_POST(self):
        events = self.make_events("http", self.read_body())
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for text in encode_sse(events):
            data = text.encode()
            # Split each event inside its last multi-byte character, if it has one.
            split_offset = max(
                (offset for offset, byte in enumerate(data) if byte >= 0x80), default=0
            )
            for part in filter(None, (data[:split_offset], data[split_offset:])):
                self.write(b"%x\r\n%s\r\n" % (len(part), part))
        self.wfile.write(b"0\r\n\r\n")

    def do_GET(self):
        self.close_connection = True
        protocol = ServerProtocol(max_size=None)
        head = [self.requestline, *(f"{name}: {value}" for name, value in self.headers.items())]
        protocol.receive_data("\r\n".join([*head, "", ""]).encode("latin-1"))
        protocol.send_response(protocol.accept(*protocol.events_received()))
        self.wfile.write(b"".join(protocol.data_to_send()))
        message = b""
        while not protocol.close_expected() and (data := self.rfile.read1(1 << 16)):
            protocol.receive_data(data)
            self.wfile.write(b"".join(protocol.data_to_send()))
            for frame in protocol.events_received():
                if frame.opcode in (Opcode.TEXT, Opcode.CONT) and not protocol.close_expected():
                    message += frame.data
                    if frame.fin:
                        for event in self.make_events("websocket", message):
                            protocol.send_text(dumps(event).encode())
                            self.write(b"".join(protocol.data_to_send()))
                        message = b""
