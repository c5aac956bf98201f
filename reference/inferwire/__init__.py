"""A provider for the Copilot runtime's llmInference protocol, on trio."""

import importlib
from typing import TYPE_CHECKING

from .core import LocalProtocolError, RequestChunk, Transport, __version__
from .errors import BadRequest, CallError, InferwireError, LinkError, UpstreamError
from .limits import Limits

if TYPE_CHECKING:
    from .drivers.exchange import Exchange, Handler
    from .drivers.link import Link
    from .handlers import forward
    from .http_client.network import NetworkCallbacks
    from .provider import attach, connect, serve, spawn
else:
    # These need trio. They load on first use, so `import inferwire.core` loads no I/O library.
    _LAZY_MODULES = {
        "Exchange": ".drivers.exchange",
        "Handler": ".drivers.exchange",
        "Link": ".drivers.link",
        "NetworkCallbacks": ".http_client.network",
        "forward": ".handlers",
        "handlers": ".handlers",
        **dict.fromkeys(("attach", "connect", "serve", "spawn"), ".provider"),
    }

    def __getattr__(name):
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = importlib.import_module(_LAZY_MODULES[name], __name__)
        return module if name == "handlers" else globals().setdefault(name, getattr(module, name))

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "BadRequest",
    "CallError",
    "Exchange",
    "Handler",
    "InferwireError",
    "Limits",
    "Link",
    "LinkError",
    "LocalProtocolError",
    "NetworkCallbacks",
    "RequestChunk",
    "Transport",
    "UpstreamError",
    "__version__",
    "attach",
    "connect",
    "forward",
    "serve",
    "spawn",
]
