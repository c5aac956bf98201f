"""Creates, checks and updates a copy of the core or the vectors in another project.

A copy has a manifest with each file's checksum as it was written. That distinguishes a local edit
from a file that is only out of date.
"""

import contextlib
import hashlib
import json
from collections.abc import Collection
from pathlib import Path

import attrs

from ..core import __version__
from ..errors import InferwireError
from ..files import open_replacement
from ..text import escape_unprintable
from .parts import PART_PATTERNS

MANIFEST = "VENDORED"
_FORMAT = 1
_FORMAT_WITH_PARTS = 2  # A version that knows no parts must refuse the copy, not delete them.


def _compute_checksum(content: bytes) -> str:
    # Git and editors change line endings and byte order marks without being asked.
    text = content.decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n")
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


@attrs.frozen
class Manifest:
    contents: str = attrs.field(validator=attrs.validators.instance_of(str))
    version: str = attrs.field(validator=attrs.validators.instance_of(str))
    files: dict[str, str] = attrs.field(
        validator=attrs.validators.deep_mapping(
            # Files that are no longer shipped get deleted, so no name may leave the directory.
            attrs.validators.matches_re(r"(\w+/)?\w[\w.-]*"),
            attrs.validators.instance_of(str),
            attrs.validators.instance_of(dict),
        )
    )
    parts: list[str] = attrs.field(
        validator=attrs.validators.deep_iterable(
            attrs.validators.instance_of(str), attrs.validators.instance_of(list)
        )
    )

    @property
    def checksum(self) -> str:
        """One checksum for the whole copy."""
        return _compute_checksum(
            "".join(f"{s}  {n}\n" for n, s in sorted(self.files.items())).encode()
        )

    def to_bytes(self) -> bytes:
        format_version = _FORMAT_WITH_PARTS if self.parts else _FORMAT
        document = {"format": format_version, "checksum": self.checksum} | attrs.asdict(self)
        return json.dumps(document, indent=2).encode() + b"\n"


@attrs.frozen
class Status:
    version: str
    current: bool
    edits: list[str]  # Files that were changed or deleted.


def read_manifest(directory: Path, contents: str) -> Manifest | None:
    """Return the manifest of `directory`, or None if it has none.

    Raises:
        InferwireError: It is damaged, too new, or describes other `contents`.
    """
    path = directory / MANIFEST
    try:
        document = json.loads(path.read_bytes())
        if document["format"] > _FORMAT_WITH_PARTS:
            raise InferwireError(f"{path} was written by a newer inferwire: upgrade it")
        recorded = Manifest(
            document["contents"], document["version"], document["files"], document.get("parts", [])
        )
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, KeyError, RecursionError):
        raise InferwireError(
            f"{path} is damaged. Restore it, or pass --force to replace the copy"
        ) from None
    if recorded.contents != contents:
        raise InferwireError(
            f"{directory} holds the {escape_unprintable(recorded.contents)}, "
            f"not the {contents}. Name another directory"
        )
    if not PART_PATTERNS.keys() >= set(recorded.parts):
        raise InferwireError(f"{path} has a part from a newer inferwire: upgrade it")
    return recorded


class VendoredDirectory:
    """A directory that should hold `files`, which are the `contents` ("core" or "vectors")."""

    def __init__(
        self, directory: Path, contents: str, files: dict[str, bytes], parts: Collection[str] = ()
    ) -> None:
        self.directory = directory
        self._files = files
        checksums = {name: _compute_checksum(content) for name, content in files.items()}
        self.shipped = Manifest(contents, __version__, checksums, sorted(parts))

    def get_status(self, recorded: Manifest | None) -> Status:
        """Compare the directory with its manifest, `recorded`, and that with the shipped files."""
        if recorded is None:
            raise InferwireError(f"{self.directory} is not a copy: it has no file {MANIFEST}")
        edits = [
            name
            for name, checksum in recorded.files.items()
            if self._checksum_file(name) != checksum
        ]
        return Status(escape_unprintable(recorded.version), recorded == self.shipped, edits)

    def update(self, recorded: Manifest | None, *, force: bool = False) -> None:
        """Write the copy. Without `force`, raise InferwireError rather than lose local changes."""
        if not force:
            self._check_for_local_changes(recorded)
        changed = {MANIFEST: self.shipped.to_bytes()} | {
            name: content
            for name, content in self._files.items()
            if self._checksum_file(name) != self.shipped.files[name]
        }
        # Every file is written before any is replaced, so a full disk leaves the old copy whole.
        # They are replaced in reverse order, manifest last, so an interrupted run can be repeated.
        with contextlib.ExitStack() as stack:
            for name, content in changed.items():
                path = self.directory / name
                path.parent.mkdir(parents=True, exist_ok=True)
                if path.is_symlink():  # Its target is not part of the copy.
                    path.unlink()
                file = stack.enter_context(open_replacement(path))
                file.write(content)
                file.flush()
            for name in recorded.files.keys() - self._files.keys() if recorded else ():
                path = self.directory / name
                path.unlink(missing_ok=True)
                with contextlib.suppress(OSError):  # Only an empty directory is removed.
                    path.parent.rmdir()

    def _check_for_local_changes(self, recorded: Manifest | None) -> None:
        old, new = recorded.files if recorded else {}, self.shipped.files
        conflicts = [
            name
            for name in old | new
            if self._checksum_file(name) not in (None, old.get(name), new.get(name))
        ]
        if conflicts:
            raise InferwireError(
                f"{self.directory} has local edits or files of its own that would be lost: "
                f"{', '.join(conflicts)}. Move them away, or pass --force"
            )
        top_level = {name.partition("/")[0] for name in new}
        if recorded is None and any(p.name not in top_level for p in self.directory.glob("[!.]*")):
            raise InferwireError(
                f"{self.directory} already holds other files. Name a new one, or pass --force"
            )

    def _checksum_file(self, name: str) -> str | None:
        try:
            return _compute_checksum((self.directory / name).read_bytes())
        except FileNotFoundError:
            return None
