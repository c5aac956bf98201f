"""The body parsers, whatever the chunk sizes and however the reads split them."""

import itertools
import random

import pytest

from inferwire.http_client.framing import BodyFramingError, ChunkedParser

SIZE_LINES = [b"%x", b"%X", b"000%x", b"%x \t", b"%x; a = b", b'%x;a="\xff"']


def parse_reads(reads):
    parser, output, surplus = ChunkedParser(), [], False
    for data in reads:
        if parser.complete:
            surplus = True
        else:
            parser.parse_data(data, output)
    return b"".join(output), parser.complete, parser.has_surplus or surplus


@pytest.mark.parametrize("seed", range(200))
def test_chunks_are_decoded_however_they_are_split(seed):
    source = random.Random(seed)
    alphabet = source.choice([b"ab\n", b"0\r\n1", b"\r\n"])
    lines = source.choice([SIZE_LINES[:1], SIZE_LINES[:3], SIZE_LINES])
    chunks = [
        bytes(source.choices(alphabet, k=source.choice([1, 2, 5, 30, 30, 300, 3000])))
        for _ in range(source.choice([0, 1, 3, 100]))
    ]
    data = b"".join(source.choice(lines) % len(c) + b"\r\n" + c + b"\r\n" for c in chunks)
    surplus = source.choice([b"", b"", b"1\r\nx\r\n" * 3])
    data += b"0\r\n" + source.choice([b"", b"a: b\r\n"]) + b"\r\n" + surplus
    cuts = sorted({0, len(data), *source.choices(range(len(data)), k=source.choice([0, 3, 200]))})
    reads = [data[start:end] for start, end in itertools.pairwise(cuts)]
    assert parse_reads(reads) == (b"".join(chunks), True, bool(surplus))


@pytest.mark.parametrize("good_count", [0, 1000])
@pytest.mark.parametrize(
    "chunk", [b" 1\r\nx\r\n", b"0x1\r\nx\r\n", b"+1\r\nx\r\n", b"1\nx\r\n", b"\r\n", b"1" * 20_000]
)
def test_the_content_before_an_invalid_line_is_delivered(good_count, chunk):
    output = []
    with pytest.raises(BodyFramingError):
        ChunkedParser().parse_data(b"1\r\na\r\n" * good_count + chunk + b"1\r\nb\r\n" * 9, output)
    assert b"".join(output) == b"a" * good_count


def test_a_chunk_that_is_longer_than_its_size():
    with pytest.raises(BodyFramingError, match="longer than its size"):
        parse_reads([b"1\r\nxy\r\n"])
