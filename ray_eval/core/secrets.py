"""Keeps credentials out of everything that is stored or printed."""

import os
import re
from typing import Any

MASK = "***"

_SECRET_NAME = re.compile(r"(?:^|[_-])(?:(?:api)?key|token|secret|password|authorization)$", re.I)
_URL_USER = re.compile(r"(?<=://)[^/\s]*@")
_URL_QUERY = re.compile(r"(https?://[^\s?]*\?)[^\s'\"]+")
# Anything shorter would also match ordinary words and numbers.
_SHORTEST_SECRET = 8


def redact(text: str) -> str:
    """`text` without the environment's secrets, or the user and query of any URL."""
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and _SECRET_NAME.search(name):
            text = text.replace(value, MASK)
    return _URL_QUERY.sub(rf"\1{MASK}", _URL_USER.sub(f"{MASK}@", text))


def redact_settings(value: Any) -> Any:
    """A JSON value with every string redacted, and settings named like a secret masked."""
    if isinstance(value, dict):
        return {
            name: MASK if _SECRET_NAME.search(name) else redact_settings(inner)
            for name, inner in value.items()
        }
    if isinstance(value, list):
        return [redact_settings(inner) for inner in value]
    return redact(value) if isinstance(value, str) else value
