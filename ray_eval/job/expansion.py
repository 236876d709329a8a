"""Measures YAML before it is built: ten short lines of aliases can stand for a billion values."""

from collections.abc import Iterable
from dataclasses import dataclass

import yaml

from ray_eval.core import limits
from ray_eval.core.errors import InputError


@dataclass(frozen=True)
class _Size:
    """Of a node, with its aliases spelled out."""

    values: int = 1
    characters: int = 0
    levels: int = 0

    def holding(self, inner: "_Size") -> "_Size":
        levels = max(self.levels, inner.levels + 1)
        return _Size(self.values + inner.values, self.characters + inner.characters, levels)

    @property
    def excess(self) -> str:
        """The limit that it is over, if any."""
        if self.values > limits.JOB_VALUES:
            return f"{limits.JOB_VALUES:,} values"
        if self.characters > limits.JOB_CHARACTERS:
            return f"{limits.JOB_CHARACTERS:,} characters"
        return f"{limits.JOB_DEPTH} levels" if self.levels > limits.JOB_DEPTH else ""


_ENDLESS = _Size(levels=limits.JOB_DEPTH + 1)


def check_expansion(events: Iterable[yaml.Event], source: str) -> None:
    anchored: dict[str | None, _Size] = {}
    opened: list[tuple[str | None, _Size]] = []
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, _Size()))
            # Until it closes: an alias inside its own anchor would never end.
            anchored[event.anchor] = _ENDLESS
            _check(_Size(levels=len(opened)), event, source)
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            anchor, size = opened.pop()
            anchored[anchor] = size
        elif isinstance(event, yaml.ScalarEvent):
            size = anchored[event.anchor] = _Size(characters=len(event.value))
        elif isinstance(event, yaml.AliasEvent):
            size = anchored.get(event.anchor, _Size())
        else:
            continue
        if opened:
            anchor, outer = opened[-1]
            opened[-1] = anchor, outer.holding(size)
            _check(opened[-1][1], event, source)


def _check(size: _Size, event: yaml.Event, source: str) -> None:
    if size.excess:
        line = event.start_mark.line + 1 if event.start_mark else 1
        raise InputError(
            f"{source}, line {line}: with its aliases spelled out, the job has over {size.excess}. "
            "Look for an alias that holds itself, or split the job."
        )
