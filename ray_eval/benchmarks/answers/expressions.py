"""Mathematics in LaTeX."""

from ray_eval.core.cell import Flag
from ray_eval.core.generation import Reply
from ray_eval.core.metric import Scores
from ray_eval.core.sample import Answer, Problem, Sample
from ray_eval.scoring.parsing.conditions import constraints
from ray_eval.scoring.parsing.expression import final_expression
from ray_eval.scoring.parsing.numerals import in_asked_scale
from ray_eval.scoring.symbolic import equivalent

ANSWER_FORMAT = "the result alone, in LaTeX and without units; several are separated by commas"


def parse(reply: Reply, problem: Problem) -> Answer:
    return final_expression(in_asked_scale(reply, problem.question))


def score(prediction: Answer, sample: Sample) -> Scores:
    same = prediction is not None and equivalent(
        str(prediction), str(sample.gold), sample.tolerance
    )
    return (
        {"symbolic_accuracy": 0, Flag.UNDECIDED: 1} if same is None else {"symbolic_accuracy": same}
    )


def agree(a: Answer, b: Answer, problem: Problem) -> bool:
    # An answer that leaves out the other's constraints is still a vote for the same value.
    fuller, other = sorted((str(a), str(b)), key=lambda it: not constraints(it))
    return bool(equivalent(fuller, other))
