"""docs/limits.md says what the code does."""

import importlib
import re

import attrs
import pytest

import inferwire
from tests.support.docs import ROOT, read_code_blocks

PAGE = (ROOT / "docs/limits.md").read_text(encoding="utf-8")
UNITS = {"": 1, "s": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}

# They have no public names, so this table has to follow them when they move.
FIXED = {
    "A frame's header block": ["core._framing._HEADER_BYTES"],
    "What is kept of a frame": ["core._framing._EXCERPT_BYTES"],
    "Reading on after": [
        "drivers.async_exchange._GRACE_SECONDS",
        "drivers.async_exchange._GRACE_BYTES",
    ],
    "Content codings": ["forwarding.decompression._MAX_CODINGS"],
    "One chunk of a decoded body": ["forwarding.decompression._MAX_CHUNK_BYTES"],
    "Silence before": ["http_client.dialer._KEEPALIVE_SECONDS"],
    "Pongs queued": ["http_client.websocket._MAX_QUEUED_PONGS"],
    "Sending the last close frame": ["http_client.websocket._CLOSE_FLUSH_TIMEOUT"],
}


def parse_amounts(cell):
    found = re.findall(r"([\d,.]+)(?: (s|[KMG]iB)\b)?", cell)
    return [float(number.replace(",", "")) * UNITS[unit] for number, unit in found]


def get_constant(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(f"inferwire.{module}"), name)


def test_each_limit_is_listed_once_with_its_default():
    rows = re.findall(r"(?m)^\| `(\w+)` \| (.*?) \|", PAGE)
    defaults = attrs.asdict(inferwire.Limits())
    assert sorted((name, *parse_amounts(cell)) for name, cell in rows) == sorted(defaults.items())


@pytest.mark.parametrize("row", FIXED)
def test_a_fixed_limit(row):
    [cell] = re.findall(rf"(?m)^\| {row}.*?\| (.*?) \|", PAGE)
    assert parse_amounts(cell) == [get_constant(path) for path in FIXED[row]]


async def test_the_example(monkeypatch):
    async def serve(address, limits):
        serve_request.append(limits.connect_seconds)

    serve_request, names = [], {}
    monkeypatch.setattr(inferwire, "serve", serve)
    exec(*read_code_blocks("docs/limits.md", "python"), names)
    await names["main"]()
    assert serve_request == [10]
