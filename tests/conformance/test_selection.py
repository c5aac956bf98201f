from types import SimpleNamespace

import pytest

from inferwire.errors import InferwireError
from inferwire_conformance.rules import SPEC_VERSION
from inferwire_conformance.selection import Selection

CASES = [
    SimpleNamespace(id="flow.one", rules=("FLOW-1",), since="0.0.9"),
    SimpleNamespace(id="flow.one-more", rules=("FLOW-2", "WS-1"), since="0.0.10"),
    SimpleNamespace(id="ws.open", rules=("WS-10",), since=SPEC_VERSION),
    SimpleNamespace(id="idle.wait", rules=("HTTP-11",), since=SPEC_VERSION, long=True),
]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0, 1, 2]),
        ({"long": True}, [0, 1, 2, 3]),
        ({"cases": ["*"]}, [0, 1, 2]),
        ({"cases": ["IDLE.wait"]}, [3]),
        ({"cases": ["flow.one"]}, [0]),
        ({"cases": ["ws.open", "FLOW.*"]}, [0, 1, 2]),
        ({"rules": ["ws-1"]}, [1]),
        ({"rules": ["WS-*"], "cases": ["flow.one"]}, [0, 1, 2]),
        ({"rules": ["WS-*"], "exclude": ["flow.*"]}, [2]),
        ({"spec": "0.0.9"}, [0]),
        ({"spec": "0.0.10"}, [0, 1]),
        ({"spec": f"{SPEC_VERSION}.0"}, [0, 1, 2]),
    ],
)
def test_selection(options, expected):
    assert Selection(**options).select_cases(CASES) == [CASES[index] for index in expected]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cases": ["flow.one", "ws.opne"]}, "no case matches 'ws.opne'; did you mean 'ws.open'"),
        ({"cases": ["flow"]}, r"did you mean '\*flow\*'"),
        ({"exclude": ["zzz"]}, "no case matches 'zzz'$"),
        ({"rules": ["FLOW-99"]}, "no rule matches"),
        ({"rules": ["BODY-1"]}, "no case matches this"),
        ({"rules": ["HTTP-11"]}, "add --long"),
        ({"spec": "99"}, "upgrade"),
        ({"spec": "latest"}, "not a version"),
    ],
)
def test_an_invalid_selection_is_an_error(options, message):
    with pytest.raises(InferwireError, match=message):
        Selection(**options).select_cases(CASES)
