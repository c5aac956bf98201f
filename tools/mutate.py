"""Mutation testing of the core: makes one small change at a time, and sees whether a test fails.

    python tools/mutate.py [NAME...]

A NAME selects a module, class or function of the core, such as `_ids` or `finalize`.

It prints the survivors, and exits with 1 if they are more than 5%. No file is changed: each
mutant is imported from memory in a forked process, so this needs POSIX. Mutants reach tables,
patterns and attrs classes too, where much of the core's meaning is.
"""

import ast
import copy
import gc
import importlib
import importlib.machinery
import os
import resource
import signal
import sys
import types
from collections.abc import Iterator
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CORE = ROOT / "reference/inferwire/core"
VECTORS = sorted(ROOT.glob("reference/inferwire/vendoring/vectors/data/*.json"))
# Only the vectors and the quick tests are given the chance to kill a mutant.
TESTS = [
    str(ROOT / f"tests/core/test_{name}.py")
    for name in ("exchange", "connection", "limits", "framing")
]
OPTIONS = ["-x", "--tb=no", "--assert=plain", "--noconftest", "-p", "no:cacheprovider"]
CPU_TIMEOUT = 10  # In seconds. A mutant that exceeds it counts as killed.

SWAPS: dict[type[ast.AST], list[type[ast.AST]]] = {
    ast.Add: [ast.Sub],
    ast.Sub: [ast.Add],
    ast.Mult: [ast.FloorDiv],
    ast.FloorDiv: [ast.Mult],
    ast.And: [ast.Or],
    ast.Or: [ast.And],
    ast.Eq: [ast.NotEq],
    ast.NotEq: [ast.Eq],
    ast.Lt: [ast.LtE, ast.GtE],
    ast.LtE: [ast.Lt, ast.Gt],
    ast.Gt: [ast.GtE, ast.LtE],
    ast.GtE: [ast.Gt, ast.Lt],
    ast.Is: [ast.IsNot],
    ast.IsNot: [ast.Is],
    ast.In: [ast.NotIn],
    ast.NotIn: [ast.In],
    ast.Break: [ast.Continue],
    ast.Continue: [ast.Break],
}
ENUMS = {
    "RequestState": ["OPEN", "COMPLETE", "ABORTED"],
    "ResponseState": ["WAITING", "STREAMING", "ENDED", "ABANDONED"],
    "Input": ["HEAD", "DATA", "END", "ABORT"],
    "Cause": ["CANCELLED", "DECLINED", "FAULT", "SHUTDOWN", "LINK_LOST"],
    "Transport": ["HTTP", "WEBSOCKET"],
}


def generate_replacements(node: ast.AST) -> Iterator[ast.AST]:
    yield from (kind() for kind in SWAPS.get(type(node), []))
    match node:
        case ast.Constant(bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(int(value)):
            yield from (ast.Constant(value + 1), ast.Constant(value - 1))
        case ast.Constant(str() | None):
            yield ast.Constant("XX")
        case ast.Constant(bytes()):
            yield ast.Constant(b"XX")
        case ast.Attribute(ast.Name(name) as owner, member) if member in ENUMS.get(name, ()):
            yield ast.Attribute(owner, ENUMS[name][ENUMS[name].index(member) - 1], ast.Load())
        case ast.UnaryOp(operand=operand):
            yield operand
        case ast.BoolOp(values=values):
            yield from values
        case ast.IfExp(body=body, orelse=otherwise):
            yield from (body, otherwise)
        case ast.If(body=body, orelse=otherwise):
            yield from (ast.If(ast.Constant(always), body, otherwise) for always in (True, False))
        case ast.Return(value) if value and ast.unparse(value) != "None":
            yield ast.Return(None)
        case ast.Expr(ast.Call()) | ast.Assign() | ast.AugAssign() | ast.Delete() | ast.Raise():
            yield ast.Pass()


def generate_mutants(node: ast.AST, line: int = 0) -> Iterator[tuple[int, str, str]]:
    """Change the tree in place, pausing at each mutant. Yields its line, and before and after."""
    for field, content in ast.iter_fields(node):
        if field in ("annotation", "returns", "bases"):
            continue
        children = content if isinstance(content, list) else [content]
        for index, child in enumerate(children):
            if not isinstance(child, ast.AST) or _is_documentation(child):
                continue
            child_line = getattr(child, "lineno", line)
            for replacement in generate_replacements(child):
                changed = [*children[:index], copy.copy(replacement), *children[index + 1 :]]
                setattr(node, field, changed if children is content else changed[0])
                yield child_line, _format_node(child), _format_node(replacement)
                setattr(node, field, content)
            yield from generate_mutants(child, child_line)


def _is_documentation(node: ast.AST) -> bool:
    match node:
        case ast.Expr(ast.Constant()) | ast.If(ast.Name("TYPE_CHECKING")):
            return True
        case ast.Assign([ast.Name("__all__" | "__version__")]):
            return True
    return False


def _format_node(node: ast.AST) -> str:
    return (ast.unparse(node) or type(node).__name__).partition("\n")[0][:70]


def run_tests_with(path: Path, tree: ast.Module) -> bool:
    """Return True if the tests pass with `tree` imported in place of the file `path`."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    status = 1
    try:
        resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
        signal.setitimer(signal.ITIMER_PROF, CPU_TIMEOUT)
        for stream in sys.stdout, sys.stderr:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        _override_module(path, compile(ast.fix_missing_locations(tree), path, "exec"))
        status = _fails_a_vector() or pytest.main(OPTIONS + TESTS)
    finally:
        os._exit(status)


def _fails_a_vector() -> bool:
    core, run = map(importlib.import_module, ("inferwire.core", "inferwire.vendoring.vectors.run"))
    return any(
        run.run_vector(core, document["layer"], vector)
        for document in map(run.load_vectors, VECTORS)
        for vector in document["vectors"]
    )


def _override_module(path: Path, code: types.CodeType) -> None:
    class Loader(importlib.machinery.SourceFileLoader):
        def get_code(self, fullname: str) -> types.CodeType | None:
            return code if self.path == str(path) else super().get_code(fullname)

    finder = importlib.machinery.FileFinder(str(CORE), (Loader, [".py"]))
    sys.path_importer_cache[str(CORE)] = finder


def main(names: list[str]) -> int:
    # Most of a run would be imports. So the libraries are loaded once, before the forks, and a
    # stub of the package keeps its drivers from being loaded at all.
    for library in "argparse", "attrs", "msgspec.json", "pybase64", "pytest_trio.plugin":
        importlib.import_module(library)
    sys.modules["inferwire"] = types.ModuleType("inferwire")
    sys.modules["inferwire"].__path__ = [str(CORE.parent)]
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    os.environ["PYTEST_PLUGINS"] = "pytest_trio.plugin"  # It owns an option in setup.cfg.
    gc.freeze()

    if not VECTORS:
        sys.exit("found no vectors")
    if not run_tests_with(CORE / "_ids.py", ast.parse((CORE / "_ids.py").read_bytes())):
        sys.exit("the tests fail without any mutant")
    mutant_count = survivor_count = 0
    for path in sorted(CORE.glob("*.py")):
        tree = ast.parse(path.read_bytes())
        selected_lines = {
            line
            for node in ast.walk(tree)
            if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name in names
            for line in range(node.lineno, (node.end_lineno or node.lineno) + 1)
        }
        for line, before, after in generate_mutants(tree):
            if names and path.stem not in names and line not in selected_lines:
                continue
            mutant_count += 1
            if run_tests_with(path, tree):
                survivor_count += 1
                print(f"{path.name}:{line}: {before}  ->  {after}", flush=True)
    if not mutant_count:
        sys.exit("no module, class or function has such a name")
    killed_count = mutant_count - survivor_count
    print(f"{killed_count} of {mutant_count} mutants killed ({killed_count / mutant_count:.1%})")
    return survivor_count > mutant_count * 0.05


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
