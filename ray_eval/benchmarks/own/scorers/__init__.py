"""The scorers that a user's benchmark can name."""

from ray_eval.benchmarks.own.scorers.base import Scorer
from ray_eval.benchmarks.own.scorers.choice import Choice
from ray_eval.benchmarks.own.scorers.labels import Labelling
from ray_eval.benchmarks.own.scorers.maths import Maths, Number
from ray_eval.benchmarks.own.scorers.rubric import Rubric
from ray_eval.benchmarks.own.scorers.sequences import Spans, Tags
from ray_eval.benchmarks.own.scorers.text import Exact, TokenF1

SCORERS: dict[str, type[Scorer]] = {
    scorer.name: scorer
    for scorer in (Exact, Number, Choice, TokenF1, Labelling, Spans, Tags, Maths, Rubric)
}
