"""The rules of SPEC.md, as data.

SPEC.md is the source. The wheel does not include it, so `rules.json` is generated from it:

    python -m inferwire_conformance.rules SPEC.md
"""

import json
import re
import sys
from pathlib import Path
from typing import Any, Literal

import attrs

_DATA = Path(__file__).with_name("rules.json")
_VERSIONS = re.compile(r"^Version (\S+)\. Describes runtime (\S+)\.$", re.MULTILINE)
_RULE = re.compile(
    r"(?P<id>[A-Z]+-\d+): (?P<title>[^\n]+)\n\n"
    r"(?P<side>Provider|Runtime) (?P<level>MUST|SHOULD|MAY)"
    r"(?:, since (?P<since>[\d.]+))?\. (?P<text>.+)\n\n"
    r"Basis: (?P<basis>.+)",
    re.DOTALL,
)
_RETIRED_RULE = re.compile(
    r"^\| (?P<id>[A-Z]+-\d+): (?P<title>.+) \| (?P<level>MUST|SHOULD) \| (?P<retired_in>[\d.]+) "
    r"\| (?P<replaced_by>.+) \| (?P<reason>.+) \|$",
    re.MULTILINE,
)
_FIRST_VERSION = "0.1"


@attrs.frozen
class Rule:
    id: str
    level: Literal["MUST", "SHOULD", "MAY"]
    side: Literal["provider", "runtime"]
    title: str
    text: str  # One paragraph of Markdown, with no markup except `code`.
    basis: str
    since: str = _FIRST_VERSION  # The version of SPEC.md that introduced the rule.


@attrs.frozen
class RetiredRule:
    """A rule of an earlier version. Baselines and stored results may still name it."""

    id: str
    level: Literal["MUST", "SHOULD"]
    title: str
    retired_in: str
    replaced_by: tuple[str, ...] = attrs.field(converter=tuple)
    reason: str
    side: Literal["provider"] = "provider"


def parse_spec(spec: str) -> dict[str, Any]:
    """Return the versions and the rules in `spec`, the text of SPEC.md."""
    [(spec_version, runtime_version)] = _VERSIONS.findall(spec)
    rules = []
    for section in re.findall(r"^### (.+?)(?=^##|\Z)", spec, re.MULTILINE | re.DOTALL):
        match = _RULE.fullmatch(section)
        if match is None:
            raise ValueError(f"malformed rule section: {section.splitlines()[0]}")
        fields = match.groupdict(default=_FIRST_VERSION)
        rule = {name: " ".join(text.split()) for name, text in fields.items()}
        rules.append(rule | {"side": rule["side"].lower()})
    return {
        "spec_version": spec_version,
        "runtime_version": runtime_version,
        "rules": rules,
        "retired_rules": [
            row.groupdict() | {"replaced_by": row["replaced_by"].split(", ")}
            for row in _RETIRED_RULE.finditer(spec)
        ],
    }


_data = json.loads(_DATA.read_bytes())
SPEC_VERSION: str = _data["spec_version"]
RUNTIME_VERSION: str = _data["runtime_version"]
RULES: dict[str, Rule] = {rule["id"]: Rule(**rule) for rule in _data["rules"]}
RETIRED_RULES = {rule["id"]: RetiredRule(**rule) for rule in _data["retired_rules"]}
# The ids of released cases that no longer exist. No new case may reuse one.
RETIRED_CASES = frozenset(
    Path(__file__).with_name("retired_cases.txt").read_text(encoding="utf-8").split()
)


def get_rule(rule_id: str) -> Rule | RetiredRule:
    """Return the current or retired rule `rule_id`. Raise KeyError if there is none."""
    return RULES.get(rule_id) or RETIRED_RULES[rule_id]


if __name__ == "__main__":
    _data = parse_spec(Path(sys.argv[1]).read_text(encoding="utf-8"))
    _DATA.write_text(json.dumps(_data, indent=1) + "\n", encoding="utf-8")
