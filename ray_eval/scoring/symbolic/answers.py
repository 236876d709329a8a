"""Compares whole answers: lists in any order, tuples, intervals, sets and named values."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from ray_eval.scoring.latex import spelling
from ray_eval.scoring.symbolic import values
from ray_eval.scoring.symbolic.notation import (
    both_signs,
    enclosed,
    normalised,
    split,
    without_grouping,
)

_NAME = (
    r"(?:\\angle[A-Z _{}\d]+|(?:\\Delta )?\\?[A-Za-z]+(?:_(?:\{[^=]*?\}|\w))?(?: ?\([\\\w, ]+\))?)"
)
# The left side of `x = 1`, `f(n) = n`, `(x, y) = (1, 2)` and `c \in [0, 1]`.
_NAMED = re.compile(rf"({_NAME}|\((?:{_NAME}, ?)+{_NAME}\)) ?(?:=|\\in(?![a-z]))")
_INEQUALITY = re.compile(r"[<>]|\\[lg]e\b")


def same_answer(answer: str, gold: str, tolerance: Sequence[float]) -> bool:
    golds = _items(normalised(gold))
    bounds = list(tolerance) if len(tolerance) == len(golds) else [*tolerance, 0][:1] * len(golds)
    checks = [partial(_same, gold=item, bound=b) for item, b in zip(golds, bounds, strict=True)]
    return any(_pair_off(items, checks) for items in _readings(normalised(answer)))


def _items(text: str) -> list[str]:
    """Several answers, listed bare or as a set."""
    items = [item for item in split(text, ",") if item]
    if len(items) == 1 and (inside := enclosed(_named(items[0])[1])) and inside[0] == "{}":
        items = inside[1]
    return [signed for item in items for signed in both_signs(item)]


def _readings(text: str) -> Iterator[list[str]]:
    yield (items := _items(text))
    if len(items) < 2:
        return
    if (joined := without_grouping(text)) != text:
        yield _items(joined)
    names, members = zip(*map(_named, items), strict=True)
    # "x = 2, y = 4" is the pair (2, 4), and "x < 0 or x > 1" one set.
    if all(names) and list(names) == sorted(set(names)):
        yield [f"({','.join(members)})"]
    if any(map(_INEQUALITY.search, items)):
        points = (rf"\{{{value}\}}" if name else value for name, value in map(_named, items))
        yield [r"\cup ".join(points)]


def _pair_off(items: Sequence[str], checks: Sequence[Callable[[str], bool]]) -> bool:
    """Whether each check can be given an item of its own that passes it."""
    holders: dict[int, int] = {}

    def seat(check: int, tried: set[int]) -> bool:
        # Within a tolerance an item may pass two checks, so an earlier choice may have to move.
        for index in sorted(range(len(items)), key=holders.__contains__):
            if index not in tried and checks[check](items[index]):
                tried.add(index)
                if index not in holders or seat(holders[index], tried):
                    holders[index] = check
                    return True
        return False

    return len(items) == len(checks) and all(seat(check, set()) for check in range(len(checks)))


def _same(answer: str, gold: str, bound: float) -> bool:
    if spelling(answer) == spelling(gold):
        return True
    (name, value), (gold_name, gold_value) = _named(answer), _named(gold)
    if name and gold_name and _initial(name) != _initial(gold_name):
        return values.same_relation(answer, gold)
    if "=" in answer and "=" not in gold and not _INEQUALITY.search(answer):
        value = split(answer, "=")[-1]
    if value != answer or gold_name:
        value = _in_golds_variable(value, name, gold_name)
        is_equation = "=" in value and value == answer
        return (not is_equation and _same(value, gold_value, bound)) or values.same_relation(
            answer, gold
        )

    parts, gold_parts = _union(answer), _union(gold)
    if parts != [answer] or gold_parts != [gold]:
        return _any_order(parts, gold_parts, bound)
    inside, gold_inside = _members(answer), _members(gold)
    if inside and gold_inside and inside[0] == gold_inside[0]:
        if inside[0] == "{}":
            return _any_order(inside[1], gold_inside[1], bound)
        pairs = zip(inside[1], gold_inside[1], strict=False)
        return len(inside[1]) == len(gold_inside[1]) and all(_same(a, b, bound) for a, b in pairs)
    if inside or gold_inside:
        return False
    return values.same_value(answer, gold, bound) or values.same_relation(answer, gold)


def _any_order(items: Sequence[str], golds: Sequence[str], bound: float) -> bool:
    return _pair_off(items, [partial(_same, gold=gold, bound=bound) for gold in golds])


def _named(text: str) -> tuple[str, str]:
    """The name, if there is one, and the value. Of a chain of equalities, that is the last."""
    match = _NAMED.match(text)
    return (match[1], split(text[match.end() :], "=")[-1]) if match else ("", text)


def _initial(name: str) -> str:
    """`m` and `M_{\\max}` name the same thing; `f(n)` and `g(n)` do not, nor `x_1` and `x_2`."""
    return re.sub(r"_\{?\\?(?:max|min)\}?|(?<=.)\(.*", "", spelling(name)).casefold()


def _in_golds_variable(value: str, name: str, gold_name: str) -> str:
    """`f(x) = x` is `f(n) = n`."""
    ours, golds = (re.search(r"\(([a-z])\)", it) for it in (name, gold_name))
    if not ours or not golds:
        return value
    swap = {ours[1]: golds[1], golds[1]: ours[1]}
    return re.sub(r"\\[a-zA-Z]+|[a-z]", lambda token: swap.get(token[0], token[0]), value)


def _union(text: str) -> list[str]:
    """Its parts, with an inequality in one variable as the intervals that it describes."""
    return [
        interval
        for part in split(text, r"\cup")
        for interval in (_INEQUALITY.search(part) and values.intervals(part)) or [part]
    ]


def _members(text: str) -> tuple[str, list[str]] | None:
    inside = enclosed(text)
    return inside if inside and (len(inside[1]) > 1 or text.startswith(r"\{")) else None
