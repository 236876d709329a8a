"""Errors whose message is meant for the user, and the exit codes that go with them."""

import json
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from enum import IntEnum
from typing import Any

from ray_eval.core.secrets import redact

FIRST_FEW = 5
# How alike two names must be, from 0 to 1, for one to be offered for the other.
_CLOSE = 0.75


class Exit(IntEnum):
    DONE = 0
    # Nothing else may exit with it.
    REGRESSION = 1
    BAD_INPUT = 2
    INCOMPLETE = 3
    FAILED = 4


class RayEvalError(Exception):
    """A failure that names its cause and its remedy."""

    exit_code = Exit.FAILED


class InputError(RayEvalError):
    """The job, a file or a setting is wrong: trying again will not help."""

    exit_code = Exit.BAD_INPUT


class MissingDataError(InputError):
    """A benchmark's files are not where they were looked for."""


class UnfinishedError(InputError):
    """A run has no results yet, so nothing can be concluded from it."""

    exit_code = Exit.INCOMPLETE


class NewerFormatError(InputError):
    """A later release wrote it."""


class InfrastructureError(RayEvalError):
    """The cluster, the store or an endpoint failed: trying again may help."""


class DamagedError(InfrastructureError):
    """A file in the store is not as it was written."""


class DownloadError(InfrastructureError):
    """A pinned file could not be fetched."""


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Return the sentence for a name that is not among the known ones."""
    choices = sorted(known)
    advice = nearest(name, choices) or f"Choose from: {', '.join(choices) or '(none)'}."
    return f"unknown {kind} {name!r}. {advice}"


def nearest(name: str, known: Iterable[str]) -> str:
    """Return a question that offers the likeliest name, or empty text if none is close.

    A name is close if most of it matches, if it is the start of the other, or if it has the same
    letters in another order.
    """
    typed, names = name.lower(), {it.lower(): it for it in known}
    longer = [it for it in names if typed[2:] and it.startswith(typed)]
    jumbled = [it for it in names if sorted(it) == sorted(typed)]
    close = get_close_matches(typed, [*longer, *jumbled], 1, 0)
    close = close or get_close_matches(typed, names, 1, _CLOSE)
    return "".join(f"Did you mean {names[it]!r}?" for it in close)


def explain(error: BaseException) -> str:
    """Return any exception as text that is safe to store and to log."""
    ours = isinstance(error, RayEvalError)
    text = str(error) if ours else f"{type(error).__name__}: {error}"
    return storable(redact(text.strip()))


def run_of(error: BaseException) -> str | None:
    """Return the address of the run that had begun, which such an error has among its notes."""
    return next((it for it in reversed(getattr(error, "__notes__", [])) if "/runs/" in it), None)


def first_few(names: Sequence[object]) -> str:
    more = len(names) - FIRST_FEW
    return "; ".join(map(str, names[:FIRST_FEW])) + f"; and {more:,} more" * (more > 0)


def storable(text: str) -> str:
    """Replace half of a surrogate pair, which JSON can spell and no encoder accepts."""
    return str.encode(text, errors="replace").decode()


def storable_json(value: Any) -> Any:
    """Mend all of its texts, and refuse NaN. Python's JSON parser lets both faults through."""
    return json.loads(storable(json.dumps(value, ensure_ascii=False, allow_nan=False)))
