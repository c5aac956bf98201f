"""The certificate authority that the processes of a run trust by default."""

import functools
import ssl

from ..harness.certificates import LOOPBACK_NAMES, Certificate, issue_authority, issue_certificate
from .scenario import REMOTE_HOST


@functools.cache
def get_authority() -> Certificate:
    return issue_authority()


@functools.cache
def get_trusted_tls() -> ssl.SSLContext:
    """Return the settings of a server whose certificate is valid for every host in a scenario."""
    certificate = issue_certificate(get_authority(), (*LOOPBACK_NAMES, REMOTE_HOST))
    return certificate.make_server_context()
