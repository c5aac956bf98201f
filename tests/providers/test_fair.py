"""Neither the suite nor the explorer fails a provider that is correct but unusual."""

import pytest

from tests.providers.fair import TRAITS
from tests.providers.launch import run_with_provider

# Between them, every trait. Any one can also run alone, as fair.py shows.
COMBINATIONS = {
    "slow-and-verbose": [
        "Slow",
        "BuffersTheBody",
        "AlwaysBase64",
        "EndsInItsOwnFrame",
        "NullsOptionalFields",
        "NeverReusesAConnection",
    ],
    "terse-without-websocket": [
        "NoWebSocket",
        "OmitsOptionalFields",
        "StringCallIds",
        "RejectsFinishedIds",
        "SilentAfterACancel",
        "JoinsAndAddsHeaders",
    ],
}


def test_the_combinations_have_every_trait():
    assert {name for names in COMBINATIONS.values() for name in names} == set(TRAITS)


@pytest.mark.parametrize(
    "command",
    [pytest.param(["conform"], marks=pytest.mark.slow), ["explore", "--count", "30"]],
    ids=lambda command: command[0],
)
@pytest.mark.parametrize("names", COMBINATIONS.values(), ids=COMBINATIONS)
def test_it_breaks_no_must(names, command):
    options = ["--without", "websocket"] if "NoWebSocket" in names else ["--jobs", "10"]
    done = run_with_provider([*command, *options], "tests.providers.fair", *names)
    assert done.returncode == 0, done.stdout + done.stderr
