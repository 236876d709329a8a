"""Keeps credentials out of everything that is stored or printed."""

import hashlib
import os
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

MASK = "***"

_SECRET_NAME = re.compile(
    r"(?:^|[_-]|(?-i:(?<=[a-z])(?=[A-Z])))"
    r"(?:(?:api)?key|token|secret|passw(?:or)?d|credentials?|auth(?:orization)?)(?:$|[_-])",
    re.IGNORECASE,
)
_URL_USER = re.compile(r"(?<=://)[^/\s]*@")
_URL_QUERY = re.compile(r"(https?://[^\s?]*\?)[^\s'\"]+")
# Anything shorter would also match ordinary words and numbers.
_SHORTEST_SECRET = 8

_declared: set[str] = set()
_values: set[str] = set()
# The parts of each URL's path that came from variables.
_hidden: dict[str, tuple[str, ...]] = {}
# The `${VARIABLE}` that a job had in place of each value.
_variables: dict[str, str] = {}


def read_secret(variable: str) -> str:
    """Return a variable's value, which is redacted from now on, whatever the variable's name."""
    _declared.add(variable)
    return os.environ.get(variable, "").strip()


def declare_url(url: str) -> None:
    """A server may quote the credentials in its URL on their own, where they look like any text."""
    parts = urlsplit(url)
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    basic = b64encode(f"{user}:{password}".encode()).decode()
    queried = [value for name, value in parse_qsl(parts.query) if _is_secret(name, value)]
    declare((password or user, basic, *queried))


def declare(values: Iterable[str]) -> None:
    """Have this process redact the values from now on."""
    for value in values:
        if len(value) >= _SHORTEST_SECRET:
            _values.update((value, quote(value, safe="")))


def hide_variables(url: str, written: str) -> None:
    """Mask those parts of the path of `url` that the job file does not spell out in `written`."""
    public = {"", "v1", *re.split("[/?]", written)}
    path = url.partition("?")[0].split("/")[3:]
    if parts := tuple(part for part in path if part not in public):
        _hidden[url] = parts


def note_variable(value: str, written: str) -> None:
    _variables[value] = written


def variable_of(value: str) -> str:
    """Return the `${VARIABLE}` that the whole value came from, or else empty text."""
    return _variables.get(value, "")


def hidden_in_path(url: str) -> tuple[str, ...]:
    return _hidden.get(url, ())


def masked(text: str, parts: Iterable[str]) -> str:
    """Mask each of `parts` wherever it is not inside a longer word."""
    for part in parts:
        text = re.sub(rf"(?<![\w.-]){re.escape(part)}(?![\w-])", MASK, text)
    return text


def secrets_in(settings: Any) -> Iterator[str]:
    """Give the secrets in a JSON value, for a process that lacks this one's environment."""
    if isinstance(settings, str):
        yield from (value for value in _in_environment() if value in settings)
    elif isinstance(settings, dict):
        for name, inner in settings.items():
            yield from [inner] if _is_secret(name, inner) else secrets_in(inner)
    elif isinstance(settings, list):
        for inner in settings:
            yield from secrets_in(inner)


def url_identity(url: str) -> str:
    """Return what tells one server from another, without what lets one in."""
    query = [pair for pair in parse_qsl(urlsplit(url).query) if not _is_secret(*pair)]
    return redact(url) + (hashlib.sha256(repr(query).encode()).hexdigest() if query else "")


def redact(text: str) -> str:
    """`text` without the environment's secrets, or the user and query of any URL."""
    for value in (*_in_environment(), *_values.copy()):
        text = text.replace(value, MASK)
    return _URL_QUERY.sub(rf"\1{MASK}", _URL_USER.sub(f"{MASK}@", text))


def _in_environment() -> Iterator[str]:
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and (name in _declared or _is_secret(name, value)):
            yield value.strip() or value


def _is_secret(name: str, value: object) -> bool:
    # `api_key_env` and RAY_AUTH_MODE are about a secret without holding one.
    about_one = name.lower().endswith(("_env", "_file", "_mode", "_path", "_sock"))
    return isinstance(value, str) and not about_one and bool(_SECRET_NAME.search(name))


def redact_settings(value: Any) -> Any:
    """Redact every string in a JSON value, and mask the settings that are named like a secret."""
    if isinstance(value, dict):
        return {
            name: MASK if _is_secret(name, inner) else redact_settings(inner)
            for name, inner in value.items()
        }
    if isinstance(value, list):
        return [redact_settings(inner) for inner in value]
    return redact(masked(value, hidden_in_path(value))) if isinstance(value, str) else value
