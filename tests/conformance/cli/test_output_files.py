"""The suite's commands never destroy a file, and a closed stdout does not affect a verdict."""

import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import (
    BOTH_CASES,
    FAULTY_HANDLER,
    PASSING_CASE,
    inferwire,
    write_provider,
)
from tests.support.docs import ROOT

COMMAND = [sys.executable, "-m", "inferwire"]
SAMPLE = ROOT / "tests/samples/compare-1.json"


@pytest.mark.parametrize(
    "words",
    [
        "compare --from c.json --html c.json",
        "compare --from c.json --markdown symlink.json",
        "compare --from c.json --html hardlink.json",
        "compare --sdk reference --against c.json --html ./c.json",
        "compare --sdk node@./missing --no-parity --json c.json",
        "conform --json c.json -- ./missing",
        "conform --list --case nothing --json c.json",
        f"conform --case {PASSING_CASE} --trace c.json --overwrite -- ./missing",
        "conform --baseline known.txt --json known.txt",
        "conform --baseline known.txt --update-baseline -- ./missing",
    ],
)
def test_a_command_that_cannot_run_changes_no_file(tmp_path, words):
    shutil.copy(SAMPLE, "c.json")
    shutil.copy(ROOT / "tests/samples/baseline-1.txt", "known.txt")
    os.symlink("c.json", "symlink.json")
    os.link("c.json", "hardlink.json")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert inferwire(*words.split()).exit_code == 2
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    "words",
    [
        "conform --json file/r.json -- touch started",
        "conform --html /proc/r.html -- touch started",
        "conform --update-baseline --baseline file/known.txt -- touch started",
        f"conform --case {PASSING_CASE} --trace /proc/t.jsonl -- touch started",
    ],
)
def test_an_unwritable_output_is_found_before_the_provider_starts(words):
    Path("file").touch()
    completed = inferwire(*words.split())
    assert (completed.exit_code, Path("started").exists()) == (2, False)
    assert "cannot write" in completed.stderr


def test_a_failed_write_leaves_the_old_baseline(tmp_path):
    """A file size limit makes the write fail part way, as a full disk does."""
    old = "inferwire-baseline 1\n" + "# A comment that an update keeps.\n" * 1000
    Path("known.txt").write_text(old)
    completed = subprocess.run(
        [*COMMAND, "conform", *BOTH_CASES, "--baseline=known.txt", "--update-baseline"],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (16384, 16384)),
    )
    assert completed.returncode == 2
    assert "cannot write 'known.txt'" in completed.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == [old]


def run_with_closed_stdout(*words):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    with open(write_fd, "wb") as stdout:
        return subprocess.run([*COMMAND, *words], stdout=stdout, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize("is_faulty", [False, True])
def test_a_closed_stdout_changes_neither_the_status_nor_the_report(tmp_path, is_faulty):
    provider = ["--", *write_provider(tmp_path, FAULTY_HANDLER)] if is_faulty else []
    completed = run_with_closed_stdout("conform", *BOTH_CASES, "--json=r.json", *provider)
    assert (completed.returncode, completed.stderr) == (is_faulty, "")
    assert len(json.loads(Path("r.json").read_text())["cases"]) == 2


def test_a_report_on_a_closed_stdout_does_not_stop_the_others():
    words = f"--from={SAMPLE}", f"--against={SAMPLE}", "--json=-", "--markdown=m.md"
    completed = run_with_closed_stdout("compare", *words)
    assert (completed.returncode, Path("m.md").exists()) == (0, True)
    assert "Error" not in completed.stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(("options", "status"), [([], 0), (["--json=-"], 2)])
def test_a_full_stdout_does_not_stop_the_report_files(options, status):
    words = ["conform", *BOTH_CASES, "--markdown=m.md", *options]
    with open("/dev/full", "wb") as stdout:
        completed = subprocess.run([*COMMAND, *words], stdout=stdout, stderr=subprocess.PIPE)
    assert (completed.returncode, Path("m.md").exists()) == (status, True)
    assert completed.stderr.count(b"No space left on device") == 1
