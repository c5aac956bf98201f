import re
import shlex
import sys

import pytest
from click.testing import CliRunner

from inferwire.cli import main
from inferwire_conformance.explorer.steps import EXCHANGE_VERBS, LINK_VERBS
from tests.providers.launch import run_inferwire, run_with_provider
from tests.support.docs import ROOT, read_code_blocks

BROKEN = "tests.providers.broken"


def run_explore(*arguments):
    return CliRunner().invoke(main, ["explore", *arguments])


def test_nothing_is_found_in_the_reference():
    result = run_explore("--strict", "--seed", "20", "--count", "80")
    assert result.exit_code == 0, result.output
    assert "reference: 80 conversations from seed 20, 0 failed" in result.output


def test_a_failure_is_shrunk_and_the_printed_command_repeats_it():
    found = run_with_provider(["explore", "--fail-fast", "-j1"], BROKEN, "LooksAtEndBeforeCancel")
    assert found.returncode == 1, found.stdout + found.stderr
    assert "CANCEL-1 (MUST)" in found.stdout
    [repeat] = re.findall(r"Repeat: inferwire (.+)", found.stdout)
    assert re.match(r"explore --steps '(.)\.http \1\.cancel' -- ", repeat)

    again = run_inferwire(*shlex.split(repeat))
    assert again.returncode == 1
    assert "broke CANCEL-1." in again.stdout
    assert '"cancel": true' in again.stdout


@pytest.mark.parametrize(
    ("options", "status"), [([], 0), (["--strict"], 1), (["--strict", "--ignore", "resp-8"], 0)]
)
def test_a_should_counts_only_under_strict_and_unless_ignored(options, status):
    arguments = ["explore", *options, "--count", "1", "--shrink-seconds", "0"]
    done = run_with_provider(arguments, BROKEN, "KeepsTheCaseOfHeaderNames")
    assert done.returncode == status, done.stdout + done.stderr
    assert ("' --strict -- " in done.stdout) == bool(status)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--ignore", "NOPE-1"], "not 'NOPE-1'"),
        (["--sdk", "node", "--", "true"], "not both"),
        (["--attach", "stdio"], "there is none"),
        (["--steps", "a.finish"], "step 1, a.finish, is not legal"),
        (["--steps", "a.websocket", "--without", "websocket"], "cannot be run"),
        (["-j1", "--", sys.executable, "-c", "pass"], "before it called"),
    ],
)
def test_what_cannot_run_exits_2(arguments, message):
    result = run_explore(*arguments)
    assert result.exit_code == 2
    assert message in result.output


def test_a_provider_that_will_not_start_again_cannot_be_judged(tmp_path):
    once = (
        f"import os, runpy; os.mkdir({str(tmp_path / 'ran')!r});"
        f"runpy.run_module({BROKEN!r}, run_name='__main__')"
    )
    program = [sys.executable, "-c", once, "SendsTheStatusAsAString"]
    done = run_inferwire("explore", "-j1", "-n3", "--ignore", "RESP-7", "--", *program)
    assert done.returncode == 2
    assert "0 failed, 2 could not tell" in done.stdout
    assert "could not be started again" in done.stdout


@pytest.mark.parametrize("example", read_code_blocks("docs/explorer.md", "sh"))
def test_the_examples_in_the_docs(example):
    result = run_explore(*shlex.split(example)[2:])
    assert result.exit_code == 0, result.output


def test_the_docs_have_every_verb():
    page = (ROOT / "docs/explorer.md").read_text(encoding="utf-8")
    assert {*EXCHANGE_VERBS, *LINK_VERBS} <= set(re.findall(r"`(\w+)[`:]", page))
