import json
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import attrs
import psutil
import pytest

from inferwire.traces.files import TraceReader
from inferwire_conformance.cases import get_all_cases
from inferwire_conformance.cli import conform
from tests.support.cli import (
    BOTH_CASES,
    FAILING_CASE,
    FAULTY_HANDLER,
    FORWARDING_HANDLER,
    PASSING_CASE,
    inferwire,
    write_provider,
)


def test_the_reference_passes_with_json_alone_on_stdout():
    completed = inferwire("conform", *BOTH_CASES, "--strict", "--json", "-")
    assert completed.exit_code == 0
    cases = json.loads(completed.stdout)["cases"]
    assert [(case["id"], case["verdict"]) for case in cases] == [
        (PASSING_CASE, "pass"),
        (FAILING_CASE, "pass"),
    ]
    assert completed.stderr.startswith(f"PASS  {PASSING_CASE}")


def test_a_failure_is_explained_in_every_report_and_can_be_repeated(tmp_path):
    files = "--junit", "new/j.xml", "--html", "r.html", "--markdown", "s.md"
    program = write_provider(tmp_path, f"print('\\x1b[2Jhello', flush=True); {FAULTY_HANDLER}")
    completed = inferwire(
        "conform", *BOTH_CASES, *files, "--name=mine", "--time-scale=2", "--", *program
    )
    assert completed.exit_code == 1
    for part in [
        "HTTP-1 (MUST)",
        "Expected:",
        ">> ",
        r"| \x1b[2Jhello",
        "mine: 1 passed, 1 failed",
    ]:
        assert part in completed.stdout
    assert ElementTree.parse("new/j.xml").find(".//testcase[failure]").get("name") == FAILING_CASE
    assert "breaks HTTP-1" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert f"| `{FAILING_CASE}` | failed a MUST | `HTTP-1` |" in (tmp_path / "s.md").read_text(
        "utf-8"
    )

    repeat = shlex.split(completed.stdout.partition("Repeat: inferwire ")[2].splitlines()[0])
    assert "--time-scale=2" in repeat
    alone = inferwire(repeat[0], "--trace", "t.jsonl", *repeat[1:])
    assert alone.exit_code == 1
    assert alone.stdout.count(" ms ") == len(list(TraceReader("t.jsonl"))) > 2
    assert '"headers": {' in alone.stdout
    assert "--overwrite" in inferwire(repeat[0], "--trace", "t.jsonl", *repeat[1:]).stderr


def test_a_baseline_is_written_applied_and_becomes_stale(tmp_path):
    def run(body, *options):
        program = write_provider(tmp_path, body)
        return inferwire(
            "conform", *BOTH_CASES, "--baseline", "known.txt", *options, "--", *program
        )

    assert run(FAULTY_HANDLER, "--update-baseline").exit_code == 0
    assert (tmp_path / "known.txt").read_text().endswith(f"\n{FAILING_CASE} HTTP-1\n")
    is_known = run(FAULTY_HANDLER, "--fail-fast")
    assert is_known.exit_code == 0
    assert f"KNOWN {FAILING_CASE}" in is_known.stdout
    fixed = run(FORWARDING_HANDLER)
    assert fixed.exit_code == 1
    assert f"STALE {FAILING_CASE}: it passes now" in fixed.stdout


def test_could_not_tell_exits_2_and_stays_out_of_the_baseline(tmp_path, monkeypatch):
    async def script(context):
        raise OSError("out of ports")

    case = attrs.evolve(get_all_cases()[0], script=script)
    monkeypatch.setattr(conform, "get_all_cases", lambda: [case])
    completed = inferwire("conform", "--baseline", "known.txt", "--update-baseline")
    assert completed.exit_code == 2
    assert "out of ports" in completed.stdout
    assert case.id not in (tmp_path / "known.txt").read_text()


def test_fail_fast_on_stdio_with_declared_features(tmp_path):
    options = "--case", "ws.*", "--fail-fast", "--attach", "stdio", "--with", "identity"
    completed = inferwire(
        "conform", *BOTH_CASES, *options, "--", *write_provider(tmp_path, FAULTY_HANDLER)
    )
    assert completed.exit_code == 1
    assert "1 passed, 1 failed a MUST; " in completed.stdout
    assert "not run" in completed.stdout
    assert "--with=identity --attach=stdio -- " in completed.stdout


def test_a_missing_feature_skips_its_cases():
    completed = inferwire("conform", "--rule", "WS-11", "--without", "websocket")
    assert completed.exit_code == 0
    assert "does not declare websocket" in completed.stdout
    assert "passed" not in completed.stdout.splitlines()[-1]


def test_list():
    ids = [case.id for case in get_all_cases()]
    lines = inferwire("conform", "--list", "--long").stdout.splitlines()
    assert [line.split()[0] for line in lines] == ids
    listed = json.loads(inferwire("conform", "--list", "--long", "--json").stdout)
    assert [case["id"] for case in listed["cases"]] == ids
    inferwire("conform", "--list", "--long", "--json", "list.json")
    assert json.loads(Path("list.json").read_text()) == listed


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--sdk node -- x", "not both"),
        ("--sdk cobol", "no SDK named 'cobol'"),
        ("--update-baseline", "needs --baseline"),
        ("--baseline missing.txt", "missing.txt does not exist"),
        ("--trace t.jsonl", "saves one case"),
        ("--json a --html ./a", "named twice"),
        ("--attach stdio", "describe a COMMAND"),
        ("--name x", "names a COMMAND"),
        ("--with identity --without identity", "both --with and --without"),
        ("--time-scale nan", "needs a number"),
        ("--case nothing.*", "no case matches"),
        ("-- ./missing", "cannot run ./missing"),
        (f"-j1 -- {shlex.quote(sys.executable)} -c pass", "exited with status 0"),
    ],
)
def test_invalid_usage_exits_2(words, message):
    completed = inferwire("conform", *shlex.split(words))
    assert completed.exit_code == 2
    assert message in completed.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_provider_and_no_report(tmp_path, number):
    hanging_provider = write_provider(
        tmp_path, f"await trio.sleep_forever() if '?' in exchange.url else {FORWARDING_HANDLER}"
    )
    words = ["conform", *BOTH_CASES, "--time-scale=50", "--json=r.json", "--", *hanging_provider]
    with subprocess.Popen(
        [sys.executable, "-m", "inferwire", *words],
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # Even under nohup.
    ) as run:
        assert run.stdout.readline().startswith(b"PASS")
        [child] = psutil.Process(run.pid).children()
        run.send_signal(number)
        assert run.wait(60) == 128 + number
    assert not child.is_running()
    assert not (tmp_path / "r.json").exists()
