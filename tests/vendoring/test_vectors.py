"""The vectors as a product: their export, their runner and their ties to SPEC.md."""

import json

import pytest

from inferwire.vendoring import vectors
from inferwire.vendoring.vectors import run
from inferwire_conformance.rules import RULES, SPEC_VERSION

DOCUMENTS = [json.loads(c) for n, c in vectors.read_vector_files().items() if n.endswith(".json")]
OPEN = {
    "do": "receive",
    "method": "llmInference.httpRequestStart",
    "params": {"requestId": "a", "method": "GET", "url": "http://model.test", "headers": {}},
    "events": [{"type": "opened", "requestId": "a"}],
}


def run_steps(tmp_path, *steps, **more):
    vector = {"name": "made up", "rules": ["START-1"], "steps": steps} | more
    path = tmp_path / "vectors.json"
    path.write_text(json.dumps({"format": 1, "layer": "lifecycle", "vectors": [vector]}))
    return run.main(["inferwire.core", str(path)])


def test_every_vector_names_rules_of_this_version_of_the_spec():
    assert {document["spec"] for document in DOCUMENTS} == {SPEC_VERSION}
    for vector in (vector for document in DOCUMENTS for vector in document["vectors"]):
        assert set() < set(vector["rules"]) <= set(RULES), vector["name"]


@pytest.mark.parametrize(
    "step",
    [
        {"do": "idle", "result": True},
        {"do": "idle", "result": 0},
        {"do": "end", "requestId": "a"},
        {"do": "close"},
        {"do": "close", "events": [{"type": "aborted", "requestId": "a"}]},
        {"do": "start", "requestId": "a", "status": 200, "headers": []},
        {"do": "read", "requestId": "a", "result": {"hex": "<any>", "state": "open"}},
    ],
)
def test_the_runner_notices_any_difference(tmp_path, capsys, step):
    assert run_steps(tmp_path, OPEN) == 0
    assert run_steps(tmp_path, OPEN, step) == 1
    assert "made up (START-1): step 2: expected the" in capsys.readouterr().out


def test_the_runner_notices_a_secret(tmp_path):
    params = {"requestId": "a", "status": 200, "headers": {"key": ["<any>"]}}
    step = {"do": "start", "requestId": "a", "status": 200, "headers": [["key", "hush"]]}
    step["output"] = [{"method": "llmInference.httpResponseStart", "params": params}]
    assert [run_steps(tmp_path, OPEN, step, secret=word) for word in ("other", "hush")] == [0, 1]


@pytest.mark.parametrize(
    ("package", "text", "cause"),
    [
        ("inferwire.core", '{"format": 2}', "its format is 2"),
        ("inferwire.core", "[]", "not a file of vectors"),
        ("inferwire.core", '{"format": 1, "vectors": []}', "no vectors"),
        ("absent", "", "cannot import absent"),
    ],
)
def test_the_runner_says_why_it_cannot_run(tmp_path, capsys, package, text, cause):
    (tmp_path / "file").write_text(text)
    with pytest.raises(SystemExit, match="2"):
        run.main([package, str(tmp_path / "file")])
    assert cause in capsys.readouterr().err
