"""Installs each official SDK and forwards through it."""

import json
import re

import pytest

from inferwire.errors import InferwireError
from inferwire_conformance import adapters
from tests.support.cli import inferwire
from tests.support.tools import skip_outside_ci

pytestmark = [pytest.mark.sdk, pytest.mark.parametrize("name", adapters.NAMES[1:])]


@pytest.fixture(autouse=True)
def _install_sdk(name):
    try:
        adapters.prepare_provider(name)
    except adapters.MissingToolchain as error:
        skip_outside_ci(str(error))
    except InferwireError as error:
        if re.search(r"Could not resolve dependencies.*com\.github:copilot-sdk-java", str(error)):
            pytest.skip("this Maven repository does not have the pinned Java SDK")
        raise


def test_conform_runs_on_the_sdk(name):
    completed = inferwire(
        "conform",
        "--sdk",
        name,
        "--case=response.plain",
        "--case=start.handler-sees-root",
        "--time-scale=4",
        "--json=-",
    )
    assert completed.exit_code == 0
    verdicts = [case["verdict"] for case in json.loads(completed.stdout)["cases"]]
    assert len(verdicts) == 2
    assert {*verdicts} <= {"pass", "warn"}


def test_bench_runs_on_the_sdk_over_tls_and_websocket(name):
    quick = "--rounds=1", "--seconds=0.01", "--warm-up=0.01", "--patience=60"
    completed = inferwire(
        "bench",
        "--sdk",
        name,
        "--row=https",
        "--row=round-trips",
        "--row=stdio-websocket-turn",
        "--scale=0.1",
        *quick,
        "--json=-",
    )
    assert completed.exit_code == 0
    for row in json.loads(completed.stdout)["rows"]:
        if row["cells"][0]["skipped"]:
            skip_outside_ci(f"the {name} SDK has no WebSocket on {adapters.get_toolchain(name)}")
        assert row["cells"][0]["figures"]["median"] > 0
