"""What CoMAT's benchmarks share: how a number or an option is asked for, read and scored."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from ray_eval.benchmarks.fields import checked_options
from ray_eval.core.benchmark import Benchmark, Split
from ray_eval.core.example import CHOICE_EXAMPLE, EXAMPLE
from ray_eval.core.generation import Reply
from ray_eval.core.metric import Scores, accuracy
from ray_eval.core.sample import Answer, Problem, Sample, unlabelled
from ray_eval.datasets.rows import Row
from ray_eval.scoring.final_choice import final_choice
from ray_eval.scoring.final_number import final_number
from ray_eval.scoring.numbers import numbers, plain
from ray_eval.scoring.options import option_text

Loader = Callable[[Path, str], Iterable[Sample]]

# The limit in the CoMAT authors' code, for all methods.
MAX_TOKENS = 3500
_EXACT_MATCH = accuracy("exact_match", "percent", primary=True)


def word_problems(name: str, summary: str, load: Loader, splits: Mapping[str, Split]) -> Benchmark:
    return Benchmark(
        name=name,
        version=2,
        summary=summary,
        splits=splits,
        load=load,
        parse=_parse_number,
        score=_score_number,
        metrics=(_EXACT_MATCH,),
        max_tokens=MAX_TOKENS,
        default_method="cot",
    )


def word_problem(question: str, language: str = "") -> Problem:
    instruction, answer_format = "Solve the maths word problem.", "a number alone, without units"
    return Problem(question, instruction, answer_format, (EXAMPLE,), language=language)


def number_gold(row: Row, column: str) -> str:
    """A number alone, or the one after `####` in a worked solution."""
    text = ", ".join(row.texts(column)).rpartition("####")[2].strip()
    Row(row.where, {column: text}).check_number(column)
    match numbers(plain(text)):
        case [number] if number.value is not None:
            return number.value
    raise row.error(f"the answer {text[:60]!r} is not one number. End it with '#### <number>'.")


def _parse_number(reply: Reply, problem: Problem) -> Answer:
    return final_number(reply, problem.language)


def _score_number(prediction: Answer, sample: Sample) -> Scores:
    return {"exact_match": prediction == sample.gold}


def multiple_choice(
    name: str, summary: str, load: Loader, splits: Mapping[str, Split]
) -> Benchmark:
    return Benchmark(
        name=name,
        version=2,
        summary=summary,
        splits=splits,
        load=load,
        parse=_parse_choice,
        score=_score_choice,
        metrics=(_EXACT_MATCH, accuracy("choice_accuracy", "percent")),
        max_tokens=MAX_TOKENS,
        default_method="cot",
        agree=_same_option,
    )


def choice_problem(row: Row, question: str, options: Sequence[str]) -> Problem:
    return Problem(
        question,
        "Solve the multiple-choice maths problem.",
        "the letter of the right option and then its full text, copied exactly",
        (CHOICE_EXAMPLE,),
        checked_options(row, options),
    )


def _parse_choice(reply: Reply, problem: Problem) -> Answer:
    return final_choice(reply, problem.options)


def _score_choice(prediction: Answer, sample: Sample) -> Scores:
    if prediction is None:
        return {"exact_match": 0, "choice_accuracy": 0}
    right = _same_option(prediction, sample.gold, sample.problem)
    return {"exact_match": right and bool(unlabelled(prediction)[1]), "choice_accuracy": right}


def _same_option(a: Answer, b: Answer, problem: Problem) -> bool:
    """Two options with one text are one answer: AQuA has four golds with such a twin."""
    return len({option_text(problem.options[unlabelled(choice)[0]]) for choice in (a, b)}) == 1
