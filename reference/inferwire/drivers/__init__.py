"""Moves bytes on trio: to the runtime on one side, and to upstreams on the other."""
