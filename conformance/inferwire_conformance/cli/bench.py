"""`inferwire bench`."""

import contextlib
import math
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from inferwire.errors import InferwireError
from inferwire.tasks import get_stop_signals

from .. import adapters
from ..bench import display, saved
from ..bench.peers import QUICKACK
from ..bench.results import BenchResult, ProviderInfo, Settings
from ..bench.rows import iter_rows
from ..bench.runner import describe_machine, is_machine_busy, run_row
from ..bench.sampling import NO_PROVIDER
from ..providers import Provider
from ..reports.terminal import Terminal
from ._files import INPUT, OUTPUT, open_terminal, validate_output_paths, write_outputs
from ._options import F, parse_named_commands

_DEFAULTS = Settings()


def _make_float_option(name: str, metavar: str, maximum: float, help_text: str) -> Callable[[F], F]:
    def reject_nan(_context: click.Context, _option: click.Parameter, value: float | None) -> Any:
        if value is not None and math.isnan(value):
            raise click.BadParameter("must be a number, got NaN")
        return value

    return click.option(
        f"--{name}",
        type=click.FloatRange(0, maximum, min_open=True),
        metavar=metavar,
        default=getattr(_DEFAULTS, name.replace("-", "_")),
        show_default=True,
        callback=reject_nan,
        help=help_text,
    )


@click.command("bench")
@click.option(
    "--sdk",
    "sdks",
    metavar="NAME[@VERSION|@DIRECTORY]",
    multiple=True,
    help=f"Benchmark only this provider, one of {', '.join(adapters.NAMES)}. Repeatable.",
)
@click.option(
    "--command",
    "command_specs",
    metavar="NAME=COMMAND",
    multiple=True,
    help="Add a provider that connects to $INFERWIRE_RUNTIME. Repeatable.",
)
@click.option(
    "--row",
    "row_ids",
    type=click.Choice([row.id for row in iter_rows()]),
    metavar="ID",
    multiple=True,
    help="Run only this row. Repeatable.",
)
@click.option("--list", "list_rows", is_flag=True, help="List the rows.")
@click.option(
    "--rounds",
    type=click.IntRange(1, 1000),
    metavar="N",
    default=_DEFAULTS.rounds,
    show_default=True,
    help="Samples of each provider in each row.",
)
@_make_float_option("seconds", "SECONDS", 60, "The minimum duration of a sample.")
@_make_float_option("scale", "FACTOR", 10, "Multiply every size and count.")
@_make_float_option("warm-up", "SECONDS", 60, "Warm-up time. Default: Java 4, Node 1, others 0.2.")
@_make_float_option(
    "patience", "SECONDS", 600, "Idle timeout, after which a provider fails the row."
)
@click.option(
    "--from", "source_path", type=INPUT, help="Render this saved JSON instead of running."
)
@click.option("--json", "json_path", type=OUTPUT, help="Write the result as JSON; - is stdout.")
@click.option(
    "--html", "html_path", type=OUTPUT, help="Write the result as an HTML page with charts."
)
@click.option(
    "--markdown", "markdown_path", type=OUTPUT, help="Write the result as Markdown tables."
)
def command(
    sdks: tuple[str, ...],
    command_specs: tuple[str, ...],
    row_ids: tuple[str, ...],
    list_rows: bool,
    source_path: Path | None,
    json_path: Path | None,
    html_path: Path | None,
    markdown_path: Path | None,
    **options: Any,
) -> None:
    """Benchmark providers side by side, and check every byte that they deliver.

    The default providers are the reference and every official SDK that can be installed. The first
    is compared with each of the others. A full run takes several minutes.

    \b
    inferwire bench --html speed.html --json speed.json
    inferwire bench --sdk reference --sdk node --row requests --row events
    inferwire bench --sdk reference --command 'mine=./my-provider'

    Exit status: 0 no failure, 1 a provider failed a row, 2 the benchmark could not run.
    """
    settings = Settings(**options)
    output_paths = [json_path, html_path, markdown_path]
    validate_output_paths(output_paths, inputs=[source_path])
    terminal = open_terminal(output_paths)
    if list_rows:
        for row in iter_rows(settings.scale):
            terminal.print_line(f"{row.id:<26} {row.title} ({row.unit})")
        return
    if source_path:
        if sdks or command_specs or row_ids or settings != _DEFAULTS:
            raise click.UsageError("--from cannot be combined with options that configure a run")
        result = saved.read_result(source_path)
        for row_result in result.rows:
            display.print_row(terminal, row_result)
    else:
        with contextlib.ExitStack() as stack:
            # Raise SystemExit, so that the providers' processes are killed. SIGINT already unwinds.
            for number in set(get_stop_signals()) - {signal.SIGINT}:
                previous = signal.signal(number, lambda number, _frame: sys.exit(128 + number))
                stack.callback(signal.signal, number, previous)
            result = _run_benchmark(sdks, command_specs, row_ids, settings, terminal)
    write_outputs(
        (json_path, lambda: saved.render_result(result)),
        (html_path, lambda: display.render_page(result)),
        (markdown_path, lambda: display.render_markdown(result)),
    )
    display.print_summary(terminal, result)
    sys.exit(1 if any(cell.failure for row in result.rows for cell in row.cells_with_floor) else 0)


def _run_benchmark(
    sdks: Sequence[str],
    command_specs: Sequence[str],
    row_ids: Sequence[str],
    settings: Settings,
    terminal: Terminal,
) -> BenchResult:
    report_progress = Terminal(stderr=True).print_line
    notes = [] if QUICKACK else ["No TCP_QUICKACK here: any row may include delayed-ACK stalls."]

    def note_skipped(what: str, error: InferwireError) -> None:
        notes.append(f"Skipped: {what}. {str(error).splitlines()[0]}")
        report_progress(f"Skipped: {what}. {' '.join(str(error).split())}")

    commands = parse_named_commands(command_specs)
    if NO_PROVIDER.name in commands:
        raise click.UsageError(f"--command: the name {NO_PROVIDER.name!r} is reserved")
    providers_by_info: dict[ProviderInfo, Provider] = {}
    for spec, label in _label_specs(sdks or adapters.NAMES):
        try:
            provider = adapters.prepare_provider(spec, progress=report_progress, plain=True)
        except InferwireError as error:
            if sdks:
                raise
            note_skipped(label, error)
        else:
            providers_by_info[
                ProviderInfo(label, provider.version, adapters.get_toolchain(provider.name))
            ] = provider
    providers_by_info |= {
        ProviderInfo(name): Provider(name, tuple(arguments)) for name, arguments in commands.items()
    }

    providers = {info.label: provider for info, provider in providers_by_info.items()}
    start_time, results, busy_count = time.monotonic(), [], 0
    for row in iter_rows(settings.scale, report_progress):
        if row_ids and row.id not in row_ids:
            continue
        try:
            results.append(run_row(row, providers, settings))
        except InferwireError as error:  # The real runtime or the Node SDK could not be installed.
            if row_ids:
                raise
            note_skipped(row.title, error)
        else:
            display.print_row(terminal, results[-1])
            busy_count += is_machine_busy()
    if busy_count:
        notes.append(
            f"Other programs kept the machine busy around {busy_count} of {len(results)} rows."
        )
    seconds = round(time.monotonic() - start_time, 1)
    return BenchResult(
        describe_machine(),
        settings,
        tuple(providers_by_info),
        tuple(results),
        seconds,
        tuple(notes),
    )


def _label_specs(specs: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each spec with its label: the SDK's name, or the full spec if the name is repeated."""
    names = {spec: spec.partition("@")[0] for spec in specs}
    for spec, name in names.items():
        yield spec, name if [*names.values()].count(name) == 1 else spec
