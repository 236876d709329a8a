"""Numbers, and mathematics in LaTeX."""

import re
from dataclasses import replace
from fractions import Fraction
from typing import Annotated

from pydantic import Field

from ray_eval.benchmarks.answers import expressions, numbers
from ray_eval.benchmarks.own.scorers.base import Entry, Scorer
from ray_eval.core.generation import Reply
from ray_eval.core.metric import Metric, Scores
from ray_eval.core.rows import Row
from ray_eval.core.sample import Answer, Problem, Sample
from ray_eval.scoring.formulas import formulated
from ray_eval.scoring.parsing.expression import final_expression


class _Derived(Scorer):
    default_method = "cot"
    max_tokens = 3500

    tolerance: Annotated[float, Field(ge=0)] = 0


class Number(_Derived):
    name = "number"
    summary = "The gold's value, however it is written"

    @property
    def answer_format(self) -> str:
        return numbers.ANSWER_FORMAT

    @property
    def metrics(self) -> list[Metric]:
        return [formulated("exact_match", right_or_wrong=True)]

    def sample(self, entry: Entry) -> Sample:
        return entry.completed(numbers.gold(entry.row, entry.gold_column))

    def parse(self, reply: Reply, problem: Problem) -> Answer:
        return numbers.parse(reply, problem)

    def score(self, prediction: Answer, sample: Sample) -> Scores:
        if prediction is None or not self.tolerance:
            return {"exact_match": prediction == sample.gold}
        # In floats, 0.4 is over 0.1 away from 0.3.
        given, gold, bound = (Fraction(str(it)) for it in (prediction, sample.gold, self.tolerance))
        return {"exact_match": abs(given - gold) <= bound}


class Maths(_Derived):
    name = "maths"
    summary = "Mathematics in LaTeX that is equivalent to the gold"

    @property
    def answer_format(self) -> str:
        return expressions.ANSWER_FORMAT

    @property
    def metrics(self) -> list[Metric]:
        return [formulated("symbolic_accuracy", right_or_wrong=True)]

    def sample(self, entry: Entry) -> Sample:
        sample = entry.completed(_expression(entry.row, entry.gold_column))
        return replace(sample, tolerance=(self.tolerance,) if self.tolerance else ())

    def parse(self, reply: Reply, problem: Problem) -> Answer:
        return expressions.parse(reply, problem)

    def score(self, prediction: Answer, sample: Sample) -> Scores:
        return expressions.score(prediction, sample)

    def agree(self, a: Answer, b: Answer, problem: Problem) -> bool:
        return expressions.agree(a, b, problem)


def _expression(row: Row, column: str) -> str:
    """An answer alone, or what a worked solution boxes or puts after `####`."""
    written, *more = row.texts(column)
    numbers.check_gold(row, column, written)
    boxed = r"\boxed" in written and final_expression(Reply(written, "stop"))
    text = boxed or written.rpartition("####")[2].strip()
    if more or (not (boxed or row.typed) and re.fullmatch(r"-?\d+,\d\d?", text)):
        raise row.error(
            f"{column!r} could be one answer or several. Write one text, as in 3.5 for a decimal "
            "or as in '3, 5' for two parts."
        )
    unescaped = re.sub(r"\\.", "", text)
    if not text or unescaped.count("{") != unescaped.count("}"):
        raise row.error(f"{column!r} is cut short, or its braces do not pair up. Mend its LaTeX.")
    return text
