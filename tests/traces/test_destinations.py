"""Shared files, replaced files and pipes."""

import contextlib
import itertools
import os
import threading

import pytest

from inferwire.errors import LinkError
from inferwire.traces import destinations
from inferwire.traces import recorder as recorder_module
from inferwire.traces.exchanges import group
from inferwire.traces.files import TraceError, TraceReader
from inferwire.traces.recorder import Recorder
from tests.support.model import encode_sse, make_chat_events
from tests.support.traces import URL, Conversation

KEY = "made-up-4fQ9zLx27TbWk3Jd8"

pytestmark = pytest.mark.skipif(os.name != "posix", reason="locks and named pipes")


def record_request(recorder, body):
    Conversation().start().ask(body, end=True).head().answer("", end=True).into(recorder, True)


def read_requests(path):
    return [(e.runtime, e.turns[0].request[0].data.decode()) for e in group(TraceReader(path))]


@pytest.mark.parametrize("overwrite", [False, True])
def test_recorders_with_one_run_id_share_a_file(tmp_path, overwrite):
    path = tmp_path / "t"
    if overwrite:
        path.write_text("from an earlier run")
    with (
        Recorder.open(path, overwrite, run_id="a") as first,
        Recorder.open(path, overwrite, run_id="a") as second,
    ):
        record_request(first, "one")
        record_request(second, "two")
        record_request(first, "three")
    with path.open("ab") as file:
        file.write(b'{"time": 1, "sender": "killed in a wri')
    with Recorder.open(path, overwrite, run_id="a") as third:
        record_request(third, "four")
    assert read_requests(path) == [(1, "one"), (2, "two"), (1, "three"), (3, "four")]
    with pytest.raises(TraceError, match="--overwrite"), Recorder.open(path, run_id="b"):
        pass
    with Recorder.open(path, True, run_id="b") as recorder:
        record_request(recorder, "new")
    assert read_requests(path) == [(1, "new")]


def test_a_line_grows_while_another_recorder_appends(tmp_path):
    path = tmp_path / "t"
    with Recorder.open(path, run_id="a") as first, Recorder.open(path, run_id="a") as second:
        record_request(first, KEY)
        record_request(second, "two")
        first.add_request_secrets(URL, {"api-key": [KEY]})
        record_request(second, "three")
    (_, hidden), *others = read_requests(path)
    assert (hidden[:9], others) == ("REDACTED~", [(2, "two"), (2, "three")])


@pytest.mark.parametrize("old", ["old", None])
def test_a_provider_that_cannot_register_leaves_the_path_as_it_was(tmp_path, old):
    path = tmp_path / "t"
    if old:
        path.write_text(old)
    with contextlib.suppress(LinkError), Recorder.open(path, overwrite=True) as recorder:
        Conversation().call("provider", "setProvider", {}, {"success": False}).into(recorder, True)
        raise LinkError("refused")
    assert [file.read_text() for file in tmp_path.iterdir()] == ([old] if old else [])


@contextlib.contextmanager
def open_pipe(directory):
    """Yield a named pipe, and an event that lets its reader copy it to `directory`/copy."""
    os.mkfifo(path := directory / "pipe")
    resume = threading.Event()

    def copy_pipe():
        with path.open("rb") as pipe:
            resume.wait()
            (directory / "copy").write_bytes(pipe.read())

    (reader := threading.Thread(target=copy_pipe, daemon=True)).start()
    try:
        yield path, resume
    finally:
        resume.set()
        reader.join()


def test_a_pipe_gets_no_key_that_is_split_or_added_later(tmp_path):
    with open_pipe(tmp_path) as (path, resume), Recorder.open(path) as recorder:
        resume.set()
        Conversation().start().ask(KEY, end=True).into(recorder, True)
        recorder.add_request_secrets(URL, {"api-key": [KEY]})
        response = Conversation().head()
        for event in encode_sse(make_chat_events([KEY[i : i + 5] for i in range(0, 25, 5)])):
            response.answer(event)
        response.into(recorder, True)
    text = (tmp_path / "copy").read_text()
    assert text.count("REDACTED~") == 2
    assert not [start for start in range(0, 25, 5) if KEY[start : start + 5] in text]


def record_answer(recorder, deltas):
    response = Conversation().start().ask("hi", end=True).head()
    for event in encode_sse(make_chat_events(deltas)):
        response.answer(event)
    response.answer("", end=True).into(recorder, True)


def record_keyed_request(recorder, key=KEY):
    Conversation().start(headers={"api-key": [key]}).ask("hi", end=True).into(recorder, True)


@pytest.mark.parametrize("deltas", [[KEY[:9], KEY[9:17], KEY[17:]], [KEY[4:-2]]])
@pytest.mark.parametrize("is_restarted", [False, True])
def test_a_late_key_is_removed_from_deltas_and_fragments_at_once(tmp_path, deltas, is_restarted):
    path = tmp_path / "t"
    with Recorder.open(path, run_id="a") as first, Recorder.open(path, run_id="a") as second:
        record_answer(first, deltas)
        record_keyed_request(second if is_restarted else first)
        assert KEY[9:17] not in path.read_text()


def test_a_key_that_a_later_prompt_identifies_is_removed_from_earlier_bodies(tmp_path):
    key = "4fQ9zLx27TbWk3Jd8RvY1cHp6NsJ0uGe5AoXm7Bi"
    with Recorder.open(path := tmp_path / "t") as recorder:
        record_request(recorder, f"S3={key}")
        record_answer(recorder, ["aws_secret_access_key = ", key[:20], key[20:]])
        record_request(recorder, f"aws_secret_access_key = {key}")
        assert (key[:20] in path.read_text(), key[20:] in path.read_text()) == (False, False)


def test_a_rescan_is_postponed_only_after_a_slow_one(tmp_path, monkeypatch):
    clock = itertools.count(10**12, 10**6)
    monkeypatch.setattr(recorder_module, "perf_counter_ns", lambda: next(clock))
    monkeypatch.setattr(recorder_module, "_RESCAN_BURST_NS", 0)
    with Recorder.open(path := tmp_path / "t") as recorder:
        record_request(recorder, f"{KEY} {KEY[::-1]}")
        recorder.add_request_secrets(URL, {"api-key": [KEY]})
        recorder.add_request_secrets(URL, {"api-key": [KEY[::-1]]})
        assert (KEY in path.read_text(), KEY[::-1] in path.read_text()) == (False, True)
        record_request(recorder, "later")
        assert KEY[::-1] not in path.read_text()


def test_a_key_that_a_pipe_has_already_received_fails_the_recording(tmp_path, caplog):
    def record_late_key(path, resume):
        resume.set()
        with Recorder.open(path) as recorder:
            record_request(recorder, KEY)
            record_keyed_request(recorder)
            assert "received a credential" in caplog.text

    with open_pipe(tmp_path) as pipe, pytest.raises(TraceError, match="received a credential"):
        record_late_key(*pipe)


def test_a_paused_pipe_drops_records_and_never_blocks(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(destinations, "MAX_QUEUED_BYTES", 100_000)

    def record_while_paused(path, resume):
        with Recorder.open(path) as recorder:
            for _ in range(100):
                record_request(recorder, "x " * 10_000)
            resume.set()

    with (
        open_pipe(tmp_path) as pipe,
        pytest.raises(TraceError, match=r"[1-9]\d* records were drop"),
    ):
        record_while_paused(*pipe)
    assert "Traffic goes on" in caplog.text
    assert {"gap": True} in [record.metadata for record in TraceReader(tmp_path / "copy")]
