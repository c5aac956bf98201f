"""Runs the vectors against a copy of the core. A port needs a translation of this script.

    python run.py PACKAGE [FILE...]

It needs only the standard library and that copy. The format is described in inferwire's
docs/vendoring.md.
"""

import argparse
import importlib
import json
import sys
from collections import defaultdict, deque
from pathlib import Path
from types import ModuleType
from typing import Any

FORMAT = 1
ANY_TEXT = "<any>"

Json = dict[str, Any]


class VectorRunner:
    """Executes the handler's steps, which are the same on both layers."""

    def __init__(self, core: ModuleType, machine: Any) -> None:
        self.core = core
        self.machine = machine
        self.exchanges: dict[str, Any] = {}

    def run_step(self, step: Json) -> Json:
        """Execute `step`, and return its result, error, output and events."""
        result = error = None
        try:
            result = self.execute_step(step)
        except self.core.LocalProtocolError:
            error = "local"
        except self.core.FramingError:
            error = "framing"
        except self.core.RemoteProtocolError as problem:
            error = problem.code
        output = self.take_output()
        events = [entry for event in self.machine.events() if (entry := self.describe_event(event))]
        return {"result": result, "error": error, "output": output, "events": events}

    def take_output(self) -> list[Json]:
        raise NotImplementedError

    def execute_step(self, step: Json) -> Any:
        match step["do"]:
            case "idle":
                return self.machine.idle
            case "shut_down":
                return self.machine.shut_down()
            case "close":
                return self.machine.close()
        exchange = self.exchanges[step["requestId"]]
        match step["do"]:
            case "inspect":
                return _describe_request(exchange.request)
            case "read":
                return self.read_request(exchange)
            case "full" | "started" | "finished":
                return getattr(exchange, step["do"])
            case "start":
                return exchange.start(step["status"], step["headers"], step.get("statusText"))
            case "send":
                return exchange.send(_get_content(step))
            case "end":
                return exchange.end()
            case "send_message":
                return exchange.send_message(_get_content(step))
            case "accept_websocket" | "ensure_ended":
                return getattr(exchange, step["do"])()
            case "finalize":
                return exchange.finalize(
                    step.get("message"), step.get("code"), retryable=step.get("retryable", True)
                )
            case "fail":
                return exchange.fail(step["message"], step.get("code"))
            case "refuse":
                return exchange.refuse(step["message"], step["status"])
        raise ValueError(f"unknown step {step['do']!r}")

    def read_request(self, exchange: Any) -> Json:
        chunks = []
        while isinstance(item := exchange.read(), self.core.RequestChunk):
            chunks.append(item)
        if exchange.request.transport == "http":
            return {"hex": b"".join(chunk.data for chunk in chunks).hex(), "state": item}
        return {"messages": [_describe_message(chunk) for chunk in chunks], "state": item}

    def describe_event(self, event: Any) -> Json | None:
        match type(event).__name__:
            case "Opened":
                self.exchanges[event.exchange.request.request_id] = event.exchange
                return {"type": "opened", "requestId": event.exchange.request.request_id}
            case "Aborted":
                entry = {"type": "aborted", "requestId": event.exchange.request.request_id}
                reason = {"reason": event.reason} if event.cause == "cancelled" else {}
                return entry | {"cause": event.cause} | reason
            case "Registered":
                return {"type": "registered"}
            case "RegistrationFailed":
                return {"type": "registration failed"}
        return None  # The rest belong to this interface, not to the protocol.


class LifecycleRunner(VectorRunner):
    def __init__(self, core: ModuleType, machine: Any) -> None:
        super().__init__(core, machine)
        self.unanswered: dict[str, deque[Any]] = defaultdict(deque)

    def take_output(self) -> list[Json]:
        calls = self.machine.calls()
        for call in calls:
            self.unanswered[call.params["requestId"]].append(call)
        return [{"method": call.method, "params": call.params} for call in calls]

    def execute_step(self, step: Json) -> Any:
        match step["do"]:
            case "receive":
                self.machine.receive(step["method"], step["params"])
            case "acknowledge":
                call = self.unanswered[step["requestId"]].popleft()
                self.machine.acknowledge(call, step["reply"])
            case "call_failed":
                call = self.unanswered[step["requestId"]].popleft()
                self.machine.call_failed(call, step["message"])
            case _:
                return super().execute_step(step)
        return None


class LinkRunner(VectorRunner):
    def __init__(self, core: ModuleType, machine: Any, read_size: int) -> None:
        super().__init__(core, machine)
        self.read_size = read_size

    def take_output(self) -> list[Json]:
        messages = []
        data = self.machine.data_to_send()
        while data:
            header, _, data = data.partition(b"\r\n\r\n")
            length = int(header.removeprefix(b"Content-Length: "))
            messages.append(json.loads(data[:length]))
            data = data[length:]
        return messages

    def execute_step(self, step: Json) -> Any:
        match step["do"]:
            case "register":
                self.machine.register(step.get("token"))
            case "feed":
                content = _get_content(step)
                data = content.encode() if isinstance(content, str) else content
                for start in range(0, len(data), self.read_size):
                    self.machine.receive_data(data[start : start + self.read_size])
            case _:
                return super().execute_step(step)
        return None


def _get_content(step: Json) -> str | bytes:
    return bytes.fromhex(step["hex"]) if "hex" in step else str(step["text"])


def _describe_request(request: Any) -> Json:
    fields = {
        "method": request.method,
        "url": request.url,
        "headers": request.headers,
        "transport": request.transport,
        "sessionId": request.session_id,
        "agentId": request.agent_id,
        "parentAgentId": request.parent_agent_id,
        "agentInvocationId": request.agent_invocation_id,
        "interactionType": request.interaction_type,
    }
    return {name: value for name, value in fields.items() if value is not None}


def _describe_message(chunk: Any) -> Json:
    entry = {"hex": chunk.data.hex()} if chunk.binary else {"text": chunk.data.decode()}
    if chunk.agent_invocation_id is not None:
        entry["agentInvocationId"] = chunk.agent_invocation_id
    return entry


def values_match(expected: Any, actual: Any) -> bool:
    match expected, actual:
        case dict(), dict():
            return expected.keys() == actual.keys() and all(
                values_match(value, actual[name]) for name, value in expected.items()
            )
        case list(), list():
            return len(expected) == len(actual) and all(map(values_match, expected, actual))
        case str(), str():
            return actual != "" if expected == ANY_TEXT else expected == actual
    return type(expected) is type(actual) and expected == actual  # In Python, True == 1.


def run_vector(core: ModuleType, layer: str, vector: Json, codec: object = None) -> str | None:
    """Run `vector`. Return a description of the first mismatch, or None if it passes."""
    limits = core.Limits(**vector.get("limits", {}))
    runners: list[VectorRunner] = [LifecycleRunner(core, core.Lifecycle(limits, codec))]
    if layer == "link":
        runners = [LinkRunner(core, core.Connection(limits, codec), n) for n in (sys.maxsize, 1)]
    for runner in runners:
        for number, step in enumerate(vector["steps"], 1):
            outcome = runner.run_step(step)
            for part, default in ("result", None), ("error", None), ("output", []), ("events", []):
                expected = step.get(part, default)
                if not values_match(expected, outcome[part]):
                    expected_json, actual_json = json.dumps(expected), json.dumps(outcome[part])
                    return (
                        f"step {number}: expected the {part} {expected_json}, and got {actual_json}"
                    )
            if "secret" in vector and vector["secret"] in json.dumps(outcome["output"]):
                return f"step {number}: the output holds the secret"
    return None


def load_vectors(path: Path) -> Json:
    document = json.loads(path.read_bytes())
    if not isinstance(document, dict) or "format" not in document:
        raise ValueError("not a file of vectors")
    if document["format"] != FORMAT:
        raise ValueError(f"its format is {document['format']}, and this runner reads {FORMAT}")
    return document


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description="Run the vectors against a copy of the core.")
    parser.add_argument("package", help="the copy's name, as imported from the current directory")
    parser.add_argument("files", nargs="*", type=Path, help="by default, those beside this script")
    options = parser.parse_args(arguments)
    try:
        core = importlib.import_module(options.package)
    except ImportError as error:
        parser.error(f"cannot import {options.package}: {error}")
    passed = failed = 0
    for path in options.files or sorted(Path(__file__).parent.glob("*.json")):
        try:
            document = load_vectors(path)
        except (OSError, ValueError) as error:
            parser.error(f"{path}: {error}")
        for vector in document["vectors"]:
            if problem := run_vector(core, document["layer"], vector):
                failed += 1
                print(f"{path.name}: {vector['name']} ({', '.join(vector['rules'])}): {problem}")
            else:
                passed += 1
    if not passed + failed:
        parser.error("found no vectors")
    print(f"{passed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.path.insert(0, "")
    sys.exit(main(sys.argv[1:]))
