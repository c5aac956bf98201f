"""Renders a benchmark result for the terminal, as Markdown and as HTML."""

from collections.abc import Callable, Iterator

from ..reports import markdown, pages
from ..reports.terminal import Terminal
from .results import BenchResult, Cell, RowResult


def print_row(terminal: Terminal, row: RowResult) -> None:
    name_width = max(len(cell.provider) for cell in row.cells_with_floor)
    layout = "{median:>13} {spread:>5} {speedup:>8} {cpu:>14} {tail:>9} {memory:>9} {ceiling:>10}"
    terminal.print_line()
    terminal.print_line((row.title, "bold"), (f"  [{row.id}]", "dim"))
    headings = layout.format(
        median=row.unit,
        spread="",
        speedup="speedup" * (len(row.cells) > 1),
        cpu=f"CPU/{row.per}",
        tail="p99" * bool(row.latency_of),
        memory="peak",
        ceiling="× floor" if row.floor else "ceiling" * row.higher_is_better,
    )
    terminal.print_line((f"  {'':{name_width}} {headings}".rstrip(), "dim"))
    for cell in row.cells_with_floor:
        if cell.figures:
            values = cell.figures.format_values()
            values["ceiling"] = row.format_floor_ratio(cell) or values["ceiling"]
            line = layout.format(**values, speedup=str(row.get_speedup(cell) or ""))
            terminal.print_line(f"  {cell.provider:{name_width}} {line}".rstrip())
        else:
            reason = (
                (f"failed: {cell.failure}", "red") if cell.failure else (f"{cell.skipped}", "dim")
            )
            terminal.print_line(f"  {cell.provider:{name_width}} ", reason)


def print_summary(terminal: Terminal, result: BenchResult) -> None:
    for line in ("", result.legend, "", result.description, *result.notes):
        terminal.print_line(line)


def render_page(result: BenchResult) -> str:
    return pages.render_template("bench.html", result=result)


def render_markdown(result: BenchResult) -> str:
    return markdown.render_document(_iter_blocks(result))


def _iter_blocks(result: BenchResult) -> Iterator[str]:
    escape = markdown.escape_text
    labels = [info.label for info in result.providers]

    def render_table(head: list[str], get_cells: Callable[[RowResult], list[str] | None]) -> str:
        lines = ([row.title, *cells] for row in result.rows if (cells := get_cells(row)))
        return markdown.render_table(
            [escape(text) for text in ("Workload", *head)],
            ([escape(text) for text in cells] for cells in lines),
        )

    def format_cells(row: RowResult, *figures: str) -> list[str]:
        return [_format_cell(cell, figures) for cell in row.cells]

    yield escape(result.description)
    if floors := [row.floor for row in result.rows if row.floor]:
        yield render_table(["Unit", floors[0].provider, *labels], _format_floor_row)
    if len(floors) < len(result.rows):
        yield render_table(
            ["Unit", *labels],
            lambda row: None if row.floor else [row.unit, *format_cells(row, "median", "spread")],
        )
    yield escape(result.legend)
    failures = [line for row in result.rows for line in _describe_missing_values(row)]
    if failures or result.notes:
        yield "\n".join(f"- {escape(line)}" for line in (*failures, *result.notes))
    if len(labels) > 1:
        yield f"### Speedup of {escape(labels[0])}"
        yield render_table([*labels[1:], "Best other provider"], _format_speedups)
    yield "### CPU time"
    yield render_table(["For each", *labels], lambda row: [row.per, *format_cells(row, "cpu")])
    if any(row.latency_of for row in result.rows):
        yield "### 99th percentile of latency"
        yield render_table(
            ["Of each", *labels],
            lambda row: [row.latency_of, *format_cells(row, "tail")] if row.latency_of else None,
        )
    yield "### Peak memory"
    yield render_table(labels, lambda row: format_cells(row, "memory"))
    if any(row.higher_is_better for row in result.rows):
        yield "### The harness's ceiling"
        yield render_table(
            ["Unit", *labels],
            lambda row: [row.unit, *format_cells(row, "ceiling")] if row.higher_is_better else None,
        )


def _format_cell(cell: Cell, names: tuple[str, ...]) -> str:
    if not cell.figures:
        return "failed" if cell.failure else "-"
    values = cell.figures.format_values()
    return " ".join(values[name] for name in names).strip() or "-"


def _format_floor_row(row: RowResult) -> list[str] | None:
    texts = [row.unit]
    for cell in row.cells_with_floor:
        text, ratio = _format_cell(cell, ("median", "spread")), row.format_floor_ratio(cell)
        texts.append(f"{text} ({ratio})" if ratio else text)
    return texts if row.floor else None


def _describe_missing_values(row: RowResult) -> Iterator[str]:
    """Yield one line for each distinct reason why a provider has no value in `row`."""
    providers_by_reason: dict[str, list[str]] = {}
    for cell in row.cells_with_floor:
        if reason := cell.failure or cell.skipped:
            providers_by_reason.setdefault(reason, []).append(cell.provider)
    for reason, providers in providers_by_reason.items():
        yield f"{row.title} ({', '.join(providers)}): {reason}."


def _format_speedups(row: RowResult) -> list[str]:
    return [
        str(speedup or "-")
        for speedup in (*map(row.get_speedup, row.cells[1:]), row.speedup_over_best)
    ]
