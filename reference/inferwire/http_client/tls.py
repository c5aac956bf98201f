"""The TLS settings and trusted certificates of the runtime's own client."""

import contextlib
import errno
import os
import re
import ssl
import sys
from collections.abc import Mapping
from pathlib import Path

from ..errors import BadRequest

# Each adds to the others. OpenSSL's own two replace the system's store.
_OPENSSL_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR")
_FILE_VARIABLES = ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "CURL_CA_BUNDLE")
CA_VARIABLES = (*_FILE_VARIABLES, "SSL_CERT_DIR")
# Debian and Alpine, Red Hat, and SUSE. A Python that brings its own OpenSSL knows none of them.
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
)
_find_pem_blocks = re.compile(
    r"(?a)-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----"
).findall


def create_tls_context(environment: Mapping[str, str]) -> ssl.SSLContext:
    """Return a client context that accepts the certificates that the runtime accepts.

    Raises:
        BadRequest: A file that a variable names has a corrupt certificate.
    """
    if sys.platform in ("darwin", "win32"):
        import truststore  # type: ignore[import-not-found, unused-ignore]

        context: ssl.SSLContext = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    else:
        # Here truststore would read the whole bundle again for each connection. Unlike
        # `create_default_context` from Python 3.13 on, this sets neither VERIFY_X509_STRICT, which
        # rejects many corporate CAs, nor VERIFY_X509_PARTIAL_CHAIN, which trusts more.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if not any(map(environment.get, _OPENSSL_VARIABLES)):
            _load_system_store(context)
    context.set_ciphers("DEFAULT:@SECLEVEL=2")
    context.set_alpn_protocols(["http/1.1"])
    for variable in _FILE_VARIABLES:
        for block in _read_pem_blocks(Path(environment.get(variable, ""))):
            try:
                context.load_verify_locations(cadata=block)
            except (ssl.SSLError, TypeError):  # The latter for a non-ASCII character.
                raise BadRequest(f"the file in {variable} has a corrupt certificate") from None
    directories = filter(None, environment.get("SSL_CERT_DIR", "").split(os.pathsep))
    paths = (path for directory in directories for path in Path(directory).glob("*"))
    for block in {block for path in paths for block in _read_pem_blocks(path)}:
        with contextlib.suppress(ssl.SSLError, TypeError):
            context.load_verify_locations(cadata=block)
    return context


def _load_system_store(context: ssl.SSLContext) -> None:
    # Not `set_default_verify_paths`, which reads this process's variables.
    defaults = ssl.get_default_verify_paths()
    bundles = filter(os.path.isfile, (*_SYSTEM_BUNDLES, defaults.openssl_cafile))
    with contextlib.suppress(ssl.SSLError):  # An empty bundle.
        context.load_verify_locations(next(bundles, None), defaults.openssl_capath)


def _read_pem_blocks(path: Path) -> list[str]:
    """Return the certificates in a file. Like the runtime, ignore one that cannot be read."""
    try:
        return _find_pem_blocks(path.read_text("latin-1"))
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            raise  # Temporary, and the context is kept for good.
        return []
