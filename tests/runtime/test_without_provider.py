"""What the real runtime does with no provider, where no parity scenario shows it."""

import pytest

from tests.support.runtime import Session, TurnFailed, open_stdio_runtime, provider_settings


@pytest.mark.slow
async def test_invalid_request_is_not_sent(tmp_path, model):
    settings = provider_settings(model.url) | {"headers": {"x-invalid": "a\nb"}}
    async with open_stdio_runtime(tmp_path) as peer:
        session = await Session.create(peer, model.url, provider=settings)
        with pytest.raises(TurnFailed, match=r"retried 5 times.*x-invalid"):
            await session.turn("hi")
    assert not model.connections
