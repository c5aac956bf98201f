"""Coverage-guided fuzz targets. Arguments after the target's name are libFuzzer's.

    python -m tests.core.fuzz framing -max_total_time=600
    python -m tests.core.fuzz frames -max_total_time=600

Any exception that the core does not document is a finding. So is an outcome that depends on how
the bytes were split, or on the codec.
"""

import json
import sys
import tempfile
from pathlib import Path

if __name__ == "__main__":
    import atheris

    # The core must first be imported here, or the fuzzer would be blind to its branches.
    with atheris.instrument_imports(include=["inferwire.core"], exclude=["inferwire.drivers"]):
        import inferwire.core  # noqa: F401

import attrs

from inferwire import core
from tests.core.scripted_runtime import (
    CHUNK,
    CODECS,
    START,
    decode_messages,
    make_chunk_params,
    make_start_params,
    read_all,
)

# Small enough for short inputs to meet each of them.
LIMITS = core.Limits(
    frame_bytes=250,
    json_depth=8,
    head_bytes=60,
    open_exchanges=2,
    finished_ids=2,
    early_ids=2,
    request_bytes=200,
    total_request_bytes=300,
    response_bytes=100,
)


def run_connection(reads, codec, limits=LIMITS, echo=False):
    """All that a caller can see of a link. With `echo`, an application answers after each read."""
    connection = core.Connection(limits, codec)
    observed, exchanges, output = [], [], b""

    def take_output():
        nonlocal output
        output += connection.data_to_send()
        for event in connection.events():
            if isinstance(event, core.Opened):
                exchanges.append(event.exchange)
            fields = attrs.astuple(event, recurse=False)
            observed.append((type(event), [getattr(f, "request", f) for f in fields]))

    try:
        for data in reads:
            connection.receive_data(data)
            if echo:
                take_output()
                for exchange in exchanges:
                    _echo_request(exchange)
                take_output()
    except core.FramingError as error:
        observed.append(str(error))
    take_output()
    bodies = [read_all(exchange) for exchange in exchanges]
    connection.close()
    assert connection.idle
    return observed, decode_messages(output), bodies


def _echo_request(exchange):
    if exchange.response_state is core.ResponseState.WAITING:
        request = exchange.request
        exchange.start(101 if request.transport == "websocket" else 200, request.headers)
    chunks, state = read_all(exchange)
    for chunk in chunks:
        exchange.send(chunk.data if chunk.binary else chunk.data.decode())
    if state is core.RequestState.COMPLETE:
        exchange.end()


def fuzz_framing(data):
    """Any bytes, whole and in reads of a size that the first byte picks."""
    size, data = 1 + sum(data[:1]) % 32, data[1:]
    size *= 1 + len(data) // 1000  # Or long inputs would use up the time.
    reads = [data[offset : offset + size] for offset in range(0, len(data), size)]
    assert run_connection(reads, CODECS["standard"]) == run_connection([data], CODECS["standard"])


def fuzz_frames(data):
    """Each line is the body of a frame, so that no mutation is spent on lengths."""
    reads = [core.encode_frame(line) for line in data.split(b"\n")]
    limits = attrs.evolve(LIMITS, frame_bytes=8192)
    standard, fast = (run_connection(reads, codec, limits, echo=True) for codec in CODECS.values())
    assert standard == fast


def _encode_call(method, params):
    return json.dumps({"id": 1, "method": method, "params": params}).encode()


_OPEN = _encode_call(START, make_start_params(headers={"a": ["b"]}, sessionId="s"))
_ACK = b'{"id":%d,"result":{"accepted":%b}}'
_CONVERSATIONS = [
    [
        _OPEN,
        _encode_call(CHUNK, make_chunk_params("é", end=True)),
        _ACK % (1, b"true"),
        _ACK % (2, b"false"),
    ],
    [
        _encode_call(CHUNK, make_chunk_params("/wA=", binary=True)),
        _OPEN,
        b'{"id":1,"error":{"message":"m"}}',
    ],
    [
        _encode_call(START, make_start_params(transport="websocket")),
        _ACK % (1, b"true"),
        _encode_call(CHUNK, make_chunk_params(agentInvocationId="i")),
    ],
    [_OPEN, _encode_call(CHUNK, make_chunk_params(cancel=True, cancelReason="why")), _OPEN],
    [
        _OPEN,
        _encode_call(CHUNK, make_chunk_params("\ud800")),
        _encode_call(START, make_start_params("\udc00")),
    ],
    [_OPEN, _encode_call(CHUNK, make_chunk_params("QQ=", binary=True))],
    [
        _OPEN,
        _encode_call(CHUNK, make_chunk_params([1.5], end="yes")),
        _encode_call(START, make_start_params("b", url=None)),
    ],
    [_OPEN, _encode_call(CHUNK, make_chunk_params("x" * 300))],
    [_OPEN, b'{"jsonrpc":"2.0","id":1,"result":' + b"[" * 9 + b"]" * 9 + b"}"],
    [_encode_call(START, make_start_params(request_id)) for request_id in "abcde"],
    [
        b"[" * 9 + b"]" * 9,
        b"[" * 2000,
        b'{"method":"note","params":[1e999,-0,12345678901234567890123]}',
    ],
]
_HEADERS = [
    b"Content-Length: -1\r\n\r\n",
    b"Content-Length: 9999999999999999999\r\n\r\n{}",
    b"content-length:2\r\nContent-Type: x\r\n\r\n{}",
    b"X: " + b"x" * 8200,
]
SEEDS = {
    fuzz_framing: [
        b"\0" + b"".join(map(core.encode_frame, conversation)) for conversation in _CONVERSATIONS
    ]
    + [b"\7" + header for header in _HEADERS],
    fuzz_frames: [b"\n".join(conversation) for conversation in _CONVERSATIONS],
}
# The fuzzer cannot see into C, where JSON is parsed and patterns are matched.
_DICTIONARY = [
    *rb"null true false [] {} \ud800 \udc00 \u0000 \n == 1e999 NaN -1".split(),
    *(b'"%b":' % n for n in b"id method params result error data binary end cancel".split()),
    b"Content-Length: ",
    b"\r\n\r\n",
]


def main(name, *arguments):
    target = {"framing": fuzz_framing, "frames": fuzz_frames}[name]
    with tempfile.TemporaryDirectory() as directory:
        corpus, dictionary = Path(directory, "corpus"), Path(directory, "words")
        corpus.mkdir()
        for number, seed in enumerate(SEEDS[target]):
            (corpus / str(number)).write_bytes(seed)
        dictionary.write_text(
            "".join('"' + "".join(f"\\x{b:02x}" for b in w) + '"\n' for w in _DICTIONARY)
        )
        atheris.Setup([sys.argv[0], str(corpus), f"-dict={dictionary}", *arguments], target)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
