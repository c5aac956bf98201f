"""The options and the implementation that `conform` and `parity` share."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs
import click

from inferwire.traces.files import write_trace

from ..adapters import NAMES
from ..baseline import Baseline
from ..catalog import Catalog, Selectable
from ..reports import html, junit, markdown, saved
from ..reports.model import Outcome
from ..results import CaseResult
from ..selection import Selection
from ._files import OUTPUT, STDOUT, open_terminal, validate_output_paths, write_outputs
from ._options import combine_options, pop_fields, run_options, selection_options
from ._run import RunSettings, make_report

_FILE = click.Path(dir_okay=False, path_type=Path)

check_options = combine_options(
    click.argument("program", metavar="[-- COMMAND...]", nargs=-1),
    click.option(
        "--sdk",
        metavar="NAME[@VERSION|@DIRECTORY]",
        help=f"Test one of {', '.join(NAMES)}. Its first use installs it.",
    ),
    click.option("--name", help="The name of COMMAND in the reports."),
    click.option("--strict", is_flag=True, help="A missed SHOULD fails too."),
    click.option("--fail-fast", is_flag=True, help="Stop at the first failure."),
    click.option(
        "--baseline", "baseline_path", type=_FILE, help="Known failures; stale ones fail."
    ),
    click.option(
        "--update-baseline", is_flag=True, help="Write this run's failures to --baseline."
    ),
    click.option(
        "--json",
        "json_path",
        type=OUTPUT,
        is_flag=False,
        flag_value=STDOUT,
        help="Write the result as JSON; - or no FILE is stdout.",
    ),
    click.option("--junit", "junit_path", type=OUTPUT, help="Write it as JUnit XML."),
    click.option("--html", "html_path", type=OUTPUT, help="Write it as one page, with diagrams."),
    click.option("--markdown", "markdown_path", type=OUTPUT, help="Write a summary in Markdown."),
    click.option("--trace", "trace_path", type=_FILE, help="Save the trace of a single case."),
    click.option("--overwrite", is_flag=True, help="Let --trace replace a file."),
    click.option("-v", "--verbose", is_flag=True, help="Show the evidence for every broken rule."),
    click.option(
        "--list", "only_list", is_flag=True, help="List the cases instead of running them."
    ),
    selection_options,
    run_options,
)


@attrs.frozen(kw_only=True)
class _CheckOptions:
    program: tuple[str, ...]
    sdk: str | None
    name: str | None
    strict: bool
    fail_fast: bool
    baseline_path: Path | None
    update_baseline: bool
    json_path: Path | None
    junit_path: Path | None
    html_path: Path | None
    markdown_path: Path | None
    trace_path: Path | None
    overwrite: bool
    verbose: bool
    only_list: bool

    @property
    def report_paths(self) -> list[Path | None]:
        return [self.json_path, self.junit_path, self.html_path, self.markdown_path]

    def validate(self, case_count: int) -> None:
        if self.name and not self.program:
            raise click.UsageError("--name names a COMMAND, and there is none")
        if self.update_baseline and (self.fail_fast or not self.baseline_path):
            raise click.UsageError("--update-baseline needs --baseline FILE, and no --fail-fast")
        if self.trace_path and case_count > 1:
            raise click.UsageError(f"--trace saves one case, not {case_count}: name it with --case")
        if self.trace_path and self.trace_path.exists() and not self.overwrite:
            raise click.UsageError(
                f"{self.trace_path} exists: name another file, or pass --overwrite"
            )
        output_paths = [*self.report_paths, self.trace_path]
        if self.update_baseline:
            validate_output_paths([*output_paths, self.baseline_path])
        else:
            validate_output_paths(output_paths, inputs=[self.baseline_path])

    def read_baseline(self) -> Baseline:
        path = self.baseline_path
        if path and (path.exists() or not self.update_baseline):
            return Baseline.read(path)
        return Baseline()


def run_check(catalog: Catalog, **arguments: Any) -> None:
    """Run or list the cases of `catalog`, as the `check_options` in `arguments` say, and exit."""
    selection, settings = pop_fields(Selection, arguments), pop_fields(RunSettings, arguments)
    options = _CheckOptions(**arguments)
    cases = selection.select_cases(catalog.cases)
    if options.only_list:
        _list_cases(catalog, cases, options)
        return
    settings.validate_provider(options.sdk, options.program)
    baseline = options.read_baseline()
    options.validate(len(cases))
    terminal = open_terminal(options.report_paths)
    provider, provider_arguments = settings.prepare_provider(
        options.sdk, options.program, options.name, plain=catalog.is_parity
    )
    runner = catalog.prepare()

    def make_outcome(result: CaseResult) -> Outcome:
        is_known = baseline.is_known_failure(result, strict=options.strict)
        return Outcome.from_result(result, known=is_known)

    with terminal.show_progress(provider.name, len(cases), lines=len(cases) > 1) as report_case:
        run = settings.run_cases(
            provider,
            cases,
            on_result=lambda result: report_case(make_outcome(result)),
            stop=lambda result: (
                options.fail_fast and make_outcome(result).fails_run(options.strict)
            ),
            runner=runner,
            spec=selection.spec,
        )

    existing_ids = [case.id for case in catalog.cases]
    if options.update_baseline:
        baseline = baseline.apply_results(
            run.cases, existing_ids, strict=options.strict, spec=selection.spec
        )
    report = attrs.evolve(
        make_report(
            catalog, run, provider_arguments, [make_outcome(result) for result in run.cases]
        ),
        strict=options.strict,
        stale=tuple(baseline.find_stale_entries(run.cases, existing_ids, selection.spec)),
        not_run=len(cases) - len(run.cases),
    )
    if len(cases) == 1:
        outcome = report.outcomes[0].with_complete_trace(run.cases[0].trace)
        terminal.print_single_case(report, outcome)
    else:
        terminal.print_report(report, verbose=options.verbose)
    write_outputs(
        (options.baseline_path if options.update_baseline else None, baseline.render),
        (options.json_path, lambda: saved.render_result(report)),
        (options.junit_path, lambda: junit.render_report(report)),
        (options.html_path, lambda: html.render_report(report)),
        (options.markdown_path, lambda: markdown.render_report(report)),
    )
    if options.update_baseline:
        terminal.print_line(f"Wrote {options.baseline_path}. Entries: {len(baseline.entries)}")
    if options.trace_path:
        write_trace(options.trace_path, run.cases[0].trace, overwrite=options.overwrite)
    sys.exit(report.exit_status)


def _list_cases(catalog: Catalog, cases: Sequence[Selectable], options: _CheckOptions) -> None:
    if options.junit_path or options.html_path or options.markdown_path:
        raise click.UsageError("--list supports --json, but not --junit, --html or --markdown")
    validate_output_paths([options.json_path], inputs=[options.baseline_path])
    if options.json_path != STDOUT:
        open_terminal([]).print_case_list(cases)
    write_outputs((options.json_path, lambda: saved.render_case_list(catalog.command, cases)))
