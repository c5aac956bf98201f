"""Runs a scenario's session on a deployment, and collects what happened."""

import collections
import contextlib
import itertools
import uuid
from typing import Any

import attrs
import trio

from inferwire.traces.records import REQUEST_START, Record

from .answers import FIRST_PARTY_MODEL
from .application import Failure, Message, RuntimeCallError, Turn
from .context import Received, ScenarioContext
from .deployment import Deployment
from .scenario import (
    ABORTED,
    ANSWERED,
    API_KEY,
    RETRYING,
    RETRYING_AGAIN,
    TIMED_OUT,
    Behavior,
    format_failure,
)

LINK_LOST = "the link was lost"

_SESSION_SECONDS = 120.0
_BACKOFF_SECONDS = 30.0  # More than the runtime's longest delay before its first two retries.


@attrs.frozen
class Observation:
    """One run of a scenario.

    Attributes:
        proxy_text: The target and headers of every CONNECT request.
        bypassed_provider: Whether the runtime sent a model request past its provider.
    """

    behavior: Behavior
    turns: tuple[Turn, ...] = ()
    received: tuple[Received, ...] = ()
    proxy_text: str = ""
    bypassed_provider: bool = False
    trace: tuple[Record, ...] = ()
    provider_output: str = ""

    @property
    def failures(self) -> list[Failure]:
        """Every failed call and failed turn, in order."""
        return [
            failure
            for turn in self.turns
            for failure in (*turn.failed_calls, turn.error)
            if failure
        ]

    @property
    def is_clean(self) -> bool:
        """Whether the processes are fit for another scenario."""
        return not {TIMED_OUT, LINK_LOST}.intersection(self.behavior.outcomes)


async def observe_scenario(context: ScenarioContext, deployment: Deployment) -> Observation:
    """Run the session of `context.scenario`. A failure of the session is part of the result."""
    context.deployment = deployment
    _attach_listeners(context)
    turns: list[Turn] = []
    outcomes: list[str] = []
    with trio.move_on_after(_SESSION_SECONDS * context.recorder.time_scale) as scope:
        try:
            await _run_session(context, turns, outcomes)
        except RuntimeCallError as error:
            outcomes.append(LINK_LOST if deployment.has_lost_link else str(error))
    if scope.cancelled_caught:
        outcomes.append(TIMED_OUT)

    received = context.received
    if any(outcome in (RETRYING, RETRYING_AGAIN) for outcome in outcomes):
        # The retry that was aborted may or may not have reached the upstream.
        received = list({item.summary: item for item in received}.values())
    requests = _collapse_repeats([item.summary for item in received])
    if not context.calls:
        for name, proxy in context.proxies.items():
            requests += [f"{name} refused with {code}" for code in dict.fromkeys(proxy.refusals)]
    tunnels = [
        f"{request.target} {request.headers}"
        for proxy in context.proxies.values()
        for request in proxy.requests
        if request.method == "CONNECT"
    ]
    trace = tuple(context.recorder.records)
    has_start = any((record.message or {}).get("method") == REQUEST_START for record in trace)
    output = deployment.provider.output if deployment.provider else ""
    if deployment.provider:
        deployment.provider.clear_output()
    return Observation(
        Behavior(tuple(outcomes), tuple(requests)),
        tuple(turns),
        tuple(received),
        proxy_text="\n".join(tunnels),
        bypassed_provider=bool(deployment.relay and context.calls and not has_start),
        trace=trace,
        provider_output=output,
    )


def _attach_listeners(context: ScenarioContext) -> None:
    call_counts: collections.Counter[str] = collections.Counter()

    def receive_event(params: Message) -> None:
        if params["sessionId"] == context.session_id:
            event = params["event"]
            data = dict(event["data"])
            for name in {"message", "errorMessage"}.intersection(data):
                if event["type"] in ("session.error", "model.call_failure"):
                    data[name] = context.restore_placeholders(str(data[name]))
                    context.recorder.note("runtime", "provider", f"{event['type']}: {data[name]}")
            context.turn.apply_event(event["type"], data)
            context.recorder.notify_waiters()

    def answer_callback(method: str, params: Message) -> Message | None:
        name = method.removeprefix("network.")
        results = context.scenario.callbacks.get(name) or [None]
        arguments = " ".join(f"{key}={value}" for key, value in sorted(params.items()))
        summary = context.restore_placeholders(f"{name} {arguments}")
        # Results are cached for a few seconds, so the number of identical calls varies.
        if all(item.summary != summary for item in context.received):
            context.add_received(summary)
        index = min(call_counts[name], len(results) - 1)
        call_counts[name] += 1
        result: Message | None = context.substitute(results[index])
        return result

    context.deployment.application.on_event = receive_event
    context.deployment.application.on_call = answer_callback
    if context.deployment.relay:
        context.deployment.relay.on_message = context.recorder.record_message


async def _run_session(context: ScenarioContext, turns: list[Turn], outcomes: list[str]) -> None:
    scenario, application = context.scenario, context.deployment.application
    if scenario.callbacks:
        await application.call("network.setProvider", **{name: {} for name in scenario.callbacks})
    context.session_id = str(uuid.uuid4())
    await application.call("session.create", **_make_session_settings(context))
    for expected in scenario.alone.outcomes:
        if context.calls and scenario.between_turns:
            await scenario.between_turns(context)
        turn = context.start_turn()
        await application.call("session.send", sessionId=context.session_id, prompt=scenario.prompt)
        # A persistent fault needs no retry to show itself, and each costs a second or more.
        outcomes.append(await _wait_for_outcome(context, 0 if expected == RETRYING else 1))
        turns.append(attrs.evolve(turn, failed_calls=list(turn.failed_calls)))
        if outcomes[-1] in (TIMED_OUT, LINK_LOST):
            return
        if not turn.is_idle:
            await context.abort_turn()
            await context.wait_until(lambda: context.turn.is_idle)
    with contextlib.suppress(RuntimeCallError):
        await application.call("session.destroy", sessionId=context.session_id)


def _make_session_settings(context: ScenarioContext) -> dict[str, Any]:
    scenario = context.scenario
    settings = {
        "sessionId": context.session_id,
        "model": "gpt-4.1",
        "streaming": True,
        # The default prompt names directories, which differ between the two runs.
        "systemMessage": {"mode": "replace", "content": "Be brief."},
        "availableTools": [],
    }
    if scenario.first_party_endpoints:
        settings |= {"model": FIRST_PARTY_MODEL, "gitHubToken": f"gho_{API_KEY}"}
    else:
        provider = {"type": "openai", "baseUrl": scenario.url, "apiKey": API_KEY}
        settings["provider"] = context.substitute({**provider, **scenario.provider})
    return {**settings, **scenario.session}


async def _wait_for_outcome(context: ScenarioContext, max_retries: int) -> str:
    turn, recorder = context.turn, context.recorder

    def has_ended() -> bool:
        return (
            (turn.is_idle and not context.pending_script_count)
            or turn.retry_count > max_retries
            or context.deployment.has_lost_link
        )

    backoff_deadline = trio.current_time() + _BACKOFF_SECONDS * recorder.time_scale
    while not await recorder.try_wait_until(has_ended, lambda: len(recorder.records)):
        is_waiting = turn.is_backing_off and trio.current_time() < backoff_deadline
        # On a loaded machine, only the session's timeout ends a turn that is still using a CPU.
        if not (is_waiting or context.pending_script_count or context.deployment.is_runnable()):
            return TIMED_OUT
    if context.deployment.has_lost_link:
        return LINK_LOST
    if turn.retry_count > max_retries:
        return RETRYING_AGAIN if max_retries else RETRYING
    count = len(turn.failed_calls)
    if turn.is_aborted:
        outcome = ABORTED
    elif turn.error:
        outcome, count = format_failure(turn.error.status), max(count - 1, 0)
    elif turn.answer == "".join(context.scenario.tokens):
        outcome = ANSWERED
    else:
        outcome = "ended with no answer" if turn.answer is None else "ended with a wrong answer"
    if turn.retry_count > count:
        return f"{outcome} after a silent retry"
    return f"{outcome} after {count} failed call{'s' * (count > 1)}" if count else outcome


def _collapse_repeats(summaries: list[str]) -> list[str]:
    """Write a run of more than two equal summaries once, with its length."""
    collapsed = []
    for summary, group in itertools.groupby(summaries):
        count = len(list(group))
        collapsed += [f"{summary} ({count} times)"] if count > 2 else [summary] * count
    return collapsed
