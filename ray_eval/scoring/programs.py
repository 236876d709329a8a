"""From a reply that holds a program to the answer that the program computes."""

import math
import re
import textwrap
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction

from ray_eval.core.generation import Reply
from ray_eval.core.sample import labelled, unlabelled
from ray_eval.scoring.interpreter import InvalidProgramError, Value, run_program
from ray_eval.scoring.parsing.choice import final_choice, quantity
from ray_eval.scoring.parsing.numerals import spell
from ray_eval.scoring.symbolic import equivalent

_ASSIGNS_ANSWER = re.compile(r"\banswer ?[-+*/]?=")
# Options are often rounded.
_NEAR = Fraction(1, 100)
# Enough for any answer, and few enough to hide the rounding of roots and logarithms.
_FLOAT_DIGITS = 12


def solve(reply: Reply, options: Sequence[str]) -> str | None:
    """None if the program was cut off, or if its result is none of the options."""
    source = _program(reply)
    if source is None:
        return None
    result = run_program(source, "answer")
    if options:
        index = _option(result, options)
        return None if index is None else labelled(index, options[index])
    parts = result if isinstance(result, list) else [result]
    return ", ".join(map(_written, parts))


def _program(reply: Reply) -> str | None:
    """The first closed block that sets the answer: later ones are output, or further problems."""
    pieces = reply.text.split("```")
    blocks = [block.partition("\n")[2] for block in pieces[1:-1:2]]
    if found := next(filter(_ASSIGNS_ANSWER.search, blocks), None):
        return textwrap.dedent(found)
    if reply.finish == "length":
        return None
    return textwrap.dedent(pieces[1].partition("\n")[2] if pieces[1:] else reply.text)


def _option(result: Value, options: Sequence[str]) -> int | None:
    if isinstance(result, str):
        choice = final_choice(Reply(result, "stop"), options)
        return unlabelled(choice)[0] if choice else None
    value = _exact(result)
    bound = abs(value) * _NEAR
    plain = {index: found[0] for index, it in enumerate(options) if (found := quantity(it))}
    distances = {index: abs(Fraction(number) - value) for index, number in plain.items()}
    if distances and min(distances.values()) <= bound:
        return min(distances, key=distances.__getitem__)
    # The others may be expressions, such as 4\sqrt{2}.
    others = (index for index in range(len(options)) if index not in plain)
    tolerance = [float(min(bound, Fraction(10**9)))]
    near = [index for index in others if equivalent(spell(value), options[index], tolerance)]
    return near[0] if len(near) == 1 else None


def _written(value: Value) -> str:
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_written, value))})"
    return spell(_exact(value))


def _exact(value: Value) -> Fraction:
    if (
        isinstance(value, bool)
        or not isinstance(value, int | Fraction | float)
        or abs(value) == math.inf
    ):
        raise InvalidProgramError("`answer` is not a number")
    return Fraction(Decimal(f"{value:.{_FLOAT_DIGITS}g}") if isinstance(value, float) else value)
