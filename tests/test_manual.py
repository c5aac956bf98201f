"""The pages that no one part of the product owns."""

import importlib
import inspect
import re

import pytest
from click.testing import CliRunner

import inferwire
from inferwire.cli import main
from inferwire_conformance import adapters, harness
from inferwire_conformance.cases.group import CaseGroup
from inferwire_conformance.results import Verdict
from tests.support.docs import ROOT, read_code_blocks

PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]


def find_anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_has_a_target(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in find_anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = re.findall(r"\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text("utf-8"))
    assert set(listed) == {page.name for page in (ROOT / "docs").glob("*.md")}


@pytest.mark.parametrize("name", main.list_commands(None))
def test_every_command_has_help_and_an_entry_in_the_manual(name):
    result = CliRunner().invoke(main, [name, "--help"])
    assert result.exit_code == 0
    assert len(result.output.splitlines()) > 5
    assert f"| `inferwire {name}` |" in (ROOT / "docs/commands.md").read_text("utf-8")


def test_every_public_name_has_a_docstring():
    modules = [inferwire, inferwire.handlers, importlib.import_module("inferwire.testing")]
    values = {name: getattr(module, name) for module in modules for name in module.__all__}
    for name in ("Exchange", "Link", "ScriptedRuntime", "ScriptedRequest"):
        members = inspect.getmembers(
            values[name], lambda x: inspect.isfunction(x) or type(x) is property
        )
        values |= {f"{name}.{key}": member for key, member in members if key[0] != "_"}
    del values["__version__"], values["Handler"]  # A string and a type alias.
    assert [name for name, value in values.items() if not value.__doc__] == []


def test_every_public_name_is_documented():
    manual = (ROOT / "docs/library.md").read_text("utf-8")
    names = set(inferwire.__all__) - {"__version__"}
    assert [name for name in names if not re.search(rf"\b{name}\b", manual)] == []


async def test_the_example_case_passes_on_the_reference():
    group = CaseGroup()
    exec(
        read_code_blocks("CONTRIBUTING.md", "python")[0],
        {"group": group, "CaseContext": harness.CaseContext},
    )
    result = await harness.run_suite(adapters.prepare_provider("reference"), group.cases, jobs=1)
    assert [(case.id, case.verdict) for case in result.cases] == [
        ("example.three-chunks", Verdict.PASS)
    ]
