import builtins
from contextlib import suppress
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ray_eval.scorers.programs import InvalidProgramError, run_program


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("a, b = 7, 2\nanswer = a // b + a % b - -1\nanswer *= 2\nprint(answer)", 10),
        ("answer = 1 / 3 + 2 ** -1", Fraction(5, 6)),
        ("answer = int(0.29 * 100)", 29),
        ("import math\nanswer = math.ceil(math.pi) + math.comb(5, 2) + round(1234.5, -2)", 1214),
        ("from math import sqrt\nanswer = sqrt(16) if 1 < 2 <= 2 and not 0 else 0", 4),
        ("answer = sum(n * n for n in range(5) if n not in [1, 2])", 25),
        ("n = 5\nxs = [n for n in range(3)]\nxs.append(n)\nanswer = xs[-1] + len(xs)", 9),
        ("answer = 0\nwhile True:\n answer += 1\n if answer < 4:\n  continue\n break", 4),
        ("answer = 1\nfor n in range(2, 9):\n if n > 4:\n  break\n answer *= n", 24),
        ("a = [0] * 2\nb = a\nb.append(15)\nb[0] += 3\nb += [1]\nanswer = sum(a[:4])", 19),
        ("answer = None\nfor x in range(10 ** 9):\n if x > 17:\n  answer = x\n  break", 18),
        ("xs = []\nfor n in range(9000): xs.append(n)\nanswer = len(xs)", 9000),
        ("answer = float('inf')\nfor i, x in enumerate([7, 5]): answer = min(answer, i + x)", 6),
        ("answer = lcm(4, 6) + prod([2, 3]) + max(1, 2) + 1 ** 10 ** 9", 21),
    ],
)
def test_arithmetic(source, value, monkeypatch):
    for name in ("eval", "exec"):
        monkeypatch.delattr(builtins, name)
    result = run_program(source, "answer")
    monkeypatch.undo()
    assert result == value


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import os", "`import os` is not allowed"),
        ("answer = __import__('os')", r"__import__\(\) is not allowed"),
        ("answer = eval('1')", r"eval\(\) is not allowed"),
        ("answer = ().__class__", "__` is not allowed"),
        ("answer = math.__dict__", "__` is not allowed"),
        ("answer = (lambda: 1)()", "lambda.* is not allowed"),
        ("def f(): pass", "`def f.* is not allowed"),
        ("answer = 1 << 10 ** 9", "<<.* is not allowed"),
        ("while True: pass", "more than 500,000 steps"),
        ("answer = sum(range(10 ** 12))", "more than 500,000 steps"),
        ("x = [1]\nwhile True: x = x + x", "more than 500,000 steps"),
        ("answer = 9 ** 9 ** 9", "OverflowError"),
        ("x = 3\nwhile True: x *= x", "line 2: OverflowError"),
        ("answer = factorial(10 ** 9)", "OverflowError"),
        ("answer = comb(10 ** 9, 10 ** 8)", "OverflowError"),
        ("answer = round(1 / 3, 10 ** 9)", "OverflowError"),
        ("answer = inf - inf", "not a number"),
        ("x = [1]\nfor n in range(99): x = [x, x]\nanswer = x == x", "more than 500,000 steps"),
        ("answer = []\nanswer.append(answer)", "nested too deeply"),
        ("answer = [0] * 10 ** 12", "more than 500,000 steps"),
        ("answer = '%999999999999d' % 1", "TypeError"),
        ("answer = 1 / 0", "ZeroDivisionError"),
        ("answer = x", "x is not defined"),
        ("x = 1", "never sets `answer`"),
        ("answer = (", "line 1"),
        ("answer = " + "-" * 9000 + "1", "nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_what_is_refused(source, cause):
    with pytest.raises(InvalidProgramError, match=cause):
        run_program(source, "answer")


def grown(inner):
    forms = ["({} + {})", "({} * {})", "({} / {})", "({} ** {})", "({} % {})", "[{}, {}]"]
    forms += ["{}[{}]", "({} < {})", "[{} for n in {}]", "pow({}, {})", "round({}, {})"]
    forms += ["sum([{}, {}])", "comb({}, {})", "range({}, {})", "log({}, {})", "int({}, {})"]
    return st.builds(str.format, st.sampled_from(forms), inner, inner)


@settings(max_examples=300)
@given(st.recursive(st.sampled_from(["0", "-3", "99", "0.5", "pi", "'a'", "[]", "True"]), grown))
def test_any_program_gives_a_value_or_is_invalid(expression):
    with suppress(InvalidProgramError):
        value = run_program(f"answer = {expression}", "answer")
        assert isinstance(value, int | Fraction | float | str | tuple | list | range)
