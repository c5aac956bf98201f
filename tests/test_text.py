from inferwire.text import escape_unprintable


def test_control_characters_are_spelled_out():
    assert escape_unprintable("a\x1b[2J\né\u202e") == "a\\x1b[2J\\né\\u202e"


def test_chosen_characters_are_kept():
    assert escape_unprintable("a\n\r", keep="\n") == "a\n\\r"
