"""One number."""

import re

from ray_eval.core.generation import Reply
from ray_eval.core.sample import Answer, Problem
from ray_eval.datasets.regional import Regional
from ray_eval.datasets.rows import Row
from ray_eval.scoring.final_number import final_number
from ray_eval.scoring.markers import SCALE_AFTER_BOX
from ray_eval.scoring.numbers import OTHER_SCALE, numbers, plain

ANSWER_FORMAT = "a number alone, without units"
# Around a number, here `#`, these change its value: 2^10, 3\pi, <5, or Excel's 2-Jan for 1/2.
_QUALIFIED = re.compile(
    r"[√π∞<>≤≥±×]|\\(?!boxed|approx)[a-z]|\b(?:sqrt|pi|log|ln|sin|cos|tan|exp)\b"
    r"|\w-#|#(?:-\w| ?[!^]|[abeinxyz]\b)"
    # An interval or a set, whose comma groups no thousands: [1,999).
    r"|\[#\)|\(#\]|\\\{#"
)
_SCALED_BOX = re.compile(r"\\boxed ?\{(?:[^{}]|\{[^{}]*\})*\}" + SCALE_AFTER_BOX.pattern)


def gold(row: Row, column: str) -> str:
    """A number alone, or the one after `####` in a worked solution."""
    text = ", ".join(row.texts(column)).rpartition("####")[2].strip()
    check_gold(row, column, text)
    Row(row.where, {column: text}).check_number(column)
    match numbers(spelled := plain(text)):
        case [number] if number.value is not None:
            around = f"{spelled[: number.start]}#{spelled[number.end :]}"
            if not (_QUALIFIED.search(around) or OTHER_SCALE.search(around)):
                return number.value
    raise row.error(
        f"the answer {text[:60]!r} is not one number. Give one alone, in full, or after '####'."
    )


def whole_gold(row: Row, column: str) -> str:
    """For a benchmark whose answers are whole, so that 2,125 is 2125 even between semicolons."""
    if isinstance(cell := row.cells.get(column), Regional) and "," in cell:
        row = Row(row.where, {column: str(cell)})
    return gold(row, column)


def check_gold(row: Row, column: str, text: str) -> None:
    """Refuses a number or a formula that could be read as two values."""
    row.check_separator(column)
    if scaled := _SCALED_BOX.search(text):
        raise row.error(f"in {scaled[0]}, the scale is outside the box. Box the number in full.")


def parse(reply: Reply, problem: Problem) -> Answer:
    return final_number(reply, problem.language)
