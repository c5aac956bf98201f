from inferwire_conformance.rules import RULES
from tests.support.cli import inferwire


def test_a_rule_comes_with_its_basis_and_its_cases():
    text = " ".join(inferwire("explain", "flow-1", "RUNTIME-?").stdout.split())
    for part in [RULES["FLOW-1"].text, RULES["FLOW-1"].basis, "flow.waits-end", "(runtime MUST)"]:
        assert part in text


def test_a_case_comes_with_its_rules_and_its_command():
    text = " ".join(inferwire("explain", "Flow.Waits-End").stdout.split())
    assert "inferwire conform --case flow.waits-end" in text
    assert RULES["FLOW-1"].text in text


def test_no_rule_lists_them_all():
    assert [line.split()[0] for line in inferwire("explain").stdout.splitlines()] == list(RULES)


def test_an_unknown_rule_gets_a_suggestion():
    completed = inferwire("explain", "FLOW1")
    assert completed.exit_code == 2
    assert "did you mean 'FLOW-1'" in completed.stderr
