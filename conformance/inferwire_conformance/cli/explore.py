"""`inferwire explore`."""

import shlex
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import click

from ..adapters import NAMES
from ..explorer import Conversation, Explorer, Failure, format_steps, parse_steps
from ..harness import Case
from ..providers import Provider
from ..reports import plain
from ..reports.model import Outcome, Report
from ..reports.terminal import Terminal
from ..results import CaseResult, RunResult, Verdict
from ..rules import RULES, RUNTIME_VERSION, SPEC_VERSION
from ._options import run_options
from ._run import RunSettings


@click.command("explore")
@click.argument("program", metavar="[-- COMMAND...]", nargs=-1)
@click.option(
    "--sdk",
    metavar="NAME[@VERSION|@DIRECTORY]",
    help=f"Explore one of {', '.join(NAMES)}. Its first use installs it.",
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**62),
    metavar="N",
    default=0,
    show_default=True,
    help="The seed of the first conversation. The others count up from it.",
)
@click.option(
    "-n",
    "--count",
    type=click.IntRange(1, 10**9),
    metavar="N",
    default=200,
    show_default=True,
    help="Number of conversations to run.",
)
@click.option("--steps", metavar="TEXT", help="Run only this conversation, and show its trace.")
@click.option("--strict", is_flag=True, help="A missed SHOULD fails too.")
@click.option(
    "--ignore", metavar="RULE", multiple=True, help="Do not report this rule. Repeatable."
)
@click.option("--fail-fast", is_flag=True, help="Stop searching at the first failure.")
@click.option(
    "--shrink-seconds",
    type=click.IntRange(0),
    metavar="N",
    default=60,
    show_default=True,
    help="Time limit for shrinking each broken rule's conversation.",
)
@run_options
def command(
    program: tuple[str, ...],
    sdk: str | None,
    seed: int,
    count: int,
    steps: str | None,
    strict: bool,
    ignore: tuple[str, ...],
    fail_fast: bool,
    shrink_seconds: int,
    **options: Any,
) -> None:
    """Fuzz a provider with random valid conversations, and shrink failures.

    The provider is an official SDK, a COMMAND that connects to the HOST:PORT in
    $INFERWIRE_RUNTIME, or else the reference. Each failure ends with a command that repeats it.

    \b
    inferwire explore --sdk node
    inferwire explore --seed 1000 --count 5000 -- ./my-provider

    Exit status: 0 nothing found, 1 a rule was broken, 2 it could not run or could not tell.
    """
    settings = RunSettings(**options)
    ignored = [rule.upper() for rule in ignore]
    if unknown := [rule for rule in ignored if rule not in RULES]:
        raise click.UsageError(f"--ignore takes the id of a rule in SPEC.md, not {unknown[0]!r}")
    settings.validate_provider(sdk, program)
    conversation = None if steps is None else parse_steps(steps)
    provider, arguments = settings.prepare_provider(sdk, program)
    explorer = Explorer(strict=strict, websocket="websocket" in provider.features, ignored=ignored)
    flags = ["--strict"] * strict + [word for rule in ignored for word in ("--ignore", rule)]
    session = _Session(settings, provider, explorer, [*flags, *arguments])
    if conversation is not None:
        sys.exit(session.replay(conversation))
    sys.exit(session.search(range(seed, seed + count), fail_fast, shrink_seconds))


@attrs.frozen
class _Session:
    settings: RunSettings
    provider: Provider
    explorer: Explorer
    arguments: Sequence[str]  # The arguments that the printed repeat command needs.
    terminal: Terminal = attrs.field(factory=Terminal)

    def replay(self, conversation: Conversation) -> int:
        result = self.explorer.replay(self._run_in_order, conversation)
        if result.verdict is Verdict.SKIP:
            raise click.UsageError(f"these steps cannot be run: {result.reason}")
        self._print_result(result, whole=True)
        if result.verdict is Verdict.ERROR:
            return 2
        broken = self.explorer.get_broken_rules(result)
        self.terminal.print_line(f"{self.provider.name} broke {', '.join(broken) or 'no rule'}.")
        return 1 if broken else 0

    def search(self, seeds: range, fail_fast: bool, shrink_seconds: int) -> int:
        print_line, explorer, start_time = self.terminal.print_line, self.explorer, time.monotonic()
        with self.terminal.show_progress(self.provider.name, len(seeds), lines=False) as advance:

            def should_continue(result: CaseResult) -> bool:
                advance(Outcome.from_result(result))
                return not (fail_fast and explorer.get_broken_rules(result))

            summary = explorer.search_seeds(self._run, seeds, should_continue)
        seconds = time.monotonic() - start_time

        for rule, found in sorted(summary.shortest.items()):
            where = f"in {summary.broken[rule]} of {summary.played} conversations"
            print_line((rule, "bold red"), f" broken {where}. Shrinking seed {found.seed}.")
            self._shrink_failure(found, shrink_seconds)
        if undecided := summary.first_undecided:
            print_line(("ERROR", "magenta"), f" at seed {undecided.seed}")
            self._print_result(undecided.result)
            self._print_repeat_command(undecided)

        status = 1 if summary.failed else 2 if summary.undecided else 0
        tally = f"{summary.played} conversations from seed {seeds[0]}, {summary.failed} failed"
        if summary.undecided:
            tally += f", {summary.undecided} could not tell"
        colour = ("green", "bold red", "magenta")[status]
        print_line((f"{self.provider.name}: {tally}", colour), f" in {seconds:.1f} s")
        return status

    def _shrink_failure(self, found: Failure, seconds: int) -> None:
        shrunk = self.explorer.shrink(self._run_in_order, found, seconds)
        self._print_result(shrunk.result)
        lines = [f"Steps: {len(shrunk.conversation)}, down from {len(found.conversation)}"]
        if not shrunk.repeats:
            lines.append("They passed when run again: timing or earlier traffic is involved.")
        self.terminal.print_lines(lines)
        self._print_repeat_command(shrunk)

    def _print_result(self, result: CaseResult, *, whole: bool = False) -> None:
        counted = self.explorer.get_broken_rules(result)
        findings = tuple(finding for finding in result.findings if finding.rule in counted)
        outcome = Outcome.from_result(attrs.evolve(result, findings=findings))
        if whole:
            outcome = outcome.with_complete_trace(result.trace)
        run = RunResult(self.provider.name, None, SPEC_VERSION, RUNTIME_VERSION, 0, (result,))
        self.terminal.print_lines(
            plain.format_failure(Report.from_run(run, (), [outcome]), outcome)
        )
        self.terminal.print_lines(plain.format_trace(outcome, messages=whole))
        self.terminal.print_lines(plain.format_stderr(outcome))

    def _print_repeat_command(self, failure: Failure) -> None:
        words = [
            "inferwire",
            "explore",
            "--steps",
            format_steps(failure.conversation),
            *self.arguments,
        ]
        self.terminal.print_lines([f"Repeat: {shlex.join(words)}"])
        self.terminal.print_line()

    def _run_in_order(
        self, cases: Sequence[Case], should_continue: Callable[[CaseResult], bool]
    ) -> None:
        self._run(cases, should_continue, jobs=1)

    def _run(
        self,
        cases: Sequence[Case],
        should_continue: Callable[[CaseResult], bool],
        jobs: int | None = None,
    ) -> None:
        settings = attrs.evolve(self.settings, jobs=jobs or self.settings.jobs)
        # If the provider cannot restart, the remaining cases reach `on_result` but not `stop`.
        answers: list[bool] = []
        settings.run_cases(
            self.provider,
            cases,
            on_result=lambda result: answers.append(should_continue(result)),
            stop=lambda _: not answers[-1],
        )
