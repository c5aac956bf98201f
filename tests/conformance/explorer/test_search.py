"""The explorer finds the faults of broken providers, and reports the right rule."""

import functools
import re

import pytest
import trio

from inferwire_conformance.explorer import Explorer, format_steps, parse_steps
from inferwire_conformance.harness import run_suite
from tests.providers.broken import BROKEN
from tests.providers.broken.registry import TIME_SCALE
from tests.providers.launch import make_provider

EXPLORER = Explorer(strict=True)


def make_runner(name):
    def run(cases, should_continue):
        broken = make_provider("tests.providers.broken", name)
        options = {
            "jobs": 1,
            "time_scale": TIME_SCALE,
            "stop": lambda result: not should_continue(result),
        }
        trio.run(functools.partial(run_suite, broken, cases, **options))

    return run


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("DecodesEveryBodyAsText", "http end:ascii:0 chunked:200 data:(binary|text|encoded):1"),
        ("RetriesABrokenConnection", "http drop"),
        ("IgnoresRefusals", "http refuse"),
        ("SplitsLongMessages", r"websocket accept data:ascii:\d{5,6}"),
    ],
)
def test_it_finds_and_shrinks(name, steps):
    run = make_runner(name)
    summary = EXPLORER.search_seeds(
        run, range(200), lambda result: not EXPLORER.get_broken_rules(result)
    )
    found = summary.shortest[BROKEN[name].rules[0]]
    shrunk = EXPLORER.shrink(run, found, seconds=600)
    assert re.fullmatch(steps, re.sub(r"\b[a-f]\.", "", format_steps(shrunk.conversation)))
    assert len(shrunk.conversation) < len(found.conversation)
    assert shrunk.repeats


RESPONSE = "a.http a.end:ascii:0 a.chunked:200"
STREAMING = f"{RESPONSE} a.data:ascii:1 a.wait"
SOCKET = "a.websocket a.accept"


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("StripsAByteOrderMark", "a.http a.send:text:8 a.send:text:8"),
        ("IgnoresACancelAfterTheEnd", f"{STREAMING} a.cancel"),
        ("EndsCleanlyAfterACancel", f"{STREAMING} a.cancel"),
        ("RelaysWholeLines", STREAMING),
        ("EndsOnlyWithData", RESPONSE),
        ("EndsCleanlyInAFinallyBlock", f"{RESPONSE} a.drop"),
        ("SendsValidUtf8AsText", f"{SOCKET} a.data:encoded:4"),
        ("DropsEmptyMessages", f"{SOCKET} a.data:ascii:0"),
        ("DropsTheMessageThatComesWithTheEnd", f"{SOCKET} a.end:ascii:1"),
        ("TakesEveryCloseForClean", f"{SOCKET} a.crash"),
        ("NeverAnswersPings", f"{SOCKET} a.ping a.wait"),
        ("HidesWhyAHandshakeFailed", "a.websocket a.deny"),
        ("ServesOneAtATime", f"b.websocket b.accept {RESPONSE}"),
        ("GivesChunksToTheLatestExchange", "a.http b.http a.send:ascii:64 b.end:ascii:0 b.wait"),
        (
            "KeepsOneFrameInFlightInAll",
            f"b.websocket b.hold b.accept b.send:ascii:1 {RESPONSE} a.finish a.wait",
        ),
    ],
)
def test_it_reports_the_rule_that_was_broken(name, steps):
    result = EXPLORER.replay(make_runner(name), parse_steps(steps))
    assert EXPLORER.get_broken_rules(result) == [BROKEN[name].rules[0]], result.findings
