"""What holds for every parser on any text."""

import re
import sys
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ray_eval.core.generation import Reply
from ray_eval.core.sample import Problem, labelled
from ray_eval.scorers.choice import final_choice
from ray_eval.scorers.extract import own_turn
from ray_eval.scorers.extract.markup import REACH
from ray_eval.scorers.extract.text import final_text
from ray_eval.scorers.labels import LabelReader
from ray_eval.scorers.maths import final_expression
from ray_eval.scorers.number import final_number
from ray_eval.scorers.segments import final_segments

OPTIONS = ("1", "10", "A or B", "$e$")
PROBLEM = Problem("Q", "", "", heading="Question")
PARSERS = [final_number, final_expression, lambda reply: final_choice(reply, OPTIONS)]
PARSERS += [final_text, lambda reply: final_segments(reply, 3)]
PIECES = [
    *("Final Answer:", "\\boxed{", "####", "answer is", "答案", "选", "A:", "Question:", "option "),
    *"{}()[]$\\\n10,./-e =^*½²٣万十，AC",
    *("**", "\\frac", "\\text{", "\\(", "\\)", "million", " or ", "two", "(B)", "\ud800"),
    *(
        "<answer>",
        "</answer>",
        " is ",
        " for all ",
        " for ",
        " where ",
        "- ",
        "\n1. ",
        " and ",
        "为",
    ),
    *('"answer": ', '"', "<|im_end|>", "<reasoning>", "</reasoning>", "?", "\\begin{", "$$", "`"),
]
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=30).map("".join)
finishes = st.sampled_from(["stop", "length"])


@settings(max_examples=500)
@given(texts, finishes)
def test_any_text_gives_an_answer_or_none(text, finish):
    number, expression, choice, short, segments = (it(Reply(text, finish)) for it in PARSERS)
    assert short is None or (short == short.strip() != "" and "\n" not in short)
    assert set(segments or ()) <= {1, 2, 3}
    assert number is None or isinstance(Fraction(number), Fraction)
    assert expression is None or expression.strip()
    assert choice in (None, *(labelled(i, t) for i, it in enumerate(OPTIONS) for t in ("", it)))


class Metered:
    """A pattern that adds up the most steps that each use of it could take."""

    def __init__(self, pattern, meter):
        self._pattern, self._meter = pattern, meter
        self._unbounded = "MAXREPEAT" in str(re._parser.parse(pattern.pattern, pattern.flags))

    def __getattr__(self, name):
        def metered(*arguments, **options):
            length = len(arguments[name == "sub"])
            # One try at one place costs the same whatever follows, unless a repeat is unbounded.
            places = 1 if name in ("match", "fullmatch") else length
            if length > 4 * REACH:
                self._meter[0] += places * (length if self._unbounded else 1)
            return getattr(self._pattern, name)(*arguments, **options)

        return metered


def work(parse, reply):
    """Counted, not timed: lines of Python run, and the worst case of each pattern on long text."""
    meter = [0]

    def metered(value):
        if isinstance(value, list | tuple):
            return type(value)(map(metered, value))
        return Metered(value, meter) if isinstance(value, re.Pattern) else value

    def count(frame, event, argument):
        meter[0] += 1
        return count

    with pytest.MonkeyPatch.context() as patch:
        for module in [it for name, it in sys.modules.items() if "ray_eval.scorers." in name]:
            for name, value in vars(module).items():
                if name.isupper():
                    patch.setattr(module, name, metered(value))
        sys.settrace(count)
        try:
            parse(reply)
        finally:
            sys.settrace(None)
    return meter[0]


@settings(max_examples=25)
@given(texts, st.lists(st.sampled_from(PIECES), min_size=1, max_size=3), texts, finishes)
def test_work_grows_no_faster_than_the_text(before, pieces, after, finish):
    unit = "".join(pieces)
    short, long = (before + unit * (n * REACH // len(unit)) + after for n in (5, 20))
    labels = LabelReader({"yes": ["A"], "no": ["C"]})
    for parse in (*PARSERS, labels.final, lambda reply: own_turn(reply, PROBLEM)):
        assert work(parse, Reply(long, finish)) <= 5 * work(parse, Reply(short, finish))
