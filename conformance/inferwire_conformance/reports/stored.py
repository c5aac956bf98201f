"""Saved results: JSON objects that name their format and its version."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from inferwire.errors import InferwireError
from inferwire.text import escape_unprintable

T = TypeVar("T")


def dump_result(format_name: str, version: int, fields: Mapping[str, Any]) -> str:
    return json.dumps({"format": format_name, "version": version, **fields}, indent=1) + "\n"


def load_result(path: Path, types: Mapping[str, type[T]], version: int) -> T:
    """Read a file whose format is a key of `types`, and convert it to that key's class."""
    try:
        document = json.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InferwireError(f"{path} is not JSON in UTF-8: {error}") from None
    match document:
        case {"format": str(format_name), "version": int(file_version)} if format_name in types:
            if file_version > version:
                raise InferwireError(
                    f"{path} is in version {file_version} of its format, and this inferwire reads "
                    f"version {version}: upgrade inferwire"
                )
            try:
                return msgspec.convert(document, types[format_name])
            except (msgspec.ValidationError, UnicodeError) as error:
                raise InferwireError(
                    f"{path} is damaged: {escape_unprintable(str(error))}"
                ) from None
        case {"format": str(format_name)} if format_name in types:
            raise InferwireError(f'{path} is damaged: "version" must be an integer')
    raise InferwireError(f"{path} is not a saved result in the format {' or '.join(types)}")
