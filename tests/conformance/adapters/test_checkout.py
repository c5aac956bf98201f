"""Builds small stand-ins for the SDKs from a checkout, with the real toolchains."""

import os
import subprocess

import pytest

from inferwire_conformance import adapters
from tests.support.tools import require_program

pytestmark = pytest.mark.sdk

# For each SDK: the source file, a template that prints {} on import, and the other files.
CHECKOUTS = {
    "python": (
        "copilot/__init__.py",
        "print('{}'); raise SystemExit",
        {
            "pyproject.toml": '[project]\nname = "github-copilot-sdk"\nversion = "0"\n'
            '[tool.setuptools]\npackages = ["copilot"]',
            "build/lib/copilot/__init__.py": "print('stale'); raise SystemExit",
        },
    ),
    "node": (
        "src/index.ts",
        "console.log('{}' as string); process.exit();\n"
        "export let CopilotClient, CopilotRequestHandler, RuntimeConnection, approveAll;",
        {"package.json": "{}", "dist/index.js": "console.log('stale')"},
    ),
}


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.mark.parametrize("name", CHECKOUTS)
def test_the_current_files_run_and_the_checkout_is_unchanged(name, tmp_path, monkeypatch):
    require_program("npm")
    monkeypatch.setenv("INFERWIRE_CACHE", str(tmp_path / "cache"))
    checkout = tmp_path / "checkout"
    source, template, files = CHECKOUTS[name]
    for path, text in {**files, source: ""}.items():
        (checkout / path).parent.mkdir(parents=True, exist_ok=True)
        (checkout / path).write_text(text)
    for timestamp, word in [(1_600_000_000, "first"), (1_500_000_000, "older")]:
        (checkout / source).write_text(template.format(word))
        os.utime(checkout / source, (timestamp, timestamp))
        before = read_tree(checkout)
        provider = adapters.prepare_provider(f"{name}@{checkout}")
        assert subprocess.check_output(provider.command, text=True) == f"{word}\n"
        assert read_tree(checkout) == before
