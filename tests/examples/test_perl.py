from tests.support.cli import inferwire
from tests.support.docs import ROOT
from tests.support.tools import require_program

EXAMPLE = ROOT / "examples/perl"


def test_it_passes_with_its_baseline():
    # A process for each exchange makes the whole suite slow, so this is a part of it.
    part = "--rule=FLOW-1", "--rule=CANCEL-1", "--case=response.*", "--case=http.response-header-*"
    options = "--without=websocket", f"--baseline={EXAMPLE / 'baseline.txt'}"
    ran = inferwire(
        "conform", *part, *options, "--", require_program("perl"), EXAMPLE / "provider.pl"
    )
    assert ran.exit_code == 0, ran.output
    assert "KNOWN http.response-header-many" in ran.stdout
