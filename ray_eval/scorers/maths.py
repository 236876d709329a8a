"""Scores an answer in LaTeX by whether it is equivalent to the gold."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, ClassVar

from pydantic import Field

from ray_eval.core.cell import Flag
from ray_eval.core.generation import Reply
from ray_eval.core.rows import Row
from ray_eval.core.sample import Answer, Problem, Sample
from ray_eval.core.scorer import Draft, Metric, Scorer, Scores
from ray_eval.scorers.extract.find import LISTING, find
from ray_eval.scorers.extract.markup import (
    DECLINES,
    REACH,
    last_sentence,
    unmatched,
    unwrapped,
    without_markup,
)
from ray_eval.scorers.extract.numerals import SCALE_WORD, UNIT_WORD, in_asked_scale
from ray_eval.scorers.judge import maths_prompt
from ray_eval.scorers.number import REASON, Number, check_gold, final_number
from ray_eval.scorers.symbolic import equivalent
from ray_eval.scorers.symbolic.notation import (
    conditions,
    constraints,
    has_cases,
    without_conditions,
)

_MATHS = re.compile(r"\$\$(.+?)\$\$|(?<!\\)\$(.+?)(?<!\\)\$|\\\((.+?)\\\)|\\\[(.+?)\\\]")
_COMMAND = re.compile(
    r"\\begin\{.*\\end\{[^{}]*\}|\\(?:text\w*|mbox|mathrm|operatorname) ?\{[^{}]*\}|\\[a-zA-Z]+"
)
# A word of prose, and not a function's name, a scale or a number's unit.
_WORD = re.compile(
    rf"""
    \b (?! (?:and|all|base|square|cubic|infty|half) \b | [a-z]+\( | (?:sqrt|sin|cos|tan|log)\b
         | (?<=[\d$)}}][ ]) (?:{SCALE_WORD}|(?:{UNIT_WORD})\b) )
       (?: [A-Za-z](?=[a-z]*[aeiou])[a-z]{{2,}} | is | [Ii]t | [Ss]o ) \b
    | (?![或和负万亿]) [\u4e00-\u9fff]
    """,
    re.VERBOSE,
)
# What precedes it names the quantity: "the least value of $x+y$ is $20$".
_COPULA = re.compile(r"(?:\b(?:is|are|be|equals|equal to)|(?<!不)[是为]|等于)[ :*]*(?=[-\d$\\(])")
_HAS_VALUE = re.compile(r"[\d\\=¼-¾⅐-⅞π∞∅ℝ]")
_ENDS_IN_SYMBOL = re.compile(r"(?:[$)!]|(?<![^\W_])[A-Za-z])[ ,，]?$")
# A short answer in words, such as "no solution" or "June 20".
_PHRASE = re.compile(r"(?i:(?!(?:the|it|there|see|as|about|a\w+ly)\b))[^\W\d]+(?:,? \w+){0,2}")
# A remark in brackets after an answer, where a factor or a point may also stand.
_REMARK = re.compile(r" \((?:or |not |i\.e|about|approx|≈|\$?\\approx)[^()]*\)\.?$")
_DENIED = re.compile(r"\bis not (?:\$|\\\()")
_IS_SENTENCE = re.compile(r"[A-Z][a-z]+ (?:[a-z]+ )*(?:is|are) ")
# It has a symbol, no operator at its end, no empty group, and nothing of JSON.
_WELL_FORMED = re.compile(r'(?!<|.*(?:\{\}(?![_^])|": ))(?=.*[\w∞∅\\]).*(?<![-+/^_=\\])(?<!\\frac)')


class Maths(Scorer):
    name = "maths"
    summary = "Mathematics in LaTeX that is equivalent to the gold"
    version = 4
    metrics: ClassVar[Sequence[Metric]] = (Metric("symbolic_accuracy", right_or_wrong=True),)
    answer_format = "the result alone, in LaTeX and without units; several are separated by commas"
    default_method = "cot"
    max_tokens = Number.max_tokens

    tolerance: Annotated[float, Field(ge=0)] = 0

    def parse(self, reply: Reply, problem: Problem) -> Answer:
        return final_expression(in_asked_scale(reply, problem.question))

    def score(self, prediction: Answer, sample: Sample) -> Scores:
        bounds = sample.tolerance or ((self.tolerance,) if self.tolerance else ())
        same = prediction is not None and equivalent(str(prediction), str(sample.gold), bounds)
        return {"symbolic_accuracy": bool(same), **({Flag.UNDECIDED: 1} if same is None else {})}

    def same_answer(self, a: Answer, b: Answer, problem: Problem) -> bool:
        # An answer that leaves out the other's constraints is still a vote for the same value.
        fuller, other = sorted((str(a), str(b)), key=lambda it: not constraints(it))
        return bool(equivalent(fuller, other))

    def read_gold(self, draft: Draft) -> Sample:
        sample = draft.completed(_gold(draft.row, draft.gold_column))
        return replace(sample, tolerance=(self.tolerance,) if self.tolerance else ())


class JudgedMaths(Maths):
    """CoMAT's protocol for open-ended answers: a judge decides, beside the symbolic check."""

    metrics = (Metric("judge_alignment", right_or_wrong=True, judged=True), *Maths.metrics)

    def judge_prompt(self, response: str, sample: Sample) -> Problem:
        return maths_prompt(response, str(sample.gold))


def final_expression(reply: Reply) -> str | None:
    """Return the last marked answer or, if a finished reply marks none, its last statement."""
    found, phrases = find(reply), []
    answer: str | None
    for span in found.spans:
        sentence = _REMARK.sub("", span.sentence)
        if DECLINES.match(said := unwrapped(sentence)) and not (span.enclosed and _is_phrase(said)):
            return None
        if span.form == "box" and not _IS_SENTENCE.match(said):
            answer = without_markup(sentence)
        elif _is_phrase(words := without_markup(sentence)):
            # "The answer is unique" may only speak of an answer that an earlier marker gave.
            phrases.append(words)
            answer = None if span.form == "sentence" else words
        else:
            answer = _stated(said if span.form == "box" else _with_unit(sentence))
        if answer:
            return answer if _is_well_formed(answer) else None
    ending = last_sentence(found.lines[-1]) if found.lines and found.finished else ""
    answer = _stated(ending, marked=False) if len(ending) < REACH / 2 else None
    return next(iter(phrases), answer if answer and _is_well_formed(answer) else None)


def _with_unit(sentence: str) -> str:
    """Outside mathematics, a letter that is set apart from its number is a unit."""
    return re.sub(r"^(-?[\d.,]+) ([mgsh])\.?$", r"\1 \\text{\2}", sentence)


def _is_phrase(text: str) -> bool:
    return bool(_PHRASE.fullmatch(text) and _WORD.search(text) and not _COPULA.search(text))


def _is_well_formed(answer: str) -> bool:
    """An interval's brackets need not be alike, but they come in pairs."""
    brackets = re.sub(r"\\\{(?= ?\\begin)", "", answer)
    pairs_up = sum(map(brackets.count, "([{")) == sum(map(brackets.count, ")]}"))
    return pairs_up and not any(unmatched(answer)) and bool(_WELL_FORMED.fullmatch(answer))


def _stated(sentence: str, *, marked: bool = True) -> str | None:
    """Find the answer in a sentence, or in what follows its "is", with any constraints on it."""
    reason = REASON.search(_masked(sentence))
    if (
        reason
        and _HAS_VALUE.search(claim := sentence[: reason.start()])
        and "where" not in reason[0]
    ):
        sentence = claim
    if copulas := list(_COPULA.finditer(_masked(sentence))):
        sentence, marked = sentence[copulas[-1].end() :], True
    if marked and has_cases(sentence):
        return without_markup(sentence)
    value = _value(unconditional := without_conditions(sentence), marked=marked)
    # In "it holds for x = 3" the condition is the answer. In "n for n > 1" it is not.
    if not (_HAS_VALUE.search(unconditional) or (value and _ENDS_IN_SYMBOL.search(unconditional))):
        return _value(sentence, marked=marked)
    if value and constraints(sentence):
        return without_markup(value + " ".join(["", *conditions(sentence)])).replace(" ,", ",")
    return value


def _value(sentence: str, *, marked: bool) -> str | None:
    """Take all of the sentence if it is no prose, else its mathematics, else a number."""
    word = _WORD.search(_masked(sentence))
    if not word:
        return without_markup(sentence).strip(", ") or None
    # Words may follow an answer, as a unit or a remark.
    opening = re.sub(r"(?:[,;:( ]|(?<= )(?:in|of|on|at|to|as|and))+$", "", sentence[: word.start()])
    if marked and _HAS_VALUE.search(opening) and not opening.isdigit():
        return without_markup(opening)
    if not opening.isdigit() and (runs := _runs(sentence)) and not _DENIED.search(sentence):
        return without_markup(", ".join(runs[0 if marked else -1])) or None
    return final_number(Reply.announcing(sentence) if marked else Reply(sentence, "stop"))


def _masked(text: str) -> str:
    """Blank out LaTeX's commands and text, so that they are not taken for prose."""
    return _COMMAND.sub(lambda command: "\\" * len(command[0]), text)


def _runs(sentence: str) -> list[list[str]]:
    """Find the spans of mathematics. Those that only commas and "and" divide are one list."""
    runs: list[list[str]] = []
    end = 0
    for span in _MATHS.finditer(sentence):
        if not runs or LISTING.sub("", sentence[end : span.start()]):
            runs.append([])
        runs[-1].append(next(filter(None, span.groups())))
        end = span.end()
    # A lone letter in prose is a name, and no answer.
    return [run for run in runs if not re.fullmatch(r"\s*[A-Za-z]\s*", run[0])]


def _gold(row: Row, column: str) -> str:
    """Read an answer alone, or what a worked solution boxes or puts after `####`."""
    written, *more = row.texts(column)
    check_gold(row, column, written)
    boxed = r"\boxed" in written and final_expression(Reply(written, "stop"))
    text = boxed or written.rpartition("####")[2].strip()
    if more or (not (boxed or row.typed) and re.fullmatch(r"-?\d+,\d\d?", text)):
        raise row.error(
            f"{column!r} could be one answer or several. Write one text, as in 3.5 for a decimal "
            "or as in '3, 5' for two parts."
        )
    unescaped = re.sub(r"\\.", "", text)
    if not text or unescaped.count("{") != unescaped.count("}"):
        raise row.error(f"{column!r} is cut short, or its braces do not pair up. Mend its LaTeX.")
    return text
