"""Every scenario, one module for each subject."""

from . import (
    callbacks,
    codings,
    connections,
    proxies,
    redirects,
    requests,
    responses,
    sessions,
    tls,
    websocket,
)

SCENARIOS = tuple(
    scenario
    for module in (
        sessions,
        requests,
        responses,
        codings,
        redirects,
        connections,
        websocket,
        tls,
        proxies,
        callbacks,
    )
    for scenario in module.make_scenarios()
)
