"""What CoMAT's benchmarks share: how a number or an option is asked for, read and scored."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from ray_eval.benchmarks.answers import choices, numbers
from ray_eval.core.benchmark import Benchmark, Split
from ray_eval.core.metric import Scores, accuracy
from ray_eval.core.rows import Row
from ray_eval.core.sample import CHOICE_EXAMPLE, EXAMPLE, Answer, Problem, Sample, unlabelled

Loader = Callable[[Path, str], Iterable[Sample]]

# The limit in the CoMAT authors' code, for all methods.
MAX_TOKENS = 3500
_EXACT_MATCH = accuracy("exact_match", "percent", primary=True)


def word_problems(name: str, summary: str, load: Loader, splits: Mapping[str, Split]) -> Benchmark:
    return Benchmark(
        name=name,
        version=5,
        summary=summary,
        splits=splits,
        load=load,
        parse=numbers.parse,
        score=_score_number,
        metrics=(_EXACT_MATCH,),
        max_tokens=MAX_TOKENS,
        default_method="cot",
    )


def word_problem(question: str, language: str = "") -> Problem:
    instruction, answer_format = "Solve the maths word problem.", numbers.ANSWER_FORMAT
    return Problem(question, instruction, answer_format, (EXAMPLE,), language=language)


def _score_number(prediction: Answer, sample: Sample) -> Scores:
    return {"exact_match": prediction == sample.gold}


def multiple_choice(
    name: str, summary: str, load: Loader, splits: Mapping[str, Split]
) -> Benchmark:
    return Benchmark(
        name=name,
        version=5,
        summary=summary,
        splits=splits,
        load=load,
        parse=choices.parse,
        score=_score_choice,
        metrics=(_EXACT_MATCH, accuracy("choice_accuracy", "percent")),
        max_tokens=MAX_TOKENS,
        default_method="cot",
        agree=choices.same_text,
    )


def choice_problem(row: Row, question: str, options: Sequence[str]) -> Problem:
    return Problem(
        question,
        "Solve the multiple-choice maths problem.",
        "the letter of the right option and then its full text, copied exactly",
        (CHOICE_EXAMPLE,),
        choices.checked(row, options),
    )


def _score_choice(prediction: Answer, sample: Sample) -> Scores:
    if prediction is None:
        return {"exact_match": 0, "choice_accuracy": 0}
    right = choices.same_text(prediction, sample.gold, sample.problem)
    return {"exact_match": right and bool(unlabelled(prediction)[1]), "choice_accuracy": right}
