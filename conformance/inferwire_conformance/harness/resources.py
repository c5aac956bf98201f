"""Ports, files and a certificate authority that live as long as one provider process."""

import contextlib
import functools
import socket
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .certificates import Certificate


class ProcessResources(contextlib.ExitStack):
    """Everything is created on first use, and released when the process has ended."""

    def __init__(self) -> None:
        super().__init__()
        self.listeners: dict[str, socket.socket] = {}

    @functools.cached_property
    def directory(self) -> Path:
        return Path(self.enter_context(TemporaryDirectory(prefix="inferwire-")))

    @functools.cached_property
    def authority(self) -> "Certificate":
        """The authority that a provider with the feature "ca-file" trusts."""
        from .certificates import issue_authority  # cryptography is slow to import.

        return issue_authority()

    def reserve_listener(self, name: str) -> str:
        """Listen on a port, and return its HOST:PORT. `open_upstream(listener=name)` serves it."""
        if name not in self.listeners:
            self.listeners[name] = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        return f"127.0.0.1:{self.listeners[name].getsockname()[1]}"

    def reserve_refusing_address(self) -> str:
        return reserve_refusing_address(self)

    def make_trust_environment(self) -> dict[str, str]:
        """Return the variables that make a provider in any language trust `authority`."""
        from ..adapters.trust import write_ca_files

        return write_ca_files(self.authority.pem, self.directory)


EnvironmentFactory = Callable[[ProcessResources], Mapping[str, str]]
"""Returns extra environment variables for a provider process that is about to start."""


def reserve_refusing_address(stack: contextlib.ExitStack) -> str:
    """Return a HOST:PORT that refuses connections and stays reserved until `stack` closes."""
    # Use one end of a connection: on macOS, connecting to a port that is only bound hangs.
    address = "127.0.0.1", 0
    with socket.create_server(address) as listener:
        reserved = socket.create_connection(listener.getsockname(), source_address=address)
        stack.enter_context(reserved)
        stack.enter_context(listener.accept()[0])
    return f"127.0.0.1:{reserved.getsockname()[1]}"
