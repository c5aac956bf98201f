"""`inferwire compare`."""

import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from inferwire.errors import InferwireError

from ..adapters import NAMES
from ..bench import saved as bench_saved
from ..reports import html, markdown, saved
from ..reports.faults import LEVELS, TRANSPORTS, FindingFilter
from ..reports.matrix import Comparison, Difference, strip_passing_traces
from ..results import Reach, Verdict
from ..selection import Selection
from ._catalogs import make_catalogs
from ._comparison_run import ComparisonRun, PrepareProvider
from ._files import INPUT, OUTPUT, open_terminal, validate_output_paths, write_outputs
from ._options import parse_named_commands, pop_fields, run_options, selection_options
from ._run import RunSettings


def _make_filter_option(flag: str, name: str, values: Sequence[str]) -> Callable[[Any], Any]:
    choice = click.Choice(values, case_sensitive=False)
    text = "Show only such faults in the terminal and Markdown. Repeatable."
    return click.option(flag, name, type=choice, multiple=True, help=text)


@click.command("compare")
@click.option(
    "--sdk",
    "sdks",
    metavar="NAME[@VERSION|@DIRECTORY]",
    multiple=True,
    help=f"Compare only these, of {', '.join(NAMES)}. Repeatable.",
)
@click.option(
    "--command",
    "programs",
    metavar="NAME=COMMAND",
    multiple=True,
    help="Add a provider of your own. Repeatable.",
)
@click.option(
    "--from",
    "sources",
    type=INPUT,
    multiple=True,
    help="Show the JSON of compare, conform or parity, and run only what is named. Repeatable.",
)
@click.option("--no-parity", is_flag=True, help="Skip the scenarios on the real runtime.")
@click.option("--against", type=INPUT, help="Show what changed since this saved result.")
@click.option("--bench", type=INPUT, help="Chart the JSON of `inferwire bench` on the page.")
@click.option("--json", "json_path", type=OUTPUT, help="Write the result as JSON; - is stdout.")
@click.option("--html", "html_path", type=OUTPUT, help="Write it as one page, with the evidence.")
@click.option("--markdown", "markdown_path", type=OUTPUT, help="Write it as Markdown.")
@_make_filter_option("--level", "levels", LEVELS)
@_make_filter_option("--reach", "reaches", [reach.value for reach in Reach])
@_make_filter_option("--transport", "transports", TRANSPORTS)
@click.option("--all", "every_case", is_flag=True, help="Also list minor faults and every case.")
@selection_options
@run_options
def command(
    sdks: tuple[str, ...],
    programs: tuple[str, ...],
    sources: tuple[Path, ...],
    no_parity: bool,
    against: Path | None,
    bench: Path | None,
    json_path: Path | None,
    html_path: Path | None,
    markdown_path: Path | None,
    every_case: bool,
    **options: Any,
) -> None:
    """Rank providers by the faults that their users can meet.

    It runs `conform` and `parity` on each. By default they are the reference and every official
    SDK whose toolchain is installed.

    \b
    inferwire compare --html matrix.html --json today.json
    inferwire compare --sdk node --command 'mine=./my-provider'
    inferwire compare --from today.json --reach today --transport http
    inferwire compare --from today.json --against last-month.json

    Exit status: 0 all passed, 1 one broke a MUST (with --against: got worse), 2 one could not be
    tested.
    """
    selection, settings = pop_fields(Selection, options), pop_fields(RunSettings, options)
    finding_filter = FindingFilter(**options) if any(options.values()) else None
    settings.validate_provider(None, programs)
    if bench and not html_path:
        raise click.UsageError("--bench adds charts to the page, so it needs --html FILE")
    loaded = [saved.read_comparison(path) for path in sources]
    earlier = saved.read_comparison(against) if against else None
    bench_result = bench_saved.read_result(bench) if bench else None
    providers = _parse_providers(settings, sdks or (() if sources else NAMES), programs)
    if not providers and not selection.is_default:
        raise click.UsageError("a saved result is shown in full; cases are selected only for a run")
    output_paths = [json_path, html_path, markdown_path]
    # --json may replace a result that was read, to add a provider to it or to bring it up to date.
    validate_output_paths(output_paths, inputs=[bench])
    validate_output_paths([html_path, markdown_path], inputs=[*sources, against])
    terminal = open_terminal(output_paths)

    run = ComparisonRun(settings, selection, terminal)
    for each in loaded:
        run.reports += map(strip_passing_traces, each.providers)
        run.absent += each.not_compared
    if providers:
        run.prepare_catalogs(make_catalogs()[: 1 if no_parity else None])
    for name, prepare in providers:
        run.run_provider(name, prepare, is_required=bool(sdks))
    comparison = run.make_comparison()
    json_output = json_path, lambda: saved.render_result(comparison)
    try:
        differences = comparison.compare_with(earlier) if earlier else []
    except InferwireError:
        if not (json_path and against and json_path.exists() and json_path.samefile(against)):
            write_outputs(json_output)  # A wrong --against must not lose the run.
        raise
    if every_case or not differences:
        terminal.print_comparison(comparison, finding_filter, every_case=every_case)
    else:
        terminal.print_verdicts(comparison, finding_filter)
    terminal.print_differences(differences)
    write_outputs(
        json_output,
        (html_path, lambda: html.render_comparison(comparison, differences, bench_result)),
        (
            markdown_path,
            lambda: markdown.render_comparison(
                comparison, differences, finding_filter, every_case=every_case
            ),
        ),
    )
    sys.exit(_get_exit_status(comparison, differences))


def _parse_providers(
    settings: RunSettings, sdks: Sequence[str], programs: Sequence[str]
) -> list[tuple[str, PrepareProvider]]:
    """Return each provider's name and `prepare` function, after validating all names."""
    providers: list[tuple[str, PrepareProvider]] = []
    for spec in dict.fromkeys(sdks):
        if spec.partition("@")[0] not in NAMES:
            raise click.UsageError(f"there is no SDK {spec!r}; choose from {', '.join(NAMES)}")
        providers.append((spec, functools.partial(settings.prepare_provider, spec)))
    for name, words in parse_named_commands(programs).items():
        providers.append((name, functools.partial(settings.prepare_provider, None, words, name)))
    return providers


def _get_exit_status(comparison: Comparison, differences: Sequence[Difference]) -> int:
    # A provider that could not run takes precedence over failures in the others.
    if any(absent.failed for absent in comparison.not_compared):
        return 2
    counts = [report.verdict_counts for report in comparison.providers]
    if differences:
        failed = any(change.kind == "worse" for each in differences for change in each.changes)
    else:
        failed = any(count[Verdict.FAIL] for count in counts)
    return 1 if failed else 2 if any(count[Verdict.ERROR] for count in counts) else 0
