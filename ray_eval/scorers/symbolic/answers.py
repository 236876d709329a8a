"""Compares whole answers: lists in any order, tuples, matrices, intervals, sets and named values.

It runs as a child process of `equivalent`.
"""

import re
import resource
import signal
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import psutil

from ray_eval.core.processes import serve
from ray_eval.scorers.extract.markup import spelling, unwrapped, without_markup
from ray_eval.scorers.extract.numerals import number_in_words, units_differ
from ray_eval.scorers.symbolic import values
from ray_eval.scorers.symbolic.notation import (
    as_numbers,
    both_signs,
    constraints,
    enclosed,
    normalised,
    split,
)
from ray_eval.scorers.symbolic.values import TooLargeError

_NAME = (
    r"(?:\\angle[A-Z _{}\d]+|(?:\\Delta )?\\?[A-Za-z]+(?:_(?:\{[^=]*?\}|\w))?(?: ?\([\\\w, ]+\))?)"
)
# The left side of `x = 1`, `f(n) = n`, `(x, y) = (1, 2)` and `c \in [0, 1]`.
_NAMED = re.compile(rf"({_NAME}|\((?:{_NAME}, ?)+{_NAME}\)) ?(?:=|\\in(?![a-z]))")
_INEQUALITY = re.compile(r"[<>]|\\[lgn]e\b")
_MATRIX = re.compile(r"(-|[^][=]*?) ?(?:\\cdot|\\times|\*)? ?(\[ ?\[.*\] ?\])")
# An option's letter and its value, as in `\textbf{(C)}\ 12`.
_OPTION = re.compile(r"\(([A-K])\)(?: +(?![-+*/^=] )|(?=\d))(.+)")
_ONLY_TEXT = re.compile(r"\\(?:text\w*|mbox) ?\{ ?[A-Za-z]{2,} ?\}")


def same_answer(answer: str, gold: str, tolerance: Sequence[float]) -> bool:
    if option := _OPTION.fullmatch(unwrapped(without_markup(answer))):
        by_letter = spelling(gold).strip("()") == option[1]
        if by_letter or same_answer(option[2], gold, tolerance):
            return True
    (ours, unit), (theirs, gold_unit) = normalised(answer), normalised(gold)
    if units_differ(unit, gold_unit):
        return False
    # Golds often leave their conditions out, so only the gold's are demanded.
    if (demanded := constraints(gold)) and not same_answer(
        ", ".join(constraints(answer)), ", ".join(demanded), ()
    ):
        return False
    is_text = any(_ONLY_TEXT.fullmatch(without_markup(it)) for it in (answer, gold))
    if is_text and ours.isalpha() and theirs.isalpha():
        return ours.casefold() == theirs.casefold()
    # "0.5 or 1/2" gives one answer twice.
    if " or " in answer and all(_same(it, theirs, 0) for it in _items(ours) or [""]):
        return True
    return any(
        _pair_off(items, _checks(golds, tolerance))
        for golds in _readings(theirs)
        for items in _readings(ours)
    )


def _checks(golds: Sequence[str], tolerance: Sequence[float]) -> list[Callable[[str], bool]]:
    bounds = list(tolerance) if len(tolerance) == len(golds) else [*tolerance, 0][:1] * len(golds)
    return [partial(_same, gold=item, bound=b) for item, b in zip(golds, bounds, strict=True)]


def _items(text: str) -> list[str]:
    """Several answers, listed bare or as a set."""
    items = [item for item in split(text, ",") if item]
    if len(items) == 1 and (inside := enclosed(_named(items[0])[1])) and inside[0] == "{}":
        items = inside[1]
    return [signed for item in items for signed in both_signs(item)]


def _readings(text: str) -> Iterator[list[str]]:
    """Return each list of answers that the text may mean."""
    yield (items := _items(text))
    if (joined := as_numbers(text)) != text:
        yield _items(joined)
    if not items:
        return
    names, members = zip(*map(_named, items), strict=True)
    if len(items) == 1:
        # `(x, y) = (2, 4)` is "x = 2, y = 4".
        left, right = _members(names[0]), _members(members[0])
        if left and right and len(left[1]) == len(right[1]):
            yield [*map("=".join, zip(left[1], right[1], strict=True))]
        return
    # "x = 2, y = 4" is the pair (2, 4), and "x < 0 or x > 1" one set.
    if all(names) and list(names) == sorted(set(names)):
        yield [f"({','.join(names)})=({','.join(members)})"]
    if any(map(_INEQUALITY.search, items)):
        points = (rf"\{{{value}\}}" if name else value for name, value in map(_named, items))
        yield [r"\cup ".join(points)]


def _pair_off(items: Sequence[str], checks: Sequence[Callable[[str], bool]]) -> bool:
    """Tell whether each check can be given an item of its own that passes it."""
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
    if (verdict := same_form(answer, gold)) is not None:
        return verdict
    (name, value), (gold_name, gold_value) = _named(answer), _named(gold)
    if name and gold_name and not _same_name(name, gold_name):
        return values.same_relation(answer, gold)
    if "=" in answer and "=" not in gold and not _INEQUALITY.search(answer):
        value = split(answer, "=")[-1]
    if value != answer or gold_name:
        value = _in_golds_variable(value, name, gold_name)
        is_equation = "=" in value and value == answer
        return (not is_equation and _same(value, gold_value, bound)) or values.same_relation(
            answer, gold
        )

    ratios = [split(it, ":") for it in (answer, gold)]
    if any(terms[2:] for terms in ratios):
        ours, theirs = ([f"({term})/({terms[0]})" for term in terms] for terms in ratios)
        return _in_order(ours, theirs, bound)
    if _MATRIX.fullmatch(answer) or _MATRIX.fullmatch(gold):
        return _same_matrix(answer, gold, bound)
    parts, gold_parts = _union(answer), _union(gold)
    if parts != [answer] or gold_parts != [gold]:
        return _any_order(parts, gold_parts, bound)
    inside, gold_inside = _members(answer), _members(gold)
    if inside and gold_inside and inside[0] == gold_inside[0]:
        if inside[0] == "{}":
            return _any_order(inside[1], gold_inside[1], bound)
        return _in_order(inside[1], gold_inside[1], bound)
    if inside or gold_inside:
        return False
    return values.same_value(answer, gold, bound) or values.same_relation(answer, gold)


def _same_matrix(answer: str, gold: str, bound: float) -> bool:
    """A single row or column is also the tuple of its entries."""
    rows, gold_rows = _rows(answer), _rows(gold)
    if rows and gold_rows:
        fits = [*map(len, rows)] == [*map(len, gold_rows)]
    else:
        matrix = rows or gold_rows
        fits = len(matrix) == 1 or all(len(row) == 1 for row in matrix)
    ours, theirs = (
        [entry for row in found for entry in row] or (_members(text) or ("", []))[1]
        for found, text in ((rows, answer), (gold_rows, gold))
    )
    return fits and bool(ours) and _in_order(ours, theirs, bound)


def _rows(text: str) -> list[list[str]]:
    """Return a matrix's entries, each times any factor before it, or nothing for no matrix."""
    if not ((matrix := _MATRIX.fullmatch(text)) and (outer := enclosed(matrix[2]))):
        return []
    factor = "-1" if matrix[1] == "-" else matrix[1]
    return [
        [rf"({factor})\cdot ({entry})" if factor else entry for entry in split(row[1:-1], ",")]
        for row in outer[1]
    ]


def _in_order(items: Sequence[str], golds: Sequence[str], bound: float) -> bool:
    pairs = zip(items, golds, strict=False)
    return len(items) == len(golds) and all(_same(item, gold, bound) for item, gold in pairs)


def _any_order(items: Sequence[str], golds: Sequence[str], bound: float) -> bool:
    return _pair_off(items, [partial(_same, gold=gold, bound=bound) for gold in golds])


def _named(text: str) -> tuple[str, str]:
    """Return the name, if any, and the value, which in a chain of equalities is the last."""
    match = _NAMED.match(text)
    return (match[1], split(text[match.end() :], "=")[-1]) if match else ("", text)


def _same_name(a: str, b: str) -> bool:
    """`m` is `M_{\\max}`, and `y` is `f(x)`; but `f(n)` is not `g(n)`, nor is `x_1` `x_2`."""
    ours, theirs = (re.sub(r"_\{?\\?(?:max|min)\}?", "", spelling(it)).casefold() for it in (a, b))
    is_graph = "y" in (ours, theirs) and (ours + theirs).count("(x)") == 1
    return is_graph or len({re.sub(r"(?<=.)\(.*", "", it) for it in (ours, theirs)}) == 1


def _in_golds_variable(value: str, name: str, gold_name: str) -> str:
    """`f(x) = x` is `f(n) = n`."""
    ours, golds = (re.search(r"\(([a-z])\)", it) for it in (name, gold_name))
    if not ours or not golds:
        return value
    swap = {ours[1]: golds[1], golds[1]: ours[1]}
    return re.sub(r"\\[a-zA-Z]+|[a-z]", lambda token: swap.get(token[0], token[0]), value)


def _union(text: str) -> list[str]:
    """Split a union into its parts. An inequality becomes the intervals that it describes."""
    return [
        interval
        for part in split(text, r"\cup")
        for interval in (_INEQUALITY.search(part) and values.intervals(part)) or [part]
    ]


def _members(text: str) -> tuple[str, list[str]] | None:
    inside = enclosed(text)
    return inside if inside and (len(inside[1]) > 1 or text.startswith(r"\{")) else None


# A word has three letters in a row with a vowel among them, as `xyz` and `mgh` have not.
# Capitals alone are an order, or the name of a figure.
_WORDS = re.compile(r"(?i:(?=.*(?=[a-z]{3})[a-z]{0,2}[aeiou])[a-z][a-z .']*\d*|no)|[A-Z]{3,}")
_TIME = re.compile(r"([01]?\d|2[0-4])((?::[0-5]\d){0,2})(?:([ap])\.?m\.?)?")
_IN_BASE = re.compile(r"\(?(-?\d[\dA-Z.]*|[A-F][\dA-F]+)\)?(?:(?:_|\(?base)[{(]*(\w+)[)}]*)?")


def same_form(answer: str, gold: str) -> bool | None:
    """Compare words, times of day and other bases. Return None for what is algebra."""
    if _WORDS.fullmatch(answer) and _WORDS.fullmatch(gold):
        return re.findall(r"\w", answer.lower()) == re.findall(r"\w", gold.lower())
    spelled = spelling(answer), spelling(gold)
    time, gold_time = (_TIME.fullmatch(it.lower()) for it in spelled)
    if time and gold_time and (time[3] or gold_time[3] or (time[2] and gold_time[2])):
        return _same_time(time, gold_time)
    if any(it and it[2].startswith(":0") for it in (time, gold_time)):
        return False
    if (number_in_words(answer) or answer) == (number_in_words(gold) or gold):
        return True
    number, gold_number = map(_IN_BASE.fullmatch, spelled)
    if number and gold_number and (number[2] or gold_number[2]):
        # A base that one side leaves out is the one that the question asks for.
        bases = {number_in_words(it[2]) or it[2] for it in (number, gold_number) if it[2]}
        return len(bases) == 1 and number[1].lstrip("0") == gold_number[1].lstrip("0")
    return None


def _same_time(a: re.Match[str], b: re.Match[str]) -> bool:
    """4:30 p.m. is 16:30. It is also 4:30, which leaves out the half of the day like a unit."""
    hours = {int(it[1]) % 12 + 12 * (it[3] == "p") if it[3] else int(it[1]) for it in (a, b)}
    one_omits_it = int(a[1]) == int(b[1]) and not (a[3] and b[3])
    return (len(hours) == 1 or one_omits_it) and a[2].rstrip(":0") == b[2].rstrip(":0")


_SPARE_MEMORY = 2**30


def _unless_too_large(answer: str, gold: str, tolerance: Sequence[float]) -> bool | None:
    with suppress(TooLargeError, MemoryError, RecursionError):
        return same_answer(answer, gold, tolerance)
    return None


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY:
        limit = psutil.Process().memory_info().vms + _SPARE_MEMORY
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    serve(_unless_too_large, signal.ITIMER_PROF)
