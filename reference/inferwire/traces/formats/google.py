"""Google's Interactions API, which the runtime uses for the provider type `google`."""

from collections.abc import Iterator

from ._types import (
    Delta,
    EventInfo,
    JsonObject,
    Message,
    Part,
    Role,
    Usage,
    get_count,
    get_index,
    get_object,
    get_objects,
    get_string,
    iter_system_message,
    parse_content,
    parse_tool_call,
)

NAME = "google"

_OWN_KEYS = frozenset({"system_instruction", "generation_config", "previous_interaction_id"})
_ROLES: dict[str, Role] = {"user_input": "user", "system_input": "system"}


def is_request(body: JsonObject) -> bool:
    return not _OWN_KEYS.isdisjoint(body) or any(
        step.get("type") in ("user_input", "function_result") for step in get_objects(body, "input")
    )


def iter_messages(body: JsonObject) -> Iterator[Message]:
    yield from iter_system_message(body, "system_instruction")
    if get_string(body, "input"):
        yield Message("user", parse_content(body, "input"), "input")
    for index, step in enumerate(get_objects(body, "input")):
        yield Message(*_parse_step(step), f"input[{index}]")


def _parse_step(step: JsonObject) -> tuple[Role, list[Part]]:
    step_type = get_string(step, "type") or ""
    if step_type == "thought":
        return "assistant", parse_content(step, "summary", "reasoning")
    if step_type.endswith("_call"):
        call = parse_tool_call(step, "arguments", get_string(step, "id"))
        call.name = call.name or step_type.removesuffix("_call")
        return "assistant", [call]
    if step_type.endswith("_result"):
        return "tool", parse_content(step, "result", "tool_result", get_string(step, "call_id"))
    return _ROLES.get(step_type, "assistant"), parse_content(step, "content")


def is_event(event: JsonObject) -> bool:
    return "event_type" in event or "steps" in event or "usageMetadata" in event


def iter_deltas(event: JsonObject) -> Iterator[Delta]:
    index, step, delta = (
        get_index(event, "index"),
        get_object(event, "step"),
        get_object(event, "delta"),
    )
    # `step.start` may already carry the beginning of the text.
    for holder in (*get_objects(step, "content"), delta):
        if get_string(holder, "text"):
            yield Delta((index, "text"), "text", holder, "text")
    for holder in (*get_objects(step, "summary"), get_object(delta, "content")):
        if get_string(holder, "text"):
            yield Delta((index, "reasoning"), "reasoning", holder, "text")
    if get_string(delta, "arguments"):
        yield Delta((index, "tool_call"), "tool_call", delta, "arguments")


def parse_event(event: JsonObject) -> EventInfo:
    if step := get_object(event, "step"):
        parts = [((get_index(event, "index"), part.kind), part) for part in _parse_step(step)[1]]
        return EventInfo({}, error=step.get("error"), parts=parts)
    interaction = get_object(event, "interaction") or event
    errors = [event.get("error"), *get_objects(interaction, "errors")]
    if interaction.get("status") == "failed":
        errors.append("the interaction failed")
    return EventInfo(
        interaction,
        interaction.get("usage")
        or get_object(event, "metadata").get("total_usage")
        or event.get("usageMetadata"),
        next(filter(None, errors), None),
        is_final=event.get("event_type") == "interaction.completed",
        output=[part for s in get_objects(interaction, "steps") for part in _parse_step(s)[1]],
    )


def parse_usage(usage: JsonObject) -> Usage | None:
    """Thoughts and tool-use prompts are counted separately. Camel case is `generateContent`'s."""
    if usage.keys().isdisjoint(("total_input_tokens", "total_output_tokens", "promptTokenCount")):
        return None
    reasoning = get_count(usage, "total_thought_tokens", "thoughtsTokenCount")
    return Usage(
        input=get_count(usage, "total_input_tokens", "promptTokenCount")
        + get_count(usage, "total_tool_use_tokens", "toolUsePromptTokenCount"),
        output=get_count(usage, "total_output_tokens", "candidatesTokenCount") + reasoning,
        cached=get_count(usage, "total_cached_tokens", "cachedContentTokenCount"),
        reasoning=reasoning,
    )
