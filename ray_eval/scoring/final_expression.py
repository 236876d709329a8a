"""Finds the mathematics that a reply gives as its answer, as LaTeX."""

import re
from collections.abc import Sequence
from itertools import pairwise

from ray_eval.core.generation import Reply
from ray_eval.scoring.final_number import final_number
from ray_eval.scoring.latex import without_conditions, without_markup
from ray_eval.scoring.markers import SCALE_WORD, Statement, last_sentence, read

_MATHS = re.compile(r"\$\$(.+?)\$\$|(?<!\\)\$(.+?)(?<!\\)\$|\\\((.+?)\\\)|\\\[(.+?)\\\]")
_COMMAND = re.compile(r"\\(?:text\w*|mbox|mathrm|operatorname) ?\{[^{}]*\}|\\[a-zA-Z]+")
_WORD = re.compile(
    rf"\b(?!(?:and|all|sqrt|sin|cos|tan|log|exp|floor|ceil|infty|(?i:{SCALE_WORD}))\b)"
    r"(?:[A-Za-z](?=[a-z]*[aeiou])[a-z]{2,}|is|[Ii]t|[Ss]o)\b|(?![或和负万亿])[\u4e00-\u9fff]"
)
# What precedes it names the quantity: "the least value of $x+y$ is $20$".
_COPULA = re.compile(r"(?:\b(?:is|are|be|equals|equal to)|(?<!不)[是为]|等于)[ :*]*(?=[-\d$\\(])")
_LISTING = re.compile(r"\\text|\\q?quad|\\?[][(){}]|\band\b|\bor\b|[\s$,;、或和]|\w{1,3} ?=")
_HAS_VALUE = re.compile(r"[\d\\=]")
_PLACEHOLDER = re.compile(r"<[a-z ]+>")


def final_expression(reply: Reply) -> str | None:
    """The last marked answer or, in a finished reply that marks none, what it ends by stating."""
    reading = read(reply)
    for index, statement in enumerate(reading.statements):
        text = _with_earlier_boxes(reading.statements[index:]) if statement.boxed else ""
        if answer := _stated(text or statement.whole_sentence):
            return answer
    return _stated(last_sentence(reading.last_line), marked=False)


def _with_earlier_boxes(statements: Sequence[Statement]) -> str:
    """Several answers may each have a box of their own."""
    answers = [statements[0].text]
    for box, before in pairwise(statements):
        listed = not _LISTING.sub("", box.joint)
        another = re.search(r"\band\b|[和或]", box.joint) and before.text not in answers
        if not (box.joint and before.boxed and (listed or another)):
            break
        answers.insert(0, before.text)
    return ", ".join(answers)


def _stated(sentence: str, *, marked: bool = True) -> str | None:
    """What follows "is"; else all of it if it is no prose; else its mathematics; else a number."""
    if _PLACEHOLDER.match(sentence):
        return None
    if copulas := list(_COPULA.finditer(_masked(sentence))):
        sentence, marked = sentence[copulas[-1].end() :], True
    if _HAS_VALUE.search(bare := without_conditions(sentence)):
        sentence = bare
    word = _WORD.search(_masked(sentence))
    if not word:
        return without_markup(sentence).strip("*, ") or None
    # Words may follow an answer, as a unit or a remark.
    opening = without_markup(sentence[: word.start()]).strip("*,;:( ")
    if marked and _HAS_VALUE.search(opening):
        return opening
    if runs := _runs(sentence):
        return without_markup(", ".join(runs[0 if marked else -1])) or None
    return final_number(Reply.announcing(sentence) if marked else Reply(sentence, "stop"))


def _masked(text: str) -> str:
    """With LaTeX's commands and text blanked, so that they are not taken for prose."""
    return _COMMAND.sub(lambda command: "\\" * len(command[0]), text)


def _runs(sentence: str) -> list[list[str]]:
    """The spans of mathematics. Those that only commas and "and" divide are one list."""
    runs: list[list[str]] = []
    end = 0
    for span in _MATHS.finditer(sentence):
        if not runs or _LISTING.sub("", sentence[end : span.start()]):
            runs.append([])
        runs[-1].append(next(filter(None, span.groups())))
        end = span.end()
    # A lone letter in prose is a name, and no answer.
    return [run for run in runs if not re.fullmatch(r"\s*[A-Za-z]\s*", run[0])]
