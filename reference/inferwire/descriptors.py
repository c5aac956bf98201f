"""The limit on a process's open files and sockets."""

import contextlib
import sys


def raise_descriptor_limit() -> None:
    """Raise the soft limit, which is usually 1,024. Each open exchange needs a descriptor."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            target = 65536 if hard == resource.RLIM_INFINITY else hard
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, target), hard))
