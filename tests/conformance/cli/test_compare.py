import json
import shlex

import pytest

from tests.support.cli import (
    BOTH_CASES,
    FAILING_CASE,
    FAULTY_HANDLER,
    PASSING_CASE,
    inferwire,
    write_provider,
)
from tests.support.docs import ROOT
from tests.support.runtime import get_installed_runtime

SAMPLES = ROOT / "tests/samples"


def split_rows(completed):
    return [line.split() for line in completed.stdout.splitlines()]


def test_a_run_is_saved_shown_again_and_compared(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))  # No toolchain.
    mine = f"--command=mine={shlex.join(write_provider(tmp_path, FAULTY_HANDLER))}"
    files = "--json=a.json", "--html=a.html", "--markdown=a.md"
    completed = inferwire("compare", "--sdk=reference", "--sdk=go", mine, *BOTH_CASES, *files)
    assert completed.exit_code == 1
    assert "go: skipped." in completed.stdout
    assert ["HTTP-1", "MUST", "ok", "unconfirmed"] in split_rows(completed)
    assert PASSING_CASE not in completed.stdout
    saved = json.loads((tmp_path / "a.json").read_text())
    assert [absent["provider"] for absent in saved["not_compared"]] == ["go", ".NET"]

    again = inferwire(
        "compare", "--from=a.json", "--json=b.json", "--html=b.html", "--markdown=b.md"
    )
    assert again.exit_code == 1
    for kind in ("json", "html", "md"):
        assert (tmp_path / f"a.{kind}").read_bytes() == (tmp_path / f"b.{kind}").read_bytes()

    filtered = inferwire("compare", "--from=a.json", "--level=should", "--markdown=-")
    assert (filtered.exit_code, "HTTP-1" in filtered.output) == (1, False)

    same = inferwire("compare", "--from=a.json", "--against=a.json", "--all")
    assert same.exit_code == 0
    assert "mine: nothing changed" in same.stdout
    assert [PASSING_CASE, "pass", "pass"] in split_rows(same)

    saved["providers"][1]["cases"] = saved["providers"][0]["cases"]
    (tmp_path / "good.json").write_text(json.dumps(saved))
    worse = inferwire("compare", "--from=a.json", "--against=good.json")
    assert worse.exit_code == 1
    assert ["worse", f"{FAILING_CASE}:", "pass", "->", "fail", "HTTP-1"] in split_rows(worse)


def test_a_provider_that_cannot_start_does_not_affect_the_others():
    completed = inferwire(
        "compare", "--from", SAMPLES / "conform-1.json", "--command=x=./missing", *BOTH_CASES
    )
    assert completed.exit_code == 2
    assert "Not compared: x. cannot run ./missing" in completed.stdout
    assert ["passed", "1"] in split_rows(completed)


def test_the_samples_open_and_share_a_page_with_charts(tmp_path):
    sources = [f"--from={SAMPLES / name}" for name in ("conform-1.json", "compare-1.json")]
    completed = inferwire("compare", *sources, "--bench", SAMPLES / "bench-1.json", "--html=m.html")
    assert ["failed", "a", "MUST", "1", "0", "1"] in split_rows(completed)
    assert "<figure" in (tmp_path / "m.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--sdk=cobol"], "no SDK 'cobol'"),
        (["--command=./mine"], "takes NAME=COMMAND"),
        (["--command=a='b"], "No closing quotation"),
        (["--command=node=x"], "'node' is taken"),
        (["--sdk=node@./missing"], "no provider could be run"),
        (["--bench", __file__], "needs --html"),
        (["--against", __file__], "is not JSON"),
        (["--from", SAMPLES / "conform-1.json", "--rule=HTTP-1"], "shown in full"),
    ],
)
def test_invalid_usage_exits_2(words, message):
    completed = inferwire("compare", *words)
    assert completed.exit_code == 2
    assert message in completed.stderr


def test_a_failed_scenario_makes_a_fault_reachable_today(tmp_path):
    """The provider drops the query string, which the real runtime can be made to send."""
    get_installed_runtime()
    handler = "await inferwire.forward(exchange.with_url(exchange.url.partition('?')[0]))"
    program = write_provider(tmp_path, handler)
    options = "--jobs=1", "--time-scale=4"
    inferwire(
        "conform",
        f"--case={FAILING_CASE}",
        "--json=c.json",
        "--name=mine",
        *options,
        "--",
        *program,
    )
    inferwire(
        "parity",
        "--case=parity.url.query",
        "--json=p.json",
        "--name=mine",
        *options,
        "--",
        *program,
    )
    merged = inferwire("compare", "--from=p.json", "--from=c.json", "--json=m.json", "--all")
    mine = f"--command=mine={shlex.join(program)}"
    cases = f"--case={FAILING_CASE}", "--case=parity.url.query"
    direct = inferwire("compare", "--sdk=reference", mine, *cases, *options, "--all")
    assert direct.stdout.splitlines()[1].endswith(": no faults today")
    for completed in merged, direct:
        assert completed.exit_code == 1
        assert "mine: 1 fault today" in completed.stdout
        assert "when the base URL ends with" in completed.stdout
    [report] = json.loads((tmp_path / "m.json").read_text())["providers"]
    assert report["cases"][0]["findings"][0]["reach"] == "today"
