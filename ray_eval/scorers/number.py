"""Scores an answer that is one number."""

import re
from collections.abc import Sequence
from fractions import Fraction
from typing import Annotated

from pydantic import Field

from ray_eval.core.generation import Reply
from ray_eval.core.rows import RegionalText, Row
from ray_eval.core.sample import Answer, Problem, Sample
from ray_eval.core.scorer import Draft, Metric, Scorer, Scores
from ray_eval.scorers.extract.find import Found, find
from ray_eval.scorers.extract.markup import DECLINES, last_sentence
from ray_eval.scorers.extract.numerals import (
    SCALE_AFTER,
    UNIT_WORD,
    Numeral,
    in_asked_scale,
    number_in_words,
    numbers,
    plain,
)

REASON = re.compile(
    r",? ?(?:\b(?:since|because|where|as (?:s?he|they?|it))\b|, when\b|因为|由于).*"
)
# A remark in brackets, a reason, and the working before an equals sign.
_ASIDES = (re.compile(r"(?<=\S) \([^()]{0,200}\)|<<[^<>]{0,200}>>"), REASON, re.compile(r"^.*="))
_LEADING_MINUS = re.compile(r"^[ $]*(?:-|minus) +(?=\$?\d)")
_CIRCUMSTANCE = re.compile(
    r"\b(?:(?:after|at|by|during|for|from|in|on|over|per|with|within) (?:the |all )?"
    r"|(?:after|by|from) [a-z]+ing )$",
    re.IGNORECASE,
)
# What joins two numbers into an expression, a choice, or the parts of one quantity.
_JOINT = rf"""
    [ {{}}]* (?: [-+*/×÷·±或'′°h] | \\(?:times|cdot|div|pm) | (?:\w+[ ])?or | [a-z]+[ ]and
               | (?:{UNIT_WORD}|h|m)\.?,? | out[ ]of | remainder | R | to[ ]the[ ]power[ ]of
               | (?:in|over)(?=[ ]\d+\W*$) | 小时 | [元块角米年月天分万亿] ) [ {{}}]*
"""
_FUNCTION = r"(?: [√π∞] | \b(?:sqrt|pi|log|ln|sin|cos|tan|exp|infty|binom|overline)\b )"
# Words after a number that change its value, and that are not read.
_OTHER_SCALE = r"""
      \w+illi[oa]\w+ | mil(?:\b|le\b|l[oó]n|h[ãõ]|i[oa]|[jy]) | tausend | тыс | мл[нр] | ribu | juta
    | [兆半만억] | [千百](?![克米瓦卡分]) | ล้าน | लाख | grand\b | \w+[ ](?:hundred|thousand)
    | squared | cubed | thirds | (?:four|fif|six|seven|eigh|nin|ten)ths
    | (?:\w+[ ])? and[ ](?:a|one)[- ](?:half|third|quarter)
"""
# Around a number, which is written `#`, whatever makes it only part of a value, or a bound.
_IN_COMPANY = re.compile(
    rf"""
      \# (?: {_JOINT} | [ ]?(?:x|,|to|and)[ ]? ) \$?\d | \d {_JOINT} \#
    | \# [ ]?\\? (?: \^ | {_FUNCTION} | \}}\{{ ) | (?: {_FUNCTION} | \}}\{{ | \w_ ) [ ({{]{{0,2}} \#
    | \# (?: [_\d] | (?![cghlmps])[a-zT]\b | \.\\ | [ ]?[-+*][ ]?(?:[\\√π]|[a-z]\b)
          | m[ ]\w | [ ]\{{?(?:k|MM?|B)\b(?![&-]) )
    | \b[a-z][ ]?[-+*/][ ]?\# | \# [- ]* (?i: {_OTHER_SCALE} ) | \# [ ] \d
    | (?: \bnot | \bthan | (?:half|root)[ ]of | 不是 | [大小]于 | (?<![-=>\w])[<>≤≥≠±]
          | \\(?:[lgn]eq?|pm) ) [ ]? \#
    | \[\#\) | \(\#\] | \\\{{\#
    """,
    re.VERBOSE,
)
# An answer that its explanation follows. "1." would begin a list.
_NUMBER_ALONE = re.compile(r"(?!1\.$)[*$]*-?\d[\d,.]*[*%]*")
_LIST = re.compile(r"\s*(?:\d+, )+(?:and )?\d+\W*")
_BETWEEN_BOXES = re.compile(", | or ")
_NONE = re.compile(r"\W*(?:none|neither|no (?:solution|answer))", re.IGNORECASE)


# In a gold, with its number written `#`, these may not mean what they do in a reply: a factorial,
# Excel's 2-Jan for 1/2, or a molar's M.
_DOUBTFUL = re.compile(r"\w-#|#(?:-\w| ?!|[kKMB]\b)|\\(?!boxed|approx|times)[a-z]")
_SCALED_BOX = re.compile(r"\\boxed ?\{(?:[^{}]|\{[^{}]*\})*\}" + SCALE_AFTER.pattern)


class Number(Scorer):
    name = "number"
    summary = "The gold's value, however it is written"
    version = 5
    metrics = (Metric("exact_match", right_or_wrong=True),)
    answer_format = "a number alone, without units"
    default_method = "cot"
    # The limit in the CoMAT authors' code, for all methods.
    max_tokens = 3500

    tolerance: Annotated[float, Field(ge=0)] = 0

    def parse(self, reply: Reply, problem: Problem) -> Answer:
        return final_number(in_asked_scale(reply, problem.question), problem.language)

    def score(self, prediction: Answer, sample: Sample) -> Scores:
        if prediction is None or not self.tolerance:
            return {"exact_match": prediction == sample.gold}
        # In floats, 0.4 is over 0.1 away from 0.3.
        given, gold, bound = (Fraction(str(it)) for it in (prediction, sample.gold, self.tolerance))
        return {"exact_match": abs(given - gold) <= bound}

    def read_gold(self, draft: Draft) -> Sample:
        return draft.completed(number_gold(draft.row, draft.gold_column))


def final_number(reply: Reply, language: str = "") -> str | None:
    found = find(reply)
    for span in found.spans:
        sentence = _LEADING_MINUS.sub("-", plain(span.sentence, language))
        if span.form == "box" and "=" in sentence and not numbers(sentence.rpartition("=")[2]):
            # A formula that is boxed in passing.
            continue
        if DECLINES.match(sentence) or _NONE.match(sentence):
            return None
        if numbers(sentence):
            # Boxes that are listed together must all hold the same.
            parts = _BETWEEN_BOXES.split(sentence) if span.form == "box" else [sentence]
            bold = _digits(span.bold, language)
            values = {_stated(part, bold) for part in parts if numbers(part)}
            is_factorial = span.enclosed and re.search(r"\d!", sentence)
            return None if len(values) > 1 or is_factorial else values.pop()
        if (number := number_in_words(sentence.strip("{} "))) or (span.enclosed and sentence):
            return number
    return _unmarked(found, language)


def is_whole(number: Numeral, text: str) -> bool:
    """Tell whether nothing around it in `text` changes its value."""
    return not _IN_COMPANY.search(f"{_before(number, text)}#{text[number.end : number.end + 24]}")


def _stated(sentence: str, bold: set[str]) -> str | None:
    """Return the number that opens the sentence, or else the one that it is about."""
    # Each step narrows the sentence, unless that would leave it no number.
    for aside in _ASIDES:
        shorter = aside.sub("", sentence)
        sentence = shorter if shorter != sentence and numbers(shorter) else sentence
    found = numbers(sentence)
    in_bold = [it for it in found if it.digits in bold]
    if re.search(r"[^\W\d]", sentence[: found[0].start]) or found[0] not in (in_bold or found):
        # In "After 3 days, 9 eggs earn $18", the 3 is a circumstance, and the amount beats the 9.
        found = _less_circumstances(in_bold or found, sentence)
        found = [it for it in found if _is_amount(it, sentence)] or found
        if len({it.value for it in found}) > 1:
            return None
    return found[0].value if is_whole(found[0], sentence) else None


def _unmarked(found: Found, language: str) -> str | None:
    """Find a number alone on the first line, or else the last one, best in the last sentence."""
    ending = plain("\n".join(found.lines), language)
    lines = ending.splitlines()
    if lines[1:] and _NUMBER_ALONE.fullmatch(lines[0]):
        return numbers(lines[0])[0].value
    if not (lines and found.finished) or _LIST.fullmatch(ending):
        return None
    sentence = last_sentence(lines[-1])
    if last := numbers(sentence):
        bold = _digits([it for it in found.bold if it in found.lines[-1]], language)
        last = _less_circumstances([it for it in last if it.digits in bold] or last, sentence)
    elif not (last := numbers(sentence := ending)):
        return number_in_words(ending)
    return last[-1].value if is_whole(last[-1], sentence) else None


def _digits(bold: Sequence[str], language: str) -> set[str]:
    """Return the digits of the numbers in bold, unless in a heading such as "Step 3:"."""
    texts = [plain(it, language) for it in bold if not it.endswith(":")]
    return {number.digits for text in texts for number in numbers(text)}


def _is_amount(number: Numeral, text: str) -> bool:
    """Tell an amount from a number that is only the aim, as in "6 weeks to save $120"."""
    is_money = number.is_money or text[number.end :].lstrip().startswith(("dollar", "美元", "元"))
    return is_money and not re.search(r"\bto [a-z]+ $", _before(number, text))


def _less_circumstances(found: list[Numeral], text: str) -> list[Numeral]:
    return [number for number in found if not _CIRCUMSTANCE.search(_before(number, text))] or found


def _before(number: Numeral, text: str) -> str:
    return text[max(0, number.start - 24) : number.start].replace("#", "")


def number_gold(row: Row, column: str) -> str:
    """Read a number alone, or the one after `####` in a worked solution."""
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
    """Read a gold that is known to be whole, so that 2,125 is 2125 even between semicolons."""
    if isinstance(cell := row.cells.get(column), RegionalText) and "," in cell:
        row = Row(row.where, {column: str(cell)})
    return number_gold(row, column)


def check_gold(row: Row, column: str, text: str) -> None:
    """Refuse a number or a formula that could be read as two values."""
    row.check_separator(column)
    if scaled := _SCALED_BOX.search(text):
        raise row.error(f"in {scaled[0]}, the scale is outside the box. Box the number in full.")
