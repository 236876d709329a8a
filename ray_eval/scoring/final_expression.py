"""Finds the mathematics that a reply gives as its answer, as LaTeX."""

import re

from ray_eval.core.generation import Reply
from ray_eval.scoring.final_number import final_number
from ray_eval.scoring.latex import without_markup
from ray_eval.scoring.markers import read

_MATHS = re.compile(r"\$\$(.+?)\$\$|(?<!\\)\$(.+?)(?<!\\)\$|\\\((.+?)\\\)|\\\[(.+?)\\\]")
_JOINT = re.compile(r"[\s,;、]*(?:and|or|或|和)?\s*")
_COMMAND = re.compile(r"\\(?:text\w*|mbox|mathrm|operatorname) ?\{[^{}]*\}|\\[a-zA-Z]+")
_WORD = re.compile(
    r"\b(?!(?:and|for|all|sqrt|sin|cos|tan|log|exp|floor|ceil|infty)\b)"
    r"(?:[A-Za-z](?=[a-z]*[aeiou])[a-z]{2,}|is|[Ii]t|[Ss]o)\b|(?![或和])[\u4e00-\u9fff]"
)
_PLACEHOLDER = re.compile(r"<[a-z ]+>")


def final_expression(reply: Reply) -> str | None:
    """The last marked answer or, in a finished reply that marks none, what its last line states."""
    reading = read(reply)
    for statement in reading.statements:
        sentence = statement.whole_sentence
        if not _PLACEHOLDER.match(sentence) and (answer := _stated(sentence)):
            return answer
    return _stated(reading.last_line, last=True)


def _stated(sentence: str, *, last: bool = False) -> str | None:
    """Of several runs of mathematics in prose, the first is the answer unless `last` is set."""
    word = _WORD.search(_COMMAND.sub(lambda command: " " * len(command[0]), sentence))
    opening = without_markup(sentence[: word.start() if word else None])
    # Words may follow an answer, as a unit or a remark.
    if opening and not (word and last) and (not word or re.search(r"[\d\\=]", opening)):
        return opening.strip("*,;:( ") if word else opening.strip("*, ") or None
    if runs := _runs(sentence):
        return without_markup(", ".join(runs[-1 if last else 0])) or None
    return final_number(Reply(sentence if last else f"Final Answer: {sentence}", "stop"))


def _runs(sentence: str) -> list[list[str]]:
    """The spans of mathematics. Those that only commas and "and" divide are one list."""
    runs: list[list[str]] = []
    end = 0
    for span in _MATHS.finditer(sentence):
        if not runs or not _JOINT.fullmatch(sentence, end, span.start()):
            runs.append([])
        runs[-1].append(next(filter(None, span.groups())))
        end = span.end()
    # In "the least $n$ is $5$", the name is no answer.
    return [run for run in runs if not re.fullmatch(r"\s*[A-Za-z]\s*", run[0])] or runs
