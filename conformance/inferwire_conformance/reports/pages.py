"""Self-contained HTML pages, with all variables escaped."""

import base64
import functools
import hashlib
import json

import jinja2

from inferwire.core import __version__
from inferwire.text import escape_unprintable


def _compute_csp_hash(source: str) -> str:
    """Return the Content-Security-Policy hash of an inline script or style sheet."""
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


_environment = jinja2.Environment(
    loader=jinja2.PackageLoader("inferwire_conformance.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.filters["csp_hash"] = _compute_csp_hash
_environment.filters["json"] = functools.partial(json.dumps, ensure_ascii=False)
_environment.globals["inferwire_version"] = __version__


def render_template(template: str, **context: object) -> str:
    """Render `template` from `templates/`. The result contains no lone surrogates."""
    page = _environment.get_template(template).render(context)
    return "\n".join(escape_unprintable(line, keep="\t") for line in page.split("\n")) + "\n"
