"""Runs cases on a provider, restarts it when its state may be corrupt, and assigns verdicts."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Sequence

import attrs
import trio

from inferwire.errors import InferwireError
from inferwire.tasks import open_background_nursery

from ..providers import Provider
from ..results import CaseResult, RunResult, Verdict
from ..rules import RULES, RUNTIME_VERSION, SPEC_VERSION
from .case import Case
from .case_recorder import CaseRecorder
from .context import open_context
from .deadline import CASE_SECONDS, LONG_CASE_SECONDS
from .jobs import make_undecided_result, run_jobs
from .link import ProviderLink, open_link
from .recorder import CaseAborted

DEFAULT_JOBS = 4  # Cases spend much of their time waiting, so this suits even two cores.
_MAX_RESTART_ATTEMPTS = 3
_MAX_TRACE_RECORDS = 10_000
_MAX_PASSING_RECORDS = 200


class Runner:
    """Runs one case at a time, reusing the provider process until a case may have corrupted it."""

    def __init__(self, provider: Provider, time_scale: float, nursery: trio.Nursery) -> None:
        self.has_connected = False
        self._provider = provider
        self._time_scale = time_scale
        self._nursery = nursery
        self._link: ProviderLink | None = None
        self._completed_cases: tuple[Case, ...] = ()  # By the current process.
        self._lifetime = trio.CancelScope()
        self._stopped = trio.Event()

    async def run(self, case: Case) -> CaseResult:
        """Raises InferwireError if the provider cannot be started."""
        if missing := case.needs - self._provider.features:
            reason = f"the provider does not declare {', '.join(sorted(missing))}"
            return make_undecided_result(case, Verdict.SKIP, reason)
        if self._completed_cases and not _can_share_process(self._completed_cases[-1], case):
            await self._stop_provider()
        earlier = self._completed_cases
        result, was_unresponsive = await self._run_once(case)
        if earlier and was_unresponsive and not case.is_idle:
            # Prefer a new process's trace, which is reproducible, unless its verdict is milder.
            isolated, _ = await self._run_once(case)
            is_milder = isolated.verdict.severity < result.verdict.severity
            return _add_history_note(earlier, result) if is_milder else isolated
        return result

    async def _run_once(self, case: Case) -> tuple[CaseResult, bool]:
        link = self._link or await self._start_provider(case)
        recorder = CaseRecorder(
            link,
            case.rules,
            violates_spec=case.violates_spec,
            long=case.long,
            escalates=case.spec != "0.1" and not case.violates_spec,
            time_scale=self._time_scale,
        )
        try:
            await _run_script(case, link, recorder)
        except Exception as error:
            recorder.undecided = Verdict.ERROR, f"the harness failed: {error!r}"
        if recorder.runtime_findings and not case.violates_spec:
            finding = recorder.runtime_findings[0]
            reason = f"the case itself broke {finding.rule}: {finding.observed}"
            recorder.undecided = Verdict.ERROR, reason
        result = _make_result(case, recorder, link.process.output)
        link.process.clear_output()
        self._completed_cases += (case,)
        # A missed SHOULD with a conforming runtime does not indicate corrupt state.
        is_reusable = result.verdict is Verdict.PASS or (
            result.verdict is Verdict.WARN and not case.violates_spec
        )
        if not is_reusable or recorder.was_unresponsive or recorder.link_is_dropped:
            await self._stop_provider()
        return result, recorder.was_unresponsive

    async def _start_provider(self, case: Case) -> ProviderLink:
        # Retry only a provider that has started successfully before.
        for _ in range(_MAX_RESTART_ATTEMPTS - 1 if self.has_connected else 0):
            with contextlib.suppress(InferwireError):
                return await self._start_provider_once(case)
        return await self._start_provider_once(case)

    async def _start_provider_once(self, case: Case) -> ProviderLink:
        self._lifetime, self._stopped = trio.CancelScope(), trio.Event()
        link = await self._nursery.start(self._hold_link_open, case)
        assert isinstance(link, ProviderLink)
        self._link, self.has_connected = link, True
        return link

    async def _hold_link_open(self, case: Case, task_status: trio.TaskStatus[ProviderLink]) -> None:
        with self._lifetime:
            async with open_link(self._provider, self._time_scale, case.environment) as link:
                task_status.started(link)
                await trio.sleep_forever()
        self._stopped.set()

    async def _stop_provider(self) -> None:
        self._link, self._completed_cases = None, ()
        self._lifetime.cancel()
        await self._stopped.wait()


def _can_share_process(previous: Case, case: Case) -> bool:
    # Invalid runtime input must not cause a later MUST failure.
    is_tainted = previous.violates_spec and not case.violates_spec
    return previous.environment == case.environment and not (is_tainted or case.needs_new_process)


async def _run_script(case: Case, link: ProviderLink, recorder: CaseRecorder) -> None:
    seconds = (LONG_CASE_SECONDS if case.long else CASE_SECONDS) * recorder.time_scale
    records, findings = 0, -1
    try:
        with trio.move_on_after(seconds):
            async with open_context(
                link, recorder, may_use_proxy=bool(case.environment)
            ) as context:
                try:
                    await case.script(context)
                    await recorder.check_link()
                except* CaseAborted:
                    if not recorder.try_resume():
                        raise
                finally:
                    records, findings = len(recorder.records), len(recorder.findings)
                    context.cancel_open_exchanges()
                await context.check_liveness()
            return
        if case.long:  # Every wait has its own timeout, so the provider was still making progress.
            recorder.abort_inconclusive(f"the case did not finish within {seconds:g} s")
        recorder.was_unresponsive = True
        recorder.fail("the case finishes", f"timed out after {seconds:g} s")
    except* CaseAborted:
        pass
    finally:
        if len(recorder.findings) == findings:
            del recorder.records[records:]  # Omit a teardown without findings from the trace.


def _make_result(case: Case, recorder: CaseRecorder, output: str) -> CaseResult:
    levels = {RULES[finding.rule].level for finding in recorder.findings}
    verdict = Verdict.FAIL if "MUST" in levels else Verdict.WARN if levels else Verdict.PASS
    verdict, reason = recorder.undecided or (verdict, None)
    # A case of thousands of exchanges keeps only the end of its trace.
    is_brief = case.long and not recorder.findings
    first = max(
        0, len(recorder.records) - (_MAX_PASSING_RECORDS if is_brief else _MAX_TRACE_RECORDS)
    )
    findings = [
        attrs.evolve(finding, records=tuple(i - first for i in finding.records if i >= first))
        for finding in recorder.findings
    ]
    return CaseResult(
        case.id,
        case.title,
        case.rules,
        case.since,
        verdict,
        seconds=recorder.seconds,
        findings=tuple(sorted(findings, key=lambda found: RULES[found.rule].level)),
        reason=reason,
        trace=tuple(recorder.records[first:]),
        stderr=output,
    )


def _add_history_note(earlier: Sequence[Case], result: CaseResult) -> CaseResult:
    reason = (
        "This did not happen again on a new process, so it is a race or damage from an earlier"
        f" case. The process had served {len(earlier)}, ending with"
        f" {', '.join(case.id for case in earlier[-5:])}."
    )
    return attrs.evolve(result, reason=reason)


@contextlib.asynccontextmanager
async def open_runner(provider: Provider, *, time_scale: float = 1.0) -> AsyncIterator[Runner]:
    """No process of the provider outlives the block."""
    async with open_background_nursery() as nursery:
        yield Runner(provider, time_scale, nursery)


async def run_suite(
    provider: Provider,
    cases: Iterable[Case],
    *,
    jobs: int = DEFAULT_JOBS,
    time_scale: float = 1.0,
    on_result: Callable[[CaseResult], None] | None = None,
    stop: Callable[[CaseResult], bool] | None = None,
) -> RunResult:
    """Run the cases on `jobs` processes of the provider, and return the results in their order.

    The run ends early at a result for which `stop` is true.
    Raises InferwireError if the provider never registers.
    """
    start_time = trio.current_time()
    cases = list(cases)
    environments = [None, *dict.fromkeys(case.environment for case in cases)]

    def get_start_order(case: Case) -> tuple[bool, int, bool, bool]:
        # A process is restarted for another environment, and after cases with `violates_spec`.
        environment_index = environments.index(case.environment)
        return not case.is_idle, environment_index, case.violates_spec, not case.slow

    results = await run_jobs(
        lambda: open_runner(provider, time_scale=time_scale),
        cases,
        jobs=jobs + sum(case.is_idle for case in cases if jobs > 1),
        key=get_start_order,
        batch_key=lambda case: case.environment,
        on_result=on_result,
        stop=stop,
    )
    seconds = trio.current_time() - start_time
    return RunResult(
        provider.name, provider.version, SPEC_VERSION, RUNTIME_VERSION, seconds, results
    )
