"""The examples of docs/conformance.md and docs/compare.md."""

import importlib
import shlex
import shutil

import pytest

from inferwire_conformance.baseline import Baseline
from inferwire_conformance.cases import get_all_cases
from tests.support.cli import PASSING_CASE, inferwire
from tests.support.docs import ROOT, read_code_blocks
from tests.support.tools import require_program


@pytest.mark.parametrize("page", ["docs/conformance.md", "docs/compare.md"])
def test_commands(page, tmp_path):
    """Each runs on a case or two. One that needs an SDK or the reader's program is only parsed."""
    require_program("perl")
    shutil.copytree(ROOT / "examples/perl", tmp_path / "examples/perl")
    for line in "".join(read_code_blocks(page, "sh")).splitlines():
        _, name, *words = shlex.split(line)
        every_sdk = name == "compare" and not {"--sdk", "--from"} & {*words}
        if every_sdk or {"node", "./my-provider"} & {*words}:
            command = importlib.import_module(f"inferwire_conformance.cli.{name}").command
            command.make_context(name, words)
            continue
        if name != "explain" and "--from" not in words:
            has_selection = {"--case", "--rule"} & {*words}
            words = ["--jobs=1", *([] if has_selection else [f"--case={PASSING_CASE}"]), *words]
        completed = inferwire(name, *words)
        assert completed.exit_code == 0, f"{line}\n{completed.output}"


def test_baseline(tmp_path):
    [text] = read_code_blocks("docs/conformance.md", "text")
    (tmp_path / "known.txt").write_text(text)
    entries = Baseline.read(tmp_path / "known.txt").entries
    assert len(entries.keys() & {case.id for case in get_all_cases()}) == 2
