"""Compares the two runs of a scenario, and assigns each difference to the runtime or a rule."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..harness.formatting import format_difference, format_value
from ..results import Finding, Impact
from ..rules import RULES
from .context import Received
from .observation import LINK_LOST, Observation
from .scenario import (
    ANSWERED,
    API_KEY,
    MESSAGE,
    PARITY_RULE,
    PROXY_PASSWORD,
    SILENTLY_RETRIED,
    TIMED_OUT,
    Behavior,
    Scenario,
)

_CREDENTIAL_HEADERS = ("authorization", "api-key", "x-api-key", "x-goog-api-key", "cookie")
# Each HTTP client frames the request and negotiates the connection in its own way.
_CLIENT_HEADERS = frozenset(
    {"accept-encoding", "connection", "content-length", "transfer-encoding", "sec-websocket-key"}
)
# The runtime generates these for each session or request: a time, a UUID or a digest.
_GENERATED_VALUE = re.compile(
    r"\d{4}-\d\d-\d\dT[\d:.+Z-]+|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b[0-9a-f]{32,64}\b"
)


def find_drift(scenario: Scenario, alone: Observation) -> str | None:
    """Describe how the runtime alone departs from what `scenario` states, if it does."""
    if alone.behavior != scenario.alone:
        expected, observed = _format_behaviors(scenario.alone, alone.behavior)
        return f"expected: {expected}; observed: {observed}"
    if scenario.error_text and not _shows_text(alone, scenario.error_text[0]):
        return f"no error message contains {scenario.error_text[0]!r}"
    return None


class _Effect(NamedTuple):
    """A broken rule, and what a user notices."""

    rule: str
    text: str
    impact: Impact = Impact.MINOR


_Difference = tuple[_Effect, str, str]  # With a description of each run.


def find_differences(scenario: Scenario, alone: Observation, through: Observation) -> list[Finding]:
    """Return at most one finding for each rule that `through`, the run with a provider, breaks."""
    differences = list(_find_leaks(alone, through))
    if through.behavior == alone.behavior:
        differences += _compare_requests(scenario, alone, through)
        differences += _compare_turns(scenario, alone, through)
    elif not (scenario.difference and through.behavior == scenario.difference.behavior):
        expected, observed = _format_behaviors(alone.behavior, through.behavior)
        if through.failures and not alone.failures:
            observed += f" ({format_value(through.failures[-1].message)})"
        effect = _classify_behavior(scenario, alone.behavior, through.behavior)
        differences.append((effect, expected, observed))
    findings: dict[str, Finding] = {}
    for effect, expected, observed in differences:
        finding = Finding(
            effect.rule,
            f"alone: {expected}",
            f"through the provider: {observed}",
            consequence=f"{effect.text} when {scenario.condition}",
            impact=effect.impact,
        )
        findings.setdefault(effect.rule, finding)
    return sorted(findings.values(), key=lambda finding: RULES[finding.rule].level)


def _format_behaviors(first: Behavior, second: Behavior) -> tuple[str, str]:
    def format_behavior(behavior: Behavior) -> str:
        if first.requests == second.requests:
            return behavior.format_outcomes()
        return f"{behavior.format_outcomes()} (sent: {behavior.format_requests()})"

    return format_behavior(first), format_behavior(second)


def _classify_behavior(scenario: Scenario, alone: Behavior, through: Behavior) -> _Effect:
    """Return the most serious effect of the difference between two behaviors."""

    def count_extra(text: str) -> int:
        """Return how many more outcomes and requests contain `text` with a provider."""
        return sum(
            sign * sum(text in item for item in (*behavior.outcomes, *behavior.requests))
            for sign, behavior in ((1, through), (-1, alone))
        )

    if count_extra(LINK_LOST) > 0:
        return _Effect("ISOLATE-1", "the provider exits", Impact.FAILURE)
    if count_extra(" at other") > 0:
        return _Effect("REDIRECT-6", "another origin gets the request", Impact.LEAK)
    rule = PARITY_RULE if scenario.rule == "REDIRECT-6" else scenario.rule  # It forbids only that.
    if count_extra(TIMED_OUT) > 0:
        return _Effect(rule, "the turn hangs", Impact.FAILURE)
    if count_extra("wrong answer") > 0:
        return _Effect(rule, "the answer is wrong", Impact.FAILURE)
    if count_extra(ANSWERED) < 0:
        return _Effect(rule, "the turn fails", Impact.FAILURE)
    is_direct = through.requests and not re.search(" via |refused", through.format_requests())
    is_answered = ANSWERED in through.format_outcomes()
    is_admitted = count_extra(ANSWERED) > 0
    if is_direct and (count_extra(" via ") < 0 or (is_admitted and "proxy" in scenario.name)):
        impact = Impact.LEAK if rule == "PROXY-1" else Impact.MINOR
        return _Effect(rule, "the proxy is bypassed", impact)
    if is_admitted and scenario.make_tls:
        impact = Impact.MINOR if rule == PARITY_RULE else Impact.LEAK
        return _Effect(rule, "the certificate is accepted", impact)

    # With the same requests and answers, no data is lost or leaked, so no MUST is broken.
    if through.requests == alone.requests and (RULES[rule].level == "MUST" or not is_answered):
        rule = PARITY_RULE
    for text, is_shown in (
        ("the upstream request stays open", count_extra("(left open)") > 0),
        ("the turn falls back to HTTP", count_extra(MESSAGE) < 0),
        ("the call fails and is retried", count_extra("failed call") > 0),
        ("the turn is delayed by a silent retry", count_extra(SILENTLY_RETRIED) > 0),
        ("a request is served that the runtime would refuse", is_admitted),
        ("a failed call goes unreported", count_extra("failed call") < 0 and is_answered),
        ("the turn fails in a different way", through.outcomes != alone.outcomes),
        ("the request takes a different route", count_extra(" via ") or count_extra("via proxy")),
        ("the connection is not reused as expected", scenario.shows_connections),
        (f"the {', '.join(scenario.shown_headers)} header differs", scenario.shown_headers),
        ("a request is repeated", len(through.requests) > len(alone.requests)),
    ):
        if is_shown:
            return _Effect(rule, text)
    return _Effect(rule, "the upstream gets a different URL or method")


def _find_leaks(alone: Observation, through: Observation) -> Iterator[_Difference]:
    for rule, name, secret in ("FAIL-4", "key", API_KEY), ("PROXY-4", "password", PROXY_PASSWORD):
        if _shows_text(through, secret) and not _shows_text(alone, secret):
            message = next(item.message for item in through.failures if secret in item.message)
            effect = _Effect(rule, f"the {name} is shown in the error", Impact.LEAK)
            yield effect, f"no error shows the {name}", format_value(message)
    if _has_proxy_credentials(through) and not _has_proxy_credentials(alone):
        effect = _Effect("PROXY-4", "the upstream gets the proxy's password", Impact.LEAK)
        yield effect, "no proxy-authorization at the upstream", "the upstream got it"
    if API_KEY in through.proxy_text:
        effect = _Effect("PROXY-1", "the proxy gets the key", Impact.LEAK)
        yield effect, "CONNECT has no key", "CONNECT has the key"


def _has_proxy_credentials(observation: Observation) -> bool:
    return any("proxy-authorization" in item.headers for item in observation.received)


def _shows_text(observation: Observation, text: str) -> bool:
    return any(text in failure.message for failure in observation.failures)


def _compare_requests(
    scenario: Scenario, alone: Observation, through: Observation
) -> Iterator[_Difference]:
    for first, second in zip(alone.received, through.received, strict=True):
        bodies = _mask_generated_values(first.body), _mask_generated_values(second.body)
        if bodies[0] != bodies[1]:
            rule = "WS-3" if first.summary == MESSAGE else "BODY-1"
            effect = _Effect(rule, "the upstream gets a different prompt", Impact.FAILURE)
            yield effect, *format_difference(*bodies)
        names = first.headers.keys() - _CLIENT_HEADERS if scenario.compares_all_headers else ()
        for name in (*_CREDENTIAL_HEADERS, *sorted(names)):
            if _format_header(first, name) != _format_header(second, name):
                rule = "HTTP-2" if name in first.headers else "HTTP-7"
                if first.headers.get(name) == "*/*":  # A default, which no start frame has.
                    rule = PARITY_RULE
                effect = _Effect(rule, f"the upstream gets a different {name} header")
                yield effect, _format_header(first, name), _format_header(second, name)


def _format_header(received: Received, name: str) -> str:
    value = received.headers.get(name)
    return f"no {name}" if value is None else f"{name}: {_mask_generated_values(value)}"


def _mask_generated_values(text: str) -> str:
    return _GENERATED_VALUE.sub("GENERATED", text)


def _compare_turns(
    scenario: Scenario, alone: Observation, through: Observation
) -> Iterator[_Difference]:
    for first, second in zip(alone.turns, through.turns, strict=True):
        if first.answer and first.streamed_text != second.streamed_text:
            texts = format_difference(first.streamed_text, second.streamed_text)
            yield _Effect(scenario.rule, "the streamed text differs", Impact.FAILURE), *texts
    for expected, observed in zip(alone.failures, through.failures, strict=False):
        # Without a response, the status and the message are the HTTP client's own.
        if expected.status is not None and expected != observed:
            rule = PARITY_RULE if expected.status == observed.status else "HTTP-4"
            texts = format_difference(
                f"{expected.status} {expected.message}", f"{observed.status} {observed.message}"
            )
            yield _Effect(rule, "the user sees a different error"), *texts
    if scenario.error_text and not _shows_text(through, text := scenario.error_text[0]):
        messages = format_value([failure.message for failure in through.failures[:1]])
        effect = _Effect(scenario.error_text[1], f"the error does not mention {text}")
        yield effect, f"an error that contains {text!r}", messages
