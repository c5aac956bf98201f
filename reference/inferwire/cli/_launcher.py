"""Imports and runs `inferwire-runtime`."""

import gc


def run_runtime_program() -> None:
    """The entry point of `inferwire-runtime`, whose start delays the application's."""
    gc.disable()  # Imports create almost no garbage, yet collections take 7% of their time.
    from .runtime import command

    gc.freeze()
    gc.enable()
    command()
