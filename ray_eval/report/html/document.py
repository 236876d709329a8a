"""Puts a report's contents, scripts and styles in one file."""

import hashlib
import json
from base64 import b64encode
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from jinja2 import Environment
from markupsafe import Markup

_LIBRARIES = ("vendor/d3-7.9.2.min.js", "vendor/plot-0.6.19.min.js")
# Joined into one module, in this order.
_SCRIPTS = (
    *("elements", "contents", "tables", "charts", "verdict", "changes", "leaderboard"),
    *("statuses", "cost", "time", "history", "suites"),
    *("outcomes", "browser", "provenance", "main"),
)


def encoded(value: object) -> bytes:
    """As JSON that no text in it can end the element of."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.replace("<", "\\u003c").encode(errors="replace")


def document_of(contents: Mapping[str, Any]) -> bytes:
    licences = f"/*\n{_read('vendor/LICENSES.txt')}*/"
    libraries = "\n".join([licences, *map(_read, _LIBRARIES)])
    script = "\n".join(_read(f"page/{name}.js") for name in _SCRIPTS)
    hashes = (
        b64encode(hashlib.sha256(it.encode()).digest()).decode() for it in (libraries, script)
    )
    template = Environment(autoescape=True).from_string(_read("page/index.html"))
    return template.render(
        run=contents["run"],
        verdict=contents["verdict"],
        scripts=" ".join(f"'sha256-{it}'" for it in hashes),
        style=Markup(_read("page/style.css")),
        contents=Markup(encoded(contents).decode()),
        libraries=Markup(libraries),
        script=Markup(script),
    ).encode(errors="replace")


def _read(path: str) -> str:
    return files(__package__).joinpath(path).read_text(encoding="utf-8")
