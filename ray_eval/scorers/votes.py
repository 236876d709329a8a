"""What several answers to one question amount to: their majority, and pass@k."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from math import comb

from ray_eval.core.benchmark import Benchmark
from ray_eval.core.cell import UNSCORED, Grade
from ray_eval.core.plugins import plugin_errors
from ray_eval.core.sample import Answer, Problem, Sample, question_id
from ray_eval.core.scorer import Scorer, Scores


def majority(answers: Sequence[Answer], scorer: Scorer, problem: Problem) -> Answer:
    """Pick the commonest answer in its commonest spelling, and of equal ones the first."""

    def belongs(answer: Answer, camp: list[Answer]) -> bool:
        # Agreement does not carry over: 60% agrees with 0.6 and with 60, which are rivals.
        return all(scorer.same_answer(answer, it, problem) for it in camp)

    camps: list[list[Answer]] = []
    for index, answer in enumerate(answers):
        if answer is None or answer in answers[:index]:
            continue
        if camp := next((camp for camp in camps if belongs(answer, camp)), None):
            camp.append(answer)
        else:
            camps.append([answer])
    if not camps:
        return None
    largest = max(camps, key=lambda camp: sum(map(answers.count, camp)))
    return max(largest, key=answers.count)


def pass_scores(right: int, samples: int, ks: Sequence[int]) -> Scores:
    """Estimate pass@k (Chen et al., arXiv 2107.03374) without bias, over all choices of k."""
    # While some repeats are unscored, there may be fewer than k to choose from.
    drawn = {f"pass@{k}": min(k, samples) for k in ks}
    return {name: 1 - comb(samples - right, k) / comb(samples, k) for name, k in drawn.items()}


def across_repeats(
    benchmark: Benchmark, graded: Sequence[tuple[Sample, Grade]]
) -> list[tuple[Sample, Grade]]:
    """Give each repeat its question's maj@k and pass@k, so that their means are the metrics."""
    if benchmark.repeats == 1 or not benchmark.test_metric:
        return list(graded)
    scored = defaultdict(list)
    for sample, grade in graded:
        if grade.status not in UNSCORED:
            scored[question_id(sample.id)].append((sample, grade))
    shared: dict[str, Scores] = {}
    for repeats in scored.values():
        scores = _of_question(benchmark, repeats[0][0], [grade for _, grade in repeats])
        shared |= {sample.id: scores for sample, _ in repeats}
    return [
        (sample, replace(grade, scores={**grade.scores, **shared.get(sample.id, {})}))
        for sample, grade in graded
    ]


def _of_question(benchmark: Benchmark, sample: Sample, grades: Sequence[Grade]) -> Scores:
    assert benchmark.test_metric
    right = [grade.scores[benchmark.test_metric.name] for grade in grades]
    scores = pass_scores(int(sum(right)), len(right), benchmark.passes)
    if not benchmark.has_majority:
        return scores
    answers = [grade.prediction for grade in grades]
    with plugin_errors(benchmark.scorer.plugin):
        winner = answers.index(majority(answers, benchmark.scorer, sample.problem))
    return {f"maj@{benchmark.repeats}": right[winner], **scores}
