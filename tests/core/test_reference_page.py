"""docs/core.md and the docstrings cover every public name of the core."""

import inspect
import re

import pytest

from inferwire import core, forwarding
from inferwire.vendoring import asyncio_driver
from tests.core.scripted_runtime import ScriptedLifecycle
from tests.support.docs import ROOT, read_code_blocks

PAGE = (ROOT / "docs/core.md").read_text(encoding="utf-8")
CODE_SPANS = " ".join(re.findall(r"`[^`\n]+`", PAGE))
PUBLIC_NAMES = {
    name: getattr(module, name) for module in (core, asyncio_driver) for name in module.__all__
}


def get_members(value):
    members = vars(value) if inspect.isclass(value) else {}
    return {name: member for name, member in members.items() if not name.startswith("_")}


def test_the_examples_run():
    for block in read_code_blocks("docs/core.md", "python"):
        exec(block, {})


def test_the_page_has_every_forwarding_name():
    assert [name for name in forwarding.__all__ if name not in CODE_SPANS] == []


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_the_page_has_every_name_with_its_members(name):
    names = [name, *get_members(PUBLIC_NAMES[name])]
    if name == "Exchange":
        names += [key for key in vars(ScriptedLifecycle().open_exchange()) if key[0] != "_"]
    assert [name for name in names if not re.search(rf"\b{name}\b", CODE_SPANS)] == []


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_every_class_and_function_has_a_docstring_that_names_its_parameters(name):
    value = PUBLIC_NAMES[name]
    for member in value, *get_members(value).values():
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        if inspect.isclass(function):
            assert function.__doc__
        elif inspect.isfunction(function):
            parameters = set(inspect.signature(function).parameters) - {"self", "cls"}
            assert function.__doc__, function
            assert parameters <= set(re.findall(r"\w+", function.__doc__)), function
