"""Runs the command line in this process, and writes small providers for it."""

import sys
import textwrap

from click.testing import CliRunner

from inferwire.cli import main


def inferwire(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def write_provider(directory, body):
    """Write a TCP and stdio provider whose handler is `body`, and return its command."""
    script = directory / "provider.py"
    script.write_text(
        textwrap.dedent("""
            import os, sys, trio, inferwire

            async def handler(exchange):
                {}

            async def main():
                if path := os.environ.get("INFERWIRE_RUNTIME_PATH"):
                    async with inferwire.spawn([path, "--stdio"], handler):
                        await trio.sleep_forever()
                await inferwire.serve(os.environ["INFERWIRE_RUNTIME"], handler)

            trio.run(main)
        """).format(body)
    )
    return [sys.executable, str(script)]


FORWARDING_HANDLER = "await inferwire.forward(exchange)"
# Breaks HTTP-1 in FAILING_CASE, and passes PASSING_CASE.
FAULTY_HANDLER = "await inferwire.forward(exchange.with_url(exchange.url.replace('?', '?x&')))"
FAILING_CASE, PASSING_CASE = "http.target-query", "response.plain"
BOTH_CASES = ("--case", FAILING_CASE, "--case", PASSING_CASE, "--jobs", "1")
