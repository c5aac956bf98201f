import re

from inferwire_conformance.adapters.sdks import SDKS
from tests.support.docs import ROOT

MANUAL = (ROOT / "docs/sdks.md").read_text(encoding="utf-8")


def test_manual_lists_the_pinned_versions():
    listed = re.findall(r"^\| `(\w+)` \|[^|]*\| ([\d.]+) \|", MANUAL, re.MULTILINE)
    assert listed == [(name, sdk.pinned_version) for name, sdk in SDKS.items()]
