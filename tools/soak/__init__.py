"""Puts `inferwire serve` through many exchanges with faults at random points. See docs/soak.md."""
