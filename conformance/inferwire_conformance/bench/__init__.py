"""Benchmarks providers side by side.

One thread implements both the scripted runtime and the upstream, so they share a clock and use at
most one core. It must be faster than the providers, so it uses asyncio protocols and precomputed
bytes, and deliberately shares only the JSON-RPC framing with the suite and the reference.
"""
