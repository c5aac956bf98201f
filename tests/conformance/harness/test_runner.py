import re
import sys
import time
from pathlib import Path

import attrs
import psutil
import pytest
import trio
import trio.testing

from inferwire.errors import InferwireError
from inferwire_conformance.cases import get_all_cases
from inferwire_conformance.cases import link as link_cases
from inferwire_conformance.harness import Case, case_recorder, recorder, run_suite, runner
from inferwire_conformance.harness.certificates import issue_certificate
from inferwire_conformance.processes import ProcessTree
from inferwire_conformance.providers import Provider

FAULTY = Provider("faulty", (sys.executable, str(Path(__file__).with_name("faulty_provider.py"))))


def make_case(fault, rule="HTTP-1", **options):
    async def run_script(context):
        await context.assert_round_trip(context.send_request(target=f"/{fault}"))

    return Case(fault, fault, (rule,), run_script, **options)


async def run_cases(*cases, provider=FAULTY, **options):
    cases = [make_case(each) if isinstance(each, str) else each for each in cases]
    return (await run_suite(provider, cases, **{"jobs": 1} | options)).cases


def summarize_result(result):
    return result.verdict, *(finding.rule for finding in result.findings)


def find_pids(result):
    return [int(pid) for pid in re.findall(r"in process (\d+)", result.stderr)]


async def wait_for_exit(pids):
    def is_alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert pids
    with trio.fail_after(10):
        while any(map(is_alive, pids)):
            await trio.sleep(0.01)


def make_python_provider(code):
    return Provider("script", (sys.executable, "-Sc", code))


CONNECT = """
import os, socket, time
host, port = os.environ["INFERWIRE_RUNTIME"].split(":")
link = socket.create_connection((host, int(port)))
"""


@pytest.fixture
def short_timeout(monkeypatch):
    """Shorten only the idle timeout, so that load on the machine causes no failure."""
    monkeypatch.setattr(recorder, "WAIT_SECONDS", 0.5)


async def test_one_process_serves_many_cases_and_ends_with_the_run():
    seen = []
    first, second = await run_cases("one", "two", on_result=seen.append)
    assert seen == [first, second]
    assert summarize_result(first) == summarize_result(second) == ("pass",)
    assert set(find_pids(first)) == set(find_pids(second))
    assert "one in" not in second.stderr
    await wait_for_exit(find_pids(first))


async def test_a_trace_has_all_three_parties_and_only_the_case_itself():
    [result] = await run_cases("one")
    assert {record.sender for record in result.trace} == {"runtime", "provider", "upstream"}
    assert "still-there" not in repr(result.trace)


async def test_a_finding_points_at_the_first_message_that_differs():
    async def run_script(context):
        exchange, socket = await context.start_websocket_exchange()
        socket.send("same", "wrong", "last")
        await exchange.expect_messages(["same", "right", "last"])

    [result] = await run_cases(Case("id", "", ("WS-3",), run_script))
    [index] = result.findings[0].records
    assert result.trace[index].message["params"]["data"] == "wrong"


async def test_a_crash_fails_its_case_alone_and_leaves_no_descendant():
    provider = attrs.evolve(FAULTY, command=(*FAULTY.command, "with-children"))
    crashed, after = await run_cases("crash", "one", provider=provider)
    assert summarize_result(crashed) == ("fail", "ISOLATE-1")
    assert crashed.findings[0].observed == "the provider exited with status 3"
    assert "crash in process" in crashed.stderr
    assert summarize_result(after) == ("pass",)
    await wait_for_exit(find_pids(crashed) + find_pids(after))


async def test_a_crash_just_after_the_last_check_belongs_to_that_case():
    late, after = await run_cases("crash-later", "one")
    assert (summarize_result(late), summarize_result(after)) == (("fail", "ISOLATE-1"), ("pass",))


async def test_a_crash_that_the_runtime_provoked_is_only_a_missed_should():
    [result] = await run_cases(make_case("crash", "LINK-8", violates_spec=True))
    assert summarize_result(result) == ("warn", "LINK-8")


async def test_a_provider_that_hangs_and_ignores_sigterm_is_killed(short_timeout):
    hung, after = await run_cases("hang", "one")
    assert (summarize_result(hung), summarize_result(after)) == (("fail", "HTTP-1"), ("pass",))
    assert hung.findings[0].observed == "timed out after 0.5 s"
    await wait_for_exit(find_pids(hung))


async def test_the_timeout_pauses_while_the_provider_is_busy(short_timeout):
    assert summarize_result(*await run_cases("work")) == ("pass",)


async def test_the_timeout_pauses_while_the_harness_is_sending(short_timeout):
    async def run_script(context):
        context.runtime.split_frame = lambda frame: [b""] * 500 + [frame]
        await context.assert_round_trip(context.send_request())

    assert summarize_result(*await run_cases(Case("id", "", ("LINK-2",), run_script))) == ("pass",)


async def test_only_a_case_about_the_schema_reports_resp_8():
    def make_schema_case(rules):
        async def run_script(context):
            exchange = context.send_request(target="/upper-case")
            await exchange.expect_clean_end(b"")

        return Case("id", "", rules, run_script)

    other, own = await run_cases(
        make_schema_case(("HTTP-1",)), make_schema_case(("HTTP-1", "RESP-8"))
    )
    assert (summarize_result(other), summarize_result(own)) == (("pass",), ("warn", "RESP-8"))


@pytest.mark.parametrize(("cpu_share", "verdict"), [(1, "fail"), (0.1, "error")])
async def test_a_provider_that_stays_busy_fails_unless_it_is_starved(
    monkeypatch, cpu_share, verdict
):
    monkeypatch.setattr(recorder, "BUSY_WAIT_SECONDS", 1)
    monkeypatch.setattr(ProcessTree, "get_cpu_seconds", lambda _: {1: time.monotonic() * cpu_share})
    [result] = await run_cases("spin")
    assert result.verdict == verdict
    assert "--time-scale" in (result.reason or result.findings[0].observed)


async def test_a_case_has_a_deadline_of_its_own(monkeypatch):
    monkeypatch.setattr(runner, "CASE_SECONDS", 0.1)
    [result] = await run_cases(
        Case("id", "title", ("HTTP-1",), lambda context: trio.sleep_forever())
    )
    assert result.findings[0].observed == "timed out after 0.1 s"


async def test_a_flood_of_frames_fails_with_a_short_trace(monkeypatch):
    monkeypatch.setattr(case_recorder, "_MAX_RECORDS", 5000)
    [result] = await run_cases("flood")
    assert summarize_result(result) == ("fail", "ISOLATE-1")
    assert result.findings[0].records[0] < len(result.trace) < 1000


async def test_a_lot_of_output_neither_blocks_the_provider_nor_is_kept():
    [result] = await run_cases("verbose")
    assert summarize_result(result) == ("pass",)
    assert 0 < len(result.stderr) < 100_000


@pytest.mark.parametrize(
    "fault", ["text", "not-json", "not-an-object", "nan", "too-deep", "unfinished"]
)
async def test_garbage_on_the_link_breaks_the_framing_rule(fault, short_timeout):
    assert summarize_result(*await run_cases(fault)) == ("fail", "LINK-1")


async def test_a_hang_that_does_not_repeat_on_a_new_process_still_fails(short_timeout):
    corrupt, victim = await run_cases("corrupt", "victim")
    assert (summarize_result(corrupt), summarize_result(victim)) == (("pass",), ("fail", "HTTP-1"))
    assert "served 1, ending with corrupt" in victim.reason


async def test_a_failure_that_repeats_is_shown_from_the_new_process():
    first, crashed = await run_cases("one", "crash")
    assert (summarize_result(crashed), crashed.reason) == (("fail", "ISOLATE-1"), None)
    assert set(find_pids(first)) != set(find_pids(crashed))


async def test_a_death_between_two_cases_is_reported():
    async with runner.open_runner(FAULTY) as case_runner:
        pids = find_pids(await case_runner.run(make_case("one")))
        psutil.Process(pids[0]).kill()
        await wait_for_exit(pids)
        await trio.testing.wait_all_tasks_blocked()
        assert summarize_result(await case_runner.run(make_case("two"))) == ("fail", "ISOLATE-1")


async def test_the_provider_restarts_after_a_case_that_violates_the_spec(short_timeout):
    async with runner.open_runner(FAULTY) as case_runner:
        await case_runner.run(make_case("corrupt", "LINK-8", violates_spec=True))
        assert summarize_result(await case_runner.run(make_case("victim"))) == ("pass",)


async def test_an_infinite_status_breaks_resp_7():
    assert summarize_result(*await run_cases("infinite")) == ("fail", "RESP-7")


async def test_a_second_registration_counts_however_late_it_comes():
    [registration] = [case for case in get_all_cases() if case.id == "link.registration"]
    _, result = await run_cases("register", registration)
    assert summarize_result(result) == ("warn", "LINK-4")


async def test_a_missing_feature_skips_without_starting_anything():
    [result] = await run_cases(
        make_case("one", needs=frozenset({"identity"})), provider=make_python_provider("1/0")
    )
    assert (result.verdict, result.reason) == ("skip", "the provider does not declare identity")


async def test_a_bug_in_a_case_gives_the_error_verdict():
    async def raise_error(context):
        raise KeyError("typo")

    async def violate_rule(context):
        context.send_request().end()

    results = await run_cases(
        *(Case("id", "", ("HTTP-1",), each) for each in (raise_error, violate_rule))
    )
    assert [result.verdict for result in results] == ["error", "error"]
    assert "typo" in results[0].reason
    assert "RUNTIME-4" in results[1].reason


async def test_a_run_can_stop_early():
    assert [each.id for each in await run_cases("one", "two", stop=lambda result: True)] == ["one"]


async def test_slow_cases_start_first_and_results_keep_their_order():
    seen = []
    results = await run_cases(
        "one", make_case("two", slow=True), on_result=lambda each: seen.append(each.id)
    )
    assert (seen, [each.id for each in results]) == (["two", "one"], ["one", "two"])


async def test_cancelling_a_run_ends_the_provider():
    with trio.CancelScope() as scope:
        async with runner.open_runner(FAULTY) as case_runner:
            result = await case_runner.run(make_case("one"))
            scope.cancel()
            await case_runner.run(make_case("hang"))
    assert scope.cancelled_caught
    await wait_for_exit(find_pids(result))


async def test_proxy_settings_are_not_inherited(monkeypatch):
    for name in "HTTP_PROXY", "all_proxy", "COPILOT_CONNECTION_TOKEN", "KEPT":
        monkeypatch.setenv(name, "x")

    async def run_script(context):
        await context.assert_round_trip(context.send_request(target="/environment"))
        await context.wait_until(
            lambda: "INFERWIRE_RUNTIME" in context.link.process.output, "output"
        )

    provider = attrs.evolve(FAULTY, environment={"GIVEN": "x"})
    [result] = await run_cases(Case("id", "", ("HTTP-1",), run_script), provider=provider)
    names = set(result.stderr.split())
    assert {"KEPT", "GIVEN"} <= names
    assert not {"HTTP_PROXY", "all_proxy", "COPILOT_CONNECTION_TOKEN"} & names


async def test_a_provider_can_spawn_the_runtime_on_stdio():
    case_ids = {"link.large-frame", "ws.kind-up-binary", "lost.in-body-closed"}
    cases = [case for case in get_all_cases() if case.id in case_ids]
    results = await run_cases(*cases, provider=attrs.evolve(FAULTY, attach="stdio"))
    assert [summarize_result(result) for result in results] == [("pass",)] * 3


@pytest.mark.parametrize(
    ("provider", "message"),
    [
        (Provider("none", ("no-such-program",)), "cannot run no-such-program"),
        (make_python_provider("raise SystemExit('no \\x1b[0m')"), r"status 1(.|\n)*no \\x1b"),
        (
            make_python_provider("import time; time.sleep(600)"),
            r"did not connect.*\$INFERWIRE_RUNTIME",
        ),
        (
            make_python_provider(CONNECT + "time.sleep(600)"),
            "did not call llmInference.setProvider",
        ),
        (make_python_provider(CONNECT + "link.close(); time.sleep(600)"), "closed the link before"),
        (make_python_provider(CONNECT + "link.send(b'hi\\r\\n\\r\\n'); time.sleep(600)"), "LINK-1"),
    ],
)
async def test_a_provider_that_never_registers_is_an_error(provider, message):
    with pytest.raises(InferwireError, match=message):
        await run_cases("one", "two", provider=provider, jobs=2, time_scale=0.1)


async def test_a_provider_that_cannot_be_started_again_leaves_the_rest_undecided(tmp_path):
    once = f"import os, sys; os.mkdir({str(tmp_path / 'lock')!r}); "
    provider = make_python_provider(once + f"os.execv(sys.executable, {FAULTY.command!r})")
    results = await run_cases("crash", "one", "two", provider=provider)
    assert [result.verdict for result in results] == ["fail", "error", "error"]
    assert "FileExistsError" in results[1].reason


async def test_cases_with_the_same_environment_share_a_process_that_has_its_variables():
    def make_environment(resources):
        return {"HTTP_PROXY": f"http://{resources.reserve_listener('proxy')}"}

    async def run_script(context):
        await context.open_upstream(listener="proxy")
        exchange = context.send_request(url="http://upstream.invalid/one")
        request = await context.assert_round_trip(exchange)
        context.expect_equal("the target", request.target, "http://upstream.invalid/one")

    proxied = Case("id", "", ("HTTP-1",), run_script, environment=make_environment)
    first, direct, second = await run_cases(proxied, "one", proxied)
    assert [summarize_result(result) for result in (first, direct, second)] == [("pass",)] * 3
    assert set(find_pids(first)) == set(find_pids(second)) != set(find_pids(direct))


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::1]"])
async def test_a_provider_with_ca_file_trusts_the_process_authority(host):
    async def run_script(context):
        certificate = issue_certificate(context.resources.authority, [host.strip("[]")])
        upstream = await context.open_upstream(certificate.make_server_context(), host=host)
        await context.assert_round_trip(context.send_request(url=upstream.get_url("/one")))

    provider = attrs.evolve(FAULTY, features=frozenset({"ca-file"}))
    [result] = await run_cases(Case("id", "", ("HTTP-1",), run_script), provider=provider)
    assert result.verdict == "pass" or result.reason == "this machine has no IPv6 loopback address"


async def test_idle_cases_wait_at_the_same_time_on_extra_processes():
    started, all_started = [], trio.Event()

    async def run_script(context):
        started.append(context)
        if len(started) == 3:
            all_started.set()
        await all_started.wait()

    case = Case("id", "", ("HTTP-11",), run_script, long=True, slow=True)
    assert [result.verdict for result in await run_cases(*[case] * 3, jobs=2)] == ["pass"] * 3


@pytest.mark.parametrize(
    ("spec", "expected"), [("0.2", ("fail", "HTTP-6")), ("0.1", ("warn", "HTTP-9"))]
)
async def test_corrupted_data_in_a_should_case_breaks_a_must(spec, expected):
    async def run_script(context):
        exchange, request = await context.start_forwarded_exchange()
        request.respond(b"wrong")
        await exchange.expect_clean_end(b"right")

    [result] = await run_cases(Case("id", "", ("HTTP-9",), run_script, spec=spec))
    assert summarize_result(result) == expected


async def test_a_crash_after_a_missed_should_is_still_reported():
    async def run_script(context):
        await context.assert_round_trip(context.send_request(target="/crash-later"))
        context.fail("one outcome", "another")

    [result] = await run_cases(Case("id", "", ("HTTP-9",), run_script))
    assert result.verdict == "fail"
    assert result.findings[0].rule == "ISOLATE-1"


async def test_a_long_trace_keeps_its_end_and_the_finding_points_into_it(monkeypatch):
    monkeypatch.setattr(runner, "_MAX_TRACE_RECORDS", 5)

    async def run_script(context):
        for number in range(20):
            context.note("runtime", "provider", str(number))
        context.fail("one outcome", "another")

    [result] = await run_cases(Case("id", "", ("HTTP-1",), run_script))
    assert len(result.trace) == 5
    assert result.trace[result.findings[0].records[0]].note == "19"


async def test_link_9_is_inconclusive_if_the_harness_cannot_observe_a_stall(monkeypatch):
    monkeypatch.setattr(link_cases, "_MAX_STALL_ATTEMPTS", 30)
    [case] = [case for case in get_all_cases() if case.id == "link.frames-go-out-whole"]

    async def block_event_loop():
        while True:
            time.sleep(0.02)
            await trio.lowlevel.checkpoint()

    async def run_script(context):
        context.nursery.start_soon(block_event_loop)
        await case.script(context)

    [result] = await run_cases(attrs.evolve(case, script=run_script))
    assert (result.verdict, result.findings) == ("error", ())
    assert "too busy" in result.reason
