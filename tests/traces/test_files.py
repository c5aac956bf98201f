import codecs
import os
import stat

import pytest

from inferwire.traces.files import TraceError, TraceReader, write_trace
from inferwire.traces.records import Record

RECORDS = [
    Record(0.5, "runtime", "provider", {"id": 1, "params": {"data": "é😀\u2028\r\n"}}),
    Record(1, "provider", "runtime", {"id": 2**70, "params": {"data": "\ud800"}}),
    Record(1.5, "provider", "upstream", note="GET /"),
]
HEADER = b'{"format":"inferwire-trace","version":1}\n'
GOOD = b'{"time":0,"sender":"runtime","receiver":"provider","note":"x"}\n'


@pytest.fixture
def path(tmp_path):
    write_trace(tmp_path / "t.jsonl", RECORDS)
    return tmp_path / "t.jsonl"


@pytest.mark.parametrize(
    "saved",
    [
        lambda data: data,
        lambda data: codecs.BOM_UTF8 + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: codecs.BOM_UTF8 + b"\n \n" + data.replace(b"\n", b"\n\t\r\n"),
        lambda data: data.rstrip(),
    ],
    ids=["clean", "bom", "crlf", "blank lines", "no final newline"],
)
def test_a_trace_reads_the_same_however_it_was_saved(path, saved):
    path.write_bytes(saved(path.read_bytes()))
    reader = TraceReader(path)
    assert list(reader) == RECORDS
    assert reader.started.endswith("+00:00")
    assert not reader.is_truncated


def test_a_crash_at_any_byte_loses_only_the_last_line(path):
    data = path.read_bytes()
    for length in range(data.index(b"\n"), len(data)):
        path.write_bytes(data[:length])
        reader = TraceReader(path)
        assert list(reader) == RECORDS[: data[: length + 1].count(b"\n") - 1]
        assert reader.is_truncated == (b"\n" not in data[length - 1 : length + 1])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is not a trace"),
        (b"[" * 100_000, "is not a trace"),
        (HEADER.decode().encode("utf-16"), "in UTF-8"),
        (HEADER.replace(b"1", b"3"), "format version 3.*upgrade inferwire"),
        (HEADER.replace(b"1", b'"1"'), "no valid format version"),
        (HEADER + b"\n{oops\n" + GOOD, "line 3: not JSON"),
        (HEADER + b"[" * 100_000 + b"\n" + GOOD, "line 2: not JSON"),
        (HEADER + b"[]", "line 2: a record must be an object"),
        (HEADER + GOOD.replace(b"0", b"NaN"), '"time" must be'),
        (HEADER + GOOD.replace(b"runtime", b"me"), '"sender" and "receiver"'),
        (HEADER + GOOD.replace(b"note", b"message"), '"message" must be'),
        (HEADER + GOOD.replace(b'"x"', b"1"), '"note" must be'),
        (HEADER + GOOD.replace(b"note", b"other"), "needs a"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(TraceError, match=cause):
        list(TraceReader(path))


def test_a_missing_directory_is_named(tmp_path):
    with pytest.raises(TraceError, match=r"cannot read .*nowhere"):
        list(TraceReader(tmp_path / "nowhere" / "t"))
    with pytest.raises(TraceError, match=r"cannot write .*nowhere"):
        write_trace(tmp_path / "nowhere" / "t", [])


def test_a_file_is_overwritten_only_when_asked(path):
    with pytest.raises(TraceError, match="--overwrite"):
        write_trace(path, [])
    assert list(TraceReader(path)) == RECORDS
    write_trace(path, [], overwrite=True)
    assert list(TraceReader(path)) == []


@pytest.mark.skipif(os.name != "posix", reason="file modes")
@pytest.mark.parametrize("by_link", [False, True])
def test_a_trace_is_private_even_in_place_of_a_public_file(path, by_link):
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.chmod(0o644)
    (link := path.with_name("link")).symlink_to(path)
    write_trace(link if by_link else path, [], overwrite=True)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
