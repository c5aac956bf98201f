import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def read_code_blocks(path, language):
    """Return the fenced `language` blocks of `path`, which is relative to the repository."""
    text = (ROOT / path).read_text(encoding="utf-8")
    found = re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    assert found, f"{path} has no {language} block"
    return found
