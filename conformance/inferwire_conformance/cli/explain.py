"""`inferwire explain`."""

import click

from ..catalog import Catalog, Selectable
from ..reports import plain
from ..reports.terminal import Terminal
from ..rules import RETIRED_CASES, RETIRED_RULES, RULES, Rule
from ..selection import is_long, match_patterns
from ._catalogs import make_catalogs


@click.command("explain")
@click.argument("patterns", metavar="[ID]...", nargs=-1)
def command(patterns: tuple[str, ...]) -> None:
    """Show a rule of SPEC.md, a case or a parity scenario.

    ID is an id, or a pattern with * and ?. Without ID, list every rule.
    """
    terminal = Terminal()
    if not patterns:
        width = max(map(len, RULES))
        for rule in RULES.values():
            terminal.print_line(f"{rule.id:<{width}}  {rule.side:<8} {rule.level:<6}  {rule.title}")
        return
    catalogs = make_catalogs()
    cases = {case.id: (catalog, case) for catalog in catalogs for case in catalog.cases}
    ids = [match for pattern in patterns for match in _find_ids(pattern, [*cases])]
    for index, item_id in enumerate(dict.fromkeys(ids)):
        if index:
            terminal.print_line()
        if item_id in cases:
            _print_case(terminal, *cases[item_id])
        elif item_id in RETIRED_CASES:
            terminal.print_line(f"{item_id} is retired. A baseline may still name it.")
        elif retired := RETIRED_RULES.get(item_id):
            terminal.print_line(
                (f"{item_id} (retired in {retired.retired_in}): {retired.title}", "bold")
            )
            terminal.print_lines(plain.wrap_paragraph(retired.reason, ""))
            terminal.print_line(f"  Replaced by: {', '.join(retired.replaced_by)}")
        else:
            _print_rule(terminal, RULES[item_id])
            for catalog in catalogs:
                _print_cases_of_rule(terminal, catalog, item_id)


def _find_ids(pattern: str, case_ids: list[str]) -> list[str]:
    """Return the rules that match `pattern`, or else the cases, or else the retired ids."""
    groups = [RULES, case_ids, [*RETIRED_RULES, *sorted(RETIRED_CASES)]]
    matches = match_patterns(
        [pattern], [name for group in groups for name in group], "rule or case"
    )
    return next(filter(None, ([name for name in matches if name in group] for group in groups)))


def _print_rule(terminal: Terminal, rule: Rule) -> None:
    terminal.print_line((f"{rule.id} ({rule.side} {rule.level}): {rule.title}", "bold"))
    basis = plain.wrap_paragraph(f"Basis: {rule.basis}")
    for line in [*plain.wrap_paragraph(rule.text), "", *basis]:
        terminal.print_line(line)


def _print_cases_of_rule(terminal: Terminal, catalog: Catalog, rule_id: str) -> None:
    cases = [case for case in catalog.cases if rule_id in case.rules]
    if cases:
        terminal.print_line()
        terminal.print_line(f"  Checked by `inferwire {catalog.command} --rule {rule_id}`:")
    for case in cases:
        note = " (needs --long)" if is_long(case) else ""
        terminal.print_line(f"    {case.id}", (f"  {case.title}{note}", "dim"))


def _print_case(terminal: Terminal, catalog: Catalog, case: Selectable) -> None:
    terminal.print_line((f"{case.id}: {case.title}", "bold"))
    terminal.print_line(f"  Run: inferwire {catalog.command} --case {case.id}")
    terminal.print_line(f"  Since: SPEC.md {case.since}")
    if case.needs:
        terminal.print_line(f"  Needs the features: {', '.join(sorted(case.needs))}")
    for rule_id in case.rules:
        terminal.print_line()
        _print_rule(terminal, RULES[rule_id])
