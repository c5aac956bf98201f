"""Certificates, TLS settings, and the variables that add trusted authorities."""

import functools
import ssl
from collections.abc import Callable, Iterator
from typing import Any

import attrs
from cryptography.x509.oid import ExtendedKeyUsageOID

from ...harness.certificates import Certificate, issue_authority, issue_certificate
from ..authority import get_authority, get_trusted_tls
from ..scenario import RETRYING, Scenario, expect
from .scripts import make_websocket_variant

_make_scenario = functools.partial(Scenario, url="https://localhost:$port/v1")
_REFUSED = expect(RETRYING)
_BOTH_VARIABLES = {"SSL_CERT_FILE": "$home/ca.pem", "NODE_EXTRA_CA_CERTS": "$home/ca.pem"}


def _make_server_context(**options: Any) -> ssl.SSLContext:
    return issue_certificate(get_authority(), **options).make_server_context()


def _make_untrusted_context() -> ssl.SSLContext:
    return issue_certificate(issue_authority()).make_server_context()


def _make_chain_context(*, sends_intermediate: bool) -> ssl.SSLContext:
    intermediate = issue_authority(get_authority())
    chain = [intermediate] if sends_intermediate else []
    return issue_certificate(intermediate).make_server_context(*chain)


def _make_tls_12_context(cipher: str, rsa_bits: int | None = None) -> ssl.SSLContext:
    context = _make_server_context(rsa_bits=rsa_bits)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers(cipher)
    return context


def _make_client_certificate_context(mode: ssl.VerifyMode) -> ssl.SSLContext:
    context = _make_server_context()
    context.verify_mode = mode
    context.load_verify_locations(cadata=get_authority().pem.decode())
    return context


def _make_sni_context() -> ssl.SSLContext:
    def select_context(connection: Any, name: str | None, context: object) -> None:
        if name == "localhost":
            connection.context = get_trusted_tls()

    context = _make_untrusted_context()
    context.sni_callback = select_context
    return context


def _make_certificate_scenarios() -> Iterator[Scenario]:
    trusted = _make_scenario(
        "tls.trusted", "TLS-1", "the upstream uses TLS", make_tls=get_trusted_tls
    )
    yield trusted
    yield make_websocket_variant(trusted)
    yield attrs.evolve(
        trusted,
        name="tls.ip-address",
        condition="the certificate names an IP address",
        url="https://$upstream/v1",
    )
    yield attrs.evolve(
        trusted,
        name="tls.configured-host",
        rule="HTTP-14",
        condition="the certificate names the URL's host, not the configured host header",
        provider={"headers": {"Host": "model.team.test"}},
    )
    partial = functools.partial
    accepted: dict[str, tuple[str, str, Callable[[], ssl.SSLContext]]] = {
        "sni": ("TLS-1", "the upstream selects its certificate by SNI", _make_sni_context),
        "intermediate": (
            "TLS-1",
            "the chain has an intermediate CA",
            partial(_make_chain_context, sends_intermediate=True),
        ),
        "version-1.2": (
            "TLS-1",
            "the upstream has only TLS 1.2",
            partial(_make_tls_12_context, "ECDHE-ECDSA-AES128-GCM-SHA256"),
        ),
        "cbc-cipher": (
            "ALONE-1",
            "the upstream has only a CBC cipher with SHA-1",
            partial(_make_tls_12_context, "ECDHE-ECDSA-AES128-SHA"),
        ),
        "rsa-key-exchange": (
            "ALONE-1",
            "the upstream has only RSA key exchange",
            partial(_make_tls_12_context, "AES128-GCM-SHA256", 2048),
        ),
        "optional-client-certificate": (
            "TLS-1",
            "the upstream asks for an optional client certificate",
            partial(_make_client_certificate_context, ssl.CERT_OPTIONAL),
        ),
        "common-name": (
            "TLS-3",
            "only the common name has the host",
            partial(_make_server_context, names=(), common_name="localhost"),
        ),
    }
    for name, (rule, condition, make_tls) in accepted.items():
        yield _make_scenario(f"tls.{name}", rule, condition, make_tls=make_tls)

    refused: dict[str, tuple[str, str, Callable[[], ssl.SSLContext]]] = {
        "untrusted": ("HTTP-10", "the certificate's CA is not trusted", _make_untrusted_context),
        "wrong-host": (
            "TLS-2",
            "the certificate is for another host",
            partial(_make_server_context, names=["other.test"], common_name="localhost"),
        ),
        "expired": (
            "TLS-2",
            "the certificate has expired",
            partial(_make_server_context, valid_days=(-9, -1)),
        ),
        "not-yet-valid": (
            "TLS-2",
            "the certificate is not yet valid",
            partial(_make_server_context, valid_days=(1, 9)),
        ),
        "missing-intermediate": (
            "HTTP-10",
            "the chain lacks its intermediate CA",
            partial(_make_chain_context, sends_intermediate=False),
        ),
        "client-purpose": (
            "HTTP-10",
            "the certificate is for clients only",
            partial(_make_server_context, purpose=ExtendedKeyUsageOID.CLIENT_AUTH),
        ),
        "required-client-certificate": (
            "FAIL-1",
            "the upstream requires a client certificate",
            partial(_make_client_certificate_context, ssl.CERT_REQUIRED),
        ),
    }
    for name, (rule, condition, make_tls) in refused.items():
        yield (
            scenario := _make_scenario(f"tls.{name}", rule, condition, _REFUSED, make_tls=make_tls)
        )
        if name in ("untrusted", "wrong-host"):
            yield make_websocket_variant(scenario)


def _make_trust_scenario(
    name: str,
    condition: str,
    environment: dict[str, str],
    *,
    file_name: str = "ca.pem",
    edit_pem: Callable[[str], str] = str,
    make_certificates: Callable[[], tuple[Certificate, Certificate]] | None = None,
) -> Scenario:
    """Return a scenario that writes a CA to `file_name`, and an unrelated one to other.pem.

    `make_certificates` returns the certificate to trust and the upstream's own.
    """
    get_certificates = functools.cache(make_certificates or _issue_strict_pair)
    return _make_scenario(
        f"trust.{name}",
        "TLS-3",
        condition,
        environment=environment,
        make_files=lambda: {
            file_name: edit_pem(get_certificates()[0].pem.decode()),
            "other.pem": get_authority().pem.decode(),
        },
        make_tls=lambda: get_certificates()[1].make_server_context(),
        trusts_authority=False,
    )


def _issue_strict_pair() -> tuple[Certificate, Certificate]:
    return (authority := issue_authority()), issue_certificate(authority)


def _issue_plain_pair() -> tuple[Certificate, Certificate]:
    authority = issue_authority(is_strict=False)
    return authority, issue_certificate(authority, is_strict=False)


def _issue_self_signed_pair() -> tuple[Certificate, Certificate]:
    return (certificate := issue_certificate(None, is_authority=True, is_strict=False)), certificate


def _issue_intermediate_pair() -> tuple[Certificate, Certificate]:
    return (intermediate := issue_authority(issue_authority())), issue_certificate(intermediate)


def _make_trust_scenarios() -> Iterator[Scenario]:
    variables = "NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "CURL_CA_BUNDLE"
    for variable in variables:
        yield _make_trust_scenario(
            variable.lower().replace("_", "-"),
            f"a private CA is in {variable}",
            {variable: "$home/ca.pem"},
        )
    yield make_websocket_variant(
        _make_trust_scenario(
            "node-extra-ca-certs",
            "a private CA is in NODE_EXTRA_CA_CERTS",
            {"NODE_EXTRA_CA_CERTS": "$home/ca.pem"},
        )
    )
    for name, condition, value in (
        ("ssl-cert-dir", "a private CA is an unhashed file in SSL_CERT_DIR", "$home/certs"),
        ("ssl-cert-dir-list", "SSL_CERT_DIR lists two directories", "$home/none:$home/certs"),
    ):
        yield _make_trust_scenario(
            name, condition, {"SSL_CERT_DIR": value}, file_name="certs/corporate.pem"
        )
    for name, first, second in ("union", *variables[:2]), ("union-reversed", *variables[1::-1]):
        yield _make_trust_scenario(
            name,
            f"{first} has the CA, and {second} has another",
            {first: "$home/ca.pem", second: "$home/other.pem"},
        )
    yield _make_trust_scenario(
        "missing-file",
        "one CA variable names a missing file",
        {**_BOTH_VARIABLES, "CURL_CA_BUNDLE": "$home/none.pem"},
    )
    yield _make_trust_scenario(
        "windows-file",
        "the CA file has a byte order mark and CRLF",
        _BOTH_VARIABLES,
        edit_pem=lambda pem: "\ufeff" + pem.replace("\n", "\r\n"),
    )
    yield _make_trust_scenario(
        "bundle",
        "the CA file is a bundle with non-ASCII comments",
        _BOTH_VARIABLES,
        edit_pem=lambda pem: f"# Főtanúsítvány\n{get_authority().pem.decode()}\n# Corporate\n{pem}",
    )
    yield _make_trust_scenario(
        "plain-authority",
        "the CA has no key usage, as from `openssl req -x509`",
        _BOTH_VARIABLES,
        make_certificates=_issue_plain_pair,
    )
    yield _make_trust_scenario(
        "self-signed",
        "the upstream's self-signed certificate is trusted",
        _BOTH_VARIABLES,
        make_certificates=_issue_self_signed_pair,
    )
    scenario = _make_trust_scenario(
        "intermediate-only",
        "the intermediate CA is trusted, but not its root",
        _BOTH_VARIABLES,
        make_certificates=_issue_intermediate_pair,
    )
    yield attrs.evolve(scenario, rule="ALONE-1", alone=_REFUSED)
    for variable, value in (
        ("REQUESTS_CA_BUNDLE", "$home/ca.pem"),
        ("NODE_TLS_REJECT_UNAUTHORIZED", "0"),
    ):
        scenario = _make_trust_scenario(
            variable.lower().replace("_", "-"),
            f"only {variable}, which the runtime ignores, admits the certificate",
            {variable: value},
        )
        yield attrs.evolve(scenario, rule="ALONE-1", alone=_REFUSED)


def make_scenarios() -> Iterator[Scenario]:
    yield from _make_trust_scenarios()
    yield from _make_certificate_scenarios()
