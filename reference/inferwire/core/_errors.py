"""The core's exceptions: one for the caller's mistakes, and one for the runtime's."""

# The error codes that JSON-RPC 2.0 defines, in its section 5.1.
PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602


class ProtocolError(Exception):
    """The base class of the core's exceptions. No message quotes a header value or a URL."""


class LocalProtocolError(ProtocolError):
    """The caller asked for something that the protocol forbids. No state has changed."""


class RemoteProtocolError(ProtocolError):
    """The core rejected a call from the runtime. Reply to that call with a JSON-RPC error.

    Attributes:
        code: The `code` of the JSON-RPC error. Its `message` is `str(error)`.
    """

    def __init__(self, message: str, code: int = INVALID_PARAMS) -> None:
        super().__init__(message)
        self.code = code
