"""Short-lived certificates for scripted upstreams, including kinds that trustme cannot issue."""

import datetime
import ipaddress
import secrets
import ssl
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import attrs
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

LOOPBACK_NAMES = ("127.0.0.1", "localhost")

_PEM = serialization.Encoding.PEM


@attrs.frozen
class Certificate:
    """An X.509 certificate and its private key."""

    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey

    @property
    def pem(self) -> bytes:
        return self.certificate.public_bytes(_PEM)

    @property
    def key_pem(self) -> bytes:
        key_format = serialization.PrivateFormat.PKCS8
        return self.key.private_bytes(_PEM, key_format, serialization.NoEncryption())

    def make_server_context(self, *chain: "Certificate") -> ssl.SSLContext:
        """Return a context that presents this certificate, followed by `chain`."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with TemporaryDirectory(prefix="inferwire-") as directory:
            path = Path(directory, "server.pem")  # The ssl module loads keys only from files.
            path.write_bytes(b"".join([self.key_pem, self.pem, *(link.pem for link in chain)]))
            context.load_cert_chain(path)
        return context


def issue_certificate(
    issuer: Certificate | None,
    names: Sequence[str] = LOOPBACK_NAMES,
    *,
    common_name: str | None = None,
    is_authority: bool = False,
    is_strict: bool = True,
    valid_days: tuple[int, int] = (-1, 7),
    purpose: x509.ObjectIdentifier | None = None,
    rsa_bits: int | None = None,
) -> Certificate:
    """Create a key and its certificate.

    Args:
        issuer: The signer, or None for a self-signed certificate.
        names: The subject alternative names: host names and IP addresses.
        common_name: The subject's common name. By default it is random.
        is_authority: Whether it may sign certificates.
        is_strict: If False, omit the key usage and key identifiers that RFC 5280 requires.
        valid_days: The start and end of the validity period, in days from now.
        purpose: The only extended key usage, if any.
        rsa_bits: The size of an RSA key. By default the key is on the curve P-256.
    """
    key: ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey = (
        rsa.generate_private_key(65537, rsa_bits)
        if rsa_bits
        else ec.generate_private_key(ec.SECP256R1())
    )
    signing_key = issuer.key if issuer else key
    common_name = common_name or f"inferwire {secrets.token_hex(8)}"
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])
    now = datetime.datetime.now(datetime.UTC)
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer.certificate.subject if issuer else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now + datetime.timedelta(days=valid_days[0]))
        .not_valid_after(now + datetime.timedelta(days=valid_days[1]))
        .add_extension(x509.BasicConstraints(is_authority, None), critical=True)
    )
    extensions: list[x509.ExtensionType] = []
    if names:
        extensions.append(x509.SubjectAlternativeName(map(_make_general_name, names)))
    if purpose:
        extensions.append(x509.ExtendedKeyUsage([purpose]))
    if is_strict:
        extensions += [
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signing_key.public_key()),
            x509.KeyUsage(
                digital_signature=True,
                content_commitment=False,
                key_encipherment=rsa_bits is not None,
                data_encipherment=False,
                key_agreement=False,
                key_cert_sign=is_authority,
                crl_sign=is_authority,
                encipher_only=False,
                decipher_only=False,
            ),
        ]
    for extension in extensions:
        builder = builder.add_extension(extension, critical=isinstance(extension, x509.KeyUsage))
    return Certificate(builder.sign(signing_key, hashes.SHA256()), key)


def issue_authority(issuer: Certificate | None = None, *, is_strict: bool = True) -> Certificate:
    """Create a root authority, or an intermediate one under `issuer`."""
    return issue_certificate(issuer, (), is_authority=True, is_strict=is_strict)


def _make_general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)
