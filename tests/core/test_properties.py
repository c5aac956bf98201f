import base64
import itertools
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from inferwire import core
from tests.core.fuzz import run_connection
from tests.core.scripted_runtime import (
    CHUNK,
    CODECS,
    START,
    ScriptedLifecycle,
    make_chunk_params,
    make_frame,
    make_start_params,
    read_all,
)

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
codecs = st.sampled_from(list(CODECS.values()))
chunks = st.lists(st.text() | st.binary() | st.text().map(str.encode), max_size=8)
any_text = st.text(st.characters(), max_size=6)  # With unpaired surrogates.
values = st.none() | st.booleans() | st.integers() | any_text | st.lists(any_text, max_size=1)
ids = st.sampled_from("ab")
invalid_fields = st.dictionaries(
    st.sampled_from(["url", "headers", "data", "end", "cancel", "binary"]), values, max_size=1
)
frames = st.one_of(
    st.builds(
        lambda i, d: make_frame(id=1, method=START, params=make_start_params(i) | d),
        ids,
        invalid_fields,
    ),
    st.builds(
        lambda t, i, d: make_frame(id=2, method=CHUNK, params=make_chunk_params(t, i) | d),
        any_text,
        ids,
        invalid_fields,
    ),
    st.builds(make_frame, id=values, method=values),
    st.binary(max_size=300).map(core.encode_frame),
)


def split_at(data, cuts):
    bounds = sorted({0, len(data), *(cut % (len(data) + 1) for cut in cuts)})
    return [data[a:b] for a, b in itertools.pairwise(bounds)]


def as_bytes(chunk):
    return chunk.encode() if isinstance(chunk, str) else chunk


def as_params(chunk):
    if isinstance(chunk, str):
        return make_chunk_params(chunk)
    return make_chunk_params(base64.b64encode(chunk).decode(), binary=True)


def from_params(params):
    return base64.b64decode(params["data"]) if params.get("binary") else params["data"]


@seeded
@given(st.lists(frames, max_size=8), st.binary(), st.lists(st.integers(0, 2000)), codecs)
def test_any_split_of_any_bytes_gives_the_same_outcome(stream, tail, cuts, codec):
    data = b"".join(stream) + tail
    whole = run_connection([data], CODECS["standard"])
    assert run_connection(split_at(data, cuts), codec) == whole
    assert run_connection(split_at(data, range(len(data))), codec) == whole


@seeded
@given(chunks, st.integers(0, 9), st.booleans(), st.lists(st.integers(0, 2000)), codecs)
def test_a_request_body_survives(body, start_at, ascii_only, cuts, codec):
    calls = [(CHUNK, as_params(chunk)) for chunk in body] + [(CHUNK, make_chunk_params(end=True))]
    calls.insert(start_at, (START, make_start_params()))
    texts = [json.dumps({"method": m, "params": p}, ensure_ascii=ascii_only) for m, p in calls]
    connection = core.Connection(codec=codec)
    for data in split_at(b"".join(core.encode_frame(text.encode()) for text in texts), cuts):
        connection.receive_data(data)
    [opened] = connection.events()
    chunks, state = read_all(opened.exchange)
    assert b"".join(chunk.data for chunk in chunks) == b"".join(map(as_bytes, body))
    assert state is core.RequestState.COMPLETE


def send_response(provider, exchange, body, drain_after):
    sent = []
    for number, chunk in enumerate(body):
        exchange.send(chunk)
        sent += provider.drain_frames() if number in drain_after else []
    exchange.end()
    return sent + provider.drain_frames()


@seeded
@given(chunks, st.sets(st.integers(0, 7)), st.integers(1, 40), codecs)
def test_a_response_body_survives(body, drain_after, capacity, codec):
    provider = ScriptedLifecycle(codec, response_bytes=capacity)
    sent = send_response(provider, provider.open_streaming(), body, drain_after)
    received = [as_bytes(from_params(params)) for params in sent]
    assert b"".join(received) == b"".join(map(as_bytes, body))
    assert max(map(len, received)) <= capacity
    assert [params.get("end") for params in sent] == [None] * (len(sent) - 1) + [True]


@seeded
@given(chunks, st.sets(st.integers(0, 7)), st.integers(1, 40), codecs)
def test_websocket_messages_survive_in_both_directions(messages, drain_after, capacity, codec):
    provider = ScriptedLifecycle(codec, response_bytes=capacity)
    exchange = provider.open_streaming(status=101, transport="websocket")
    for message in messages:
        provider.receive(CHUNK, as_params(message))
    assert [c.data if c.binary else c.data.decode() for c in read_all(exchange)[0]] == messages
    *sent, close = send_response(provider, exchange, messages, drain_after)
    assert list(map(from_params, sent)) == messages
    assert close == {"requestId": "a", "data": "", "end": True}


def test_both_codecs_accept_exactly_the_same_base64():
    for length in range(7):
        for letters in map("".join, itertools.product("Q=\n", repeat=length)):
            for text in letters, "QUJD" + letters, letters + "QQ==":
                valid = len(text) % 4 == 0 and set(text.removesuffix("=").removesuffix("=")) <= set(
                    "QUJD"
                )
                for codec in CODECS.values():
                    try:
                        assert codec.decode_base64(text) == base64.b64decode(text) and valid, text
                    except ValueError:
                        assert not valid, text
