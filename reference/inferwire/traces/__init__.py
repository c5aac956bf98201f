"""Traces: the one file format for failed cases, taps, recordings and replays."""
