"""Prepares a provider and runs cases on it, as the options in `run_options` specify."""

import functools
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import attrs
import click
import trio

from inferwire.tasks import cancel_on_signal

from .. import adapters
from ..catalog import Catalog, Runner, Selectable
from ..harness import Case, run_suite
from ..providers import Provider
from ..reach import classify_report
from ..reports.model import Outcome, Report
from ..reports.terminal import Terminal
from ..results import CaseResult, RunResult
from ..versions import drop_newer_findings

PreparedProvider = tuple[Provider, list[str]]
"""A provider, and the command-line arguments that select it again."""


@attrs.frozen(kw_only=True)
class RunSettings:
    attach: str
    with_features: Sequence[str]
    without_features: Sequence[str]
    jobs: int
    time_scale: float

    def __attrs_post_init__(self) -> None:
        if conflicts := {*self.with_features} & {*self.without_features}:
            raise click.UsageError(f"{min(conflicts)} is named by both --with and --without")
        if math.isnan(self.time_scale):
            raise click.UsageError("--time-scale needs a number")

    def validate_provider(self, sdk: str | None, command: Sequence[str]) -> None:
        """Raise UsageError for options that need a COMMAND, or that conflict with one."""
        if sdk is not None and command:
            raise click.UsageError("give either --sdk or a COMMAND, not both")
        if not command and (self.with_features or self.attach != "tcp"):
            raise click.UsageError("--attach and --with describe a COMMAND, and there is none")

    def prepare_provider(
        self,
        sdk: str | None,
        command: Sequence[str] = (),
        name: str | None = None,
        *,
        plain: bool = False,
    ) -> PreparedProvider:
        """Return the provider for `command`, or else for `sdk` (default: the reference).

        With `plain`, an SDK uses its default handler.
        """
        arguments = [f"--without={feature}" for feature in self.without_features]
        if self.time_scale != 1:
            arguments.append(f"--time-scale={self.time_scale:g}")
        if command:
            provider = Provider(name or _derive_name(command), tuple(command), attach=self.attach)
            features = provider.features.union(self.with_features)
            arguments += [f"--with={feature}" for feature in self.with_features]
            arguments += [f"--attach={self.attach}"] * (self.attach != "tcp") + ["--", *command]
        else:
            sdk = "reference" if sdk is None else sdk
            provider = adapters.prepare_provider(
                sdk, progress=Terminal(stderr=True).print_line, plain=plain
            )
            features = provider.features
            is_exact = "@" in sdk or sdk == "reference"
            arguments += ["--sdk", sdk if is_exact else f"{sdk}@{provider.version}"]
        return attrs.evolve(provider, features=features - {*self.without_features}), arguments

    def run_cases(
        self,
        provider: Provider,
        cases: Sequence[Selectable],
        on_result: Callable[[CaseResult], None],
        stop: Callable[[CaseResult], bool] | None = None,
        *,
        runner: Runner = run_suite,
        spec: str | None = None,
    ) -> RunResult:
        """Run `cases`, and judge them by version `spec` of SPEC.md (default: the current one).

        On a signal, stop the provider's processes and exit with 128 + the signal's number.
        """
        restrict = functools.partial(drop_newer_findings, version=spec)
        if spec is not None:
            cases = [attrs.evolve(c, spec=spec) if isinstance(c, Case) else c for c in cases]

        async def run_until_signal() -> RunResult:
            async with cancel_on_signal() as received:
                return await runner(
                    provider,
                    cases,
                    jobs=self.jobs,
                    time_scale=self.time_scale,
                    on_result=lambda result: on_result(restrict(result)),
                    stop=stop and (lambda result: stop(restrict(result))),
                )
            raise click.exceptions.Exit(128 + received[0])

        run = trio.run(run_until_signal)
        return attrs.evolve(run, cases=tuple(map(restrict, run.cases)))


def make_report(
    catalog: Catalog, run: RunResult, arguments: Sequence[str], outcomes: Sequence[Outcome]
) -> Report:
    """Return the report of a `run` of `catalog`, with the reach of each finding."""
    report = Report.from_run(run, arguments, outcomes)
    if not catalog.is_parity:
        return classify_report(report)
    report = attrs.evolve(
        report, cases=(), scenarios=report.cases, parity_arguments=tuple(catalog.arguments)
    )
    return classify_report(report, catalog.cases)


def _derive_name(command: Sequence[str]) -> str:
    """Return "perl provider.pl" for `/usr/bin/perl -w src/provider.pl`."""
    scripts = [Path(word).name for word in command[1:] if os.path.isfile(word)]
    return " ".join([Path(command[0]).name, *scripts[:1]])
