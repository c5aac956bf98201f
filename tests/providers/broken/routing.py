"""Faults in where a request goes: redirects, TLS and proxies."""

import os
import ssl
from unittest import mock
from urllib.parse import unquote, urljoin, urlsplit

import inferwire
from inferwire.drivers import http
from inferwire.forwarding import Redirect, plan_redirect
from inferwire.http_client import dialer
from inferwire_conformance.harness.proxy import encode_basic_credentials

from ..variant import Variant
from .registry import breaks


class RedirectVariant(Variant):
    """Replaces the decision on each redirect with its method `plan`."""

    def make_patches(self):
        return [mock.patch.object(http, "plan_redirect", self.plan)]


class FollowsToAnotherOrigin(RedirectVariant):
    """Follows a redirect to another origin, without the headers in `withheld`."""

    def on_start(self, params):
        self.kept_headers = {
            name: values[0]
            for name, values in params["headers"].items()
            if name not in self.withheld
        }

    def plan(self, method, url, status, headers):
        redirect = plan_redirect(method, url, status, headers)
        if redirect is None and status in (302, 307) and "location" in headers:
            location = urljoin(url, headers["location"][0])
            return Redirect(location, method, self.kept_headers)
        return redirect


@breaks("REDIRECT-2")
class SendsCookiesToAnotherOrigin(FollowsToAnotherOrigin):
    withheld = ("authorization",)


@breaks("REDIRECT-6")
class SendsVendorKeysToAnotherOrigin(FollowsToAnotherOrigin):
    withheld = ("authorization", "cookie")


@breaks("REDIRECT-6")
class SendsThePromptToAnotherOrigin(FollowsToAnotherOrigin):
    withheld = ("authorization", "cookie", "x-api-key", "api-key", "x-acme-pass")


@breaks("REDIRECT-4")
class FollowsRedirectsForEver(Variant):
    limits = inferwire.Limits(redirects=10**9)


@breaks("REDIRECT-5")
class NeverFollowsRedirects(RedirectVariant):
    def plan(self, method, url, status, headers):
        return None


@breaks("REDIRECT-5")
class FollowsEveryRedirectWithGet(RedirectVariant):
    def plan(self, method, url, status, headers):
        return plan_redirect(method, url, 303, headers)


@breaks("REDIRECT-7")
class FollowsNoHandshakeRedirect(RedirectVariant):
    def plan(self, method, url, status, headers):
        return None if url.startswith("ws") else plan_redirect(method, url, status, headers)


class TlsVariant(Variant):
    """Passes the reference's TLS context through its method `change_context`."""

    features = ("websocket", "ca-file")

    def make_patches(self):
        create = dialer.create_tls_context
        return [
            mock.patch.object(
                dialer, "create_tls_context", lambda *args: self.change_context(create(*args))
            )
        ]


@breaks("HTTP-10")
class TrustsAnyCertificate(TlsVariant):
    def change_context(self, context):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context


@breaks("TLS-1")
class TrustsNoCertificate(TlsVariant):
    def change_context(self, context):
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@breaks("TLS-2", "HTTP-10")
class SkipsHostNameVerification(TlsVariant):
    def change_context(self, context):
        context.check_hostname = False
        return context


@breaks("TLS-3")
class VerifiesStrictly(TlsVariant):
    """Like `ssl.create_default_context` from Python 3.13 on."""

    def change_context(self, context):
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context


class EnvironmentVariant(Variant):
    """Removes the variables in `ignored`, in both letter cases, from its environment."""

    features = ("websocket", "ca-file")
    ignored = ()

    def __init__(self):
        for name in [name for name in os.environ if name.upper() in self.ignored]:
            del os.environ[name]


@breaks("TLS-3")
class IgnoresExtraCertificates(EnvironmentVariant):
    ignored = ("NODE_EXTRA_CA_CERTS",)


@breaks("PROXY-1")
class IgnoresProxyVariables(EnvironmentVariant):
    ignored = ("HTTP_PROXY", "HTTPS_PROXY")


@breaks("PROXY-2")
class IgnoresNoProxy(EnvironmentVariant):
    ignored = ("NO_PROXY",)


@breaks("PROXY-3")
class DropsProxyCredentials(EnvironmentVariant):
    def __init__(self):
        for name in {"http_proxy", "https_proxy"} & os.environ.keys():
            os.environ[name] = os.environ[name].rpartition("@")[2]


@breaks("PROXY-4")
class SendsProxyCredentialsInTheTunnel(EnvironmentVariant):
    def on_start(self, params):
        userinfo = urlsplit(os.environ.get("https_proxy", "")).netloc.rpartition("@")[0]
        params["headers"]["proxy-authorization"] = [encode_basic_credentials(unquote(userinfo))]


@breaks("PROXY-4")
class QuotesTheProxyUrl(EnvironmentVariant):
    def on_response_chunk(self, params):
        if "error" in params:
            params["error"]["message"] += f" (proxy {os.environ.get('http_proxy')})"
