import pytest
import trio

from tests.runtime.manual_provider import ManualProvider
from tests.support.model import Model
from tests.support.runtime import open_stdio_runtime


@pytest.fixture
def model():
    with Model() as model:
        yield model


@pytest.fixture
async def provider(tmp_path, model):
    async with open_stdio_runtime(tmp_path) as peer, trio.open_nursery() as nursery:
        await peer.call("llmInference.setProvider")
        yield ManualProvider(peer, nursery, model.url)
        nursery.cancel_scope.cancel()
    assert not model.connections
