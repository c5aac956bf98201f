import os

import pytest

from inferwire import core
from inferwire.core import _exchange
from tests.core.enumeration import EVERY_INPUT, explore_states
from tests.support.docs import ROOT
from tools.state_diagram import update_diagrams


class TrackedRow(dict):
    """A row of a transition table that notes which of its entries are looked up."""

    def __init__(self, row):
        super().__init__(row)
        self.unused = set(row)

    def __getitem__(self, step):
        self.unused.discard(step)
        return super().__getitem__(step)

    def get(self, step):
        self.unused.discard(step)
        return super().get(step)


@pytest.mark.parametrize("transport", core.Transport)
def test_every_state_of_one_exchange_is_sound_and_every_transition_is_used(transport, monkeypatch):
    rows = {}
    for table in core.REQUEST_TRANSITIONS, core.RESPONSE_TRANSITIONS:
        for state in type(next(iter(table))):
            rows[state] = TrackedRow(table[state])
            monkeypatch.setitem(table, state, rows[state])
    explore_states(transport)
    assert {state: row.unused for state, row in rows.items() if row.unused} == {}


@pytest.mark.slow
def test_two_exchanges_interleaved():
    # Every input takes half a minute, so that is left to CI.
    quick_inputs = ("start", "last data", "cancel", "accept", "head", "end")
    inputs = EVERY_INPUT if os.environ.get("CI") else quick_inputs
    states, _ = explore_states("http", "websocket", inputs=inputs)
    assert states > 1000


@pytest.mark.parametrize(
    ("state", "step", "wrong_state", "expected_error"),
    [
        (core.RequestState.OPEN, "data", core.RequestState.COMPLETE, "left open|without its end"),
        (core.RequestState.COMPLETE, "abort", core.RequestState.COMPLETE, "delivered after"),
        (core.ResponseState.STREAMING, "head", core.ResponseState.STREAMING, "an invalid write"),
    ],
)
def test_a_wrong_transition_is_found(state, step, wrong_state, expected_error, monkeypatch):
    row = (core.REQUEST_TRANSITIONS | core.RESPONSE_TRANSITIONS)[state]
    monkeypatch.setitem(row, step, wrong_state)
    with pytest.raises(AssertionError, match=expected_error):
        explore_states("http")


def test_a_deadlock_is_found(monkeypatch):
    monkeypatch.setattr(_exchange.ResponseBuffer, "put_end", lambda self: None)
    with pytest.raises(AssertionError, match="a deadlock"):
        explore_states("http", inputs=("start", "accept", "head", "end"))


def test_the_diagram_in_the_spec_is_current():
    spec = (ROOT / "SPEC.md").read_text(encoding="utf-8")
    assert spec == update_diagrams(spec), "run: python tools/state_diagram.py"
