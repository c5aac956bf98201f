import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import sysconfig

import psutil
import pytest

from inferwire_conformance.bench.rows import iter_rows
from tests.support.browser import NARROW, WIDE, fits_viewport, open_page
from tests.support.cli import inferwire, write_provider
from tests.support.docs import ROOT, read_code_blocks

SAMPLE = ROOT / "tests/samples/bench-1.json"
QUICK = ("--rounds=2", "--seconds=0.01", "--warm-up=0.01", "--scale=0.02", "--patience=60")
MARKUP = "<img src=x onerror=alert(1)> | [a](b) \x1b[31m"


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_edited_sample(tmp_path, edit):
    document = json.loads(SAMPLE.read_text(encoding="utf-8"))
    edit(document)
    (tmp_path / "edited.json").write_text(json.dumps(document))
    return "--from=edited.json"


def test_a_run_is_saved_and_shown_again(tmp_path):
    altering = write_provider(tmp_path, "await inferwire.forward(exchange.with_body(b'other'))")
    named = "--sdk=reference", f"--command=mine={shlex.join(altering)}", "--row=requests"
    result = inferwire("bench", *named, *QUICK, "--json=a.json", "--html=a.html", "--markdown=a.md")
    assert result.exit_code == 1
    assert "failed: altered a request: 1,000 bytes arrived as 5" in result.stdout
    [row] = json.loads((tmp_path / "a.json").read_text())["rows"]
    assert row["title"] == "1 KB requests, one at a time"
    assert len(row["cells"][0]["figures"]["samples"]) == 2
    assert row["cells"][1]["figures"] is None

    again = inferwire("bench", "--from=a.json", "--json=b.json", "--html=b.html", "--markdown=b.md")
    assert (again.exit_code, again.stdout) == (1, result.stdout)
    for kind in ("json", "html", "md"):
        assert (tmp_path / f"a.{kind}").read_bytes() == (tmp_path / f"b.{kind}").read_bytes()


def test_two_versions_of_one_provider_get_distinct_labels():
    older = f"reference@{ROOT}"
    result = inferwire(
        "bench", "--sdk=reference", "--sdk", older, "--row=events", *QUICK, "--json=-"
    )
    assert result.exit_code == 0
    assert [each["label"] for each in json.loads(result.stdout)["providers"]] == [
        "reference",
        older,
    ]


def test_an_uninstallable_provider_is_skipped_unless_requested(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("INFERWIRE_CACHE", str(tmp_path))
    monkeypatch.setattr("inferwire_conformance.adapters.NAMES", ("reference", "go"))
    two_rows = [row for row in iter_rows(0.02) if row.id in ("events", "turn")]
    inferwire("bench", "--list")
    monkeypatch.setattr("inferwire_conformance.cli.bench.iter_rows", lambda *_: two_rows)
    result = inferwire("bench", *QUICK)
    assert result.exit_code == 0
    assert "Skipped: go. The go SDK needs go" in result.stdout
    assert "on TCP, SSE. The real runtime needs npm" in result.stdout
    assert inferwire("bench", "--sdk=go").exit_code == 2
    assert inferwire("bench", "--row=turn").exit_code == 2


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--row=nope"], "'nope' is not one of"),
        (["--sdk=nope"], "no SDK named 'nope'"),
        (["--scale=nan"], "must be a number"),
        (["--scale=0"], "not in the range"),
        (["--sdk=reference", "--command=reference=x"], "a unique name"),
        (["--from", SAMPLE, "--row=events"], "cannot be combined"),
    ],
)
def test_usage_errors(arguments, expected):
    result = inferwire("bench", *arguments)
    assert result.exit_code == 2
    assert expected in result.stderr


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda document: document.update(version=2), "upgrade inferwire"),
        (lambda document: document["rows"][0]["cells"].pop(), "one cell for each provider"),
        (lambda document: document["rows"][0]["cells"][0]["figures"].update(median=0), "damaged"),
        (lambda document: document["rows"][0]["cells"][0]["figures"].update(high=0), "damaged"),
    ],
)
def test_an_invalid_saved_result_reports_the_cause(tmp_path, edit, expected):
    result = inferwire("bench", write_edited_sample(tmp_path, edit))
    assert result.exit_code == 2
    assert expected in result.stderr


def test_an_output_cannot_replace_the_input(tmp_path):
    source = write_edited_sample(tmp_path, lambda document: None)
    assert inferwire("bench", source, "--html=edited.json").exit_code == 2
    assert inferwire("bench", source).exit_code == 1  # The sample has a failed row.


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_provider_behind(tmp_path, number):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        program = (
            "import os, socket, time;"
            f"socket.create_connection({listener.getsockname()}).sendall(b'%d' % os.getpid());"
            "time.sleep(60)"
        )
        idle = f"--command=idle={shlex.join([sys.executable, '-c', program])}"
        arguments = ["bench", "--sdk=reference", idle, "--row=events", *QUICK]
        with subprocess.Popen(
            [sys.executable, "-m", "inferwire", *arguments], stderr=subprocess.PIPE
        ) as bench:
            with listener.accept()[0] as connection:
                assert int(connection.recv(20))
            providers = psutil.Process(bench.pid).children()
            bench.send_signal(number)
            assert b"Traceback" not in bench.stderr.read()
    assert bench.returncode != 0
    assert [each.is_running() for each in providers] == [False, False]


def test_the_page_draws_each_figure_to_scale(tmp_path):
    inferwire("bench", "--from", SAMPLE, "--html=page.html")
    row = json.loads(SAMPLE.read_text(encoding="utf-8"))["rows"][0]
    medians = [cell["figures"]["median"] for cell in row["cells"]]
    with open_page(tmp_path / "page.html", scheme="dark") as page:
        chart = page.locator(f"#bench-{row['id']}")
        widths = [bar.bounding_box()["width"] for bar in chart.locator(".bar").all()]
        scaled = [median * max(widths) / max(medians) for median in medians]
        assert widths == pytest.approx(scaled, abs=2)
        assert "Failed: delivered the response still compressed" in page.inner_text("#bench-gzip")
        assert not chart.locator(".costs").is_visible()
        chart.locator("summary").click()
        assert "CPU/request" in chart.locator(".costs").inner_text()
        assert fits_viewport(page, WIDE)
        assert fits_viewport(page, NARROW)


def test_a_failure_message_is_escaped(tmp_path):
    def edit(document):
        document["rows"][0]["cells"][0].update(figures=None, failure=MARKUP)

    result = inferwire(
        "bench", write_edited_sample(tmp_path, edit), "--html=page.html", "--markdown=page.md"
    )
    assert "\x1b" not in result.stdout
    assert r"\<img src=x onerror=alert(1)\> | \[a\](b)" in (tmp_path / "page.md").read_text()
    with open_page(tmp_path / "page.html") as page:
        assert "<img src=x" in page.locator(".reason").first.inner_text()


def test_the_docs_name_every_row():
    page = (ROOT / "docs/benchmarks.md").read_text(encoding="utf-8")
    ids = [line.split()[0] for line in inferwire("bench", "--list").stdout.splitlines()]
    assert ids == [row.id for row in iter_rows()]
    assert [each for each in ids if f"`{each}`" not in page] == []


def test_the_docs_example_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    _full_run, example = read_code_blocks("docs/benchmarks.md", "sh")
    for line in example.replace("\\\n", "").splitlines():
        _program, *arguments = shlex.split(line)
        assert inferwire(*arguments, *([] if "--from" in arguments else QUICK)).exit_code == 0
    assert "Speedup of reference" in (tmp_path / "speed.md").read_text(encoding="utf-8")
