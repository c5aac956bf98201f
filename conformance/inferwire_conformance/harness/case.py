"""The definition of a conformance case."""

from collections.abc import Awaitable, Callable

import attrs

from ..rules import SPEC_VERSION
from .context import CaseContext
from .resources import EnvironmentFactory


@attrs.frozen
class Case:
    id: str
    title: str
    rules: tuple[str, ...]  # A check without a `rule` argument uses the first.
    script: Callable[[CaseContext], Awaitable[None]]
    since: str = "0.1"
    needs: frozenset[str] = frozenset()  # Features that the provider must have declared.
    # The scripted runtime violates SPEC.md. Surviving that is never a MUST, so a crash is reported
    # under the case's first rule instead of ISOLATE-1.
    violates_spec: bool = False
    slow: bool = False  # Takes several seconds, so it is scheduled first.
    long: bool = False  # Too costly for the default run, so it runs only under `--long`.
    needs_new_process: bool = False
    spec: str = SPEC_VERSION  # The version of SPEC.md that it judges by.
    # Replaces the variables that name the default authority. Cases with the same function share
    # a provider process.
    environment: EnvironmentFactory | None = None

    @property
    def is_idle(self) -> bool:
        """True if it only waits, for minutes. Such cases all run at once, on extra processes."""
        return self.long and self.slow
