"""Gives a sample its one status, and its scores."""

from collections.abc import Sequence
from dataclasses import replace

from ray_eval.core.benchmark import Benchmark
from ray_eval.core.cell import UNSCORED, Flag, Grade, JudgeVerdict, Status
from ray_eval.core.errors import explain
from ray_eval.core.generation import Reply
from ray_eval.core.method import Method
from ray_eval.core.metric import Scores
from ray_eval.core.sample import Answer, Flagged, Problem, Sample, labelled
from ray_eval.scoring.interpreter import InvalidProgramError
from ray_eval.scoring.parsing.turn import own_turn
from ray_eval.scoring.passing import pass_scores


def grade(
    benchmark: Benchmark, sample: Sample, finals: Sequence[Reply], method: Method | None = None
) -> Grade:
    """Never raises: a parser or scorer that does makes an `error` of this sample alone."""
    try:
        return _grade(benchmark, sample, finals, method)
    except Exception as error:
        return Grade(Status.ERROR, error=f"scoring failed: {explain(error)}")


def graded(benchmark: Benchmark, sample: Sample, parsed: Answer | Flagged) -> Grade:
    """For an answer that has been parsed already."""
    answer, flags = (
        (parsed.answer, {parsed.flag: 1}) if isinstance(parsed, Flagged) else (parsed, {})
    )
    counts = {**benchmark.score(answer, sample), **flags}
    if sample.bad_gold:
        counts[Flag.BAD_GOLD] = 1
    scores = {name: float(count) for name, count in counts.items()}
    unparsed = answer is None or (answer == "" and not benchmark.abstains)
    return Grade(Status.UNPARSED if unparsed else Status.OK, answer, scores)


def with_verdict(benchmark: Benchmark, grade: Grade, verdict: JudgeVerdict | None) -> Grade:
    """A scored sample that was not put to the judge has no answer, and fails."""
    if grade.status in UNSCORED or not benchmark.judged_metric:
        return grade
    if verdict and verdict.passed is None:
        return replace(grade, status=Status.JUDGE_FAILED, error=verdict.error)
    passed = float(bool(verdict and verdict.passed))
    scores = {**grade.scores, benchmark.judged_metric.name: passed}
    if benchmark.test_metric and scores[benchmark.test_metric.name] != passed:
        scores[Flag.DISPUTED] = 1
    return replace(grade, scores=scores)


def _grade(
    benchmark: Benchmark, sample: Sample, finals: Sequence[Reply], method: Method | None
) -> Grade:
    if method and method.ranks and finals:
        return _ranked(benchmark, sample, method.choose(finals, sample.problem))
    finals = [own_turn(reply, sample.problem) for reply in finals]
    parsed: list[Answer | Flagged] = []
    fault = ""
    for reply in finals:
        if reply.finish == "filtered":
            parsed.append(None)
            continue
        try:
            concluded = method.conclude(reply, sample.problem) if method else reply
            parsed.append(benchmark.parse(concluded, sample.problem))
        except InvalidProgramError as error:
            parsed.append(None)
            fault = fault or f"invalid program: {error}"
    voted = _voted(benchmark, sample, finals, parsed, fault)
    if not (method and method.passes_at):
        return voted
    return replace(voted, scores={**voted.scores, **_passes(benchmark, sample, parsed, method)})


def _ranked(benchmark: Benchmark, sample: Sample, index: int) -> Grade:
    problem = sample.problem
    if problem.options:
        answer = labelled(index, problem.options[index])
        return replace(graded(benchmark, sample, answer), reply=answer)
    label = problem.labels[index]
    parsed = benchmark.parse(Reply.announcing(label), problem)
    return replace(graded(benchmark, sample, parsed), reply=label)


def _passes(
    benchmark: Benchmark, sample: Sample, parsed: Sequence[Answer | Flagged], method: Method
) -> Scores:
    assert benchmark.test_metric
    # A symbolic check can take seconds, and samples mostly agree.
    distinct = {repr(answer): answer for answer in parsed}
    scores = {key: graded(benchmark, sample, answer).scores for key, answer in distinct.items()}
    right = sum(bool(scores[repr(answer)][benchmark.test_metric.name]) for answer in parsed)
    flags = {Flag.UNDECIDED.value: 1} if any(Flag.UNDECIDED in it for it in scores.values()) else {}
    return {**pass_scores(right, len(parsed), method.passes_at), **flags}


def _voted(
    benchmark: Benchmark,
    sample: Sample,
    finals: Sequence[Reply],
    parsed: Sequence[Answer | Flagged],
    fault: str,
) -> Grade:
    if not finals:
        return replace(graded(benchmark, sample, None), status=Status.TOO_LONG)
    answers = [it.answer if isinstance(it, Flagged) else it for it in parsed]
    winner = answers.index(_vote(answers, benchmark, sample.problem))
    chosen, text = parsed[winner], finals[winner].text
    if answers[winner] is None:
        if fault:
            invalid = Flagged(None, Flag.INVALID_PROGRAM)
            return replace(graded(benchmark, sample, invalid), error=fault, reply=text)
        if any(reply.finish == "length" for reply in finals):
            return replace(graded(benchmark, sample, chosen), status=Status.TRUNCATED, reply=text)
    return replace(graded(benchmark, sample, chosen), reply=text)


def _vote(answers: Sequence[Answer], benchmark: Benchmark, problem: Problem) -> Answer:
    """The commonest answer in its commonest spelling; of equally common ones, the first."""

    def belongs(answer: Answer, camp: list[Answer]) -> bool:
        # Agreement does not carry over: 60% agrees with 0.6 and with 60, which are rivals.
        return all(benchmark.agree and benchmark.agree(answer, it, problem) for it in camp)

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
