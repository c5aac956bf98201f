"""Applications on the official Node SDK, recorded and then replayed with the upstream gone.

The replay has another directory, home and key. Set INFERWIRE_TEST_MATRIX=1 to run every scenario on
every wire format.
"""

import itertools
import os

import pytest

from inferwire.traces.files import TraceReader
from tests.runtime.replay_application import make_script, open_model, run_application
from tests.support.runtime import API_KEY, get_installed_runtime
from tests.support.vendors import SESSION_TOKEN, WIRE_FORMATS, VendorModel

pytestmark = [pytest.mark.sdk, pytest.mark.slow]

CROSS_SECTION = {
    "chat": ["mcp", "directories", "restarts"],
    "responses": ["permissions", "two_clients"],
    "websocket": ["background_compaction", "abort"],
    "azure": ["custom_tool", "empty_mode"],
    "messages": ["tools", "compaction", "resume"],
    "google": ["concurrent_sessions", "replaced_prompt"],
    "first-party-auto": ["chat"],
    "first-party-messages": ["images"],
    "first-party-websocket": ["subagents"],
}


@pytest.mark.parametrize("wire_format", WIRE_FORMATS)
def test_an_application_replays(tmp_path, wire_format):
    scenarios, trace = CROSS_SECTION[wire_format], tmp_path / "run.jsonl"
    if os.environ.get("INFERWIRE_TEST_MATRIX"):
        scenarios = list(itertools.chain(*CROSS_SECTION.values()))
    with open_model(wire_format) as (model, stop_model):
        recorded, _ = run_application(tmp_path / "old", model, scenarios, INFERWIRE_RECORD=trace)
        stop_model()
        replayed, log = run_application(
            tmp_path / "a new plàce",
            model,
            scenarios,
            "other-key",
            INFERWIRE_REPLAY=trace,
            REVERSED=1,
        )
    assert [result for result in recorded.values() if "error" in result] == []
    text = trace.read_text(encoding="utf-8")
    assert (API_KEY in text, SESSION_TOKEN in text) == (False, False)
    assert replayed == recorded
    assert "inferwire replay" not in log


def test_a_third_runtime_misses_and_names_both_versions(tmp_path):
    trace, version = tmp_path / "run.jsonl", get_installed_runtime().version
    trace.write_text("from an earlier run")
    with VendorModel("chat", make_script()) as model:
        settings = {"INFERWIRE_RECORD": trace, "INFERWIRE_OVERWRITE": 1}
        run_application(tmp_path / "old", model, ["restarts"], **settings)
    assert {record.runtime for record in TraceReader(trace)} == {1, 2, 3}
    trace.write_bytes(trace.read_bytes().replace(f':"{version}"'.encode(), b':"0.9.0"'))
    results, _ = run_application(
        tmp_path / "new", model, ["restarts"], INFERWIRE_REPLAY=trace, RESTARTS=3
    )
    *answers, miss = results["restarts"]
    assert answers == [["Count 1"], ["Count 2"]]
    assert f"version {version}. The recording is of 0.9.0" in miss


def test_a_recording_in_the_agents_directory_and_a_handler_around_the_replay(tmp_path):
    project = tmp_path / "old/project"
    project.mkdir(parents=True)
    (tmp_path / "tenant.py").write_text(
        "from inferwire.handlers import rewrite\n"
        "handler = rewrite(headers={'x-gateway-key': 'gateway-4fQ9zLx27TbW'})\n"
    )
    settings = {"INFERWIRE_HANDLER": "tenant:handler", "PYTHONPATH": tmp_path}
    with VendorModel("chat", make_script()) as model:
        recorded, _ = run_application(
            tmp_path / "old", model, ["search"], INFERWIRE_RECORD="run.jsonl", **settings
        )
    assert "run.jsonl" not in recorded["search"][0]
    trace = (project / "run.jsonl").rename(tmp_path / "moved.jsonl")
    replayed, log = run_application(
        tmp_path / "new", model, ["search"], INFERWIRE_REPLAY=trace, **settings
    )
    assert (replayed, log) == (recorded, "")
