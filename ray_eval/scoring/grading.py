"""Gives a sample its one status, and its scores."""

import json
from collections import Counter
from collections.abc import Sequence

from ray_eval.core.benchmark import Benchmark
from ray_eval.core.cell import Grade, Status
from ray_eval.core.errors import explain
from ray_eval.core.generation import Reply
from ray_eval.core.sample import Answer, Sample


def grade(benchmark: Benchmark, sample: Sample, finals: Sequence[Reply]) -> Grade:
    """Never raises: a parser or scorer that does makes an `error` of this sample alone."""
    try:
        prediction = _vote([benchmark.parse(reply, sample.problem) for reply in finals])
        scores = {name: float(count) for name, count in benchmark.score(prediction, sample).items()}
    except Exception as error:
        return Grade(Status.ERROR, error=f"scoring failed: {explain(error)}")
    return Grade(_status(prediction, finals), prediction, scores)


def _vote(answers: Sequence[Answer]) -> Answer:
    """The commonest answer; of equally common ones, the first."""
    votes = Counter(json.dumps(answer) for answer in answers if answer is not None)
    winner: Answer = json.loads(votes.most_common(1)[0][0]) if votes else None
    return winner


def _status(prediction: Answer, finals: Sequence[Reply]) -> Status:
    if prediction is not None:
        return Status.OK
    if not finals:
        return Status.TOO_LONG
    if any(reply.finish == "length" for reply in finals):
        return Status.TRUNCATED
    return Status.UNPARSED
