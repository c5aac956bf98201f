import os

import pytest
import trio.testing
import trustme

from tests.support.upstream import ScriptedServer


@pytest.fixture(autouse=True)
def no_inherited_proxy(monkeypatch):
    for name in os.environ.copy():
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("COPILOT_HOME", os.devnull)


@pytest.fixture
def clock():
    """Runs as usual, since sockets take real time, and jumps when told to."""
    return trio.testing.MockClock(rate=1)


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()


@pytest.fixture
def trusted(authority, tmp_path, monkeypatch):
    """The authority, named in SSL_CERT_FILE."""
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    return authority


@pytest.fixture
def upstream():
    with ScriptedServer() as server:
        yield server


@pytest.fixture
def secure_upstream(trusted):
    with ScriptedServer(trusted.issue_cert("127.0.0.1", "model.test")) as server:
        yield server


@pytest.fixture(params=["upstream", "secure_upstream"], ids=["plain", "tls"])
def either_upstream(request):
    return request.getfixturevalue(request.param)
