"""Asks the runtime for what a replay needs to know and requests do not always show."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from .records import REQUEST_CHUNK, REQUEST_START

Caller = Callable[[str, object], object]  # Sends a JSON-RPC call, and returns its id.

GET_STATUS = "status.get"
GET_SESSION = "session.metadata.snapshot"
_MAX_TRACKED_IDS = 10_000


def parse_session_directories(snapshot: object) -> dict[str, str]:
    """Return the directories in a result of GET_SESSION, by the name of their variable."""
    match snapshot:
        case {"workingDirectory": str(cwd), "workspacePath": str(session_directory)}:
            return {"cwd": cwd, "session folder": session_directory}
        case {"workingDirectory": str(cwd)}:
            return {"cwd": cwd}
    return {}


class FactCollector:
    """Produces the metadata of a recording from the messages of a link.

    It needs the runtime's version, and each session's directories, which a replaced system prompt
    omits. Only a peer that writes the real runtime's timestamp into a prompt is sent a call.
    """

    def __init__(self) -> None:
        self.call: Caller | None = None
        self._has_version = False
        self._session_ids: OrderedDict[str, None] = OrderedDict()
        self._new_sessions: OrderedDict[str, str] = OrderedDict()  # By request id.
        self._pending_calls: OrderedDict[str, str | None] = OrderedDict()  # Their session ids.

    def observe_request(self, method: object, params: object) -> None:
        """Take a call from the runtime."""
        if not (self.call and isinstance(params, dict)):
            return
        if method == REQUEST_START:
            session_id = params.get("sessionId")
            if isinstance(session_id, str) and session_id not in self._session_ids:
                _set_bounded(self._new_sessions, str(params.get("requestId")), session_id)
        elif method == REQUEST_CHUNK and self._new_sessions:
            session_id = self._new_sessions.pop(str(params.get("requestId")), None)
            if session_id and "<current_datetime>" in str(params.get("data")):
                if not (self._has_version or self._session_ids):
                    self._pending_calls[repr(self.call(GET_STATUS, {}))] = None
                _set_bounded(self._session_ids, session_id, None)
                call_id = self.call(GET_SESSION, {"sessionId": session_id})
                _set_bounded(self._pending_calls, repr(call_id), session_id)

    def observe_other(self, outgoing: bool, message: dict[str, Any]) -> dict[str, Any] | None:
        """Take a message that is not recorded. Return the metadata in it, if any."""
        match outgoing, message:
            case True, {"method": "connect", "id": call_id}:
                _set_bounded(self._pending_calls, repr(call_id), None)
            case False, {"id": call_id, "result": result} if repr(call_id) in self._pending_calls:
                if session_id := self._pending_calls.pop(repr(call_id)):
                    return {"session": session_id, "directories": parse_session_directories(result)}
                if isinstance(result, dict) and isinstance(result.get("version"), str):
                    self._has_version = True
                    return {"runtime_version": result["version"]}
            # A tap sends no calls, but it sees the application's events.
            case False, {"params": {"sessionId": str(session_id), "event": event}}:
                match event:
                    case {
                        "type": "session.start" | "session.resume",
                        "data": {"context": {"cwd": str(cwd)}},
                    }:
                        return {"session": session_id, "directories": {"cwd": cwd}}
        return None


def _set_bounded(mapping: OrderedDict[str, Any], key: str, value: object) -> None:
    mapping[key] = value
    if len(mapping) > _MAX_TRACKED_IDS:
        mapping.popitem(last=False)
