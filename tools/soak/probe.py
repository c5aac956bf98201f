"""Runs inside the provider: the handler under test, and a request that reads the gauges."""

import gc
import json
import os
import pkgutil
import re
import sys

import trio

import inferwire

URL = "http://gauges.invalid/"
HANDLER_VARIABLE = "SOAK_HANDLER"

_LIBRARIES = ("inferwire", "h11", "wsproto", "trio_websocket", "ssl", "socket")
_forward: inferwire.Handler = pkgutil.resolve_name(
    os.environ.get(HANDLER_VARIABLE, "inferwire:forward")
)


async def handler(exchange: inferwire.Exchange) -> None:
    if exchange.url != URL:
        await _forward(exchange)
        return
    re.purge()  # A bounded cache, whose content is a matter of chance.
    gc.collect()
    gauges = {
        "tasks": _count_tasks(trio.lowlevel.current_root_task()),
        "objects": sum(str(type(x).__module__).startswith(_LIBRARIES) for x in gc.get_objects()),
        "blocks": sys.getallocatedblocks(),
    }
    await exchange.respond(200, body=json.dumps(gauges))


def _count_tasks(task: trio.lowlevel.Task | None) -> int:
    assert task is not None
    return 1 + sum(
        _count_tasks(child) for each in task.child_nurseries for child in each.child_tasks
    )
