"""Runs each scenario twice, alone and through the provider, and assigns its verdict."""

import contextlib
import functools
import socket
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import attrs
import trio

from inferwire.errors import InferwireError
from inferwire.runtime.install import InstalledRuntime
from inferwire.tasks import open_background_nursery

from ..adapters.trust import write_ca_files
from ..harness import DEFAULT_JOBS
from ..harness.jobs import make_undecided_result, run_jobs
from ..providers import Provider
from ..results import CaseResult, RunResult, Verdict
from ..rules import RULES, SPEC_VERSION
from .authority import get_authority
from .comparison import find_differences, find_drift
from .context import open_scenario_context
from .deployment import Deployment, Launcher, ProviderStartError
from .observation import Observation, observe_scenario
from .scenario import Behavior, Scenario


@contextlib.contextmanager
def _make_home() -> Iterator[Path]:
    with TemporaryDirectory(prefix="inferwire-", ignore_cleanup_errors=True) as directory:
        yield Path(directory)


class _Observer:
    """Runs scenarios on one launcher. Those that leave no state behind share its processes."""

    def __init__(self, launcher: Launcher, trust: dict[str, str], nursery: trio.Nursery) -> None:
        self._launcher = launcher
        self._trust = trust
        self._nursery = nursery
        self._shared: Deployment | None = None
        self._shared_lifetime = trio.CancelScope()

    async def observe(self, scenario: Scenario) -> Observation:
        """Raises InferwireError if the processes cannot start in the default environment."""
        if not scenario.needs_own_processes:
            is_reused = self._shared is not None
            observation = await self._observe_on_shared_processes(scenario)
            if observation.is_clean or not is_reused:
                return observation
            # An earlier scenario may have caused the hang or the exit.
            return await self._observe_on_shared_processes(scenario)
        try:
            return await self._observe_on_own_processes(scenario)
        except ProviderStartError as error:
            await self._get_shared_deployment()  # Raises unless the scenario is the cause.
            behavior = Behavior(("the provider did not start",), ())
            return Observation(behavior, provider_output=str(error))

    async def _observe_on_shared_processes(self, scenario: Scenario) -> Observation:
        deployment = await self._get_shared_deployment()
        async with open_scenario_context(scenario, self._launcher.time_scale) as context:
            observation = await observe_scenario(context, deployment)
        if not observation.is_clean:
            self._shared = None
            self._shared_lifetime.cancel()
        return observation

    async def _observe_on_own_processes(self, scenario: Scenario) -> Observation:
        with _make_home() as home:
            async with open_scenario_context(scenario, self._launcher.time_scale) as context:
                context.placeholders["home"] = str(home)
                for name, text in scenario.make_files().items() if scenario.make_files else ():
                    (home / name).parent.mkdir(exist_ok=True)
                    (home / name).write_bytes(context.substitute(text).encode())
                trust = self._trust if scenario.trusts_authority else {}
                async with self._launcher.open_deployment(
                    home,
                    trust | context.substitute(scenario.environment),
                    context.substitute(scenario.runtime_environment),
                    shares_link=scenario.shares_link,
                ) as deployment:
                    return await observe_scenario(context, deployment)

    async def _get_shared_deployment(self) -> Deployment:
        if self._shared is None:
            deployment = await self._nursery.start(self._hold_shared_deployment)
            assert isinstance(deployment, Deployment)
            self._shared = deployment
        return self._shared

    async def _hold_shared_deployment(self, task_status: trio.TaskStatus[Deployment]) -> None:
        with trio.CancelScope() as self._shared_lifetime, _make_home() as home:
            async with self._launcher.open_deployment(home, self._trust, {}) as deployment:
                task_status.started(deployment)
                await trio.sleep_forever()


@attrs.define
class _ScenarioRunner:
    provider: Provider
    runtime_name: str
    alone: _Observer
    through: _Observer
    has_connected: bool = False

    async def run(self, case: Scenario) -> CaseResult:
        if reason := _find_skip_reason(case, self.provider):
            return make_undecided_result(case, Verdict.SKIP, reason)
        start_time = trio.current_time()
        observations: dict[_Observer, Observation] = {}
        errors: dict[_Observer, Exception] = {}

        async def observe(observer: _Observer) -> None:
            try:
                observations[observer] = await observer.observe(case)
            except Exception as error:
                errors[observer] = error

        async with trio.open_nursery() as nursery:
            nursery.start_soon(observe, self.alone)
            nursery.start_soon(observe, self.through)
        if error := errors.get(self.alone) or errors.get(self.through):
            if isinstance(error, InferwireError):
                raise error
            return make_undecided_result(case, Verdict.ERROR, f"the harness failed: {error!r}")
        alone, through = observations[self.alone], observations[self.through]
        self.has_connected = True
        result = make_result(case, alone, through, self.runtime_name)
        return attrs.evolve(result, seconds=trio.current_time() - start_time)


def _find_skip_reason(scenario: Scenario, provider: Provider) -> str | None:
    if missing := scenario.needs - provider.features:
        return f"the provider does not declare {', '.join(sorted(missing))}"
    if scenario.shares_link and not (provider.runtime_program and sys.platform != "win32"):
        return "the provider cannot share the application's link"
    if ":" in scenario.listen_host:
        try:
            socket.create_server((scenario.listen_host, 0), family=socket.AF_INET6).close()
        except OSError:
            return "this machine has no IPv6 loopback address"
    return None


def make_result(
    scenario: Scenario, alone: Observation, through: Observation, runtime_name: str
) -> CaseResult:
    """Return the verdict on two runs. A runtime that has drifted gives the provider none."""
    findings = tuple(find_differences(scenario, alone, through))
    levels = {RULES[finding.rule].level for finding in findings}
    verdict = Verdict.FAIL if "MUST" in levels else Verdict.WARN if levels else Verdict.PASS
    reason = None
    if drift := find_drift(scenario, alone):
        comparison = "differs from" if findings else "matches"
        reason = (
            f"{runtime_name} has drifted from SPEC.md with no provider ({drift})."
            f" The provider {comparison} this runtime, and is not at fault."
        )
        verdict, findings = Verdict.ERROR, ()
    elif through.bypassed_provider:
        reason = f"{runtime_name} has drifted from SPEC.md: it sent a request past its provider."
        verdict, findings = Verdict.ERROR, ()
    elif scenario.difference and through.behavior == scenario.difference.behavior:
        reason = f"Differs from the runtime alone, as SPEC.md states: {scenario.difference.reason}."
    return CaseResult(
        scenario.id,
        scenario.title,
        scenario.rules,
        scenario.since,
        verdict,
        findings=findings,
        reason=reason,
        trace=through.trace,
        stderr=through.provider_output,
    )


async def run_scenarios(
    runtime: InstalledRuntime,
    provider: Provider,
    scenarios: Iterable[Scenario],
    *,
    jobs: int = DEFAULT_JOBS,
    time_scale: float = 1.0,
    on_result: Callable[[CaseResult], None] | None = None,
    stop: Callable[[CaseResult], bool] | None = None,
) -> RunResult:
    """Like `harness.run_suite`, for scenarios. Each job has one runtime for each of the two runs.

    Raises InferwireError if the runtime or the provider never starts.
    """
    start_time = trio.current_time()
    version = runtime.version or str(runtime.binary)

    @contextlib.asynccontextmanager
    async def open_runner(trust: dict[str, str]) -> AsyncIterator[_ScenarioRunner]:
        async with open_background_nursery() as nursery:
            alone = _Observer(Launcher(runtime, None, time_scale), trust, nursery)
            through = _Observer(Launcher(runtime, provider, time_scale), trust, nursery)
            yield _ScenarioRunner(provider, f"Runtime {version}", alone, through)

    with _make_home() as directory:
        trust = write_ca_files(get_authority().pem, directory)
        results = await run_jobs(
            functools.partial(open_runner, trust),
            scenarios,
            jobs=jobs,
            on_result=on_result,
            stop=stop,
        )
    seconds = trio.current_time() - start_time
    return RunResult(provider.name, provider.version, SPEC_VERSION, version, seconds, results)
