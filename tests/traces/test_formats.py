"""Usage shapes follow the types of the openai, anthropic and google-genai Python packages."""

import json
import random

import pytest

from inferwire.traces.formats import (
    ResponseReader,
    Usage,
    is_final_event,
    iter_deltas,
    parse_request,
)

CHAT = {
    "prompt_tokens": 100,
    "completion_tokens": 20,
    "total_tokens": 120,
    "prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 10},
    "completion_tokens_details": {"reasoning_tokens": 5},
}
RESPONSES = {
    "input_tokens": 100,
    "output_tokens": 20,
    "total_tokens": 120,
    "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 10},
    "output_tokens_details": {"reasoning_tokens": 5},
}
MESSAGES = {"input_tokens": 30, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 10}
THINKING = {"output_tokens": 20, "output_tokens_details": {"thinking_tokens": 5}}
GOOGLE = {
    "total_input_tokens": 90,
    "total_tool_use_tokens": 10,
    "total_cached_tokens": 60,
    "total_output_tokens": 15,
    "total_thought_tokens": 5,
    "total_tokens": 120,
}
FULL = Usage(input=100, output=20, cached=60, reasoning=5, cache_write=10)
BASE = {"prompt_tokens": 100, "completion_tokens": 7}
DECOY = {"text": '{"usage": {"prompt_tokens": 7}}', "tool": {"usage": {"prompt_tokens": 8}}}
ARGUMENTS = '{"path": "é"}'


def encode_sse(*events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events)


def read_body(body, chunk_size=10_000, **options):
    reader, data = ResponseReader(**options), body.encode()
    for start in range(0, len(data), chunk_size):
        reader.feed(data[start : start + chunk_size])
    reader.finish()
    return reader


USAGE_CASES = {
    "chat": (json.dumps({"usage": CHAT, **DECOY}, indent=2), FULL),
    "chat stream": (encode_sse({"usage": None}, {"usage": CHAT}, DECOY) + "data: [DONE]\n\n", FULL),
    "responses": (json.dumps({"object": "response", "output": [], "usage": RESPONSES}), FULL),
    "responses stream": (
        encode_sse({"type": "response.completed", "response": {"usage": RESPONSES}}),
        FULL,
    ),
    "messages": (json.dumps({"type": "message", "usage": MESSAGES | THINKING}), FULL),
    "messages stream": (
        encode_sse(
            {"type": "message_start", "message": {"usage": MESSAGES | {"output_tokens": 1}}},
            {"type": "message_delta", "usage": {"input_tokens": None, **THINKING}},
        ),
        FULL,
    ),
    "messages compaction": (
        json.dumps(
            {
                "usage": {
                    "input_tokens": 1,
                    "output_tokens": 2,
                    "iterations": [
                        {"type": "compaction", "input_tokens": 10, "output_tokens": 20},
                        {"type": "message", "input_tokens": 1, "output_tokens": 2},
                    ],
                }
            }
        ),
        Usage(11, 22),
    ),
    "google stream": (
        encode_sse({"event_type": "interaction.completed", "interaction": {"usage": GOOGLE}}),
        Usage(100, 20, 60, 5),
    ),
    "google generateContent": (
        encode_sse(
            {
                "usageMetadata": {
                    "promptTokenCount": 100,
                    "candidatesTokenCount": 7,
                    "thoughtsTokenCount": 300,
                }
            }
        ),
        Usage(100, 307, reasoning=300),
    ),
    "groq": (encode_sse({"choices": [], "x_groq": {"usage": BASE}}), Usage(100, 7)),
    "moonshot": (
        encode_sse({"choices": [{"usage": BASE | {"cached_tokens": 60}}]}),
        Usage(100, 7, 60),
    ),
    "malformed event": ('data: {"usage": {broken\n\n' + encode_sse({"usage": CHAT}), FULL),
    "BOM and CRLF": (
        "\ufeff: comment\r\n" + encode_sse({"usage": CHAT}).replace("\n", "\r\n"),
        FULL,
    ),
    "multi-line data": (f'data: {{"usage":\rdata: {json.dumps(CHAT)}}}', FULL),
    "none": (encode_sse(DECOY), None),
}


@pytest.mark.parametrize("case", USAGE_CASES)
@pytest.mark.parametrize("chunk_size", [1, 7, 10_000])
def test_usage(case, chunk_size):
    body, expected = USAGE_CASES[case]
    assert read_body(body, chunk_size).usage == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            {"total_tokens": 407, "completion_tokens_details": {"reasoning_tokens": 300}},
            Usage(100, 307, reasoning=300),
        ),
        ({"total_tokens": 407}, Usage(100, 307, reasoning=300)),
        ({"reasoning_tokens": 300}, Usage(100, 307, reasoning=300)),
        ({"total_tokens": 107, "reasoning_tokens": 3}, Usage(100, 7, reasoning=3)),
        ({"total_tokens": 107, "prompt_cache_hit_tokens": 60}, Usage(100, 7, 60)),
        ({"total_tokens": 107, "cache_creation_input_tokens": 9}, Usage(100, 7, cache_write=9)),
        ({"total_tokens": 607, "cache_read_input_tokens": 500}, Usage(600, 7, 500)),
        ({"prompt_tokens_details": None, "total_tokens": "many"}, Usage(100, 7)),
    ],
)
def test_usage_of_compatible_servers(fields, expected):
    assert read_body(json.dumps({"usage": BASE | fields})).usage == expected


@pytest.mark.parametrize(
    "event",
    [
        {"error": {"message": "overloaded"}},
        {"error": "overloaded"},
        [{"error": {"message": "overloaded"}}],
        {"object": "error", "message": "overloaded"},
        {"choices": [{"finish_reason": "error", "error": {"message": "overloaded"}}]},
        {"type": "error", "message": "overloaded"},
        {"type": "error", "error": {"type": "overloaded_error", "message": "overloaded"}},
        {"type": "response.failed", "response": {"error": {"message": "overloaded"}}},
        {"event_type": "error", "error": {"message": "overloaded"}},
        {
            "event_type": "interaction.completed",
            "interaction": {"status": "failed", "errors": [{"message": "overloaded"}]},
        },
    ],
)
def test_an_error_in_a_stream_or_a_body(event):
    for body in (encode_sse({"choices": []}, event) + "data: [DONE]\n\n", json.dumps(event)):
        assert read_body(body, 5).error == "overloaded"


@pytest.mark.parametrize("data", ["overloaded", '{"message": "overloaded"}'])
def test_an_event_named_error(data):
    assert read_body(f"event: error\ndata: {data}\n\n").error == "overloaded"


def make_chat_delta(**delta):
    return {"model": "m", "error": None, "choices": [{"index": 0, "delta": delta}]}


def make_messages_delta(index, **delta):
    return {"type": "content_block_delta", "index": index, "delta": delta}


def make_google_delta(index, **delta):
    return {"event_type": "step.delta", "index": index, "delta": delta}


def make_responses_delta(name, index, delta):
    return {
        "type": f"response.{name}.delta",
        "output_index": index,
        "item_id": delta,
        "delta": delta,
    }


CALL = {"id": "c", "name": "view"}
RESPONSES_CALL = {"type": "function_call", "call_id": "c", "name": "view", "arguments": ARGUMENTS}
STREAMS = {
    "chat": [
        make_chat_delta(reasoning="hmm", reasoning_details=[{"text": "hmm"}]),
        *(make_chat_delta(content=text) for text in ("an ", "error")),
        make_chat_delta(tool_calls=[{"index": 0, "id": "c", "function": {"name": "view"}}]),
        *(
            make_chat_delta(tool_calls=[{"index": 0, "function": {"arguments": c}}])
            for c in ARGUMENTS
        ),
    ],
    "responses": [
        {"type": "response.created", "response": {"model": "m", "error": None, "output": []}},
        make_responses_delta("reasoning_summary_text", 0, "hmm"),
        *(make_responses_delta("output_text", 1, text) for text in ("an ", "error")),
        *(make_responses_delta("function_call_arguments", 2, c) for c in ARGUMENTS),
        {"type": "response.output_item.done", "output_index": 2, "item": RESPONSES_CALL},
        {"type": "response.completed", "response": {"output": [RESPONSES_CALL]}},
    ],
    "messages": [
        {"type": "message_start", "message": {"model": "m", "content": []}},
        make_messages_delta(0, thinking="hmm"),
        make_messages_delta(0, signature="opaque"),
        {
            "type": "content_block_start",
            "index": 1,
            "content_block": {"type": "text", "text": "an "},
        },
        make_messages_delta(1, text="error"),
        {
            "type": "content_block_start",
            "index": 2,
            "content_block": {"type": "tool_use", **CALL, "input": {}},
        },
        *(make_messages_delta(2, partial_json=c) for c in ARGUMENTS),
        {"type": "message_stop"},
    ],
    "google": [
        {"event_type": "interaction.created", "interaction": {"model": "m"}},
        make_google_delta(0, type="thought_summary", content={"type": "text", "text": "hmm"}),
        *(make_google_delta(1, type="text", text=text) for text in ("an ", "error")),
        {
            "event_type": "step.start",
            "index": 2,
            "step": {"type": "function_call", **CALL, "arguments": {}},
        },
        *(make_google_delta(2, type="arguments_delta", arguments=c) for c in ARGUMENTS),
        {"event_type": "interaction.completed", "interaction": {"status": "requires_action"}},
    ],
}
BODIES = {
    "chat": {
        "choices": [
            {
                "message": {
                    "reasoning_content": "hmm",
                    "content": "an error",
                    "tool_calls": [
                        {"id": "c", "function": {"name": "view", "arguments": ARGUMENTS}}
                    ],
                }
            }
        ]
    },
    "responses": {
        "output": [
            {"type": "reasoning", "summary": [{"text": "hmm"}]},
            {"type": "message", "role": "assistant", "content": [{"text": "an error"}]},
            RESPONSES_CALL,
        ]
    },
    "messages": {
        "type": "message",
        "content": [
            {"type": "thinking", "thinking": "hmm"},
            {"type": "text", "text": "an error"},
            {"type": "tool_use", **CALL, "input": {"path": "é"}},
        ],
    },
    "google": {
        "steps": [
            {"type": "thought", "summary": [{"text": "hmm"}]},
            {"type": "model_output", "content": [{"text": "an error"}]},
            {"type": "function_call", **CALL, "arguments": {"path": "é"}},
        ]
    },
}


@pytest.mark.parametrize("api", STREAMS)
@pytest.mark.parametrize("streamed", [True, False])
def test_the_answer_is_the_same_in_every_format(api, streamed):
    stream = encode_sse(*STREAMS[api]) + "data: [DONE]\n\n" * (api == "chat")
    body = stream if streamed else json.dumps({"model": "m", **BODIES[api]})
    reader = read_body(body, 3, content=True)
    assert (reader.model, reader.error, reader.is_complete) == ("m", None, True)
    assert [(part.kind, part.text, part.name, part.call_id) for part in reader.message.parts] == [
        ("reasoning", "hmm", None, None),
        ("text", "an error", None, None),
        ("tool_call", ARGUMENTS, "view", "c"),
    ]
    assert not read_body(body[: len(body) // 2]).is_complete


@pytest.mark.parametrize("api", STREAMS)
def test_only_the_last_event_is_final(api):
    *earlier, last = map(is_final_event, STREAMS[api])
    assert (any(earlier), last) == (False, api != "chat")


def replace_random_value(value, generator):
    if not (value and isinstance(value, dict | list)) or generator.random() < 0.2:
        return generator.choice([None, True, -1, 1e400, "", "x", [], [[]], [{}], {}, {"type": []}])
    copy = value.copy()
    key = generator.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    copy[key] = replace_random_value(copy[key], generator)
    return copy


def test_values_of_the_wrong_type_never_raise():
    generator = random.Random(0)
    message = {"role": "user", **BODIES["chat"]["choices"][0]["message"]}
    samples = [
        *(event for events in STREAMS.values() for event in events),
        *BODIES.values(),
        *({"usage": usage} for usage in (CHAT, RESPONSES, MESSAGES, GOOGLE)),
        {"messages": [message], "tools": [{"type": "function", "function": CALL}]},
        {"system": "s", "messages": [BODIES["messages"]]},
        {"input": BODIES["responses"]["output"]},
        {"system_instruction": "s", "input": BODIES["google"]["steps"]},
    ]
    for _ in range(5000):
        value = replace_random_value(generator.choice(samples), generator)
        reader = read_body(encode_sse(value), content=True)
        parts = reader.message.parts
        assert reader.usage is None or reader.usage.input >= 0
        if isinstance(value, dict):
            assert all(isinstance(delta.holder[delta.key], str) for delta in iter_deltas(value))
            if request := parse_request(value):
                assert all(isinstance(name, str) for name in request.tool_names)
                parts += [part for message in request.messages for part in message.parts]
        assert all(isinstance(part.text, str) for part in parts)
