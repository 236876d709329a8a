"""One of a question's options."""

from collections.abc import Sequence

from ray_eval.core.generation import Reply
from ray_eval.core.rows import Row
from ray_eval.core.sample import Answer, Problem, Sample, labelled, unlabelled
from ray_eval.scoring.parsing.choice import final_choice, option_text
from ray_eval.scoring.parsing.markup import narrow

ANSWER_FORMAT = "the letter of that option, in brackets"
# One letter must be left for the option that swapping adds.
_MOST_OPTIONS = 25


def checked(row: Row, options: Sequence[str]) -> tuple[str, ...]:
    if not 2 <= len(options) <= _MOST_OPTIONS or not all(options):
        raise row.error(
            f"{sum(map(bool, options))} option(s) found. Give 2 to {_MOST_OPTIONS}, none empty."
        )
    return tuple(options)


def gold(row: Row, column: str, options: Sequence[str]) -> str:
    """From a letter, or from an index that counts from 0."""
    given = ", ".join(row.texts(column))
    # A column of indices may have been through a float type.
    name = narrow(given).removesuffix(".0").strip("(). ").upper()
    for index, text in enumerate(options):
        if name == str(index) or f"({name})" == labelled(index):
            return labelled(index, text)
    raise row.error(
        f"{column!r} is {given[:60]!r}, which names none of the {len(options)} options. "
        "Give one letter, or an index from 0."
    )


def parse(reply: Reply, problem: Problem) -> Answer:
    return final_choice(reply, problem.options)


def same_text(a: Answer, b: Answer, problem: Problem) -> bool:
    """Two options with one text are one answer: AQuA has four golds with such a twin."""
    return len({option_text(problem.options[unlabelled(choice)[0]]) for choice in (a, b)}) == 1


def spell(sample: Sample) -> str:
    return labelled(unlabelled(sample.gold)[0])
