"""The one solved problem that every method shows, so that methods differ in nothing else.

It is from no data set.
"""

from dataclasses import replace

from ray_eval.core.sample import Example, Problem, labelled

EXAMPLE = Example(
    question="A shelf holds 4 boxes of 6 candles. Mara lights 5 candles. How many are not lit?",
    reasoning="The shelf holds 4 * 6 = 24 candles.\nMara lights 5, so 24 - 5 = 19 are not lit.",
    answer="19",
)
CHOICE_EXAMPLE = replace(
    EXAMPLE,
    options=("15 candles", "19 candles", "24 candles", "29 candles"),
    answer=labelled(1, "19 candles"),
)


def with_example(problem: Problem) -> Problem:
    """For a method that has its own solution of the example, and so can show no other."""
    return replace(problem, examples=(CHOICE_EXAMPLE if problem.options else EXAMPLE,))
