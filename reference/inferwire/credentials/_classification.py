"""Heuristics that decide whether a name or a value indicates a credential."""

import functools
import re
from collections.abc import Iterator

REDACTED = "REDACTED"  # Needs no escaping in a URL, a header or a JSON string.

MIN_CONTENT_MATCH_LENGTH = 8  # A shorter value could be in a prompt or an answer by coincidence.

# Patterns are strings so that they are compiled on first use, not at import.
PLAIN_WORD = r"[a-z]{1,15}|[A-Z][a-z]{1,14}|[A-Z]{1,15}|[\d.:-]{1,11}"
# The start of a word, which may follow a percent escape or a JSON escape.
WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-Fa-f]{2})|(?<=\\[nrt])|(?<=\\u[0-9A-Fa-f]{4}))"

_SECRET_NAME = (
    r"(?i)auth(?!or\b|enticate)|(?<!partition.)(?<!routing.)(?<!cache.)key|token(?!s)|secret"
    r"|passw|credential|signature|^(?:sig|code|pwd|cookie)$|^sk-"
)
# Each has a fixed prefix that its issuer publishes for secret scanning.
_WELL_KNOWN_KEY = (
    r"(?:sk-[\w-]{16,}"  # OpenAI, Anthropic, OpenRouter, DeepSeek
    r"|gh[opsur]_[A-Za-z0-9]{16,}|github_pat_\w{16,}|glpat-[\w-]{16,}"
    r"|AIza[\w-]{16,}|ya29\.[\w-]{20,}|GOCSPX-[\w-]{20,}"  # Google
    r"|A[KS]IA[A-Z0-9]{16}\b"  # AWS
    r"|xox[abeoprs]-[\w-]{16,}|xapp-\d-[\w-]{16,}"  # Slack
    r"|[rs]k_(?:live|test)_[A-Za-z0-9]{16,}|whsec_[A-Za-z0-9]{24,}"  # Stripe
    r"|(?:hf_|gsk_|npm_|r8_|xai-|pplx-)[A-Za-z0-9]{30,}|(?:nvapi|pypi)-[\w-]{40,}"
    r"|SG\.[\w-]{16,}\.[\w-]{16,}"
    r"|eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{16,})"  # A signed JWT
)
_MIN_KEY_LENGTH = 19
_ASSIGNED_KEY_NAMES = ("_access_key", "_ACCESS_KEY", "AccessKey", "AccountKey")
_ASSIGNED_KEY = (
    r"(?:aws_secret_access_key|AWS_SECRET_ACCESS_KEY|SecretAccessKey|AccountKey)"
    r"""[\\"' ]{0,4}[=:][\\"' ]{0,4}([A-Za-z0-9+/]{40,}=*)"""
)
_PRIVATE_KEY_BLOCK = (
    r"(?s)-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,8}-----(.{0,16000}?)(?:-----END|\Z)"
)


@functools.lru_cache(maxsize=256)
def is_credential_name(name: str) -> bool:
    """Return True if `name` says that its value is secret. Other values may be secret too."""
    return bool(re.search(_SECRET_NAME, name))


def is_credential(name: str, value: str) -> bool:
    """Return True if a header or URL value is certainly a credential, by its name or format."""
    return is_credential_name(name) or bool(
        re.match(rf"(?a)(?i:basic|bearer) \S|{_WELL_KNOWN_KEY}", value)
    )


def is_high_confidence(value: str, named: bool) -> bool:
    """Return True if `value` is too distinctive to be in a prompt or an answer by coincidence."""
    if len(value) < MIN_CONTENT_MATCH_LENGTH or re.fullmatch(PLAIN_WORD, value):
        return False
    has_secret_name = len(value) >= 12 and re.search(_SECRET_NAME, value)
    return bool(named or has_secret_name or len(value) >= 32 or count_random_characters(value, 8))


def count_random_characters(text: str, min_length: int = 4) -> int:
    """Sum the lengths of the alphanumeric runs of at least `min_length` that are not words."""
    runs = re.findall(f"[A-Za-z0-9]{{{min_length},}}", text)
    words = rf"{PLAIN_WORD}|([A-Z]?[a-z]{{3,12}}+){{2,5}}"  # Or camel case: "streamGenerateContent"
    return sum(len(run) for run in runs if not re.fullmatch(words, run))


def iter_well_known_keys(text: str, long_tokens: str) -> Iterator[str]:
    """Yield the keys in `text` that have a well-known format.

    `long_tokens` is the result of `extract_long_tokens(text)`, which is faster to search.
    """
    tokens = " ".join([token for token in long_tokens.split() if len(token) >= _MIN_KEY_LENGTH])
    if tokens and re.search(_WELL_KNOWN_KEY, tokens, re.ASCII):
        for key in re.findall(WORD_START + _WELL_KNOWN_KEY, tokens, re.ASCII):
            # Excludes names such as "sk-learn-tutorial-part-one", and documentation's examples.
            if count_random_characters(key[3:]) >= 8 and len(set(key)) > 8 and "EXAMPLE" not in key:
                yield key
    if tokens and any(name in long_tokens for name in _ASSIGNED_KEY_NAMES):
        yield from (key for key in re.findall(_ASSIGNED_KEY, text) if "EXAMPLE" not in key)
    if tokens and "-----BEGIN" in text:
        # Each line separately, because a tool may number the lines.
        for block in re.findall(_PRIVATE_KEY_BLOCK, text):
            lines = re.findall("[A-Za-z0-9+/=]{16,}", re.sub(r"\\+[nr]", " ", block))
            yield from (line for line in lines if len(line) >= 60 or line.endswith("="))
