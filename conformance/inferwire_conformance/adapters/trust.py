"""Makes a provider in any language trust a private certificate authority."""

from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, pkcs12

# Java reads no certificate from a trust store without a password. It is not a secret.
_STORE_PASSWORD = "inferwire"


def write_ca_files(certificate: bytes, directory: Path) -> dict[str, str]:
    """Write the CA's PEM `certificate` to `directory`, and return the variables that name it."""
    pem, store = directory / "authority.pem", directory / "authority.p12"
    pem.write_bytes(certificate)
    entry = pkcs12.PKCS12Certificate(x509.load_pem_x509_certificate(certificate), b"inferwire")
    store.write_bytes(
        pkcs12.serialize_java_truststore([entry], BestAvailableEncryption(_STORE_PASSWORD.encode()))
    )
    return {
        "SSL_CERT_FILE": str(pem),
        "NODE_EXTRA_CA_CERTS": str(pem),
        "JAVA_TOOL_OPTIONS": f'-Djavax.net.ssl.trustStore="{store}" '
        f"-Djavax.net.ssl.trustStorePassword={_STORE_PASSWORD}",
    }
