"""Escapes untrusted text for terminals and logs."""


def escape_unprintable(text: str, *, keep: str = "") -> str:
    """Replace each unprintable character that is not in `keep` with its Python escape."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)
