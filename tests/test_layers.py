"""Imports point one way, and a command loads only what it needs."""

import ast
import graphlib
import importlib.util
import re
import subprocess
import sys

import pytest

from tests.support.docs import ROOT

# Each layer may import those after it.
LAYERS = [
    "inferwire_conformance.cli",
    "inferwire_conformance",
    "inferwire.__main__",
    "inferwire.cli",
    "inferwire.vendoring",
    "inferwire.testing",
    "inferwire.runtime",
    "inferwire.__init__",
    "inferwire.provider",
    "inferwire.handlers",
    "inferwire.traces",
    "inferwire.drivers",
    "inferwire.http_client",
    "inferwire.streams",
    "inferwire.forwarding",
    "inferwire.credentials",
    "inferwire.",  # The top-level modules: errors, limits and text.
    "inferwire.core",
]


def iterate_modules():
    for source in (ROOT / "reference", ROOT / "conformance"):
        for path in sorted(source.rglob("*.py")):
            yield ".".join(path.relative_to(source).with_suffix("").parts), path


def iterate_imports(module, path, *, run_time=False):
    tree = ast.parse(path.read_bytes())
    if run_time:
        tree.body = [n for n in tree.body if not ast.unparse(n).startswith("if TYPE_CHECKING")]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            name = "." * node.level + (node.module or "")
            base = importlib.util.resolve_name(name, module.rpartition(".")[0])
            for alias in node.names:
                exported = base == "inferwire" and not importlib.util.find_spec(
                    f"{base}.{alias.name}"
                )
                yield "inferwire.__init__" if exported else f"{base}.{alias.name}"


def get_layer_index(name):
    name = "inferwire.__init__" if name == "inferwire" else name
    matching = [prefix for prefix in LAYERS if name.startswith(prefix)]
    return LAYERS.index(max(matching, key=len)) if matching else len(LAYERS)


def list_loaded_modules(statement):
    command = [sys.executable, "-c", f"import sys; {statement}; print(*sys.modules)"]
    return subprocess.check_output(command, text=True).splitlines()[-1].split()


def test_imports_point_one_way():
    upward = [
        f"{module} imports {name}"
        for module, path in iterate_modules()
        for name in iterate_imports(module, path)
        if get_layer_index(name) < get_layer_index(module)
    ]
    assert upward == []


@pytest.mark.parametrize("package", ["core", "credentials", "forwarding"])
def test_a_sans_io_package_loads_no_io_library(package):
    loaded = list_loaded_modules(f"import inferwire.{package}")
    assert not {"asyncio", "h11", "selectors", "socket", "ssl", "subprocess", "trio"} & {*loaded}


def test_no_modules_import_each_other_at_run_time():
    paths = {module.removesuffix(".__init__"): (module, path) for module, path in iterate_modules()}
    graph = {}
    for name, (module, path) in paths.items():
        imported = iterate_imports(module, path, run_time=True)
        targets = {each if each in paths else each.rpartition(".")[0] for each in imported}
        graph[name] = targets & paths.keys() - {name}
    graphlib.TopologicalSorter(graph).prepare()  # Raises CycleError.
    assert "inferwire.core" in graph["inferwire.limits"]


def test_the_core_needs_only_attrs_and_no_io():
    needed = {
        name.partition(".")[0]
        for module, path in iterate_modules()
        if module.startswith("inferwire.core")
        for name in iterate_imports(module, path)
        if not name.startswith("inferwire.core")
    }
    assert needed - sys.stdlib_module_names == {"attrs"}
    assert not needed & {"asyncio", "os", "socket", "subprocess", "threading", "time"}


def test_serve_loads_nothing_that_it_does_not_need():
    unexpected = ("inferwire_conformance", "rich", "jinja2", "trustme", "psutil", "trio_websocket")
    loaded = list_loaded_modules(
        "from inferwire.cli import main; main(['serve', '--help'], standalone_mode=False)"
    )
    assert [name for name in loaded if name.startswith(unexpected)] == []
    assert [name for name in loaded if re.match(r"inferwire.cli.[a-z]", name)] == [
        "inferwire.cli.serve"
    ]
