"""HTML from templates. Everything that they are given is escaped."""

import base64
import hashlib
import re
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from . import standing

# The only script that a page may run. Unlike the clipboard API, execCommand works over plain HTTP too.
_COPY = (
    "getSelection().selectAllChildren(this.nextElementSibling);"
    "if (document.execCommand('copy')) this.textContent = 'Copied'"
)
# The colour of each word that a reader scans for.
_TONES = {
    "bad": ("diverge", "shape", "dtype", "nonfinite", "precision", "value", "reproduced", "crash", "failed"),
    "warn": ("unstable", "error", "timeout"),
    "good": ("agree", "rounding", "kink", "equivalent", "not reproduced"),
    "idle": ("baseline", "uncompared", "incomplete", "skipped", "unsupported", "not run"),
}
# A web address, without the punctuation of the sentence around it.
_ADDRESS = re.compile(r"""(https?://[^\s<>"'`()…]*[\w/])""", re.ASCII)


def linked(text: object) -> Markup:
    """Escapes the text, and makes a link of each web address in it."""
    parts = _ADDRESS.split(str(text))  # every second one is an address
    link = Markup('<a href="{0}" rel="noreferrer">{0}</a>')
    return Markup("").join(link.format(part) if n % 2 else escape(part) for n, part in enumerate(parts))


def tone(word: object) -> str:
    """Gives the CSS class of a verdict or a status, or nothing for any other word."""
    return next((name for name, members in _TONES.items() if word in members), "")


@cache
def _templates() -> Environment:
    loader = PackageLoader(__package__)
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "tone": tone,
        "linked": linked,
        "standing": standing.of,
        "headline": standing.headline,
    }
    digest = base64.b64encode(hashlib.sha256(_COPY.encode()).digest()).decode()
    environment.globals |= {"copy_handler": _COPY, "copy_hash": f"sha256-{digest}"}
    return environment


def render(template: str, **values: Any) -> str:
    """Fills in one of the files in templates/."""
    return _templates().get_template(template).render(values)
