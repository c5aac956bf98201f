from inferwire_conformance.harness.formatting import format_difference, format_value, truncate_json


def test_a_long_value_is_truncated_with_its_length():
    assert format_value(bytearray(b"ab")) == "b'ab'"
    assert format_value("x" * 5000).endswith("… (5,000 characters)")
    assert len(format_value(["x" * 5000])) < 1000


def test_long_values_are_shown_from_the_first_difference():
    expected, observed = format_difference(b"a" * 100_000 + b"right", b"a" * 100_000 + b"wrong")
    assert expected == f"from offset 99,980, b'{'a' * 20}right'"
    assert observed == f"from offset 99,980, b'{'a' * 20}wrong'"


def test_long_lists_are_shown_from_the_first_difference():
    assert format_difference(list(range(9)), [0, 1, 2, 3, 5]) == (
        "9 items, and from index 4 [4, 5, 6]",
        "5 items, and from index 4 [5]",
    )


def test_short_values_are_shown_whole():
    assert format_difference("ab", "ac") == ("'ab'", "'ac'")
    assert format_difference(1, None) == ("1", "None")


def test_a_trace_keeps_neither_long_strings_nor_deep_nesting():
    assert truncate_json({"data": ["x" * 5000]})["data"][0].endswith("x… (5,000 characters)")
    assert truncate_json([[[1]], 2], depth=2) == [["…"], 2]
