"""Finds the labels that a reply gives.

Labels are everyday words, so one counts only where it stands as the answer: at the start of the
line or after "is", and with nothing but other labels or a remark after it.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

from ray_eval.core.generation import Reply
from ray_eval.scoring.parsing.markup import narrow
from ray_eval.scoring.parsing.text import announced

_FLAGS = re.IGNORECASE | re.VERBOSE
_DECORATION = re.compile(r"""</?label>|[*_`"'“”‘’\[\]{}<>\#]|^(?:[-•]|\d{1,2}[.)])[ ]""", _FLAGS)
_AND = r"(?: (?:và|and) \b )"
_GAP = re.compile(rf"(?: [\s,;、/&+|.:()—和-] | {_AND} )*", _FLAGS)
_ENDS_NAME = re.compile(
    rf"[ ]* (?: $ | [^\w\s] | 和 | {_AND} | (?:vì|bởi|do|nhé|ạ|because|since)\b )", _FLAGS
)
_LEAD_IN = re.compile(
    r"""^ | [:(] | \b (?: (?:is|are)(?:[ ][a-z]+ly)? | as | label | option
                        | là | chọn | nhãn | đáp[ ]án | cảm[ ]xúc ) \b""",
    _FLAGS,
)
_DENIAL = re.compile(r"\b(?:không|chẳng|chưa|not|no|neither)\b|n't\b", _FLAGS)
_OR = re.compile(r"(?:hoặc|hay|or)\b(?:[ ]là)?", _FLAGS)
# Elsewhere "A:" announces an answer, but here it is about the label A.
_LETTER_A = re.compile(r"^([#*_ ]{0,6}A[*_ ]{0,4}):", re.MULTILINE)
# Neither -1 nor 1.5 is the label 1, and C++ is not C.
_OPENS = r"(?!(?<=\W-)\d|(?<=^-)\d|(?<=\.)\d)(?!(?<=[^\W和])\w)"
_CLOSES = r"(?![^\W和]|\.0*[1-9]|\+(?!\w))"
_LINES_READ = 20


class Labels:
    """Each label has other names that a reply may use. A single letter must be a capital."""

    def __init__(self, names: Mapping[str, Sequence[str]]) -> None:
        self._labels = {
            name.casefold(): label for label, others in names.items() for name in (label, *others)
        }
        self._names = sorted(self._labels, key=len, reverse=True)
        spelled = (f"(?-i:{it.upper()})" if len(it) == 1 else re.escape(it) for it in self._names)
        self._name = re.compile(rf"{_OPENS}(?:({')|('.join(spelled)})){_CLOSES}", re.IGNORECASE)
        # What looks like decoration may be part of a label, as in "C#" or "<5".
        ornate = "|".join(re.escape(it) for it in self._names if _DECORATION.search(it))
        self._decoration = re.compile(f"({ornate or '(?!)'})|{_DECORATION.pattern}", _FLAGS)

    def named(self, name: str) -> str | None:
        return self._labels.get(name.casefold())

    def final(self, reply: Reply) -> list[str] | None:
        """Sorted. None if the reply gives none, or wavers between some."""
        found = announced(replace(reply, text=_LETTER_A.sub(r"\1.", reply.text)))
        lines = [self._decoration.sub(r"\1", narrow(line)).strip() for line in found.lines]
        lines = [line for line in lines if line]
        opening = [self._listed(line, 0) for line in lines[:_LINES_READ]]
        if not lines:
            return None
        if found.marked:
            labels = set[str]().union(*takewhile(bool, opening)) or self._stated(lines[0])
        elif len({frozenset(it) for it in opening if it}) > 1:
            # A reply that goes through the labels has picked none by doing so.
            labels = set() if opening[-1] and opening[-2] else self._stated(lines[-1])
        else:
            labels = opening[0] or self._stated(lines[-1]) or self._stated(lines[0])
            # A field or a line of its own, such as "Sentiment: positive".
            fields = {self.named(it.partition(": ")[2].strip(",. ")) for it in lines} - {None}
            labels = labels or (set(map(str, fields)) if len(fields) == 1 else set())
        return sorted(labels) or None

    def _stated(self, line: str) -> set[str]:
        if lone := self.named(line.strip("(). ")):
            return {lone}
        _, *turns = re.split(r"\b(?:but|however|nhưng)\b", line)
        if turns and (labels := self._stated(turns[-1])):
            return labels
        for lead_in in _LEAD_IN.finditer(line):
            clause = re.split(r"[.,;]|\b(?:mà|nên|but|so)\b", line[: lead_in.start()])[-1]
            if not _DENIAL.search(clause) and (labels := self._listed(line, lead_in.end())):
                return labels
        return set()

    def _listed(self, line: str, at: int) -> set[str]:
        """The labels that follow one another from `at`."""
        names = set()
        while name := self._next_name(line, at):
            at = name.end()
            # "B mâu thuẫn" names one label twice.
            if not (_ENDS_NAME.match(line, at) or self._name.match(line, at + 1)):
                break
            names.add(self._names[(name.lastindex or 0) - 1])
        other = _OR.match(line, _past_gap(line, at))
        if other and self._next_name(line, other.end()):
            return set()
        # Beside a label's own name, other words for labels are only a gloss.
        if own := {it for it in names if self._labels[it].casefold() == it}:
            names = own | {it for it in names if len(it) == 1}
        return {self._labels[name] for name in names}

    def _next_name(self, line: str, at: int) -> re.Match[str] | None:
        """A label such as "-1" begins within what is otherwise a gap."""
        found = (self._name.match(line, start) for start in range(at, _past_gap(line, at) + 1))
        return next(filter(None, found), None)


def _past_gap(line: str, at: int) -> int:
    gap = _GAP.match(line, at)
    assert gap
    return gap.end()
