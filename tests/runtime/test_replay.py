"""Sessions of the real runtime, recorded and then replayed with the model gone."""

import contextlib
import json
import re
import subprocess
import sys

import pytest
import trio

import inferwire
from inferwire.handlers.replay import replay
from inferwire.traces.recorder import Recorder
from tests.support.docs import read_code_blocks
from tests.support.model import (
    INPUT_TOKENS,
    Call,
    Model,
    get_text,
    make_delegation_prompt,
    make_tool_prompt,
    respond_to_prompt,
)
from tests.support.runtime import API_KEY, Session, TurnFailed, command, environment

transports = pytest.mark.parametrize("transport", ["http", "websocket"])


@contextlib.asynccontextmanager
async def open_runtime(directory, handler=inferwire.forward, record=None):
    """A runtime with a home and a project of its own."""
    project = directory / "project"
    project.mkdir(parents=True)
    for name in "abcdef":
        (project / f"{name}.txt").write_text(f"note {name} é😀\n", encoding="utf-8")
    env = environment(directory / "home", TMPDIR=str(directory))
    with Recorder.open(record) if record else contextlib.nullcontext() as recorder:
        async with inferwire.spawn(
            command("--stdio"), handler, env=env, cwd=project, recorder=recorder
        ) as link:
            yield link


async def run_turns(link, url, transport, project):
    """Four turns, with tool calls, and with two subagents at once."""
    session = await Session.create(link, url, transport)
    prompts = [
        "hello",
        make_tool_prompt("view", path=f"{project}/a.txt"),
        make_delegation_prompt(
            make_tool_prompt("grep", pattern="note", paths=str(project)), "finder"
        )
        + "\n"
        + make_delegation_prompt(
            make_tool_prompt("view", path=f"{project}/b.txt"), "reader", "general-purpose"
        ),
        f"Is {API_KEY} my key?",
    ]
    return [await session.turn(prompt) for prompt in prompts], session


@transports
async def test_a_session_replays_from_another_directory_and_home(tmp_path, transport, caplog):
    trace, old, new = tmp_path / "run.jsonl", tmp_path / "old", tmp_path / "a new plàce"
    with Model() as model:
        async with open_runtime(old, record=trace) as link:
            recorded, session = await run_turns(link, model.url, transport, old / "project")
    assert {request.transport for request in model.requests} == {transport}
    assert recorded[1] == "The tool said: note a é😀"
    assert f"{old}/project/f.txt" in recorded[2]
    assert "note b" in recorded[2]
    check_trace_tree(trace, session, transport)

    old.rename(tmp_path / "gone")
    subprocess.run(["git", "init", "-q", new], check=True)
    async with open_runtime(new, replay(trace)) as link:
        replayed, _ = await run_turns(link, model.url, transport, new / "project")
        assert replayed == [answer.replace(str(old), str(new)) for answer in recorded]

        session = await Session.create(link, model.url, transport)
        with pytest.raises(TurnFailed, match=r'recorded: .*hello"\n +now: .*hello REDACTED"'):
            await session.turn(f"hello {API_KEY}")
    assert caplog.text.count("no recorded request") == 1  # So it was not retried.
    assert API_KEY not in caplog.text + trace.read_text(encoding="utf-8")


def check_trace_tree(trace, session, transport):
    arguments = ["-m", "inferwire", "trace", "--strict", "--json", "-", trace]
    summary = subprocess.run([sys.executable, *arguments], capture_output=True, check=True).stdout

    def get_shape(node):
        """Its kind, and either its children or its number of attempts."""
        for attempt in node["attempts"]:
            assert (attempt["transport"], attempt["outcome"]) == (transport, "complete")
            assert attempt["usage"]["input"] == INPUT_TOKENS
        return node["kind"], [get_shape(child) for child in node["children"]] or len(
            node["attempts"]
        )

    [root] = json.loads(summary)["sessions"]
    assert root["id"] == session.id
    subagent = ("subagent", [("invocation", 2)])
    turns = [("invocation", attempts) for attempts in (1, 2, 2, 1)]
    assert get_shape(root) == ("session", [("agent", [*turns[:3], subagent, subagent, turns[3]])])


async def record_and_replay(
    tmp_path, scenario, script=respond_to_prompt, wrap=lambda handler: handler
):
    """Runs `scenario(link, model, project)` against the model and then against the recording."""
    trace = tmp_path / "run.jsonl"
    with Model(script) as model:
        async with open_runtime(tmp_path / "old", wrap(inferwire.forward), trace) as link:
            recorded = await scenario(link, model, tmp_path / "old/project")
    async with open_runtime(tmp_path / "new", wrap(replay(trace))) as link:
        return recorded, await scenario(link, model, tmp_path / "new/project")


async def test_ids_and_files_that_the_runtime_makes_are_renamed(tmp_path):
    awaited = trio.Semaphore(0)

    def wrap(handler):
        async def finish_at_the_same_point_in_both_runs(exchange):
            if exchange.parent_agent_id:
                await awaited.acquire()
            await handler(exchange)

        return finish_at_the_same_point_in_both_runs

    async def on_event(event):
        if event["type"] == "tool.execution_start" and event["data"]["toolName"] == "read_agent":
            awaited.release()

    def script(history):
        last_text = get_text(history[-1])
        if found := re.match(r"Agent started in background with agent_id: ([\w-]+)", last_text):
            return [Call("read_agent", json.dumps({"agent_id": found[1], "wait": True}))]
        if found := re.match(r"Output too large.*Saved to: (.*)", last_text):
            return [
                Call("bash", json.dumps({"command": f"tail -1 {found[1]}", "description": "x"}))
            ]
        return respond_to_prompt(history)

    async def scenario(link, model, project):
        session = await Session.create(link, model.url, "websocket")
        task = {"description": "x", "prompt": "hi", "agent_type": "explore", "name": "x"}
        return [
            await session.turn(make_tool_prompt("bash", command="seq 100000", description="x")),
            await session.turn(make_tool_prompt("task", **task, mode="background"), on_event),
            await session.turn(make_tool_prompt("list_agents")),
        ]

    recorded, replayed = await record_and_replay(tmp_path, scenario, script, wrap)
    assert replayed[0] == recorded[0]
    assert replayed[0].startswith("The tool said: 100000")
    assert replayed[1].endswith("Answer 1 to: hi")
    assert replayed[1] != recorded[1]  # It has this run's id.


async def test_a_skill_in_the_home_and_a_compaction(tmp_path):
    async def scenario(link, model, project):
        skill = project.parent / "home/skills/mine"
        skill.mkdir(parents=True)
        (skill / "SKILL.md").write_text("---\nname: mine\ndescription: x\n---\nDo it.\n")
        session = await Session.create(link, model.url, enableConfigDiscovery=True)
        assert str(skill) in await session.turn(make_tool_prompt("skill", skill="mine"))
        assert (await session.call("history.compact"))["success"]
        return await session.turn("again")

    recorded, replayed = await record_and_replay(tmp_path, scenario)
    assert recorded == replayed


@transports
async def test_an_abort_replays_and_the_session_goes_on(tmp_path, transport):
    async def scenario(link, model, project):
        session = await Session.create(link, model.url, transport)
        await session.turn(make_tool_prompt("view", path=f"{project}/a.txt"))
        await session.abort("endless")
        return await session.turn("again")

    recorded, replayed = await record_and_replay(tmp_path, scenario)
    assert recorded == replayed


async def test_what_a_socket_recorded_replays_on_http(tmp_path):
    async def scenario(link, model, project):
        transport = "websocket" if "old" in project.parts else "responses"
        session = await Session.create(link, model.url, transport)
        return [
            await session.turn(p)
            for p in (make_tool_prompt("view", path=f"{project}/a.txt"), "again")
        ]

    recorded, replayed = await record_and_replay(tmp_path, scenario)
    assert recorded == replayed


async def test_a_socket_that_broke_in_the_recording_need_not_in_the_replay(tmp_path):
    def script(history):
        if get_text(history[-1]) == "again" and models[0].requests[-1].transport == "websocket":
            raise ConnectionResetError
        return respond_to_prompt(history)

    async def scenario(link, model, project):
        models.append(model)
        session = await Session.create(link, model.url, "websocket")
        prompts = (make_tool_prompt("view", path=f"{project}/a.txt"), "again", "and again")
        return [await session.turn(prompt) for prompt in prompts]

    models = []
    recorded, replayed = await record_and_replay(tmp_path, scenario, script)
    assert "http" in {request.transport for request in models[0].requests}
    assert recorded == replayed


async def test_the_examples_in_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Model() as model:
        async with open_runtime(tmp_path / "old", record="run.jsonl") as link:
            answer = await (await Session.create(link, model.url)).turn("Is build 41 green?")

    async def ask(name, handler):
        async with open_runtime(tmp_path / name, handler) as link:
            return await (await Session.create(link, model.url)).turn("Is build 42 green?")

    with pytest.raises(TurnFailed) as failure:
        await ask("strict", replay("run.jsonl"))
    assert read_code_blocks("docs/replay.md", "text")[0].strip() in str(failure.value)
    example = {}
    exec(read_code_blocks("docs/replay.md", "python")[0], example)
    assert await ask("lenient", example["handler"]) == answer
