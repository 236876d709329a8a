"""One number."""

import re

from ray_eval.core.generation import Reply
from ray_eval.core.rows import Regional, Row
from ray_eval.core.sample import Answer, Problem
from ray_eval.scoring.parsing.number import final_number, is_whole
from ray_eval.scoring.parsing.numerals import SCALE_AFTER, in_asked_scale, numbers, plain

ANSWER_FORMAT = "a number alone, without units"
# In a gold, with its number written `#`, these may not mean what they do in a reply: a factorial,
# Excel's 2-Jan for 1/2, or a molar's M.
_DOUBTFUL = re.compile(r"\w-#|#(?:-\w| ?!|[kKMB]\b)|\\(?!boxed|approx|times)[a-z]")
_SCALED_BOX = re.compile(r"\\boxed ?\{(?:[^{}]|\{[^{}]*\})*\}" + SCALE_AFTER.pattern)


def gold(row: Row, column: str) -> str:
    """A number alone, or the one after `####` in a worked solution."""
    text = ", ".join(row.texts(column)).rpartition("####")[2].strip()
    check_gold(row, column, text)
    Row(row.where, {column: text}).check_number(column)
    match numbers(spelled := plain(text)):
        case [number] if number.value is not None:
            around = spelled.replace(number.digits, "#", 1)
            if is_whole(number, spelled) and not _DOUBTFUL.search(around):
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
    return final_number(in_asked_scale(reply, problem.question), problem.language)
