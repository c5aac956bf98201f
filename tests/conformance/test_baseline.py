import pytest

from inferwire.errors import InferwireError
from inferwire_conformance.baseline import Baseline
from tests.support.docs import ROOT
from tests.support.outcomes import MUST, OTHER_MUST, SHOULD, make_result

SAMPLE = ROOT / "tests/samples/baseline-1.txt"


@pytest.fixture
def read_baseline(tmp_path):
    def read_baseline(text, header="inferwire-baseline 1\n", encoding="utf-8"):
        path = tmp_path / "baseline.txt"
        path.write_bytes((header + text).encode(encoding))
        return Baseline.read(path)

    return read_baseline


@pytest.mark.parametrize(
    ("line", "case", "strict", "is_known"),
    [
        (f"a {MUST}", make_result("a", MUST), False, True),
        (f"A {MUST.lower()}", make_result("a", MUST), False, True),
        (f"a {MUST}", make_result("b", MUST), False, False),
        (f"a {MUST}", make_result("a", MUST, OTHER_MUST), False, False),
        (f"flaky a {MUST}", make_result("a", OTHER_MUST), False, False),
        (f"a {MUST}", make_result("a", MUST, SHOULD), False, True),
        (f"a {MUST}", make_result("a", MUST, SHOULD), True, False),
        ("a", make_result("a", MUST, OTHER_MUST), True, True),
        ("a", make_result("a", verdict="error"), False, False),
        ("flaky a", make_result("a", verdict="error"), False, False),
    ],
)
def test_an_entry_covers_only_its_own_rules(read_baseline, line, case, strict, is_known):
    assert read_baseline(line).is_known_failure(case, strict=strict) is is_known


@pytest.mark.parametrize(
    ("line", "results", "reasons"),
    [
        (f"a {MUST}", [make_result("a", MUST)], []),
        (f"a {MUST}", [], []),
        (f"a {MUST}", [make_result("a", verdict="error")], []),
        (f"flaky a {MUST}", [make_result("a")], []),
        (f"a {MUST}", [make_result("a")], ["it passes now"]),
        ("a", [make_result("a", verdict="skip")], ["it does not apply to this provider"]),
        (f"a {MUST} {SHOULD}", [make_result("a", MUST)], [f"it no longer breaks {SHOULD}"]),
        ("flaky gone", [], ["there is no such case"]),
    ],
)
def test_stale_entries(read_baseline, line, results, reasons):
    assert [
        stale.reason for stale in read_baseline(line).find_stale_entries(results, ["a"])
    ] == reasons


def test_an_update_keeps_comments_and_entries_without_a_verdict(read_baseline):
    before = read_baseline(
        f"# Ours.\nkept {MUST}  # In the pool\nfixed {MUST}\ngone {MUST}\nunrun {MUST}\n"
        f"unclear {MUST}\nflaky race {MUST}\nflaky wild\n# The end.",
        header="# Head.\ninferwire-baseline 1\n",
    )
    results = [
        make_result("kept", OTHER_MUST),
        make_result("fixed"),
        make_result("unclear", verdict="error"),
        make_result("newly-unclear", verdict="error"),
        make_result("race"),
        make_result("wild", MUST),
        make_result("new", MUST, SHOULD),
        make_result("minor", SHOULD),
    ]
    existing = ["unrun", *(case.id for case in results)]
    assert before.apply_results(results, existing, strict=False).render() == (
        f"# Head.\ninferwire-baseline 1\n\n# Ours.\nkept {OTHER_MUST} # In the pool\nnew {MUST}\n"
        f"flaky race {MUST}\nunclear {MUST}\nunrun {MUST}\nflaky wild\n# The end.\n"
    )


def test_an_update_without_strict_keeps_a_listed_should(read_baseline):
    results = [make_result("a", SHOULD)]
    strict = read_baseline(
        Baseline().apply_results(results, ["a"], strict=True).render(), header=""
    )
    assert strict.apply_results(results, ["a"], strict=False).is_known_failure(
        results[0], strict=True
    )


def test_the_sample_opens_however_it_was_saved(read_baseline):
    clean = Baseline.read(SAMPLE)
    assert [entry.flaky for entry in clean.entries.values()] == [False, True, False]
    text = SAMPLE.read_text().replace("\n", "  \r\n\r\n")
    assert read_baseline(text, header="\ufeff") == clean


def test_an_empty_file_has_no_entries(read_baseline):
    assert read_baseline("", header="") == Baseline()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("inferwire-baseline 2\n{}", "version 2 of the format.*upgrade"),
        ("\na FLOW-1", "line 2: a baseline begins with"),
        ("inferwire-baseline 1\na\nA", "line 3: 'A' is listed twice"),
        ("inferwire-baseline 1\na b.c", "line 2: .*'b.c' is not a rule"),
    ],
)
def test_a_bad_file_names_the_cause(read_baseline, text, message):
    with pytest.raises(InferwireError, match=message):
        read_baseline(text, header="")


def test_a_file_that_cannot_be_read(read_baseline, tmp_path):
    with pytest.raises(InferwireError, match="not in UTF-8"):
        read_baseline("", encoding="utf-16")
    with pytest.raises(InferwireError, match="--update-baseline writes it"):
        Baseline.read(tmp_path / "missing")
