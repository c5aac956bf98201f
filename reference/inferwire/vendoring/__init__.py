"""Copies the core, or its test vectors, into another project."""
