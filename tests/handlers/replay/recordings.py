"""Two runs of one application, and helpers that write and replay recordings."""

import attrs

from inferwire.handlers.replay import replay
from inferwire.testing import scripted_runtime
from inferwire.traces.files import write_trace
from inferwire.traces.recorder import Recorder


@attrs.frozen
class Run:
    cwd: str
    git_root: str
    session_directory: str
    listing: str
    second: int

    @property
    def stamp(self):
        return f"<current_datetime>2027-01-01T00:00:{self.second}.000+00:00</current_datetime>\n\n"

    @property
    def system(self):
        return (
            "<environment_context>\nYou are working in the following environment.\n"
            f"* Current working directory: {self.cwd}\n"
            f"* Git repository root: {self.git_root}\n"
            f"* Directory contents (snapshot at turn start): {self.listing}\n"
            "* Available tools: git\n</environment_context>\n"
            f"<session_context>\nSession folder: {self.session_directory}\n</session_context>"
        )


OLD = Run("/home/é/app", "/home/é/app", "/home/é/app/.state/1", "a\nb", 11)
NEW = Run('C:\\ci "x"', "Not a git repository", "/state/2", "b\nc\nd", 22)


def make_chat_request(run, prompt, *more, system=None):
    messages = [
        {"role": "system", "content": system or run.system},
        {"role": "user", "content": run.stamp + prompt},
    ]
    return {"messages": [*messages, *more], "prompt_cache_key": run.second}


def write_conversation(directory, conversation):
    """Write `conversation` with its own times and without redaction."""
    write_trace(directory / "run.jsonl", conversation.records, overwrite=True)
    return directory / "run.jsonl"


def record_conversation(directory, conversation):
    """Write `conversation` through a Recorder, one frame at a time."""
    with Recorder.open(directory / "run.jsonl", overwrite=True) as recorder:
        conversation.into(recorder, flush=True)
    return directory / "run.jsonl"


def open_replay(directory, conversation, ignore=()):
    return scripted_runtime(replay(write_conversation(directory, conversation), ignore))


async def exchange_message(socket, message):
    await socket.send(message)
    return await socket.receive()
