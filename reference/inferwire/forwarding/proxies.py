"""Selects the proxy for an origin from the environment variables, as the runtime does."""

import contextlib
import ipaddress
from collections.abc import Mapping

from ..errors import BadRequest
from .urls import Origin, Url, parse_url

_HTTP_VARIABLES = ("http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY")
_HTTPS_VARIABLES = ("https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY")


class ProxySettings:
    """The proxies that `environment` names. `ALL_PROXY` is ignored, as it is by the runtime.

    Args:
        environment: The variables, such as `os.environ`.
        default_url: The proxy if no variable names one: `proxyUrl` of the runtime's settings.
    """

    def __init__(self, environment: Mapping[str, str], default_url: str = "") -> None:
        self._settings: dict[bool, tuple[str, str] | None] = {}
        for secure, names in ((False, _HTTP_VARIABLES), (True, _HTTPS_VARIABLES)):
            values = {
                **{name: environment.get(name, "") for name in names},
                "proxyUrl": default_url,
            }
            settings = ((name, value.strip()) for name, value in values.items() if value.strip())
            self._settings[secure] = next(settings, None)
        exemptions = environment.get("no_proxy", environment.get("NO_PROXY", ""))
        self._exemptions = [entry.strip() for entry in exemptions.lower().split(",")]

    def select_proxy(self, origin: Origin) -> Url | None:
        """Return the proxy for `origin`, or None to connect directly.

        Raises:
            BadRequest: The setting is not a usable URL. The request must then not be sent.
        """
        setting = self._settings[origin.secure]
        if setting is None or any(_matches_entry(entry, origin) for entry in self._exemptions):
            return None
        name, url = setting
        scheme, separator, rest = url.partition("://")
        # The runtime speaks HTTP to a SOCKS address. That works on a port that serves both.
        if not separator or scheme.lower().startswith("socks"):
            url = f"http://{rest or url}"
        with contextlib.suppress(BadRequest):
            return parse_url(url)
        raise BadRequest(f"{name} is not a valid http or https URL")


def _matches_entry(entry: str, origin: Origin) -> bool:
    """Return True if the NO_PROXY entry `entry` exempts `origin`."""
    if entry == "*":
        return True
    with contextlib.suppress(ValueError):
        network = ipaddress.ip_network(entry.removeprefix("[").removesuffix("]"), strict=False)
        return ipaddress.ip_address(origin.host) in network
    domain = entry.removeprefix("*.").removeprefix(".").removesuffix(f":{origin.port}")
    return bool(domain) and f".{origin.host}".endswith(f".{domain}")
