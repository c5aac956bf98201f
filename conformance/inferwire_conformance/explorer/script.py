"""Turns a conversation into a case that the harness can run."""

import functools
import json
from collections.abc import Collection

from ..harness import Case, CaseContext
from .executor import StepExecutor, WriteOptions
from .oracle import LABEL_HEADER, ExchangeOracle
from .steps import LINK, Conversation, Step, append_closing_steps

_PAUSE_SECONDS = 0.005


def make_case(name: str, conversation: Conversation, counted: Collection[str]) -> Case:
    websocket = any(step.verb == "websocket" for step in conversation)
    return Case(
        name,
        f"{len(conversation)} steps",
        ("ISOLATE-1", "RESP-8"),  # The harness counts the second only where it is named.
        functools.partial(_run_conversation, append_closing_steps(conversation), counted),
        needs=frozenset({"websocket"} if websocket else ()),
    )


async def _run_conversation(
    conversation: Conversation, counted: Collection[str], context: CaseContext
) -> None:
    write_options = WriteOptions()
    oracles: list[ExchangeOracle] = []
    executors: dict[str, StepExecutor] = {}
    for step in conversation:
        name = step.subject
        if name == LINK:
            await _execute_link_step(context, write_options, step)
            continue
        if name not in executors:
            exchange = context.create_exchange(**_make_start_fields(context, step))
            oracles.append(ExchangeOracle(context, name, exchange, oracles, counted))
            own_steps = (other for other in conversation if other.subject == name)
            executors[name] = StepExecutor(context, write_options, oracles[-1], own_steps)
        await executors[name].execute_step(step)

    if cancelled := [oracle for oracle in oracles if oracle.state.abandoned == "cancel"]:
        await context.wait_for_quiescence()  # A cancelled request may yet turn up at the upstream.
        for oracle in cancelled:
            await oracle.wait_for_effects()
    if "LINK-5" in counted:
        calls = context.runtime.calls
        await context.wait_until(
            lambda: all(call.reply for call in calls),
            "a reply to every call",
            rule="LINK-5",
            at=lambda: next(call.index for call in calls if not call.reply),
        )


def _make_start_fields(context: CaseContext, step: Step) -> dict[str, object]:
    target = f"/v1/responses/{step.subject}"
    fields: dict[str, object] = {
        "target": target,
        "headers": {LABEL_HEADER: [step.subject]},
        "sessionId": "explorer",
    }
    if step.verb == "websocket":
        fields["transport"] = "websocket"
    elif step.verb == "unreachable":
        fields["url"] = f"http://{context.reserve_refusing_address()}{target}"
    return fields


async def _execute_link_step(context: CaseContext, write_options: WriteOptions, step: Step) -> None:
    match step.verb, *step.arguments:
        case ["split", int(cuts)]:
            write_options.cut_count = cuts
            context.runtime.split_frame = write_options.split if cuts else None
        case ["respell"]:
            write_options.omits_false_flags = True
            context.runtime.serialize = _serialize_indented
        case ["notify"]:
            event = {"type": "session.updated", "sessionId": "explorer"}
            context.runtime.notify("session.lifecycle", event)
        case _:
            await context.pause(_PAUSE_SECONDS)


def _serialize_indented(message: object) -> bytes:
    return json.dumps(message, indent=1, sort_keys=True).encode()
