"""The files of a vendored core, and of the optional parts that `vendor --with` adds."""

import re
from collections.abc import Collection
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_CORE_PATTERNS = ("core/*.py", "core/py.typed", "core/LICENSE")
PART_PATTERNS = {
    "asyncio": ("vendoring/asyncio_driver.py",),
    "forwarding": (
        "forwarding/*.py",
        "credentials/*.py",
        "http_client/tls.py",
        "errors.py",
        "text.py",
    ),
}
_CORE_IMPORT = re.compile(rb"^( *from )\.+core\b\.?", re.MULTILINE)


def read_core_files(parts: Collection[str] = ()) -> dict[str, bytes]:
    """Return the relative path and content of each file in a copy that has `parts`.

    The core's modules are the copy's top level, so imports of `core` become imports of that level.
    """
    files = {}
    for pattern in (*_CORE_PATTERNS, *(p for part in parts for p in PART_PATTERNS[part])):
        for path in sorted(_PACKAGE.glob(pattern)):
            name = re.sub("^(core|vendoring)/", "", path.relative_to(_PACKAGE).as_posix())
            name = name.replace("http_client/", "forwarding/")
            dots = b"." * (name.count("/") + 1)
            files[name] = _CORE_IMPORT.sub(rb"\1" + dots, path.read_bytes())
    return files


def describe_dependencies(parts: Collection[str]) -> str:
    """Return a sentence that names the packages that a copy with `parts` imports."""
    text = "It needs Python 3.11 or later and attrs>=23.2."
    if "forwarding" in parts:
        text += (
            " Optional: brotli>=1.2 to decode br, backports.zstd to decode zstd before"
            " Python 3.14, and idna for non-ASCII host names."
            " On macOS and Windows, forwarding.tls needs truststore."
        )
    return text
