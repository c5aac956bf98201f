import pytest

from inferwire.core import FrameDecoder, FramingError, Oversize, encode_frame


def feed_in_chunks(decoder, data, size):
    return [
        f
        for offset in range(0, len(data), size)
        for f in decoder.feed(data[offset : offset + size])
    ]


def test_a_frame_is_its_length_and_its_body():
    assert encode_frame("é".encode()) == b"Content-Length: 2\r\n\r\n\xc3\xa9"


@pytest.mark.parametrize("size", [1, 2, 3, 7, 22, 23, 1000])
def test_bodies_come_out_as_they_went_in(size):
    bodies = [b"", b"x", b"\r\n\r\n", encode_frame(b"inner"), b""]
    assert feed_in_chunks(FrameDecoder(), b"".join(map(encode_frame, bodies)), size) == bodies


@pytest.mark.parametrize(
    "header",
    [
        b"",
        b"Content-Length:",
        b"Content-Length: -1",
        b"Content-Length: +1",
        b"Content-Length: 1_0",
        b"Content-Length: 1.0",
        b"Content-Length: 1 1",
        "Content-Length: ١".encode(),
        b"Content-Length: " + b"9" * 20,
        b"Content-Length: " + b"9" * 5000,
        b"Content-Length : 1",
        b"Content-Length: 1\r\nContent-Length: 1",
        b"Content-Length: 1\nOther: 1",
        b"banner\r\nContent-Length: 1",
    ],
)
def test_a_broken_header_is_an_error_that_keeps_the_frames_before_it(header):
    with pytest.raises(FramingError, match="exactly one decimal Content-Length") as caught:
        FrameDecoder().feed(encode_frame(b"before") + header + b"\r\n\r\n")
    assert (caught.value.frames, caught.value.code) == ([b"before"], -32700)


@pytest.mark.parametrize("size", [1, 5000, 10_000])
def test_a_header_may_have_8192_bytes(size):
    def make_stream(length):
        return encode_frame(b"a") + b"X:".ljust(length - 23) + b"\r\n" + encode_frame(b"b")

    assert feed_in_chunks(FrameDecoder(), make_stream(8192), size) == [b"a", b"b"]
    with pytest.raises(FramingError, match="does not end"):
        feed_in_chunks(FrameDecoder(), make_stream(8193)[:-2], size)
    with pytest.raises(FramingError, match="does not end"):
        feed_in_chunks(FrameDecoder(), make_stream(8193), size)


def test_a_huge_length_reserves_nothing():
    assert FrameDecoder().feed(b"Content-Length: " + b"9" * 19 + b"\r\n\r\nbody") == []


@pytest.mark.parametrize("size", [1, 4097, 100_000])
def test_an_oversize_frame_is_skipped_but_for_its_ends(size):
    body = b"a" * 4096 + b"-" * 999 + b"z" * 4096
    data = b"".join(map(encode_frame, [body, b"12345", b"1234"]))
    assert feed_in_chunks(FrameDecoder(4), data, size) == [
        Oversize(len(body), body.replace(b"-", b"")),
        Oversize(5, b"12345"),
        b"1234",
    ]


def test_a_stream_that_begins_with_a_blank_line_is_broken():
    with pytest.raises(FramingError):
        FrameDecoder().feed(b"\r\n\r\n")


def test_a_long_frame_does_not_count_towards_the_next_header():
    body = bytes(10_000)
    assert FrameDecoder().feed(encode_frame(body) + b"Content-") == [body]
