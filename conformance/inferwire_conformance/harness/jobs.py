"""Distributes cases over concurrent runners."""

import collections
import contextlib
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar

import trio

from inferwire.errors import InferwireError, unwrap_exception_group

from ..results import CaseResult, Verdict


class CaseIdentity(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def title(self) -> str: ...
    @property
    def rules(self) -> tuple[str, ...]: ...
    @property
    def since(self) -> str: ...


_Case = TypeVar("_Case", bound=CaseIdentity, contravariant=True)


class CaseRunner(Protocol[_Case]):
    has_connected: bool

    async def run(self, case: _Case) -> CaseResult:
        """Raises InferwireError if the provider cannot be started."""


def make_undecided_result(case: CaseIdentity, verdict: Verdict, reason: str) -> CaseResult:
    return CaseResult(case.id, case.title, case.rules, case.since, verdict, reason=reason)


async def run_jobs(
    open_runner: Callable[[], contextlib.AbstractAsyncContextManager[CaseRunner[_Case]]],
    cases: Iterable[_Case],
    *,
    jobs: int,
    key: Callable[[_Case], Any] = lambda case: 0,
    batch_key: Callable[[_Case], object] = lambda case: None,
    on_result: Callable[[CaseResult], None] | None = None,
    stop: Callable[[CaseResult], bool] | None = None,
) -> tuple[CaseResult, ...]:
    """Start `cases` in the order of `key` on `jobs` runners. Return results in the given order.

    Consecutive cases with the same `batch_key`, unless it is None, run on one runner.
    The run ends early at a result for which `stop` is true.
    Raises InferwireError if no runner ever starts its provider.
    """
    pending = collections.deque(sorted(enumerate(cases), key=lambda entry: key(entry[1])))
    results: dict[int, CaseResult] = {}
    runners: list[CaseRunner[_Case]] = []
    start_failures: list[InferwireError] = []

    async def run_worker(run_scope: trio.CancelScope) -> None:
        async with open_runner() as runner:
            runners.append(runner)
            batch: collections.deque[tuple[int, _Case]] = collections.deque()
            while batch or pending:
                index, case = (batch or pending).popleft()
                while batch_key(case) and pending and batch_key(pending[0][1]) == batch_key(case):
                    batch.append(pending.popleft())
                try:
                    result = await runner.run(case)
                except InferwireError as error:
                    # Leave the case to the other jobs: a provider may allow only one process.
                    start_failures.append(error)
                    pending.extendleft(reversed([(index, case), *batch]))
                    return
                if run_scope.cancel_called:
                    return
                report_result(index, result)
                if stop and stop(result):
                    run_scope.cancel()
                    return

    def report_result(index: int, result: CaseResult) -> None:
        results[index] = result
        if on_result is not None:
            on_result(result)

    with unwrap_exception_group():
        async with trio.open_nursery() as nursery:
            for _ in range(min(jobs, len(pending))):
                nursery.start_soon(run_worker, nursery.cancel_scope)

    if start_failures and not nursery.cancel_scope.cancel_called:
        if not any(runner.has_connected for runner in runners):
            raise start_failures[0]
        reason = f"the provider could not be started again: {start_failures[-1]}"
        for index, case in pending:
            report_result(index, make_undecided_result(case, Verdict.ERROR, reason))
    return tuple(result for _, result in sorted(results.items()))
