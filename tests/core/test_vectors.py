import pytest

from inferwire import core
from inferwire.vendoring import vectors
from inferwire.vendoring.vectors import run
from tests.core.scripted_runtime import CODECS
from tests.support.docs import ROOT

VECTOR_DIRECTORY = ROOT / "reference/inferwire/vendoring/vectors/data"


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("name", [n for n in vectors.read_vector_files() if n.endswith(".json")])
def test_the_core_passes_the_vectors(name, codec):
    document = run.load_vectors(VECTOR_DIRECTORY / name)
    problems = {
        vector["name"]: problem
        for vector in document["vectors"]
        if (problem := run.run_vector(core, document["layer"], vector, CODECS[codec]))
    }
    assert problems == {}
