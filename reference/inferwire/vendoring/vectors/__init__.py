"""Test vectors for ports of the core, and a runner that shows how to run them."""

from pathlib import Path

_HERE = Path(__file__).parent


def read_vector_files() -> dict[str, bytes]:
    """Return the name and content of each file that `inferwire vectors` writes."""
    paths = [*sorted((_HERE / "data").glob("*.json")), _HERE / "run.py"]
    return {path.name: path.read_bytes() for path in paths}
