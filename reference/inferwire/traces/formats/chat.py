"""OpenAI's Chat Completions API, with the extensions of the common compatible servers."""

from collections.abc import Iterator

from ._types import (
    Delta,
    EventInfo,
    JsonObject,
    Message,
    Part,
    Usage,
    get_count,
    get_index,
    get_object,
    get_objects,
    get_role,
    get_string,
    parse_content,
    parse_tool_call,
)

NAME = "chat"
END_OF_STREAM = b"[DONE]"

# Those of DeepSeek, of OpenRouter and vLLM, and of Copilot.
_REASONING_KEYS = ("reasoning_content", "reasoning", "reasoning_text")


def is_request(body: JsonObject) -> bool:
    return isinstance(body.get("messages"), list)


def iter_messages(body: JsonObject) -> Iterator[Message]:
    for index, message in enumerate(get_objects(body, "messages")):
        yield Message(get_role(message), _parse_message(message), f"messages[{index}]")


def _parse_message(message: JsonObject) -> list[Part]:
    if get_role(message) == "tool":
        return parse_content(message, "content", "tool_result", get_string(message, "tool_call_id"))
    if len(message) == 2 and "role" in message and "content" in message:  # Most of a long history.
        return parse_content(message, "content")
    return [
        *(Part("reasoning", message, key) for key in _REASONING_KEYS if get_string(message, key)),
        *parse_content(message, "content"),
        *parse_content(message, "refusal"),
        *map(_parse_call, get_objects(message, "tool_calls")),
    ]


def _parse_call(call: JsonObject) -> Part:
    function, key = _get_function(call)
    return parse_tool_call(function, key, get_string(call, "id"))


def _get_function(call: JsonObject) -> tuple[JsonObject, str]:
    """Return the object that has the tool's name, and the key of the arguments in it."""
    if custom := get_object(call, "custom"):
        return custom, "input"
    return get_object(call, "function"), "arguments"


def _iter_calls(choice: JsonObject) -> Iterator[tuple[tuple[object, ...], JsonObject]]:
    for position, call in enumerate(get_objects(get_object(choice, "delta"), "tool_calls")):
        # Gemini's compatible endpoint has no index, and sends each call whole.
        index = get_index(call, "index") if "index" in call else get_string(call, "id") or position
        yield (get_index(choice, "index"), "tool_call", index), call


def iter_deltas(event: JsonObject) -> Iterator[Delta]:
    for choice in get_objects(event, "choices"):
        index, delta = get_index(choice, "index"), get_object(choice, "delta")
        for key in _REASONING_KEYS:
            if get_string(delta, key):
                yield Delta((index, key), "reasoning", delta, key)
        # OpenRouter repeats the reasoning in this list.
        for detail in get_objects(delta, "reasoning_details"):
            for key in ("text", "summary"):
                if get_string(detail, key):
                    yield Delta((index, "reasoning_details", key), "reasoning", detail, key)
        for key in ("content", "refusal"):
            if get_string(delta, key):
                yield Delta((index, key), "text", delta, key)
        for stream, call in _iter_calls(choice):
            function, key = _get_function(call)
            if get_string(function, key):
                yield Delta(stream, "tool_call", function, key)


def parse_event(event: JsonObject) -> EventInfo:
    # Groq puts a stream's usage in `x_groq`, and Moonshot puts it in the choice.
    usage = event.get("usage") or get_object(event, "x_groq").get("usage")
    info = EventInfo(event, usage, event if event.get("object") == "error" else event.get("error"))
    for choice in get_objects(event, "choices"):
        info.usage = info.usage or choice.get("usage")
        if choice.get("finish_reason") == "error":
            info.error = info.error or choice.get("error") or 'finish_reason is "error"'
        if message := get_object(choice, "message"):
            info.output = [*info.output, *_parse_message(message)]
        for stream, call in _iter_calls(choice):
            info.parts = [*info.parts, (stream, _parse_call(call))]
    return info


def parse_usage(usage: JsonObject) -> Usage | None:
    if "prompt_tokens" not in usage and "completion_tokens" not in usage:
        return None
    return Usage(
        input=get_count(usage, "prompt_tokens"),
        output=get_count(usage, "completion_tokens"),
        cached=get_count(
            usage,
            "prompt_tokens_details.cached_tokens",
            "prompt_cache_hit_tokens",  # DeepSeek
            "cached_tokens",  # Moonshot
            "cache_read_input_tokens",  # Gateways to Anthropic
        ),
        reasoning=get_count(
            usage, "completion_tokens_details.reasoning_tokens", "reasoning_tokens"
        ),
        cache_write=get_count(
            usage,
            "prompt_tokens_details.cache_write_tokens",
            "prompt_tokens_details.cache_creation_tokens",
            "prompt_tokens_details.cache_creation_input_tokens",
            "cache_creation_input_tokens",  # LiteLLM
        ),
    ).reconcile_total(get_count(usage, "total_tokens"))
