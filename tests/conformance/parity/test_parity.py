"""`inferwire parity` on the real runtime."""

import json
import shlex

import pytest

from inferwire_conformance.cases import get_all_cases
from inferwire_conformance.parity import SCENARIOS
from inferwire_conformance.rules import RULES
from tests.support.cli import FORWARDING_HANDLER, inferwire, write_provider
from tests.support.docs import read_code_blocks
from tests.support.runtime import get_installed_runtime


@pytest.fixture
def run_parity(tmp_path):
    """Return a function that runs the named scenarios. It returns the result and each verdict."""
    get_installed_runtime()

    def run(names, *arguments):
        path = tmp_path / "result.json"
        selection = [word for name in names for word in ("--case", f"parity.{name}")]
        result = inferwire("parity", "--json", path, *selection, *arguments)
        scenarios = json.loads(path.read_bytes())["scenarios"] if path.exists() else []
        return result, {item["id"].removeprefix("parity."): item for item in scenarios}

    return run


def write_script(directory, text):
    path = directory / "runtime"
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o700)
    return path


def get_rules(scenario):
    return [finding["rule"] for finding in scenario["findings"]]


def test_scenarios_have_unique_ids_and_current_rules():
    ids = [scenario.id for scenario in (*SCENARIOS, *get_all_cases())]
    assert len(ids) == len(set(ids))
    assert {rule for scenario in SCENARIOS for rule in scenario.rules} <= RULES.keys()


@pytest.mark.slow
def test_reference_matches_the_runtime(run_parity):
    result, scenarios = run_parity([], "--strict")
    assert result.exit_code == 0, result.output
    assert len(scenarios) == len(SCENARIOS)
    skipped = {name for name, scenario in scenarios.items() if scenario["verdict"] != "pass"}
    assert skipped <= {"url.ipv6", "url.ipv6-ws"}


def test_documented_command(run_parity):
    [command] = read_code_blocks("docs/parity.md", "sh")
    result, scenarios = run_parity([], *shlex.split(command)[2:])
    assert result.exit_code == 0, result.output
    assert [scenario["verdict"] for scenario in scenarios.values()] == ["pass"]


def test_each_kind_of_difference_breaks_its_own_rule(run_parity, tmp_path):
    handler = """
                if "v1?" in exchange.url:
                    exchange = exchange.with_url(exchange.url.replace("?", "?x&"))
                if "x-api-key" in exchange.headers:
                    body = '{"error": {"message": "%s"}}' % (exchange.headers["x-api-key"],)
                    await exchange.respond(400, body=body)
                    return
                if "api-key" in exchange.headers:
                    exchange = exchange.with_headers({"x-initiator": "agent"})
                await inferwire.forward(exchange)"""
    expected = {
        "status.400": [],
        "url.query": ["HTTP-1"],
        "provider.anthropic": ["FAIL-4", "HTTP-1"],
        "provider.azure-chat": ["HTTP-2"],
    }
    command = write_provider(tmp_path, handler.replace("\n" + " " * 12, "\n"))
    result, scenarios = run_parity(expected, "--jobs", 1, "--", *command)
    assert result.exit_code == 1, result.output
    assert {name: get_rules(scenario) for name, scenario in scenarios.items()} == expected
    leak, failure = scenarios["provider.anthropic"]["findings"]
    assert leak["consequence"].startswith("the key is shown in the error when ")
    assert failure["expected"] == "alone: answered (sent: POST /v1/messages)"
    assert failure["observed"].startswith("through the provider: failed with status 400")


def test_bypassed_proxy_fails_and_stated_limit_passes(run_parity, tmp_path):
    command = ["env", "-u", "HTTP_PROXY", *write_provider(tmp_path, FORWARDING_HANDLER)]
    names = "proxy.http", "limit.settings-proxy", "network.proxy"
    result, scenarios = run_parity(names, "--", *command)
    assert result.exit_code == 1, result.output
    assert [scenarios[name]["verdict"] for name in names] == ["fail", "pass", "skip"]
    [finding] = scenarios["proxy.http"]["findings"]
    assert finding["consequence"] == "the proxy is bypassed when HTTP_PROXY is set"
    assert "no frame carries" in scenarios["limit.settings-proxy"]["reason"]


def test_provider_that_exits_fails_only_that_scenario(run_parity, tmp_path):
    handler = f"os._exit(3) if '?' in exchange.url else {FORWARDING_HANDLER}"
    command = write_provider(tmp_path, handler)
    result, scenarios = run_parity(["url.query", "status.400"], "--jobs", 1, "--", *command)
    assert result.exit_code == 1, result.output
    assert get_rules(scenarios["url.query"]) == ["ISOLATE-1"]
    assert scenarios["status.400"]["verdict"] == "pass"


def test_provider_that_sends_nothing_gets_a_verdict(run_parity, tmp_path):
    """The scripts expect requests and handshakes, which never arrive or arrive over HTTP."""
    is_refused = "exchange.transport == 'websocket' or '/chat/' in exchange.url"
    handler = f"await (exchange.respond(400) if {is_refused} else inferwire.forward(exchange))"
    names = "message.ping", "connection.closed"
    result, scenarios = run_parity(names, "--jobs", 1, "--", *write_provider(tmp_path, handler))
    assert result.exit_code == 1, result.output
    assert [get_rules(scenarios[name]) for name in names] == [["WS-11"], ["HTTP-9"]]


def test_drift_blames_the_runtime(run_parity, tmp_path):
    binary = shlex.quote(str(get_installed_runtime().binary))
    runtime = write_script(tmp_path, f'unset HTTP_PROXY\nexec {binary} "$@"')
    result, scenarios = run_parity(["proxy.http"], "--runtime", runtime)
    assert result.exit_code == 2, result.output
    scenario = scenarios["proxy.http"]
    assert (scenario["verdict"], scenario["findings"]) == ("error", [])
    assert f"Runtime {runtime} has drifted from SPEC.md" in scenario["reason"]


def test_process_that_cannot_start_is_reported(run_parity, tmp_path):
    script = write_script(tmp_path, "echo no such option; exit 1")
    for arguments in ("--runtime", script), ("--", script):
        result, scenarios = run_parity(["status.400", "proxy.http"], *arguments)
        assert (result.exit_code, scenarios) == (2, {})
        assert "no such option" in result.output
