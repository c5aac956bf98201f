"""What a command can run: the conformance cases, or the parity scenarios."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Protocol

import attrs

from .results import RunResult


class Selectable(Protocol):
    """A conformance case or a parity scenario."""

    @property
    def id(self) -> str: ...
    @property
    def title(self) -> str: ...
    @property
    def rules(self) -> Sequence[str]: ...
    @property
    def since(self) -> str: ...
    @property
    def needs(self) -> Collection[str]: ...


Runner = Callable[..., Awaitable[RunResult]]
"""A function with the parameters of `harness.run_suite`."""


@attrs.frozen
class Catalog:
    """The cases of one command, and how to run them.

    Attributes:
        command: The command that runs these: "conform" or "parity".
        cases: Every case or scenario, in order.
        prepare: Installs what the runner needs, and returns it. Raises InferwireError.
        arguments: The command's own arguments that a repeat of the run needs.
    """

    command: str
    cases: Sequence[Selectable]
    prepare: Callable[[], Runner]
    arguments: Sequence[str] = ()

    @property
    def is_parity(self) -> bool:
        return self.command == "parity"
