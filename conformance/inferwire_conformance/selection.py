"""Selects cases by id, rule or pattern."""

import difflib
import fnmatch
from collections.abc import Collection, Iterable, Sequence
from typing import TypeVar

import attrs

from inferwire.errors import InferwireError

from .catalog import Selectable
from .rules import RETIRED_CASES, RETIRED_RULES, RULES, SPEC_VERSION
from .versions import add_successors, parse_version

C = TypeVar("C", bound=Selectable)


@attrs.frozen(kw_only=True)
class Selection:
    """The values of `--case`, `--rule`, `--exclude`, `--spec` and `--long`."""

    cases: Sequence[str] = ()
    rules: Sequence[str] = ()
    exclude: Sequence[str] = ()
    spec: str | None = None
    long: bool = False

    @property
    def is_default(self) -> bool:
        return self == Selection()

    def select_cases(self, available: Sequence[C]) -> list[C]:
        """Return the selected items of `available`. Raises InferwireError if there is none."""
        ids = [*(case.id for case in available), *RETIRED_CASES]
        named = set(match_patterns(self.cases, ids, "case"))
        checked = add_successors(match_patterns(self.rules, [*RULES, *RETIRED_RULES], "rule"))
        excluded = set(match_patterns(self.exclude, ids, "case"))
        version = parse_version(SPEC_VERSION if self.spec is None else self.spec)
        if version > parse_version(SPEC_VERSION):
            raise InferwireError(
                f"this inferwire has SPEC.md {SPEC_VERSION}: "
                f"upgrade it to check version {self.spec}"
            )
        matching = [
            case
            for case in available
            if (not (self.cases or self.rules) or case.id in named or checked & {*case.rules})
            and case.id not in excluded
            and (self.spec is None or parse_version(case.since) <= version)
        ]
        exact_ids = {pattern.casefold() for pattern in self.cases}
        selected = [
            case for case in matching if self.long or not is_long(case) or case.id in exact_ids
        ]
        if not selected:
            hint = "add --long" if matching else "--list shows the cases"
            if retired := named & RETIRED_CASES:
                hint = f"{min(retired)} is retired; {hint}"
            raise InferwireError(f"no case matches this selection; {hint}")
        return selected


def is_long(case: Selectable) -> bool:
    return getattr(case, "long", False)


def match_patterns(patterns: Iterable[str], names: Collection[str], kind: str) -> list[str]:
    """Return the `names` that match the shell-style `patterns`, ignoring letter case.

    A pattern with no match raises InferwireError, so that a typo cannot silently skip cases.
    """
    by_folded = {name.casefold(): name for name in names}
    found = []
    for pattern in patterns:
        folded = pattern.casefold()
        hits = [name for name in by_folded if fnmatch.fnmatchcase(name, folded)]
        if not hits:
            if any(folded in name for name in by_folded):
                hint = f"; did you mean {f'*{pattern}*'!r}?"
            else:
                close = difflib.get_close_matches(folded, by_folded, n=1)
                hint = f"; did you mean {by_folded[close[0]]!r}?" if close else ""
            raise InferwireError(f"no {kind} matches {pattern!r}{hint}")
        found += [by_folded[name] for name in hits]
    return list(dict.fromkeys(found))
