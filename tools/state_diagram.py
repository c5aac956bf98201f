"""Redraws the state diagram in SPEC.md from the core's transition tables.

python tools/state_diagram.py
"""

import re
from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from typing import TypeVar

from inferwire.core import REQUEST_TRANSITIONS, RESPONSE_TRANSITIONS, Input

_State = TypeVar("_State", bound=Enum)
_GENERATED_SECTION = re.compile(
    r"(?<=<!-- states:begin -->\n).*?(?=<!-- states:end -->)", re.DOTALL
)
_TEXT = """\
The diagrams are generated from the reference's transition tables. An input with no arrow is a
fault, and changes nothing. `abort` is anything that ends a half early: a cancel, a refusal, an
unusable frame, a limit, a shutdown, a lost link or, for the request, the end of the response.

The request, whose `data` and `end` come from the runtime:

{request}

The response, whose `head`, `data` and `end` come from the handler. Its frames follow as
[flow control](#flow) allows. Once it is abandoned, what the handler gives it is dropped.

{response}
"""


def format_diagram(table: Mapping[_State, Mapping[Input, _State]]) -> str:
    lines = ["stateDiagram-v2", "direction LR", f"[*] --> {next(iter(table)).name}"]
    for state, row in table.items():
        for target in dict.fromkeys(row.values()):
            inputs = ", ".join(step for step in row if row[step] is target)
            lines.append(f"{state.name} --> {target.name}: {inputs}")
    return "```mermaid\n" + "\n    ".join(lines) + "\n```"


def update_diagrams(spec: str) -> str:
    text = _TEXT.format(
        request=format_diagram(REQUEST_TRANSITIONS), response=format_diagram(RESPONSE_TRANSITIONS)
    )
    before, after = _GENERATED_SECTION.split(spec)
    return before + text + after


if __name__ == "__main__":
    path = Path(__file__).parents[1] / "SPEC.md"
    path.write_text(
        update_diagrams(path.read_text(encoding="utf-8")), encoding="utf-8", newline="\n"
    )
